"""Whether an app is healthy, as its history records it for rollbacks and promotion."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.apps import history
from reconciler.apps.app import Halt
from reconciler.apps.planning import ProjectPlan
from reconciler.apps.standing import MANUAL
from reconciler.cluster.reader import Reader
from reconciler.core.facts import Unknown
from reconciler.core.health import Status
from reconciler.core.objects import ObjectRef
from reconciler.core.state import AppRecord, Entry
from reconciler.engine.vigil import Vigil, assessor_of
from reconciler.execute.executor import Executor
from reconciler.execute.waiting import assess, read_again
from reconciler.health.assessor import Assessor
from reconciler.kinds.base import Resolution


def with_last_health(record: AppRecord, name: str, plan: ProjectPlan, assessor: Assessor) -> AppRecord:
    """This is the last chance to tell whether the revision before was one to go back to, or to promote."""
    if len(record.history) < 2:
        return record
    (newest, last, *older), part = record.history, plan.parts[name]
    if last.result != "applied" and (last.ended or not last.healthy_since):
        return record
    found = (part.observed.live.get(ref) for ref in _judged(part.desired.resolution, part.state.entries))
    commit = plan.resolved.ownership.state.applied_at(name)
    healths = assessor.assess((each for each in found if isinstance(each, dict)), explain=False)
    is_healthy = all(each.status is Status.READY for each in healths.values())
    last = history.superseded(last, is_healthy, commit, plan.observed.now)
    return replace(record, history=(newest, last, *older))


def note_health(
    records: dict[str, AppRecord], plan: ProjectPlan, reader: Reader, executors: Mapping[str, Executor]
) -> None:
    for name, halted in plan.resolved.standing.items():
        # Nothing looks at the health of a suspended app, so its soak starts again.
        if halted.halt is Halt.SUSPENDED and not halted.why.endswith(MANUAL) and name in records:
            records[name] = history.soaking(records[name], None, False, 0.0)
    for name in executors.keys() - plan.resolved.standing.keys():
        part, app, executor = plan.parts[name], plan.resolved.apps[name], executors[name]
        refs, own = (
            _judged(part.desired.resolution, executor.entries) & part.objects.keys(),
            reader.acting_as(app.account),
        )
        live = {ref: part.observed.live[ref] for ref in refs}
        if executor.changes or part.policy.wait:
            live |= read_again(
                own, part.policy.applysets, ((part.objects[ref].resource, ref) for ref in refs)
            )
        healths = assess(assessor_of(app, reader), map(part.objects.__getitem__, refs), live, explain=False)
        found = {each.status for each in healths.values()} - {Status.READY}
        is_unread = found <= {Status.UNKNOWN} and any(
            isinstance(live.get(ref, part.observed.live[ref]), Unknown) for ref in part.desired.objects
        )
        is_healthy = None if is_unread else not found
        records[name] = history.soaking(records[name], app.pins, is_healthy, reader.client.transport.now())


def note_health_of_resting(
    records: dict[str, AppRecord], plan: ProjectPlan, reader: Reader, vigil: Vigil
) -> None:
    entries, now = plan.resolved.dormant.state.entries, reader.client.transport.now()
    for app in map(plan.resolved.apps.__getitem__, plan.resting):
        unready = {ref: entries[ref] for ref in vigil.healths(app, reader).unready}
        is_healthy = not (unready and _judged(plan.resolved.desired.resolution, unready))
        records[app.name] = history.soaking(records[app.name], app.pins, is_healthy, now)


def _judged(resolution: Resolution, entries: Mapping[ObjectRef, Entry]) -> set[ObjectRef]:
    """The objects whose health is their app's."""
    unawaited = {each for each in resolution.unawaited if each.owner not in resolution.unfinished_runs}
    return {
        ref for ref, entry in entries.items() if not entry.hook and (entry.owner, entry.part) not in unawaited
    }
