"""The last word on a Plan: whether git deletes too much, and what is recorded before anything is written."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from reconciler.core.objects import ObjectRef, digest
from reconciler.core.problems import Location, Problem
from reconciler.core.text import count
from reconciler.plan.model import Apply, Plan
from reconciler.spec.settings import SETTINGS_FILE


def guarded(plan: Plan, replaced: Collection[ObjectRef] = ()) -> Plan:
    """What an earlier round of the same sync `replaced` counts too."""
    policy, entries = plan.policy, dict(plan.state.entries)
    limit, approve = policy.settings.prune.limit, policy.settings.prune.approve
    doomed: list[object] = [*{*replaced, *(step.ref for step in plan.steps(Apply) if step.replaces)}]
    if policy.prune:
        doomed += [ref for ref in plan.doomed if entries[ref].approved != approve]
        doomed += plan.desired.resolution.releases
    approved, warnings = approve == deletion_digest(doomed), plan.warnings
    if approve and approved:
        # So that a prune which is interrupted can go on.
        entries |= {ref: entries[ref]._replace(approved=approve) for ref in plan.doomed}
    elif approve and policy.prune and not any(entry.approved == approve for entry in entries.values()):
        stale = "prune.approve does not match the deletions of this plan, so it permits nothing"
        warnings += (Problem(stale, Location(SETTINGS_FILE), "remove it once it has served"),)
    # Whatever may get a new UID is recorded first, so that a kill leaks nothing.
    entries |= {
        step.ref: step.object.intent()
        for step in plan.steps(Apply)
        if step.replaces or not step.object.is_recorded
    }
    empty = plan.desired.is_empty and (bool(doomed) or not (approve or plan.desired.objects))
    is_permitted = approved or policy.allow_mass_delete or not (empty or len(doomed) > limit)
    refusal = None if is_permitted else _refusal(doomed, limit, empty=empty)
    return replace(plan, state=replace(plan.state, entries=entries), warnings=warnings, refusal=refusal)


def deletion_digest(doomed: Iterable[object]) -> str:
    # The letter keeps YAML from reading it as a number.
    return "d" + digest(sorted(map(str, doomed)), 15)


def _refusal(doomed: Collection[object], limit: int, *, empty: bool) -> Problem:
    deletions = count(len(doomed), "deletion")
    message = (
        f"refused: the source has no documents under specs/, which would cause {deletions}"
        if empty
        else f"refused: {deletions}, and prune.limit is {limit}"
    )
    hint = f"if that is meant, set `prune.approve: {deletion_digest(doomed)}`, or pass --allow-mass-delete"
    return Problem(message, Location(SETTINGS_FILE), hint)
