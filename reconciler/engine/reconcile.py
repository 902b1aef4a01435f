"""One pass. Every command that reaches a cluster makes it here, and so does `run`."""

from dataclasses import replace

from reconciler.apps.app import Halt, Standing
from reconciler.apps.planning import ProjectPlan
from reconciler.core.problems import Failure, Problem
from reconciler.engine.blame import blamed
from reconciler.engine.executing import execute
from reconciler.engine.planning import Request, checked_plan
from reconciler.engine.result import Result, preview

_UNFINISHED = Standing(Halt.LEFT_OUT, "its first round did not end well")


def reconcile(request: Request) -> Result:
    before, inventory = request.reader.client.throttle.traffic, request.inventory
    checked, plan = checked_plan(request)
    if (
        request.writer
        and not plan.refusal
        and any(part.desired.resolution.gives_back for part in plan.parts.values())
    ):
        result = _in_two_rounds(checked)
    else:
        result = _carry_out(request, plan)
    while result.again and not request.control.stopping():
        request.reader.invalidate()
        result = _then(result, replace(request, policy=replace(request.policy, only=result.again)))
    result = blamed(result, inventory.applied)
    if result.is_complete or (result.has_written and result.project.has_apps):
        inventory.applied = request.project.snapshot.revision
    return replace(result, traffic=request.reader.client.throttle.traffic - before)


def _carry_out(request: Request, plan: ProjectPlan) -> Result:
    if request.writer is None or plan.refusal:
        return preview(request.project, plan, attempted=request.writer is not None)
    return execute(request, request.writer, plan)


def _in_two_rounds(request: Request) -> Result:
    """What a kind gives up goes as a deletion does: last, and only after a clean apply.

    The first round changes what the kind would decide, so the second is planned anew.
    """
    holding = replace(request.policy, is_first_of_two=True, allow_mass_delete=True)
    first = _carry_out(*checked_plan(replace(request, policy=holding)))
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
    )


def _then(first: Result, request: Request) -> Result:
    try:
        return first.followed_by(_carry_out(*checked_plan(request, first)))
    except Failure as error:
        return replace(first, errors=[*first.errors, *error.problems], again=frozenset())
