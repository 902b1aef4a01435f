"""Dropped objects that keep an apply from succeeding, and so would never be pruned after it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reconciler.core.objects import Manifest, ObjectRef, dig
from reconciler.core.receipts import ScaleTarget
from reconciler.kinds import traits_of
from reconciler.plan.change import Action
from reconciler.plan.ignore import scaled_by
from reconciler.plan.model import Apply, Plan
from reconciler.plan.prune import Prune, PruneAction
from reconciler.plan.reasons import guess
from reconciler.spec.builtin_kinds import WEBHOOKS

_SERVICE = ("", "Service")
_NAMED_IN_REFUSALS = {
    "ValidatingAdmissionPolicy": "ValidatingAdmissionPolicy '{}'",
    "ValidatingAdmissionPolicyBinding": "with binding '{}'",
    "ResourceQuota": "quota: {}",
}


def possible_blockers(plan: Plan) -> dict[ObjectRef, Manifest]:
    """Also those that no step deletes, so that a failure can name them."""
    kinds = (*WEBHOOKS, *_NAMED_IN_REFUSALS, "Ingress", "Service")
    dropped = {
        ref: live
        for ref in plan.state.entries.keys() - plan.desired.objects.keys()
        if isinstance(live := plan.observed.live[ref], dict) and (ref.kind in kinds or scaled_by(live))
    }
    wanted = (
        {key for step in plan.steps(Apply) for key in _allocations(step.object.desired.body)}
        if dropped
        else set()
    )
    scaled = {_scale_target(step) for step in plan.steps(Apply)} if dropped else set()
    return {
        ref: live
        for ref, live in dropped.items()
        if (ref.group_kind != _SERVICE or wanted & _allocations(live))
        and (ref.kind in kinds or scaled_by(live) in scaled)
    }


def _scale_target(step: Apply) -> ScaleTarget:
    """What it scales, or else itself."""
    return scaled_by(step.object.desired.manifest) or step.ref[1:]


def _undoers(plan: Plan, blockers: dict[ObjectRef, Manifest]) -> dict[ObjectRef, ObjectRef]:
    """Autoscalers that refuse nothing, but could take a workload back to zero after its apply."""
    idling = {scaled_by(live): ref for ref, live in blockers.items() if traits_of(ref.group_kind).idles}
    steps = plan.steps(Apply) if idling else ()
    return {idling[target]: step.ref for step in steps if (target := _scale_target(step)) in idling}


def holders(step: Apply, blockers: dict[ObjectRef, Manifest]) -> tuple[ObjectRef, ...]:
    """Those that hold a node port or an address that it asks for."""
    asked = _allocations(step.object.desired.body)
    return tuple(ref for ref, live in sorted(blockers.items()) if asked & _allocations(live))


def _allocations(manifest: Manifest) -> set[int | str]:
    if ObjectRef.of(manifest).group_kind != _SERVICE:
        return set()
    spec = dig(manifest, "spec", default={})
    ports = (dig(port, "nodePort") for port in dig(spec, "ports", default=[]))
    held = (
        *ports,
        dig(spec, "healthCheckNodePort"),
        dig(spec, "clusterIP"),
        *dig(spec, "clusterIPs", default=[]),
    )
    return {each for each in held if isinstance(each, int | str)} - {0, "", "None"}


def _named(step: Apply, blockers: dict[ObjectRef, Manifest]) -> Iterator[ObjectRef]:
    said = step.verdict.reason.replace(",", " ").replace(": must", " must") + " " if step.verdict else ""
    for ref, live in sorted(blockers.items()):
        if ref.kind in WEBHOOKS:
            signs = [f'webhook "{hook["name"]}"' for hook in live.get("webhooks", ())]
        elif ref.kind == "Ingress":
            signs = [f"ingress {ref.namespace}/{ref.name} "]
        elif scaled_by(live) == _scale_target(step):
            signs = [f"managed by the {noun} '{ref.name}'" for noun in ("hpa", ref.kind)]
        elif ref.kind in _NAMED_IN_REFUSALS and ref.namespace in ("", step.ref.namespace):
            signs = [_NAMED_IN_REFUSALS[ref.kind].format(ref.name) + " "]
        else:
            continue
        if any(sign in said for sign in signs):
            yield ref


def clear_the_way(plan: Plan, blockers: dict[ObjectRef, Manifest]) -> Plan:
    """After the dry runs.

    The blockers go first only if nothing else fails, as any pruning needs a clean plan.
    """
    failing = [step for step in plan.steps(Apply) if step.verdict and step.verdict.action is Action.FAILED]
    blocked = {step.ref: holders(step, blockers) for step in plan.steps(Apply)}
    unexplained = plan.desired.resolution.errors or any(
        c.action is Action.FAILED for c in plan.decided.values()
    )
    for step in failing:
        named = tuple(_named(step, blockers))
        blocked[step.ref] += named
        unexplained = unexplained or not (named or step.yields)
    first = {ref for refs in blocked.values() for ref in refs}
    reasons = _undoers(plan, blockers) | {ref: each for each, refs in blocked.items() for ref in refs}
    if not reasons:
        return plan
    deletions = [
        step for step in plan.steps(Prune) if step.ref in reasons and step.action is PruneAction.DELETE
    ]
    if unexplained or first - {step.ref for step in deletions}:
        return _rewritten(plan, blocked, ())
    ahead = [
        replace(
            step,
            reason=f"{step.reason}; it goes first, as it blocks {reasons[step.ref]}",
            after=(),
            clears_way=True,
        )
        for step in deletions
    ]
    return _rewritten(plan, blocked, ahead)


def _rewritten(plan: Plan, blocked: dict[ObjectRef, tuple[ObjectRef, ...]], ahead: Sequence[Prune]) -> Plan:
    def apply(step: Apply) -> Apply:
        if not (refs := blocked[step.ref]):
            return step
        verdict = step.verdict
        failed = verdict if verdict and verdict.action is Action.FAILED else None
        if ahead:
            return replace(step, blocked_by=refs, verdict=guess(step.object) if failed else verdict)
        failed = failed or step.object.failed("its node port or address is already allocated")
        reason = (
            f"{failed.reason}; {refs[0]} is in its way, which git has dropped and this sync may not delete"
        )
        hint = "mend the other errors and allow pruning, or delete it by hand"
        return replace(step, blocked_by=refs, verdict=replace(failed, reason=reason, hint=hint))

    moved, plan = {step.ref for step in ahead}, plan.with_applies(apply)
    rest = plan.without(lambda step: step.ref in moved).batches
    return replace(plan, batches=(tuple(ahead), *rest) if ahead else rest)
