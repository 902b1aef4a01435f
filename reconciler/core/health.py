"""Whether a live object has become what it asks for, judged from its own status."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from reconciler.core.objects import CRD, JOB, Manifest, condition, dig, group_of, is_terminating, is_true


class Status(StrEnum):
    """From best to worst."""

    READY = "Ready"
    PROGRESSING = "Progressing"
    UNKNOWN = "Unknown"
    MISSING = "Missing"
    FAILED = "Failed"


class Health(NamedTuple):
    status: Status
    message: str = ""


READY = Health(Status.READY)
_RANK = list(Status)


def worst(healths: Iterable[Health]) -> Health:
    return max(healths, key=lambda health: (_RANK.index(health.status), bool(health.message)), default=READY)


def health_of(live: Manifest) -> Health:
    if is_terminating(live):
        return Health(Status.PROGRESSING, "terminating")
    observed = dig(live, "status", "observedGeneration")
    if isinstance(observed, int) and observed < dig(live, "metadata", "generation", default=0):
        return Health(Status.PROGRESSING, "its controller has not seen the change yet")
    return _RULES.get((group_of(live["apiVersion"]), live["kind"]), _by_conditions)(live)


def _when(ready: bool, message: str) -> Health:
    return Health(Status.READY if ready else Status.PROGRESSING, message)


def _number(live: Manifest, field: str) -> int:
    return int(dig(live, "status", field, default=0))


def _said(entry: Manifest) -> str:
    return str(entry.get("message") or entry.get("reason") or entry.get("type"))


def _by_conditions(live: Manifest) -> Health:
    if is_true(live, "Stalled"):
        return Health(Status.FAILED, _said(condition(live, "Stalled")))
    if is_true(live, "Reconciling"):
        return Health(Status.PROGRESSING, _said(condition(live, "Reconciling")))
    verdict = condition(live, "Ready") or condition(live, "Available")
    return (
        Health(Status.PROGRESSING, _said(verdict)) if verdict and verdict.get("status") != "True" else READY
    )


def _rollout(live: Manifest, wanted: int, available: int, updated: int, settled: bool = True) -> Health:
    message = f"{available}/{wanted} ready" + (
        f", {updated} updated" if updated < min(wanted, available) else ""
    )
    seen = dig(live, "status", "observedGeneration") is not None
    return _when(seen and settled and min(available, updated) >= wanted, message)


def _deployment(live: Manifest) -> Health:
    if condition(live, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return Health(Status.FAILED, _said(condition(live, "Progressing")))
    if is_true(live, "ReplicaFailure"):
        return Health(Status.PROGRESSING, _said(condition(live, "ReplicaFailure")))
    wanted = dig(live, "spec", "replicas", default=1)
    updated = wanted if live["kind"] == "ReplicaSet" else _number(live, "updatedReplicas")
    return _rollout(
        live, wanted, _number(live, "availableReplicas"), updated, _number(live, "replicas") <= wanted
    )


def _not_rolled(live: Manifest, wanted: int) -> int:
    """Pods that the update strategy leaves on their old template."""
    strategy = dig(live, "spec", "updateStrategy", default={})
    return (
        wanted
        if strategy.get("type") == "OnDelete"
        else dig(strategy, "rollingUpdate", "partition", default=0)
    )


def _stateful_set(live: Manifest) -> Health:
    wanted = dig(live, "spec", "replicas", default=1)
    updated = _number(live, "updatedReplicas") + _not_rolled(live, wanted)
    return _rollout(
        live, wanted, _number(live, "readyReplicas"), updated, _number(live, "replicas") <= wanted
    )


def _daemon_set(live: Manifest) -> Health:
    wanted = _number(live, "desiredNumberScheduled")
    updated = _number(live, "updatedNumberScheduled") + _not_rolled(live, wanted)
    return _rollout(live, wanted, _number(live, "numberAvailable"), updated)


def _job(live: Manifest) -> Health:
    if is_true(live, "Failed"):
        return Health(Status.FAILED, _said(condition(live, "Failed")))
    if dig(live, "spec", "suspend"):
        return Health(Status.READY, "suspended")
    done = is_true(live, "Complete")
    return _when(done, "completed" if done else f"not completed, {_number(live, 'active')} running")


def _pod(live: Manifest) -> Health:
    phase = dig(live, "status", "phase", default="Pending")
    if phase == "Failed":
        return Health(Status.FAILED, dig(live, "status", "reason", default=phase))
    for container in dig(live, "status", "containerStatuses", default=[]):
        if reason := dig(container, "state", "waiting", "reason"):
            return Health(Status.FAILED if reason == "CrashLoopBackOff" else Status.PROGRESSING, reason)
    if condition(live, "PodScheduled").get("status") == "False":
        return Health(Status.PROGRESSING, _said(condition(live, "PodScheduled")))
    return _when(phase == "Succeeded" or is_true(live, "Ready"), phase)


def _volume_claim(live: Manifest) -> Health:
    phase = dig(live, "status", "phase", default="Pending")
    return _when(phase == "Bound", phase)


def _crd(live: Manifest) -> Health:
    if condition(live, "NamesAccepted").get("status") == "False":
        return Health(Status.FAILED, _said(condition(live, "NamesAccepted")))
    return READY if is_true(live, "Established") else Health(Status.PROGRESSING, "not established")


def _api_service(live: Manifest) -> Health:
    return (
        _by_conditions(live)
        if condition(live, "Available")
        else Health(Status.PROGRESSING, "not checked yet")
    )


def _composability_request(live: Manifest) -> Health:
    wanted, status = live["spec"]["resource"], dig(live, "status", default={})
    devices = list(dig(status, "resources", default={}).values())
    online = sum(each.get("state") == "Online" and not each.get("error") for each in devices)
    error = next(filter(None, (each.get("error") for each in (status, *devices))), "")
    acted_on = status.get("state") == "Running" and dig(status, "scalarResource", "size") in (
        None,
        wanted["size"],
    )
    message = f"{online}/{wanted['size']} devices online" + f"; {error}" * bool(error)
    return _when(acted_on and online == len(devices) == wanted["size"] and not error, message)


def _fleet(live: Manifest) -> Health:
    wanted = dig(live, "spec", "replicas", default=0)
    ready, allocated = _number(live, "readyReplicas"), _number(live, "allocatedReplicas")
    serving = ready + allocated + _number(live, "reservedReplicas")
    return _when(serving >= wanted, f"{ready} ready and {allocated} allocated of {wanted}")


_RULES: dict[tuple[str, str], Callable[[Manifest], Health]] = {
    ("", "PersistentVolumeClaim"): _volume_claim,
    ("", "Pod"): _pod,
    ("apiregistration.k8s.io", "APIService"): _api_service,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("agones.dev", "Fleet"): _fleet,
    ("cro.hpsys.ibm.ie.com", "ComposabilityRequest"): _composability_request,
    CRD: _crd,
    JOB: _job,
}
