"""The end of a project: a sync of nothing, and then of its state."""

from dataclasses import replace

from reconciler.cluster.client import Client
from reconciler.cluster.reader import Reader
from reconciler.core.intent import Removal
from reconciler.core.objects import ObjectRef
from reconciler.core.problems import Problem, failure
from reconciler.core.text import count, some
from reconciler.engine.custody import Custody, exclusively
from reconciler.engine.planning import plan
from reconciler.engine.project import Project
from reconciler.engine.result import Result
from reconciler.engine.survey import Survey
from reconciler.engine.syncing import sync
from reconciler.execute.control import Control
from reconciler.plan.change import Action
from reconciler.plan.drain import FLEET
from reconciler.plan.prune import Leftover, PruneAction, Pruning


def destroy(project: Project, client: Client, control: Control, *, orphan: bool, dry_run: bool) -> Result:
    """`project` holds settings alone. What is protected is released, since no state will remember it."""
    control, reader = replace(control, allow_mass_delete=True), Reader(client)
    custody = Custody(client, project)
    if dry_run or _has_no_state(custody):
        outcome = plan(_survey(custody, reader, orphan), client, control)
    else:
        with exclusively(client, project, "destroy", control) as lease:
            custody = Custody(client, project)
            found = _survey(custody, reader, orphan)
            outcome = sync(found, custody, reader, control)
            if draining := _draining(found, outcome):
                outcome.errors.append(
                    Problem(f"still in use: {some(draining)}", hint="run destroy again later")
                )
            if not outcome.problems:
                custody.delete()
                lease.release(delete=True)
    outcome.traffic = client.throttle.traffic
    return outcome


def _draining(found: Survey, outcome: Result) -> list[ObjectRef]:
    """A Fleet that gains a player after the survey is wound down where it was to be deleted."""
    updated = {change.ref for change in outcome.changes if change.action is Action.UPDATE}
    return [
        step.ref
        for step, fate in found.pruning.steps
        if fate is PruneAction.DRAIN
        or (fate is PruneAction.DELETE and step.ref.group_kind == FLEET and step.ref in updated)
    ]


def _has_no_state(custody: Custody) -> bool:
    return custody.stored.parent is None and not custody.state.entries


def _survey(custody: Custody, reader: Reader, orphan: bool) -> Survey:
    if custody.stored.damaged:
        raise failure(
            "refused: the project's state is damaged, so nothing says what to remove",
            hint="`reconciler sync` rebuilds it; then destroy again",
        )
    found = custody.survey(reader)
    planned = found.pruning

    def released(leftover: Leftover, why: str) -> tuple[Leftover, PruneAction]:
        return replace(leftover, removal=Removal(why)), PruneAction.RELEASE

    steps = [
        released(leftover, "the project is destroyed with --orphan")
        if orphan
        else (replace(leftover, removal=Removal("the project is destroyed")), fate)
        for leftover, fate in planned.steps
        if fate is not PruneAction.FOREIGN
    ]
    steps += [released(leftover, "it is protected, or holds what is") for leftover in planned.spared]
    orphans = {leftover.ref: leftover for leftover in planned.maybe_in_use if orphan}
    steps += [released(leftover, "the project is destroyed with --orphan") for leftover in orphans.values()]
    foreign = [leftover.ref for leftover, fate in planned.steps if fate is PruneAction.FOREIGN]
    # A sync can leave an unreadable Secret to the next one, but here the state that records it goes.
    unreadable = [
        replace(change, action=Action.FAILED) for change in planned.untouched if change.ref not in orphans
    ]
    found.pruning = Pruning(steps, planned.forgotten + foreign, unreadable)
    if planned.spared and not orphan:
        kept = f"{count(len(planned.spared), 'object')} kept: {some(each.ref for each in planned.spared)}"
        found.warnings.append(Problem(kept, hint="they are protected; delete them by hand if that is meant"))
    if _has_no_state(custody):
        found.warnings.append(Problem(f"the cluster has no state of {found.project.identity}"))
    return found
