"""Carries the Plans out between two writes of the state: the intent first, then what came of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from reconciler.apps import history
from reconciler.apps.app import Halt
from reconciler.apps.planning import ProjectPlan
from reconciler.apps.promotion import for_followers
from reconciler.apps.receipts import receipts_for
from reconciler.cluster.client import Client
from reconciler.cluster.errors import Halted
from reconciler.core.controls import Controls, Rollback
from reconciler.core.intent import Part
from reconciler.core.problems import Failure, Problem, of_app
from reconciler.core.state import AppRecord, Outcome, State
from reconciler.core.text import count, some
from reconciler.engine.app_health import note_health, note_health_of_resting, with_last_health
from reconciler.engine.planning import AWAITS_RIGHTS, Request
from reconciler.engine.result import Level, Result, result_of, secrets_of
from reconciler.engine.versions import is_in_force
from reconciler.engine.vigil import assessor_of
from reconciler.execute.executor import Executor
from reconciler.execute.scheduler import Scheduler
from reconciler.plan.change import WRITES, Action
from reconciler.plan.model import Apply
from reconciler.plan.prune import Prune


def execute(request: Request, writer: Client, plan: ProjectPlan) -> Result:
    inventory, control, apps = request.inventory, request.control, plan.resolved.apps
    secrets_of(plan)
    records, is_followed = dict(plan.rest.apps), request.project.is_followed
    before, dormant = inventory.state, plan.resolved.dormant.names

    def save(state: State, *, with_revision: bool = False) -> None:
        state = state.completed_from(inventory.state, dormant)
        noted = for_followers(before, state, writer.transport.now()) if is_followed else state
        inventory.save(writer, noted, with_revision=with_revision)

    scheduler: Scheduler = Scheduler(lambda: save(_state(plan, records, scheduler.executors)))
    for name, part in plan.parts.items():
        reader, own = (
            request.reader.acting_as(apps[name].account),
            replace(control, timeout=part.policy.timeout or control.timeout),
        )
        assessor = assessor_of(apps[name], request.reader)
        records[name] = with_last_health(records[name], name, plan, assessor)
        scheduler.executors[name] = Executor(
            part, writer.acting_as(apps[name].account), reader, assessor, own, scheduler
        )
    # After a restart on a bad commit, `run` goes back to the revision that is stored. Promotion reads it too.
    save(replace(plan.state, apps=dict(records)), with_revision=is_followed or not control.blocking)
    writer.throttle.backlog = sum(
        len([*part.steps(Apply), *part.steps(Prune)]) for part in plan.parts.values()
    )
    control.progress.begin("applying", writer.throttle.backlog)
    errors: list[Problem] = []
    try:
        scheduler.run(control)
    except Halted as error:
        errors += error.problems
    writer.throttle.backlog = 0
    if control.stopping() and any(each.remaining for each in scheduler.executors.values()):
        errors.append(Problem("stopped before the end; the next sync goes on from here"))
    result = _result(request, plan, scheduler.executors, errors)
    _end_revisions(records, plan, result)
    try:
        if is_followed and not errors:
            note_health(records, plan, request.reader, scheduler.executors)
            note_health_of_resting(records, plan, request.reader, request.vigil)
        save(_with_receipts(_state(plan, records, scheduler.executors), plan, result, scheduler.executors))
        _update_controls(request, writer, result, records, scheduler.executors)
        is_done = not plan.policy.is_first_of_two and result.is_complete and not plan.resolved.standing
        if is_done and inventory.is_moving:
            unapplied = inventory.state.entries.keys() - plan.objects.keys() & plan.observed.resources.keys()
            inventory.finish_move(
                writer, {ref: (plan.observed.resources[ref], plan.observed.live[ref]) for ref in unapplied}
            )
    except Failure as error:
        result.errors += [] if errors else error.problems
    return result


def _state(plan: ProjectPlan, records: Mapping[str, AppRecord], executors: Mapping[str, Executor]) -> State:
    entries, apps = dict(plan.rest.entries), dict(records)
    for name, executor in executors.items():
        entries |= executor.entries
        if executor.hooks_done:
            runs = apps[name].hooks
            apps[name] = replace(apps[name], hooks=replace(runs, done=(*runs.done, *executor.hooks_done)))
    gone = {
        name
        for name in apps
        if name and (name not in plan.resolved.apps or plan.resolved.apps[name].is_removed)
    }
    unfinished = {name for name, each in executors.items() if each.remaining}
    in_use = (
        {*(each.app for each in entries.values()), *(each.app for each in plan.rest.specs.values())}
        if gone
        else gone
    )
    for name in gone - in_use - unfinished:
        del apps[name]
    return replace(plan.rest, entries=entries, apps=apps)


def _with_receipts(
    state: State, plan: ProjectPlan, result: Result, executors: Mapping[str, Executor]
) -> State:
    outcomes = {
        name: each.left
        for name, each in executors.items()
        if name in result.finished and name in state.apps and not (each.warnings or each.staying)
    }
    return (
        state if plan.policy.is_first_of_two else replace(state, receipts=receipts_for(plan, state, outcomes))
    )


def _result(
    request: Request, plan: ProjectPlan, executors: Mapping[str, Executor], errors: list[Problem]
) -> Result:
    for executor in executors.values():
        why = (
            f"it waits for {some(executor.waiting)}"
            if executor.waiting and not errors
            else "the sync was stopped"
        )
        for step in (step for batch in executor.remaining for step in batch if isinstance(step, Apply)):
            executor.changes.setdefault(
                step.ref, [step.object.desired.change(Action.UNDETERMINED, f"not applied: {why}")]
            )
    result = result_of(
        request.project, plan, Level.APPLIED, {name: each.changes for name, each in executors.items()}
    )
    for name, executor in executors.items():
        unpruned = plan.parts[name].unpruned
        left = [Problem(f"{count(unpruned, 'object')} not pruned, because of --no-prune")] * bool(unpruned)
        result.warnings += of_app(name, [*executor.warnings, *left])
        result.errors += of_app(name, executor.errors)
        result.waiting |= executor.waiting
        result.waiting_since |= executor.since
        result.staying |= executor.staying
    result.errors += errors
    failed = {
        each.app
        for each in result.problems
        if not (app := plan.resolved.apps.get(each.app or ""))
        or not app.setback
        or each not in app.setback.problems
    }
    result.finished = {
        name for name, each in executors.items() if not (each.remaining or name in failed or errors)
    }
    result.finished.update(() if errors else {*plan.resting} - failed)
    result.failed = {name for name in (*executors, *plan.resting) if name in failed}
    result.has_written = True
    standing = plan.resolved.standing
    if result.has_changes and AWAITS_RIGHTS in standing.values():
        result.again = frozenset(
            name for name, each in standing.items() if each.halt is Halt.WAITING and not each.problems
        )
    return result


def _end_revisions(records: dict[str, AppRecord], plan: ProjectPlan, result: Result) -> None:
    counts: dict[str, Counter[str]] = {name: Counter() for name in plan.parts}
    for change in (change for change in result.changes if change.action in WRITES and not change.drift):
        counts[change.app if change.app in counts else ""][change.action.value] += 1
    in_doubt = {plan.resolved.kept[spec].app for spec in plan.resolved.desired.resolution.unfinished_runs}
    for name in plan.parts.keys() - plan.resolved.standing.keys():
        done: Outcome = "healthy" if plan.parts[name].policy.wait and name not in in_doubt else "applied"
        outcome: Outcome = (
            "failed"
            if name in result.failed
            else done
            if name in result.finished and not plan.policy.is_first_of_two
            else "progressing"
        )
        records[name] = history.ended(records[name], outcome, counts[name])


def _update_controls(
    request: Request,
    writer: Client,
    result: Result,
    records: Mapping[str, AppRecord],
    executors: Mapping[str, Executor],
) -> None:
    """Ends the rollbacks that a commit has overtaken, starts those that `OnFailure` asks for, and ends
    regenerations and reruns.
    """
    apps, inventory = result.project.apps, request.inventory
    ended = {
        name: each
        for name, each in inventory.controls.rollbacks.items()
        if request.policy.only is None or name in request.policy.only
        if (
            not (apps[name].rollback or is_in_force(each, apps[name].newest or apps[name]))
            if name in apps
            else name not in inventory.state.apps
        )
    }
    started = {}
    for name, executor in executors.items():
        app, record = apps[name], records[name]
        if (
            app.spec.rollback != "OnFailure"
            or not app.is_from_git
            or executor.remaining
            or not (executor.unhealthy and record.history and record.history[0].is_open)
        ):
            continue
        if goal := history.last_healthy(record):
            reason = f"{some(sorted(executor.unhealthy))} did not become healthy"
            started[name] = Rollback(
                goal.commit,
                goal.source_commit,
                (app.digest,),
                "rollback: OnFailure",
                reason,
                writer.transport.now(),
                goal.pins,
            )
        else:
            result.warnings.append(app.problem("rollback", "there is no healthy revision to go back to"))

    def change(controls: Controls) -> Controls:
        return replace(
            controls,
            rollbacks={name: each for name, each in controls.rollbacks.items() if each != ended.get(name)}
            | started,
            regenerations={name: at for name, at in controls.regenerations.items() if at != served.get(name)},
            reruns={
                spec: left
                for spec, parts in controls.reruns.items()
                if (left := [part for part in parts if (spec, part) not in spent])
            },
        )

    served = inventory.controls.regenerations if result.finished and not result.waiting else {}
    spent = {*result.plan.resolved.desired.resolution.spent_reruns} if result.plan else set()
    spent |= {
        Part(spec, part)
        for spec, parts in inventory.controls.reruns.items()
        if spec not in inventory.state.specs
        for part in parts
    }
    if ended or started or served or spent:
        inventory.change_controls(writer, request.reader, change)
        result.again |= started.keys()
