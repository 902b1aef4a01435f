"""Whether, how and when a Pod, a Job or an Argo Workflow has ended."""

from typing import NamedTuple

from reconciler.core.objects import (
    JOB,
    Manifest,
    ObjectRef,
    condition,
    dig,
    is_true,
    labels_of,
    last_write,
    parse_time,
)

POD = ("", "Pod")
WORKFLOW = ("argoproj.io", "Workflow")
CAN_END = (POD, JOB, WORKFLOW)
_ARCHIVING = "workflows.argoproj.io/workflow-archiving-status"
COMPLETED = "workflows.argoproj.io/completed"


class Ending(NamedTuple):
    succeeded: bool
    at: float


def awaits_archiving(live: Manifest) -> bool:
    """Argo asks for the archiving when it marks a Workflow completed, which can be after its phase ends."""
    if ObjectRef.of(live).group_kind != WORKFLOW:
        return False
    labels = labels_of(live)
    is_closing = labels.get(COMPLETED) == "false" and ending_of(live) is not None
    return labels.get(_ARCHIVING) == "Pending" or is_closing


def ending_of(live: Manifest) -> Ending | None:
    """Where the status gives no time, that of the last write stands in: it cannot be too early."""
    group_kind, status = ObjectRef.of(live).group_kind, dig(live, "status", default={})
    if group_kind == JOB:
        verdict = next((name for name in ("Complete", "Failed") if is_true(live, name)), "")
        times = [status.get("completionTime"), condition(live, verdict).get("lastTransitionTime")]
    elif group_kind == WORKFLOW:
        verdict, times = status.get("phase"), [status.get("finishedAt")]
    else:
        containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        verdict = status.get("phase")
        times = [dig(each, "state", "terminated", "finishedAt") for each in containers]
        # A pod lost with its node has the times of its init containers only, which may be days old.
        times = times if all(times) else []
    if verdict not in ("Complete", "Succeeded", "Failed", "Error"):
        return None
    try:
        # A container that never ran is given the epoch.
        at = max(map(parse_time, filter(None, times)), default=0.0)
    except (ValueError, TypeError):
        at = 0.0
    return Ending(verdict in ("Complete", "Succeeded"), at if at > 0 else last_write(live))
