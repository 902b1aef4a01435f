"""Carries a Plan out between two writes of the state: the intent first, then what came of it."""

import logging
import time
from dataclasses import replace

from reconciler.cluster.client import Client
from reconciler.cluster.errors import Halted
from reconciler.cluster.reader import Reader
from reconciler.core import backoff
from reconciler.core.problems import Failure, Problem
from reconciler.core.text import count, some
from reconciler.engine.project import Project
from reconciler.engine.result import Level, Result, result_of, secrets_of
from reconciler.execute.control import Control
from reconciler.execute.executor import Executor
from reconciler.health.assessor import Assessor
from reconciler.inventory.inventory import Inventory
from reconciler.kinds import traits_of
from reconciler.plan.change import Action
from reconciler.plan.model import Apply, Plan
from reconciler.plan.prune import Prune

log = logging.getLogger(__name__)

_QUIET_START, _NOTICE_INTERVAL = 0.3, 10.0


def assessor_for(plan: Plan, reader: Reader) -> Assessor:
    return Assessor(
        reader.passive(), reader.discovery(), plan.policy.settings.health, lambda key: traits_of(key).health
    )


def execute(
    project: Project,
    plan: Plan,
    inventory: Inventory,
    writer: Client,
    reader: Reader,
    control: Control,
) -> Result:
    secrets_of(plan)
    # After a restart on a bad commit, `run` goes back to the revision that is stored.
    inventory.save(writer, plan.state, with_revision=not control.blocking)
    executor, errors = Executor(plan, writer, reader, assessor_for(plan, reader), control), list[Problem]()
    writer.throttle.backlog = len([*plan.steps(Apply), *plan.steps(Prune)])
    control.progress.begin("applying", writer.throttle.backlog)
    try:
        _drive(executor, control)
    except Halted as error:
        errors += error.problems
    writer.throttle.backlog = 0
    if control.stopping() and executor.remaining:
        errors.append(Problem("stopped before the end; the next sync goes on from here"))
    why = (
        f"it waits for {some(executor.waiting)}"
        if executor.waiting and not errors
        else "the sync was stopped"
    )
    for step in (step for batch in executor.remaining for step in batch if isinstance(step, Apply)):
        executor.changes.setdefault(
            step.ref, [step.object.desired.change(Action.UNDETERMINED, f"not applied: {why}")]
        )
    result = result_of(project, plan, Level.APPLIED, executor.changes)
    result.warnings += executor.warnings
    if plan.unpruned:
        result.warnings.append(Problem(f"{count(plan.unpruned, 'object')} not pruned, because of --no-prune"))
    result.errors += errors
    result.waiting, result.waiting_since, result.staying = executor.waiting, executor.since, executor.staying
    try:
        inventory.save(writer, replace(plan.state, entries=executor.entries))
        if not plan.policy.is_first_of_two and result.is_complete:
            unapplied = executor.entries.keys() - plan.objects.keys() & plan.observed.resources.keys()
            inventory.finish_move(
                writer, {ref: (plan.observed.resources[ref], plan.observed.live[ref]) for ref in unapplied}
            )
    except Failure as error:
        result.errors += [] if errors else error.problems
    return result


def _drive(executor: Executor, control: Control) -> None:
    """A command polls until nothing is left."""
    notice_at, polls, awaited = time.monotonic() + _QUIET_START, 0, set[object]()
    while not (executor.advance() or control.stopping()) and control.blocking:
        if time.monotonic() >= notice_at:
            notice_at = time.monotonic() + _NOTICE_INTERVAL
            log.info("waiting for %s", some(f"{ref} ({why})" for ref, why in executor.waiting.items()))
        polls, awaited = (1 if awaited.isdisjoint(executor.waiting) else polls + 1), set(executor.waiting)
        time.sleep(backoff.POLL.after(polls))
