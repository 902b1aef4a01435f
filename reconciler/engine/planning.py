"""The plan of a survey: the server is asked about whatever the fast path cannot vouch for."""

from collections.abc import Iterable

from reconciler.cluster.client import Client
from reconciler.cluster.parallel import side_by_side
from reconciler.core.objects import CRD, NAMESPACE, SECRET, ObjectRef
from reconciler.core.problems import Location, Problem
from reconciler.core.text import some
from reconciler.engine.drift import leave_drift
from reconciler.engine.result import Level, Result
from reconciler.engine.survey import Survey
from reconciler.execute.control import Control
from reconciler.execute.dry_run import DryRun
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import WRITES, Action, Change
from reconciler.plan.order import stage_of
from reconciler.plan.prune import deletion_digest, refusal
from reconciler.plan.restart import ABOUT_TO_CHANGE, version_of
from reconciler.spec.settings import SETTINGS_FILE

_LAST_CONFIGURATION_STAGE = 2


def opening(found: Survey, level: Level) -> Result:
    """What is known of a pass before any object is applied or rehearsed."""
    resolution = found.desire.resolution
    outcome = Result(found.project, level, notes=list(resolution.notes), errors=list(resolution.errors))
    outcome.warnings = [*found.warnings, *resolution.warnings, *found.pruning.warnings]
    outcome.drift_left = found.drift_left
    for change in found.drift_left:
        paths = f" ({some(each.path for each in change.diff)})" * (change.action is Action.UPDATE)
        left = f"{change.ref}: {change.reason}{paths} is left as it is"
        outcome.warnings.append(Problem(left, Location.parse(change.source), change.hint))
    outcome.releases = list(resolution.releases)
    outcome.saw([*found.live.values(), *(each.manifest for each in found.desire.objects.values())])
    return outcome


def plan(found: Survey, client: Client, control: Control, *, deep: bool = False) -> Result:
    found = leave_drift(found, control)
    outcome = opening(found, Level.DRY_RUN)
    changes = dict(found.decided)
    due = [each for each in found.candidates.values() if deep or not each.is_settled]
    arriving = [
        each.ref for each in due if each.live is None and stage_of(each.ref) <= _LAST_CONFIGURATION_STAGE
    ]
    # A sync makes the state's namespace before anything else.
    arriving.append(ObjectRef(*NAMESPACE, "", found.project.settings.state_namespace))
    rehearsal = DryRun(client, found.project.settings.prune, arriving)
    control.progress.begin("comparing", len(due))
    client.throttle.backlog = len(due)
    newer: dict[ObjectRef, str] = {}
    for level in found.desire.order.levels:
        ready = []
        for candidate in (
            found.restamp(found.candidates[ref], newer) for ref in level if ref in found.candidates
        ):
            if candidate.is_settled and not deep:
                changes[candidate.ref] = candidate.unchanged()
            elif _lacks_ground(candidate, found, changes):
                changes[candidate.ref] = candidate.guess()
            else:
                ready.append(candidate)
        for change in side_by_side(client, rehearsal.preview, ready):
            changes[change.ref] = change
            client.throttle.backlog = max(0, client.throttle.backlog - 1)
            control.progress.advance()
        newer |= _coming_versions(found, level, changes)
    # Only a Secret that may not be read is undetermined here.
    if any(change.approximate or change.action is Action.UNDETERMINED for change in changes.values()):
        outcome.level = Level.READ_ONLY
    outcome.add(changes[ref] for level in found.desire.order.levels for ref in level)
    excuse_yielding(found, outcome)
    outcome.add(found.pruning.untouched)
    if control.prune:
        outcome.add(leftover.change(fate) for leftover, fate in found.pruning.steps)
    guard(
        found,
        [change.ref for change in changes.values() if change.action is Action.REPLACE],
        control,
        outcome,
    )
    return outcome


def excuse_yielding(found: Survey, outcome: Result) -> None:
    """Whoever can label an object must not be able to fail the run, and with it stop all pruning."""
    objects, yielding = found.desire.objects, found.desire.yielding
    excused = {
        change.ref: change.problem()
        for change in outcome.changes
        if change.action is Action.FAILED
        and objects[change.ref].part in yielding
        and found.live[change.ref] is None
    }
    outcome.warnings += excused.values()
    outcome.changes = [
        change
        for change in outcome.changes
        if change.ref not in excused or change.action is not Action.FAILED
    ]


def _lacks_ground(candidate: Candidate, found: Survey, changes: dict[ObjectRef, Change]) -> bool:
    """Whether its namespace or its schema arrives in this plan, so that a dry run would judge it wrongly."""
    return (
        any(
            (need.group_kind == NAMESPACE and changes[need].action is Action.CREATE)
            or (
                need.group_kind == CRD
                and changes[need].action in WRITES
                and not _only_metadata(changes[need])
            )
            for need in found.desire.order.needs[candidate.ref]
            if need.name == candidate.ref.namespace or need.name.endswith(f".{candidate.ref.group}")
        )
        and not candidate.is_settled
    )


def _only_metadata(change: Change) -> bool:
    return all(each.at[0] == "metadata" for each in change.diff)


def _coming_versions(
    found: Survey, level: list[ObjectRef], changes: dict[ObjectRef, Change]
) -> dict[ObjectRef, str]:
    return {
        ref: ABOUT_TO_CHANGE
        if ref.group_kind == SECRET
        else version_of(ref, found.desire.objects[ref].manifest)
        for ref in found.restart_sources.intersection(level)
        if changes[ref].action in WRITES
    }


def doomed_by_git(found: Survey, replaced: Iterable[ObjectRef]) -> list[object]:
    """The deletions that count against `prune.limit`."""
    approve = found.project.settings.prune.approve
    counted = (each for each in found.pruning.doomed() if not each.removal.routine)
    deleted = (each.ref for each in counted if each.entry.approved != approve)
    return [*replaced, *deleted, *found.desire.resolution.releases]


def guard(found: Survey, replaced: Iterable[ObjectRef], control: Control, outcome: Result) -> None:
    """Marks the outcome as refused where git deletes too much."""
    project = found.project
    settings = project.settings.prune
    doomed = doomed_by_git(found, replaced) if control.prune else list(replaced)
    resuming = any(entry.approved == settings.approve for entry in found.state.entries.values())
    empty = project.is_empty and (bool(doomed) or not (settings.approve or found.desire.objects))
    if not control.allow_mass_delete and (problem := refusal(doomed, settings, source_is_empty=empty)):
        outcome.errors.append(problem)
        outcome.refused = True
    if settings.approve not in (None, deletion_digest(doomed)) and control.prune and not resuming:
        stale = "prune.approve does not match the deletions of this plan, so it permits nothing"
        outcome.warnings.append(Problem(stale, Location(SETTINGS_FILE), "remove it once it has served"))
