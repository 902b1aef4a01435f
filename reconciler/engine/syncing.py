"""A survey carried out: record the intent, apply, prune, record the result."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from reconciler.cluster.errors import Halted
from reconciler.cluster.parallel import side_by_side
from reconciler.cluster.reader import Reader
from reconciler.core import wellknown
from reconciler.core.objects import ObjectRef, is_kept
from reconciler.core.problems import Failure, Problem
from reconciler.core.state import Entry, State
from reconciler.core.text import count
from reconciler.engine.custody import Custody
from reconciler.engine.drift import leave_drift
from reconciler.engine.planning import doomed_by_git, excuse_yielding, guard, opening
from reconciler.engine.result import Level, Result
from reconciler.engine.status import assessor_for
from reconciler.engine.survey import Survey
from reconciler.execute.control import Control
from reconciler.execute.dry_run import NOT_REPLACED, DryRun
from reconciler.execute.pruner import prune
from reconciler.execute.rollout import Rollout
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Action, Change
from reconciler.plan.prune import deletion_digest
from reconciler.plan.restart import version_of


def sync(found: Survey, custody: Custody, reader: Reader, control: Control) -> Result:
    """The project's Lease must be held."""
    if not found.desire.resolution.lets_go:
        return _sync(found, custody, reader, control)
    # What a kind gives up goes as a deletion does: within the guards, last, and only after a clean apply.
    judged = opening(found, Level.APPLIED)
    guard(found, _replacements(found, reader, {}), control, judged)
    if judged.refused:
        return _sync(found, custody, reader, control)
    holding = replace(control, prune=False, allow_mass_delete=True)
    first = _sync(custody.survey(reader, may_release=False), custody, reader, holding, last=False)
    if first.problems:
        first.warnings.append(Problem("nothing is released or pruned, because of the errors"))
        return first
    replaced = [change.ref for change in first.changes if change.action is Action.REPLACE]
    return first.followed_by(_sync(custody.survey(reader), custody, reader, control, replaced))


def _sync(
    found: Survey,
    custody: Custody,
    reader: Reader,
    control: Control,
    replaced: Collection[ObjectRef] = (),
    *,
    last: bool = True,
) -> Result:
    """What an earlier round `replaced` is among the deletions that the guards judge."""
    found = leave_drift(found, control)
    outcome = opening(found, Level.APPLIED)
    # What a plan can leave open, a sync cannot.
    changes = {
        ref: replace(change, action=Action.FAILED) if change.action is Action.UNDETERMINED else change
        for ref, change in found.decided.items()
    }
    replacements = _replacements(found, reader, changes)
    replaced = {*replaced, *replacements}
    guard(found, replaced, control, outcome)
    if outcome.refused:
        outcome.add(
            [*replacements.values(), *(leftover.change(fate) for leftover, fate in found.pruning.steps)]
        )
        return outcome

    candidates = {ref: each for ref, each in found.candidates.items() if ref not in changes}
    entries = _with_intent(found, candidates, replaced)
    memory, revision = found.desire.resolution.remember, found.project.snapshot.revision
    custody.save(State(dict(entries), memory, revision or found.state.revision))
    try:
        _apply(found, candidates, replacements, reader, control, changes, entries)
        outcome.add(
            changes.get(ref) or _untouched(found.candidates[ref])
            for level in found.desire.order.levels
            for ref in level
        )
        excuse_yielding(found, outcome)
        outcome.add(found.pruning.untouched)
        if last:
            _prune(found, reader, control, outcome, entries)
    except Halted as error:
        outcome.add(() if outcome.changes or outcome.unchanged else changes.values())
        outcome.errors += error.problems
        with suppress(Failure):
            custody.save(State(entries, memory, custody.state.revision))
        return outcome
    try:
        custody.save(State(entries, memory, custody.state.revision))
        if last and not outcome.problems:
            custody.finish_move(found)
    except Failure as error:
        outcome.errors += error.problems
    return outcome


def _replacements(found: Survey, reader: Reader, changes: dict[ObjectRef, Change]) -> dict[ObjectRef, Change]:
    """A replacement deletes, so it is rehearsed, and counted, before anything is written."""
    marked = (
        each
        for each in found.candidates.values()
        if each.live and not each.is_settled and each.desired.is_marked(wellknown.REPLACE, "true")
    )
    rehearsal = DryRun(reader.client, found.project.settings.prune)
    previews = list(side_by_side(reader.client, rehearsal.preview, marked))
    changes |= {each.ref: each for each in previews if each.reason.startswith(NOT_REPLACED)}
    return {each.ref: each for each in previews if each.action is Action.REPLACE}


def _with_intent(
    found: Survey, candidates: dict[ObjectRef, Candidate], replaced: Collection[ObjectRef]
) -> dict[ObjectRef, Entry]:
    """The inventory with an entry for everything that may get a new UID, so that a kill leaks nothing."""
    entries = dict(found.state.entries)
    for ref, candidate in candidates.items():
        if not candidate.is_settled and (not candidate.is_recorded or ref in replaced):
            entries[ref] = candidate.intent()
        else:
            entries[ref] = candidate.refreshed(entries[ref])
    # The mark must outlive an apply that fails, as the next commit may drop the object.
    for ref, desired in found.desire.objects.items():
        if (entry := entries.get(ref)) and entry.keep != is_kept(desired.manifest):
            entries[ref] = entry._replace(keep=not entry.keep)
    for ref in found.pruning.forgotten:
        del entries[ref]
    approve = found.project.settings.prune.approve
    if approve and approve == deletion_digest(doomed_by_git(found, replaced)):
        entries |= {each.ref: each.entry._replace(approved=approve) for each in found.pruning.doomed()}
    return entries


def _apply(
    found: Survey,
    candidates: dict[ObjectRef, Candidate],
    replacements: dict[ObjectRef, Change],
    reader: Reader,
    control: Control,
    changes: dict[ObjectRef, Change],
    entries: dict[ObjectRef, Entry],
) -> None:
    assessor = assessor_for(found, reader)
    rollout = Rollout(reader, assessor, found.applysets, found.desire.yielding, control, changes, entries)

    def restamp(candidate: Candidate) -> Candidate:
        written = found.restart_sources & rollout.answers.keys() if candidate.stamp else ()
        stamped = found.restamp(candidate, {ref: version_of(ref, rollout.answers[ref]) for ref in written})
        # Repairing what it restarts on can settle it.
        found.candidates[stamped.ref] = stamped
        return stamped

    rollout.run(found.desire.order, candidates, replacements, restamp)


def _untouched(candidate: Candidate) -> Change:
    if candidate.is_settled:
        return candidate.unchanged()
    return candidate.desired.change(Action.UNDETERMINED, "not applied: the sync was stopped")


def _prune(
    found: Survey, reader: Reader, control: Control, outcome: Result, entries: dict[ObjectRef, Entry]
) -> None:
    steps = found.pruning.steps
    if steps and control.prune and not outcome.problems and not control.stopping():
        for ref, change, forget in prune(reader, found.applysets, steps, control):
            outcome.add([change] if change else [])
            if forget:
                del entries[ref]
    elif steps:
        why = (
            "of the errors"
            if outcome.problems
            else "the sync was stopped"
            if control.prune
            else "of --no-prune"
        )
        outcome.warnings.append(Problem(f"{count(len(steps), 'object')} not pruned, because {why}"))
    if control.stopping():
        outcome.errors.append(Problem("stopped before the end; the next sync goes on from here"))
