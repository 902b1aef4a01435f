"""One pass. Every command that reaches a cluster makes it here, and so does `run`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reconciler.cluster.client import Client
from reconciler.cluster.reader import Reader
from reconciler.core.problems import Failure, Problem
from reconciler.engine.blame import blamed
from reconciler.engine.executing import execute
from reconciler.engine.observe import observe, read_facts
from reconciler.engine.project import Project
from reconciler.engine.resolve import Circumstances, resolve, yielded
from reconciler.engine.result import Result, preview
from reconciler.execute.control import Control
from reconciler.execute.verdicts import Depth, dry_run
from reconciler.inventory.inventory import Inventory
from reconciler.plan.guards import guarded
from reconciler.plan.inputs import Policy
from reconciler.plan.model import Plan
from reconciler.plan.planner import make_plan, suspended


@dataclass(frozen=True)
class Request:
    project: Project
    inventory: Inventory
    reader: Reader
    policy: Policy
    control: Control
    writer: Client | None = None
    """Fenced by the project's Lease. Without one, the plan is only shown."""
    depth: Depth = Depth.CHANGES
    review: Callable[[Plan, Result | None], Plan] = lambda plan, _: plan
    """Sees each plan, and what the sync has done so far, before anything is done about it. It may raise."""


def reconcile(request: Request) -> Result:
    before, inventory = request.reader.client.throttle.traffic, request.inventory
    plan = _checked_plan(request)
    if request.writer is None or plan.refusal:
        result = preview(request.project, plan, attempted=request.writer is not None)
    elif plan.desired.resolution.gives_back:
        result = _in_two_rounds(request, request.writer)
    else:
        result = execute(request.project, plan, inventory, request.writer, request.reader, request.control)
    result = blamed(result, inventory.applied)
    if result.is_complete:
        inventory.applied = plan.desired.revision
    return replace(result, traffic=request.reader.client.throttle.traffic - before)


def plan_for(request: Request) -> Plan:
    """Resolve, observe, plan."""
    project, inventory, reader = request.project, request.inventory, request.reader
    policy, now = (
        replace(request.policy, settings=project.settings, applysets=inventory.applysets),
        reader.client.transport.now(),
    )
    request.control.progress.begin("reading the cluster", None)
    discovery = reader.discovery()
    facts = read_facts(project, reader, discovery)
    desired = resolve(
        project,
        Circumstances(
            inventory.state, policy.applysets, policy.may_release, facts, now, discovery.is_namespaced
        ),
    )
    observed = observe(desired, inventory, reader, discovery, facts, now)
    desired = yielded(desired, observed, inventory.state, policy.applysets, project)
    return make_plan(desired, observed, inventory.state, policy, project.renders)


def _checked_plan(request: Request, done: Result | None = None) -> Plan:
    """The plan after its dry runs, the guards and the review."""
    plan = plan_for(request)
    if request.writer and plan.policy.settings.suspend and not plan.policy.destroy:
        return suspended(plan, request.inventory.state)
    if request.writer and (confirming := request.reader.confirming(plan.deletes)):
        plan = plan_for(replace(request, reader=confirming))
    plan = dry_run(plan, request.reader.client, request.depth, request.control.progress)
    return request.review(guarded(plan, done.replaced if done else ()), done)


def _in_two_rounds(request: Request, writer: Client) -> Result:
    """What a kind gives up goes as a deletion does: last, and only after a clean apply.

    The first round changes what the kind would decide, so the second is planned anew.
    """

    def carry_out(plan: Plan) -> Result:
        return execute(request.project, plan, request.inventory, writer, request.reader, request.control)

    holding = replace(request.policy, is_first_of_two=True, allow_mass_delete=True)
    first = carry_out(_checked_plan(replace(request, policy=holding)))
    if not first.is_complete:
        first.warnings += [Problem("nothing is released or pruned, because of the errors")] * bool(
            first.problems
        )
        return first
    try:
        plan = _checked_plan(request, first)
        second = preview(request.project, plan, attempted=True) if plan.refusal else carry_out(plan)
    except Failure as error:
        return replace(first, errors=[*error.problems])
    return first.followed_by(second)
