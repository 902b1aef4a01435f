"""Gives a Plan's applies the verdicts of their dry runs."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

from reconciler.cluster.client import Client
from reconciler.cluster.parallel import side_by_side
from reconciler.core.objects import CRD, NAMESPACE, SECRET, ObjectRef
from reconciler.execute.control import Progress
from reconciler.execute.dry_run import DryRun
from reconciler.plan.blockers import clear_the_way, holders, possible_blockers
from reconciler.plan.change import WRITES, Action, Change
from reconciler.plan.comparison import Comparison
from reconciler.plan.model import Apply, Plan
from reconciler.plan.order import Stage, stage_of
from reconciler.plan.reasons import guess
from reconciler.plan.restart import ABOUT_TO_CHANGE, version_of


class Depth(Enum):
    NOTHING = auto()
    DELETIONS = auto()
    """For a sync: only what decides whether something is deleted."""
    CHANGES = auto()
    EVERYTHING = auto()


def dry_run(
    plan: Plan, client: Client, depth: Depth, progress: Progress, everyones: Sequence[Apply] = ()
) -> Plan:
    """`everyones` are the applies of all apps, since one may bring what another needs."""
    if depth is Depth.NOTHING:
        return plan
    blockers = possible_blockers(plan)
    steps = {step.ref: step for step in plan.steps(Apply)}
    due = {
        ref: step.object
        for ref, step in steps.items()
        if not (step.verdict or step.object.desired.hook)
        and (depth is not Depth.DELETIONS or blockers or step.object.may_be_replaced)
    }
    if depth is Depth.EVERYTHING:
        due |= {ref: each for ref, each in plan.objects.items() if each.is_settled and not each.desired.hook}
    if not due:
        return clear_the_way(plan, blockers) if blockers else plan
    # A sync makes the state's namespace before anything else.
    arriving = [ObjectRef(*NAMESPACE, "", plan.policy.settings.state_namespace)]
    arriving += [
        step.ref
        for step in everyones or steps.values()
        if step.object.live is None and stage_of(step.ref) < Stage.WORKLOADS
    ]
    held = [ref for ref, step in steps.items() if blockers and holders(step, blockers)]
    server = DryRun(client, plan.policy.settings.prune, arriving, held)
    progress.begin("comparing", len(due))
    client.throttle.backlog = len(due)
    verdicts: dict[ObjectRef, Change] = {}
    versions: dict[ObjectRef, str] = {}
    theirs = (step for step in everyones if step.ref not in steps and stage_of(step.ref) is Stage.DEFINITIONS)
    known = ChainMap(verdicts, {step.ref: guess(step.object) for step in theirs})
    for level in plan.desired.order.levels:
        ready = []
        for each in (due[ref].restamped(versions) for ref in level if ref in due):
            if each.is_settled and depth is not Depth.EVERYTHING:
                verdicts[each.ref] = each.unchanged()
            elif (
                not each.is_settled
                and _needs_what_arrives(each.ref, plan, known)
                and not each.needs_replacing
            ):
                verdicts[each.ref] = guess(each)
            else:
                ready.append(each)
        for change in side_by_side(client, server.preview, ready):
            verdicts[change.ref] = change
            client.throttle.backlog = max(0, client.throttle.backlog - 1)
            progress.advance()
        versions |= {
            ref: _coming_version(due[ref])
            for ref in level
            if ref in verdicts and verdicts[ref].action in WRITES
        }
    plan = plan.with_applies(lambda step: replace(step, verdict=verdicts.pop(step.ref, step.verdict)))
    # The verdicts that remain are those of --deep, on objects that have no step.
    plan = replace(plan, decided={**plan.decided, **verdicts})
    return clear_the_way(plan, blockers) if blockers else plan


def _needs_what_arrives(ref: ObjectRef, plan: Plan, verdicts: Mapping[ObjectRef, Change]) -> bool:
    """Whether its namespace or its schema arrives in this plan, so that a dry run would judge it wrongly."""
    for need in plan.desired.order.needs[ref]:
        change = verdicts.get(need)
        if change and need == (*NAMESPACE, "", ref.namespace) and change.action is Action.CREATE:
            return True
        if (
            change
            and need.group_kind == CRD
            and need.name.endswith(f".{ref.group}")
            and change.action in WRITES
        ):
            return any(field.at[0] != "metadata" for field in change.diff)
    return False


def _coming_version(each: Comparison) -> str:
    return ABOUT_TO_CHANGE if each.ref.group_kind == SECRET else version_of(each.ref, each.desired.body)
