"""A global service as one row, and as a row per node."""

from reconciler.core.facts import Fact, Unknown
from reconciler.core.health import Health, Status
from reconciler.core.objects import Manifest, is_terminating, labels_of
from reconciler.core.scheduling import node_of
from reconciler.kinds.base import Observed, Spec, View
from reconciler.kinds.globalservice.model import GlobalService
from reconciler.kinds.globalservice.resolve import Verdict, pod_labels


def describe_service(spec: Spec[GlobalService], observed: Observed, pods: Fact) -> View:
    verdicts: list[Verdict] | None = observed.finding
    if verdicts is None:
        return View(observed.health)
    ours = (
        []
        if isinstance(pods, Unknown)
        else [p for p in pods if pod_labels(spec).items() <= labels_of(p).items()]
    )
    ours.sort(key=lambda pod: (not is_terminating(pod), pod["metadata"]["creationTimestamp"]))
    newest = {node_of(pod): pod for pod in ours}
    rows = []
    for verdict in verdicts:
        pod = newest.get(verdict.node)
        state, reason = _state(verdict, pod, observed, readable=not isinstance(pods, Unknown))
        rows.append(
            {
                "node": verdict.node,
                "pod": pod["metadata"]["name"] if pod else "",
                "state": state,
                "reason": reason,
            }
        )
    wanted = [row for row, verdict in zip(rows, verdicts, strict=True) if verdict.excluded_by is None]
    health = observed.health
    if not wanted:
        health = Health(health.status, "0/0 ready: no node matches")
    elif spec.body.mode == "job":
        done = sum(row["state"] == "Completed" for row in wanted)
        why = "" if health.status is Status.READY else health.message
        health = Health(health.status, f"{done}/{len(wanted)} completed").because(why)
    return View(health, {"nodes": rows})


def _state(verdict: Verdict, pod: Manifest | None, observed: Observed, *, readable: bool) -> tuple[str, str]:
    if verdict.run and verdict.run in observed.objects:
        jobs = observed.objects[verdict.run]
        health = observed.health_of(jobs[0]) if jobs else Health(Status.READY, "its Job was cleaned up")
        return ("Completed" if health.status is Status.READY else health.status.value), health.message
    if verdict.excluded_by:
        stays = "; its earlier pod stays" if pod and verdict.matches and not is_terminating(pod) else ""
        return "Skipped", verdict.excluded_by + stays
    if pod is None or verdict.run:
        return (
            (Status.MISSING.value, "no pod yet")
            if readable
            else (Status.UNKNOWN.value, "pods cannot be read")
        )
    health = observed.health_of(pod)
    return health.status.value, "" if health.status is Status.READY else health.message
