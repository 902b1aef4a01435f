"""A project's state for the length of a pass, and the takeover that `movedFrom` asks for."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from reconciler.cluster.client import Client
from reconciler.cluster.lease import Lease
from reconciler.cluster.reader import Reader
from reconciler.core import wellknown
from reconciler.core.objects import labels_of, our_fields
from reconciler.core.problems import Location, Problem
from reconciler.core.state import Identity, Revision, State
from reconciler.engine.project import Project
from reconciler.engine.survey import Survey, survey
from reconciler.execute.control import Control
from reconciler.inventory.store import Store, Stored
from reconciler.spec.settings import SETTINGS_FILE

_MOVED = "movedFrom"
Vet = Callable[[Survey], None]
"""Sees each survey before anything is done about it, and may raise."""


def former_identity(project: Project) -> Identity | None:
    moved, own = project.settings.moved_from, project.identity
    if moved is None:
        return None
    target = own.target if moved.target is None else moved.target or None
    former = Identity(moved.name or own.name, target, moved.state_namespace or own.state_namespace)
    return former if former != own else None


def _has_members(found: Survey) -> bool:
    live = (each for each in found.live.values() if isinstance(each, dict))
    return any(
        labels_of(each).get(wellknown.PART_OF) == found.applysets[0] and our_fields(each) for each in live
    )


class Custody:
    def __init__(
        self, client: Client, project: Project, stored: Stored | None = None, vet: Vet | None = None
    ) -> None:
        """`stored` is the state as the holder of the Lease last wrote it, to spare reading it again."""
        self._client, self._project = client, project
        self._vet = vet
        self._store = Store(client, project.identity)
        self.stored = stored or self._store.load()
        self.state = self.stored.state
        self.applysets: tuple[str, ...] = (project.identity.applyset,)
        self._former: tuple[Identity, Stored] | None = None
        self._absent_former: Identity | None = None
        self.is_moving = False
        former = former_identity(project)
        # Taken over once only: a later project of the old name is a stranger.
        if former and self.state.memory.get(_MOVED) != former.applyset:
            self._inherit(former, Store(client, former).load())

    def survey(self, reader: Reader, *, may_release: bool = True) -> Survey:
        now = self._client.transport.now()
        found = survey(self._project, reader, self.state, self.applysets, now, may_release)
        if self.stored.damaged or (self.stored.parent is None and _has_members(found)):
            harm = "damaged" if self.stored.damaged else "lost"
            message = (
                f"the project's state is {harm}; it is rebuilt by adoption, and nothing is pruned this time"
            )
            # A pass lists only the kinds that it renders, so it cannot name every leftover itself.
            hint = f"what git dropped meanwhile stays, with the label {wellknown.PART_OF}={self.applysets[0]}"
            found.warnings.insert(0, Problem(message, hint=hint))
        if self._absent_former:
            message = f"movedFrom names {self._absent_former}, which has no state in this cluster"
            found.warnings.append(Problem(message, Location(SETTINGS_FILE), "correct it, or remove it"))
        if self._vet:
            self._vet(found)
        return found

    def save(self, state: State) -> None:
        self.stored = self._store.save(self.stored, state)
        self.state = state

    def record(self, revision: Revision | None) -> None:
        """Stores the revision even where it has changed nothing."""
        if revision and revision != self.stored.state.revision:
            self.state = replace(self.state, revision=revision)
            self.stored = self._store.save(self.stored, self.state, anyway=True)

    def delete(self) -> None:
        self._store.delete(self.stored)

    def finish_move(self, found: Survey) -> None:
        """Relabels what no apply did (held and protected objects), then lets go of the old state."""
        if self._former is None:
            return
        former, stored = self._former
        for ref in self.state.entries.keys() - found.candidates.keys():
            live = found.live.get(ref)
            if isinstance(live, dict) and labels_of(live).get(wellknown.PART_OF) == former.applyset:
                metadata = {"uid": live["metadata"]["uid"], "labels": {wellknown.PART_OF: self.applysets[0]}}
                self._client.patch(found.resources[ref], live, {"metadata": metadata})
        Store(self._client, former).hand_over(self._project.identity)
        Store(self._client, former).delete(stored)
        self.is_moving = False
        self.save(replace(self.state, memory={**self.state.memory, _MOVED: former.applyset}))

    def _inherit(self, former: Identity, stored: Stored) -> None:
        if stored.parent is None:
            self._absent_former = former
            return
        old, own = stored.state, self.state
        self._former = former, stored
        self.is_moving = True
        self.applysets += (former.applyset,)
        self.state = State(
            {**old.entries, **own.entries}, {**old.memory, **own.memory}, own.revision or old.revision
        )


@contextmanager
def exclusively(client: Client, project: Project, role: str, control: Control) -> Iterator[Lease]:
    """Holds the project's Lease, and that of a project that it takes over."""
    with ExitStack() as stack:
        former = former_identity(project)
        if former and Store(client, former).load().parent:
            old = Lease(client, former, role)
            old.acquire(control.timeout, control.stopping)
            stack.callback(old.release, delete=True)
        lease = Lease(client, project.identity, role)
        lease.acquire(control.timeout, control.stopping)
        stack.callback(lease.release)
        yield lease
