"""Walks a Plan's batches. A step that is not ready holds back those behind it, and blocks nothing."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, Protocol, TypeVar

from reconciler.apps.receipts import Left
from reconciler.cluster.client import Client
from reconciler.cluster.errors import ApiError
from reconciler.cluster.parallel import side_by_side
from reconciler.cluster.reader import Reader
from reconciler.core.health import Status
from reconciler.core.objects import CONFIG_MAP, CRD, SECRET, Manifest, ObjectRef, dig
from reconciler.core.problems import Problem
from reconciler.core.text import count, format_duration
from reconciler.core.wellknown import API_GROUP
from reconciler.execute.applier import Applier, Written
from reconciler.execute.control import Control
from reconciler.execute.logs import last_lines
from reconciler.execute.pruner import prune
from reconciler.execute.waiting import assess, read_again
from reconciler.health.assessor import Assessor
from reconciler.plan.change import Action, Change, recorded_change
from reconciler.plan.model import Amend, Apply, Await, Finish, Gate, Plan, Stamp, Step, Wait
from reconciler.plan.prune import Prune
from reconciler.plan.restart import version_of

Item = TypeVar("Item")
TERMINATING = "is terminating"
_EXPLAINED = 3


class Peers(Protocol):
    """The other apps of the same sync."""

    executors: dict[str, "Executor"]
    versions: dict[ObjectRef, str]
    """Of the ConfigMaps and Secrets that have been written."""
    redefined: dict[ObjectRef, float]
    """When each CRD was changed."""

    def checkpoint(self) -> None:
        """Stores the state as it is now."""


class Executor:
    """Its attributes are right at any moment, also after an error has cut it short."""

    def __init__(
        self, plan: Plan, writer: Client, reader: Reader, assessor: Assessor, control: Control, peers: Peers
    ) -> None:
        self.entries = dict(plan.state.entries)
        self.changes: dict[ObjectRef, list[Change]] = defaultdict(list)
        self.warnings: list[Problem] = []
        self.errors: list[Problem] = []
        self.hooks_done: list[str] = []
        self.unhealthy: set[ObjectRef] = set()
        self.awaited: set[str] = set()
        """The apps for which it waits."""
        self.waiting: dict[ObjectRef, str] = {}
        """What holds the remaining steps back, and why."""
        self.since = {ref: at for ref, at in control.waiting_since.items() if ref in plan.state.entries}
        self.remaining: list[Sequence[Step]] = list(plan.batches)
        self.staying = dict.fromkeys(plan.terminating, TERMINATING)
        """Dropped objects that are still there."""
        self._plan, self._writer, self._reader = plan, writer, reader
        self._assessor, self._control, self._applier = assessor, control, Applier(writer, plan)
        self._objects, self._left = dict(plan.objects), dict[ObjectRef, Left]()
        self._waited_for = {step.ref for step in plan.steps(Wait)}
        self._peers, self._versions = peers, peers.versions
        self._on_failure = plan.on_failure
        self._halted = ""
        """Why no further change from git is applied."""
        self._looked_at: set[ObjectRef] = set()
        self._failed: set[ObjectRef] = set()
        self._is_clean, self._has_skipped = not plan.desired.resolution.errors, False
        for change in plan.decided.values():
            # What a plan can leave open, a sync cannot.
            is_open = change.action is Action.UNDETERMINED and change.ref in plan.desired.objects
            self._record(replace(change, action=Action.FAILED) if is_open else change)

    def advance(self) -> bool:
        """Takes every step that can be taken now. Returns whether none is left."""
        self.waiting, self.awaited, left = {}, set(), list[Sequence[Step]]()
        unwritten: set[ObjectRef] = set()
        for index, batch in enumerate(self.remaining[:]):
            due = [step for step in batch if not left or self._may_pass(step, unwritten)]
            pending = self._take(due) if due else []
            if rest := pending + (
                [step for step in batch if not self._may_pass(step, unwritten)] if left else []
            ):
                left.append(rest)
                unwritten.update(step.ref for step in rest if isinstance(step, Apply))
            self.remaining[index] = rest
        self.remaining = left
        if not (left or self._is_clean) and self._on_failure:
            self.remaining, self._on_failure, self._halted = list(self._on_failure), (), ""
            return self.advance()
        return not left

    def left(self) -> dict[ObjectRef, Left]:
        """Each object of the Plan, as it is by now."""
        return {
            ref: (not each.desired.hook and self._left.get(ref)) or Left.of(each)
            for ref, each in self._objects.items()
        }

    def give_up(self, why: str) -> None:
        """On what another app does, or fails to do."""
        self.errors.append(Problem(f"not applied: {why}"))
        self._halted, self._is_clean, self._on_failure = why, False, ()

    def _is_busy_with(self, ref: ObjectRef) -> bool:
        steps = (step for batch in self.remaining for step in batch if isinstance(step, Apply | Wait | Await))
        return any(_is_app(ref) or step.ref == ref for step in steps)

    def _await(self, steps: list[Await]) -> list[Await]:
        pending = []
        for step in steps:
            if self._halted or not (peer := self._peers.executors.get(step.app)):
                continue
            if _is_app(step.ref) and not peer._is_clean:
                self.give_up(f"it depends on {step.ref}, which failed")
            elif peer._is_busy_with(step.ref):
                self.waiting[step.ref] = (
                    "not yet applied and healthy" if _is_app(step.ref) else "its app has yet to apply it"
                )
                self.awaited.add(step.app)
                pending.append(step)
            elif step.ref in peer._failed:
                self._failed.add(step.ref)
        return pending

    def _gate(self, steps: list[Gate]) -> list[Gate]:
        if cause := next((step.ref for step in steps if step.ref in self._failed), None):
            self._halted = self._halted or f"it comes after {cause}, which failed"
        return []

    def _finish(self, steps: list[Finish]) -> list[Finish]:
        done = [step for step in steps if not self._halted and step.ref not in self._failed]
        if marks := [step.mark for step in done if step.mark not in self.hooks_done]:
            self.hooks_done += marks
            self._peers.checkpoint()
        for step in done:
            each = self._objects[step.ref]
            # What cannot be cleaned up is replaced by the hook's next run.
            with suppress(ApiError):
                if each.live and step.deletes:
                    self._reader.learn(
                        each.resource, step.ref, self._writer.delete(each.resource, each.live), each.live
                    )
                    self._objects[step.ref] = replace(each, live=None)
                    self.entries.pop(step.ref, None)
                elif each.live and step.ttl is not None:
                    patch = {
                        "metadata": {"uid": each.live["metadata"]["uid"]},
                        "spec": {"ttlSecondsAfterFinished": step.ttl},
                    }
                    self._writer.patch(each.resource, each.live, patch)
        return []

    def _may_pass(self, step: Step, unwritten: set[ObjectRef]) -> bool:
        return isinstance(step, Amend) or (
            isinstance(step, Apply)
            and step.urgent
            and unwritten.isdisjoint(self._plan.desired.order.needs[step.ref])
        )

    def _take(self, steps: list[Step]) -> list[Step]:
        """Returns those that are not done."""
        takers: dict[type, Callable[[Any], Sequence[Step]]] = {
            Apply: self._apply,
            Wait: self._wait,
            Prune: self._prune,
            Stamp: self._stamp,
            Amend: self._amend,
            Await: self._await,
            Gate: self._gate,
            Finish: self._finish,
        }
        return list(takers[type(steps[0])](steps))

    def _stamp(self, steps: list[Stamp]) -> list[Stamp]:
        for step in steps:
            each = self._objects[step.ref]
            # Without the stamp, who owns a value still tells most rotations.
            with suppress(ApiError):
                self._reader.learn(
                    each.resource, step.ref, self._writer.patch(each.resource, each.desired.body, step.patch)
                )
        return []

    def _amend(self, steps: list[Amend]) -> list[Amend]:
        def write(step: Amend) -> tuple[Amend, Manifest | ApiError]:
            each = step.amendment
            try:
                if each.status:
                    self._writer.patch(
                        each.resource, each.live, {"status": each.status}, subresource="status"
                    )
                return step, self._writer.patch(each.resource, each.live, each.patch)
            except ApiError as error:
                return step, error

        for step, answer in side_by_side(self._writer, write, self._unstopped(steps)):
            if isinstance(answer, ApiError):
                self.warnings.append(Problem(f"{step.ref} is not {step.amendment.reason}: {answer}"))
            else:
                self._reader.learn(step.amendment.resource, step.ref, answer)
                self._record(step.change())
        return []

    def _apply(self, steps: list[Apply]) -> list[Apply]:
        due = {}
        for step in steps:
            each = step.object.restamped(self._versions)
            if each.desired.hook:
                # It may have run in an earlier phase too.
                each = replace(each, live=self._objects[step.ref].live, entry=self.entries.get(step.ref))
            if each.is_settled:
                continue
            if self._halted and not step.urgent:
                self._failed.add(step.ref)
                self.changes[step.ref].append(
                    each.desired.change(Action.UNDETERMINED, f"not applied: {self._halted}")
                )
            elif cause := self._failed_need(step.ref):
                self._record(each.failed(f"not applied: it needs {cause}, which failed"))
            elif step.verdict and step.is_refused:
                self._record(step.verdict)
            else:
                due[step.ref] = replace(step, object=each)
        for step, change, answer in side_by_side(
            self._writer, self._write, self._unstopped(list(due.values()))
        ):
            if change is None and not self._has_waited(step.ref):
                self.waiting[step.ref] = "the one that it replaces is still terminating"
                continue
            del due[step.ref]
            self._record(change or step.object.failed("the old one is still terminating", "sync again later"))
            if answer:
                if not step.urgent:
                    self.since.pop(step.ref, None)
                self.entries[step.ref] = entry = step.object.record(answer)
                applied = replace(step.object, live=answer, entry=entry)
                self._left[step.ref] = Left.of(applied)
                # The answers are the bulk of a large sync's memory.
                if applied.desired.hook or step.ref in self._waited_for:
                    self._objects[step.ref] = applied
                if step.ref.group_kind in (CONFIG_MAP, SECRET):
                    self._versions[step.ref] = version_of(step.ref, answer)
                elif step.ref.group_kind == CRD and step.object.live:
                    self._peers.redefined[step.ref] = time.monotonic()
                self._reader.learn(applied.resource, step.ref, answer)
            self._advanced()
        return list(due.values())

    def _write(self, step: Apply) -> Written:
        needs, redefined = self._plan.desired.order.needs[step.ref], self._peers.redefined
        return self._applier.write(
            step, max((redefined[ref] for ref in needs if ref in redefined), default=-math.inf)
        )

    def _wait(self, steps: list[Wait]) -> list[Wait]:
        awaited = [
            self._objects[step.ref] for step in steps if not (self._halted or step.ref in self._failed)
        ]
        awaited = [each for each in awaited if each.live and not self._failed_need(each.ref)]
        again = ((each.resource, each.ref) for each in awaited if each.ref in self._looked_at)
        live = {each.ref: each.live for each in awaited} | read_again(
            self._reader, self._plan.policy.applysets, again
        )
        self._looked_at.update(live)
        healths = assess(self._assessor, awaited, live, explain=False)
        for ref in (ref for ref, health in healths.items() if health.status is Status.READY):
            self.since.pop(ref, None)
        unready = [each for each in awaited if healths[each.ref].status is not Status.READY]
        given_up = {
            each.ref
            for each in unready
            if self._has_waited(each.ref) or healths[each.ref].status is Status.FAILED
        }
        shown = [each for index, each in enumerate(unready) if each.ref in given_up or index < _EXPLAINED]
        healths |= assess(self._assessor, shown, live, explain=True)
        for each in unready:
            health = healths[each.ref]
            if each.ref not in given_up:
                self.waiting[each.ref] = health.unquoted
                continue
            self.unhealthy.add(each.ref)
            verdict = (
                "failed"
                if health.status is Status.FAILED
                else f"not healthy after {format_duration(self._control.timeout)}"
            )
            log = last_lines(self._writer, each.live) if each.desired.hook and each.live else ""
            self._record(each.failed(f"{verdict}: {health.message}" + f"; its log ends: {log}" * bool(log)))
        return [Wait(each.ref) for each in unready if each.ref not in given_up]

    def _prune(self, steps: list[Prune]) -> list[Prune]:
        if self._halted or not (self._is_clean or steps[0].clears_way):
            skipped = [step for batch in self.remaining for step in batch if isinstance(step, Prune)]
            warning = Problem(f"{count(len(skipped), 'object')} not pruned, because of the errors")
            self.warnings += [warning] * (not self._has_skipped)
            self._has_skipped = True
            return []
        self._notice_ends({ref for step in steps for ref in step.after})
        due, pending = {}, []
        for step in steps:
            if not (holder := next((ref for ref in step.after if ref in self.staying), None)):
                due[step.ref] = step
            elif (
                self._plan.policy.wait
                and self.staying[holder] == TERMINATING
                and not self._has_waited(holder)
            ):
                self.waiting[holder] = "terminating"
                pending.append(step)
            else:
                self._hold(step, holder)
        for step, change, forget, answer in side_by_side(
            self._writer,
            lambda step: prune(self._writer, self._plan, step),
            self._unstopped(list(due.values())),
        ):
            del due[step.ref]
            if forget or answer:
                self._reader.learn(step.resource, step.ref, answer, deleted=step.live)
            if change:
                self._record(change, stops_pruning=not forget)
            if forget:
                del self.entries[step.ref]
            else:
                self.staying[step.ref] = (
                    TERMINATING
                    if dig(answer, "metadata", "deletionTimestamp")
                    else "is in use"
                    if answer
                    else "could not be deleted"
                )
            self._advanced()
        return pending + list(due.values())

    def _notice_ends(self, refs: set[ObjectRef]) -> None:
        resources, ending = self._plan.observed.resources, refs & self.staying.keys()
        for ref, live in read_again(
            self._reader, self._plan.policy.applysets, ((resources[ref], ref) for ref in ending)
        ).items():
            if live is None:
                del self.staying[ref], self.entries[ref]

    def _hold(self, step: Prune, holder: ObjectRef) -> None:
        why = f"it may be needed by {holder}, which {self.staying[holder]}"
        hint = "a later sync goes on once that is gone; if nothing will finalize it, remove its finalizers"
        if self._plan.policy.wait and self.staying[holder] == TERMINATING:
            self._record(
                replace(recorded_change(Action.FAILED, step.ref, step.entry, f"not pruned: {why}"), hint=hint)
            )
        else:
            self.warnings.append(Problem(f"{step.ref} is not pruned yet: {why}", hint=hint))
        self.staying[step.ref] = "is not pruned yet"

    def _record(self, change: Change, *, stops_pruning: bool = True) -> None:
        self.changes[change.ref].append(change)
        if change.action is Action.FAILED:
            self._failed.add(change.ref)
            self._is_clean &= not stops_pruning or self._plan.only_warns(change)

    def _failed_need(self, ref: ObjectRef) -> ObjectRef | None:
        """A failure also passes through what is unchanged."""
        needs, seen = self._plan.desired.order.needs, {ref}
        fresh = [ref] if self._failed else []
        while fresh := [need for each in fresh for need in needs[each] if need not in seen]:
            if cause := next((need for need in fresh if need in self._failed), None):
                return cause
            seen.update(fresh)
            fresh = list(dict.fromkeys(fresh))
        return None

    def _has_waited(self, ref: ObjectRef) -> bool:
        """Starts the object's clock, and says whether it has run out."""
        return time.monotonic() - self.since.setdefault(ref, time.monotonic()) >= self._control.timeout

    def _unstopped(self, steps: Iterable[Item]) -> Iterator[Item]:
        return takewhile(lambda _: not self._control.stopping(), steps)

    def _advanced(self) -> None:
        self._writer.throttle.backlog = max(0, self._writer.throttle.backlog - 1)
        self._control.progress.advance()


def _is_app(ref: ObjectRef) -> bool:
    return ref.group == API_GROUP
