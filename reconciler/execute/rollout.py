"""Applies levels of objects in batches. A failure stops what depends on it, and nothing else."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from itertools import takewhile

from reconciler.cluster.parallel import side_by_side
from reconciler.cluster.reader import Reader
from reconciler.core.intent import Part
from reconciler.core.objects import CRD, Manifest, ObjectRef
from reconciler.core.state import Entry
from reconciler.execute.applier import Writer
from reconciler.execute.control import Control
from reconciler.execute.waiting import await_health
from reconciler.health.assessor import Assessor
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Action, Change
from reconciler.plan.order import Order


class Rollout:
    """Fills in `changes`, `entries` and `answers` as it goes, so they are right even if it is cut short."""

    def __init__(
        self,
        reader: Reader,
        assessor: Assessor,
        applysets: tuple[str, ...],
        yielding: Container[Part],
        control: Control,
        changes: dict[ObjectRef, Change],
        entries: dict[ObjectRef, Entry],
    ) -> None:
        self.answers: dict[ObjectRef, Manifest] = {}
        self._reader, self._applysets, self._control = reader, applysets, control
        self._changes, self._entries = changes, entries
        self._assessor = assessor
        self._blocked: set[ObjectRef] = set()
        self._left = 0
        self._writer = Writer(reader.client, applysets, yielding, control)

    def run(
        self,
        order: Order,
        candidates: Mapping[ObjectRef, Candidate],
        replacements: Mapping[ObjectRef, Change],
        restamp: Callable[[Candidate], Candidate],
    ) -> None:
        control = self._control
        self._left = sum(not candidate.is_settled for candidate in candidates.values())
        control.progress.begin("applying", self._left)
        for level in order.levels:
            due: list[Candidate] = []
            settled: list[Candidate] = []
            for candidate in (restamp(candidates[ref]) for ref in level if ref in candidates):
                cause = next(filter(self._has_failed, order.needs[candidate.ref]), None)
                if cause and not candidate.is_settled:
                    self._changes[candidate.ref] = candidate.failed(
                        f"not applied: it needs {cause}, which failed"
                    )
                elif cause:
                    self._blocked.add(candidate.ref)
                else:
                    (settled if candidate.is_settled else due).append(candidate)
            # A volume claim may bind only once its pod exists, so it is awaited with the whole level.
            claims = [each for each in due if each.ref.kind == "PersistentVolumeClaim"]
            for start in range(0, len(due), control.batch_size):
                batch = due[start : start + control.batch_size]
                self._write(batch, replacements)
                self._await(each for each in batch if each not in claims)
            # What an earlier sync left unhealthy still holds back what follows.
            self._await(settled + claims)

    def _write(self, batch: list[Candidate], replacements: Mapping[ObjectRef, Change]) -> None:
        client = self._reader.client
        client.throttle.backlog = self._left
        unstopped = takewhile(lambda _: not self._control.stopping(), batch)
        for candidate, change, answer in side_by_side(
            client, lambda each: self._writer.write(each, replacements.get(each.ref)), unstopped
        ):
            self._changes[candidate.ref] = change
            if answer:
                self.answers[candidate.ref] = answer
                self._entries[candidate.ref] = candidate.record(answer)
                self._reader.learn(candidate.resource, candidate.ref, answer)
            self._left = client.throttle.backlog = max(0, self._left - 1)
            self._control.progress.advance()

    def _await(self, candidates: Iterable[Candidate]) -> None:
        watched = [
            replace(each, live=live, entry=self._entries[each.ref]) if each.ref in self.answers else each
            for each in candidates
            if (self._control.wait or each.ref.group_kind == CRD)
            and not self._has_failed(each.ref)
            and (live := self.answers.get(each.ref) or each.live)
            and not each.has_run()
        ]
        failures = await_health(self._reader, self._assessor, self._applysets, watched, self._control)
        for each in watched:
            if each.ref in failures:
                failed = each.failed(failures[each.ref])
                self._changes[each.ref] = replace(failed, after=self._changes.get(each.ref))

    def _has_failed(self, ref: ObjectRef) -> bool:
        return ref in self._blocked or (ref in self._changes and self._changes[ref].action is Action.FAILED)
