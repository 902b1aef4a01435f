"""The status that a kubelet would report for a pod, had its containers run."""

from enum import Enum, auto

from reconciler.core.objects import Manifest, annotations_of, dig, is_terminating, is_true

OUTCOME = "sandbox.reconciler.dev/outcome"


class Stage(Enum):
    PENDING = auto()
    READY = auto()
    HANGING = auto()
    CRASHING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


_FINAL_PHASES = {Stage.SUCCEEDED: "Succeeded", Stage.FAILED: "Failed"}


def next_status(pod: Manifest, now: str) -> Manifest | None:
    """None where the pod's status is as it should be."""
    current = _current_stage(pod)
    wanted = _wanted_stage(pod, current)
    return None if wanted is current else _status(pod, wanted, now)


def _current_stage(pod: Manifest) -> Stage:
    match dig(pod, "status", "phase"):
        case "Succeeded":
            return Stage.SUCCEEDED
        case "Failed":
            return Stage.FAILED
        case "Running" if is_true(pod, "Ready"):
            return Stage.READY
        case "Running":
            waits = dig(pod, "status", "containerStatuses", 0, "state", "waiting")
            return Stage.CRASHING if waits else Stage.HANGING
    return Stage.PENDING


def _wanted_stage(pod: Manifest, current: Stage) -> Stage:
    of_job = any(owner["kind"] == "Job" for owner in dig(pod, "metadata", "ownerReferences", default=[]))
    if current in _FINAL_PHASES:
        return current
    if is_terminating(pod):
        # A Job may hold its finalizer until the pod has ended.
        return Stage.FAILED if of_job else current
    match annotations_of(pod).get(OUTCOME):
        case "hang":
            return Stage.HANGING
        case "fail":
            # A ReplicaSet replaces a Failed pod at once and without end, so its pods crash in place.
            return Stage.CRASHING if pod["spec"]["restartPolicy"] == "Always" else Stage.FAILED
    return Stage.SUCCEEDED if of_job else Stage.READY


def _status(pod: Manifest, stage: Stage, now: str) -> Manifest:
    started = dig(pod, "status", "startTime", default=now)
    ready = stage is Stage.READY
    truths = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    others = [entry for entry in dig(pod, "status", "conditions", default=[]) if entry["type"] not in truths]
    ours = [{"type": name, "status": str(holds), "lastTransitionTime": now} for name, holds in truths.items()]

    def initializer(container: Manifest) -> Manifest:
        runs_on = container.get("restartPolicy") == "Always" and stage not in _FINAL_PHASES
        return _container_status(container, Stage.READY if runs_on else Stage.SUCCEEDED, started, now)

    return {
        "phase": _FINAL_PHASES.get(stage, "Running"),
        "startTime": started,
        "conditions": others + ours,
        "initContainerStatuses": [initializer(entry) for entry in pod["spec"].get("initContainers", ())],
        "containerStatuses": [
            _container_status(entry, stage, started, now) for entry in pod["spec"]["containers"]
        ],
    }


def _container_status(container: Manifest, stage: Stage, started: str, now: str) -> Manifest:
    times = {"startedAt": started, "finishedAt": now}
    states: dict[Stage, Manifest] = {
        Stage.SUCCEEDED: {"terminated": {"exitCode": 0, "reason": "Completed", **times}},
        Stage.FAILED: {"terminated": {"exitCode": 1, "reason": "Error", **times}},
        Stage.CRASHING: {"waiting": {"reason": "CrashLoopBackOff", "message": f"{OUTCOME} is fail"}},
    }
    return {
        "lastState": states[Stage.FAILED] if stage is Stage.CRASHING else {},
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": stage is Stage.READY,
        "started": stage not in states,
        "restartCount": int(stage is Stage.CRASHING),
        "state": states.get(stage, {"running": {"startedAt": started}}),
    }
