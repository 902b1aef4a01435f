"""Which nodes get a copy, and the DaemonSet or Jobs that put it there."""

from collections.abc import Collection
from typing import NamedTuple

from reconciler.core.facts import Fact, Unknown
from reconciler.core.intent import Hold, Note, Part, Removal
from reconciler.core.names import derived_name
from reconciler.core.objects import Manifest, dig, digest
from reconciler.core.scheduling import mismatch, narrowed, pinned, untolerated
from reconciler.core.selectors import Requirement
from reconciler.core.text import count
from reconciler.kinds.base import Rendering, Resolution, Spec
from reconciler.kinds.globalservice.constraints import CONTROL_PLANE
from reconciler.kinds.globalservice.model import LABEL, GlobalService
from reconciler.spec.container import merge_by_name


def _tolerating(effect: str, *conditions: str) -> list[Manifest]:
    return [
        {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect} for name in conditions
    ]


# What the DaemonSet controller adds to every pod.
_DAEMON_TOLERATIONS = _tolerating("NoExecute", "not-ready", "unreachable") + _tolerating(
    "NoSchedule", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"
)
_HOST_NETWORK_TOLERATIONS = _tolerating("NoSchedule", "network-unavailable")


class Verdict(NamedTuple):
    node: str
    matches: bool
    """The node is one of the service's, even if a taint keeps new pods off it."""
    excluded_by: str | None
    run: str = ""
    """In job mode, the part that is this spec's run on this very node."""


def pod_labels(spec: Spec[GlobalService]) -> dict[str, str]:
    return {LABEL: derived_name(spec.name)}


def resolve_service(
    spec: Spec[GlobalService], nodes: Fact, recorded: Collection[str], into: Resolution
) -> None:
    service, pod = spec.body, _pod(spec)
    if service.mode == "service":
        inputs = {
            "selector": pod_labels(spec),
            "pod": pod,
            "rollingUpdate": service.rolling_update and service.rolling_update.settings(),
            "minReadySeconds": round(service.min_ready or 0),
        }
        into.renderings.append(Rendering(spec, inputs))
    if isinstance(nodes, Unknown):
        # A DaemonSet finds its own nodes, so it needs no right to list them.
        if service.mode == "job":
            into.hold_rest(spec, "the nodes", nodes)
        return
    verdicts = sorted(_verdict(spec, pod["spec"], node) for node in nodes)
    into.findings[spec.key] = verdicts
    covered = sum(verdict.excluded_by is None for verdict in verdicts)
    into.notes.append(Note(spec.key, f"covers {covered} of {count(len(verdicts), 'node')}", standing=True))
    if not covered:
        into.warnings.append(
            spec.remark("no node matches", f"`reconciler status --spec {spec.key}` says why")
        )
    if service.mode == "job":
        _resolve_jobs(spec, pod, verdicts, recorded, into)


def _pod(spec: Spec[GlobalService]) -> Manifest:
    constraints = spec.body.constraints
    pod = spec.body.pod(pod_labels(spec), {"restartPolicy": "Never"} if spec.body.mode == "job" else {})
    if any(each.requirement == Requirement(CONTROL_PLANE, "Exists") for each in constraints):
        toleration = {"key": CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"}
        pod = merge_by_name(pod, {"spec": {"tolerations": [toleration]}})
    return narrowed(
        pod,
        expressions=[each.requirement.expression() for each in constraints if not each.is_on_name],
        fields=[each.requirement.expression() for each in constraints if each.is_on_name],
    )


def _verdict(spec: Spec[GlobalService], pod: Manifest, node: Manifest) -> Verdict:
    name = node["metadata"]["name"]
    unmet = next((f"constraint {each}" for each in spec.body.constraints if not each.admits(node)), None)
    if unmet := unmet or mismatch(pod, node):
        return Verdict(name, False, unmet)
    tolerations = written if isinstance(written := pod.get("tolerations"), list) else []
    if spec.body.mode == "service":
        implied = _DAEMON_TOLERATIONS + (_HOST_NETWORK_TOLERATIONS if pod.get("hostNetwork") else [])
        return Verdict(name, True, untolerated(tolerations + implied, node))
    if dig(node, "spec", "unschedulable"):
        # Only the node lifecycle controller turns a cordon into this taint, and it may lag.
        cordon = _tolerating("NoSchedule", "unschedulable")
        node = {"spec": {"taints": dig(node, "spec", "taints", default=[]) + cordon}} | {
            "metadata": node["metadata"]
        }
    run = f"{name}/{digest(node['metadata'].get('uid'), 8)}/{spec.digest}"
    return Verdict(name, True, untolerated(tolerations, node), run)


def _resolve_jobs(
    spec: Spec[GlobalService],
    pod: Manifest,
    verdicts: list[Verdict],
    recorded: Collection[str],
    into: Resolution,
) -> None:
    """A run's part names its node and spec, so the inventory alone remembers what has run."""
    runs = [(part, *part.split("/")) for part in recorded if part]
    is_known = any(version == spec.digest for *_, version in runs)
    for verdict in verdicts:
        if verdict.excluded_by is None:
            inputs = {
                "name": derived_name(spec.name, verdict.node, digest(verdict.run, 6)),
                "node": verdict.node,
                "pod": pinned(pod, verdict.node),
                "retries": spec.body.retries,
            }
            cause = f"node {verdict.node} joined" if is_known and verdict.run not in recorded else ""
            into.renderings.append(Rendering(spec, inputs, verdict.run, cause, run_once=True))
    by_node = {verdict.node: verdict for verdict in verdicts}
    for name, node, _, version in runs:
        part, current, unchanged = Part(spec.key, name), by_node.get(node), version == spec.digest
        if current is None:
            into.removals[part] = Removal(f"node {node} is gone", routine=unchanged)
        elif not current.matches:
            into.removals[part] = Removal(
                f"node {node} no longer meets {current.excluded_by}", routine=unchanged
            )
        elif current.excluded_by:
            # Forgetting the run would repeat it once the taint is lifted.
            into.holds[part] = Hold(f"node {node} has {current.excluded_by}", undetermined=False)
        else:
            into.removals[part] = Removal(f"superseded by a new run on node {node}", routine=True)
