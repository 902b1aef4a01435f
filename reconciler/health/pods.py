"""Why pods are not ready."""

from collections.abc import Iterator

from reconciler.core.facts import Fact, Query, Unknown
from reconciler.core.health import Look, quoting
from reconciler.core.objects import Manifest, condition, dig, is_terminating, is_true, labels_of
from reconciler.core.selectors import Selector, requirement

_STARTING = ("ContainerCreating", "PodInitializing")
_HOLDUPS = ("Unhealthy", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")


def known(fact: Fact) -> list[Manifest]:
    """For details only: what cannot be read just goes unsaid."""
    return [] if isinstance(fact, Unknown) else fact


def events_of(live: Manifest, look: Look) -> list[Manifest]:
    """The newest first."""
    metadata = live["metadata"]
    events = known(look(Query("v1", "Event", metadata["namespace"])))
    return sorted(
        (each for each in events if dig(each, "involvedObject", "uid") == metadata["uid"]),
        key=lambda each: each.get("lastTimestamp") or each["metadata"]["creationTimestamp"],
        reverse=True,
    )


def last_warning(live: Manifest, look: Look, *reasons: str) -> str:
    warnings = (each for each in events_of(live, look) if each.get("type") == "Warning")
    return next(
        (quoting(each["reason"], each.get("message")) for each in warnings if each.get("reason") in reasons),
        "",
    )


def workload_reason(workload: Manifest, look: Look) -> str:
    written = dig(workload, "spec", "selector", default={})
    terms = dig(written, "matchExpressions", default=[])
    selector = Selector.parse({"matchLabels": dig(written, "matchLabels", default={})}) & Selector(
        tuple(requirement(each["key"], each["operator"], *each.get("values") or ()) for each in terms)
    )
    pods = look(Query("v1", "Pod", workload["metadata"]["namespace"], selector))
    if isinstance(pods, Unknown):
        return ""
    # Beyond a Job, a pod that has ended is a leftover of an eviction.
    over = ("Succeeded",) if workload["kind"] == "Job" else ("Succeeded", "Failed")
    own = [pod for pod in pods if _is_of(pod, workload) and dig(pod, "status", "phase") not in over]
    if reason := reason_among(own, look):
        return reason
    # A Deployment has this in a condition; the other controllers only post an event.
    running = workload["kind"] == "Job" and own
    return "" if running or workload["kind"] == "Deployment" else last_warning(workload, look, "FailedCreate")


def reason_among(pods: list[Manifest], look: Look) -> str:
    """That of one unready pod: the newest of those with a definite fault, else the newest."""
    unready = [pod for pod in pods if not is_true(pod, "Ready") and not is_terminating(pod)]
    if not unready:
        return ""
    pod = max(unready, key=lambda pod: (bool(fault_of(pod)), pod["metadata"]["creationTimestamp"]))
    warning = pod_warning(pod, look)
    return f"pod {pod['metadata']['name']}: {pod_state(pod)}" + f"; {warning}" * bool(warning)


def pod_state(pod: Manifest) -> str:
    return fault_of(pod) or _holdup(pod)


def pod_warning(pod: Manifest, look: Look) -> str:
    """A failing probe or mount shows only in events."""
    return "" if fault_of(pod) else last_warning(pod, look, *_HOLDUPS)


def fault_of(pod: Manifest) -> str:
    """What the pod's own status names as wrong."""
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return quoting(scheduled.get("reason", "Unschedulable"), scheduled.get("message"))
    if dig(pod, "status", "phase") == "Failed" and (reason := dig(pod, "status", "reason")):
        return quoting(reason, dig(pod, "status", "message"))
    for name, container in _containers(pod):
        waiting = dig(container, "state", "waiting", default={})
        if waiting.get("reason") == "CrashLoopBackOff":
            last = dig(container, "lastState", "terminated")
            return f"CrashLoopBackOff in {name}" + (f", {_exit(last)}" if last else "")
        if waiting.get("reason") not in (None, *_STARTING):
            return quoting(f"{waiting['reason']} in {name}", waiting.get("message"))
        if dig(container, "state", "terminated", "exitCode"):
            return f"{name} ended with {_exit(container['state']['terminated'])}"
    return ""


def _holdup(pod: Manifest) -> str:
    for name, container in _containers(pod):
        if dig(container, "state", "running") is not None and not container.get("ready"):
            last = dig(container, "lastState", "terminated")
            return f"{name} is running but not ready" + (f", restarted after {_exit(last)}" if last else "")
        if reason := dig(container, "state", "waiting", "reason"):
            return str(reason)
    for gate in dig(pod, "spec", "readinessGates", default=[]):
        if not is_true(pod, gate["conditionType"]):
            return f"waits for the readiness gate {gate['conditionType']}"
    phase = dig(pod, "status", "phase", default="Pending")
    return str(dig(condition(pod, "Ready"), "message", default=phase))


def _containers(pod: Manifest) -> Iterator[tuple[str, Manifest]]:
    for noun, field in (("init container", "initContainerStatuses"), ("container", "containerStatuses")):
        for each in dig(pod, "status", field, default=[]):
            yield f"{noun} {each['name']}", each


def _exit(terminated: Manifest) -> str:
    reason = terminated.get("reason")
    return f"exit code {terminated.get('exitCode')}" + f" ({reason})" * (reason not in (None, "Error"))


def _is_of(pod: Manifest, workload: Manifest) -> bool:
    """Selectors may overlap."""
    kind, name = workload["kind"], workload["metadata"]["name"]
    if kind == "Deployment":
        kind, name = "ReplicaSet", f"{name}-{labels_of(pod).get('pod-template-hash')}"
    owners = dig(pod, "metadata", "ownerReferences", default=[])
    return any((each["kind"], each["name"]) == (kind, name) for each in owners)
