"""One pass. Every command that reaches a cluster makes it here, and so does `run`."""

import time
from collections.abc import Callable
from dataclasses import replace

from reconciler.apps.app import Halt, Standing
from reconciler.apps.planning import ProjectPlan
from reconciler.core import backoff
from reconciler.core.health import Health, Status
from reconciler.core.problems import Failure, Problem
from reconciler.core.text import format_duration
from reconciler.engine.blame import blamed
from reconciler.engine.executing import execute
from reconciler.engine.planning import Request, checked_plan
from reconciler.engine.result import Result, preview

_UNFINISHED = Standing(Halt.LEFT_OUT, "its first round did not end well")


def reconcile(request: Request) -> Result:
    before, inventory = request.reader.client.throttle.traffic, request.inventory
    result = _round(request, None)
    while result.again and not request.control.stopping():
        request.reader.invalidate()
        policy, project = (
            replace(request.policy, only=result.again),
            request.project.with_cluster(request.reader, inventory.state),
        )
        result = _then(result, replace(request, project=project, policy=policy), _round)
    result = blamed(result, inventory.applied)
    if result.is_complete or (result.has_written and result.project.has_apps):
        inventory.applied = request.project.snapshot.revision
    return replace(result, traffic=request.reader.client.throttle.traffic - before)


def see_runs_through(request: Request, result: Result, only: str | None = None) -> Result:
    """For `--wait`: further passes while the runs go on that git has started, or `only` that of one spec.

    Each step of a run has the timeout anew.
    """
    patience: dict[tuple[str, Health], float] = {}
    errors: dict[str, Problem] = {}
    polls = 0
    while result.plan:
        resolved, apps = result.plan.resolved, set()
        for spec, run in resolved.desired.resolution.runs.items():
            app, health = resolved.kept[spec].app, run.health
            if health.status is Status.READY or (spec != only if only else run.is_scheduled):
                continue
            if spec in errors or app not in result.finished or app in resolved.standing:
                continue
            timeout = resolved.apps[app].spec.timeout or request.control.timeout
            if health.status is Status.FAILED or request.control.stopping():
                errors[spec] = Problem(f"{spec} did not complete: {health.message}", app=app)
            elif time.monotonic() >= patience.setdefault((spec, health), time.monotonic() + timeout):
                message = f"{spec} has not moved for {format_duration(timeout)}: {health.message}"
                errors[spec] = Problem(message, hint="a later sync goes on from here", app=app)
            else:
                apps.add(app)
        if not apps:
            break
        polls += 1
        time.sleep(backoff.POLL.after(polls))
        further = replace(request, policy=replace(request.policy, only=frozenset(apps)))
        before, result = result.plan, _then(result, further, _round)
        if result.plan is before:
            break
    failed = {str(each.app) for each in errors.values()}
    return replace(result, errors=[*result.errors, *errors.values()], failed=result.failed | failed)


def _round(request: Request, done: Result | None) -> Result:
    checked, plan = checked_plan(request, done)
    gives_back = any(part.desired.resolution.gives_back for part in plan.parts.values())
    return (
        _in_two_rounds(checked, done)
        if request.writer and gives_back and not plan.refusal
        else _carry_out(request, plan)
    )


def _carry_out(request: Request, plan: ProjectPlan) -> Result:
    if request.writer is None or plan.refusal:
        return preview(request.project, plan, attempted=request.writer is not None)
    return execute(request, request.writer, plan)


def _in_two_rounds(request: Request, done: Result | None) -> Result:
    """What a kind gives up goes as a deletion does: last, and only after a clean apply.

    The first round changes what the kind would decide, so the second is planned anew.
    """
    holding = replace(request.policy, is_first_of_two=True, allow_mass_delete=True)
    first = _carry_out(*checked_plan(replace(request, policy=holding), done))
    if first.problems:
        first.warnings += [
            Problem("nothing is released or pruned, because of the errors", app=name)
            for name in first.applied - first.finished
        ]
    if not first.finished:
        return first
    return _then(
        first,
        replace(
            request,
            standing={**request.standing, **dict.fromkeys(first.applied - first.finished, _UNFINISHED)},
        ),
        lambda second, first: _carry_out(*checked_plan(second, first)),
    )


def _then(first: Result, request: Request, go_on: Callable[[Request, Result], Result]) -> Result:
    try:
        return first.followed_by(go_on(request, first))
    except Failure as error:
        return replace(first, errors=[*first.errors, *error.problems], again=frozenset())
