"""A project's state as a pass reads and writes it, and the takeover that `movedFrom` asks for."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from reconciler.cluster.client import CONFIG_MAPS, Client
from reconciler.cluster.reader import Reader
from reconciler.core import wellknown
from reconciler.core.controls import Controls
from reconciler.core.facts import Found
from reconciler.core.objects import Manifest, ObjectRef, Resource, labels_of, our_fields, version_number
from reconciler.core.problems import Location, Problem
from reconciler.core.selectors import EVERYTHING
from reconciler.core.state import Identity, State
from reconciler.inventory import controls
from reconciler.inventory.store import Store, Stored
from reconciler.spec.settings import SETTINGS_FILE

_MOVED = "movedFrom"


class Inventory:
    def __init__(self, client: Client, identity: Identity, former: Identity | None = None) -> None:
        self.identity, self.former, self._client = identity, former, client
        self.stored = Stored(State())
        self.begin()

    def begin(self) -> None:
        """For one who has just got the Lease, or needs none."""
        self.load()
        self.applied = self.state.revision
        """The last revision known to be applied in full, after which changes are traced to their commits."""

    def load(self) -> None:
        self._is_current = False
        self.stored = Store(self._client, self.identity).load(self.stored)
        self.state, self._inherited = self.stored.state, None
        # Taken over once only: a later project of the old name is a stranger.
        if self.former and self.state.memory.get(_MOVED) != self.former.applyset:
            self._inherited = Store(self._client, self.former).load()
            old, own = self._inherited.state, self.state
            self.state = State(
                {**old.entries, **own.entries},
                {**old.memory, **own.memory},
                own.revision or old.revision,
                {**old.apps, **own.apps},
                {**old.specs, **own.specs},
            )
        self._controls = self.stored.others.get(self.identity.object_name(controls.ROLE))
        self._is_current = True

    def refresh(self, reader: Reader) -> None:
        """Loads it again only if someone else has written or deleted it."""
        self._refresh_state(reader)
        seen = reader.collection(
            CONFIG_MAPS, self.identity.state_namespace, EVERYTHING, self.identity.object_name(controls.ROLE)
        )
        if isinstance(seen, list):
            self._controls = next(iter(seen), None)

    @property
    def controls(self) -> Controls:
        inherited = (
            self._inherited.others.get(self.former.object_name(controls.ROLE))
            if self.former and self._inherited
            else None
        )
        return controls.decode_controls(self._controls or inherited)

    def change_controls(self, client: Client, reader: Reader, change: Callable[[Controls], Controls]) -> None:
        inherited = None if self._controls else self.controls
        self._controls = written = controls.update_controls(
            client, self.identity, lambda own: change(inherited if inherited and own == Controls() else own)
        )
        reader.learn(CONFIG_MAPS, ObjectRef.of(written), written)

    def _refresh_state(self, reader: Reader) -> None:
        place, name, parent = self.identity.state_namespace, self.identity.object_name(), self.stored.parent
        seen = reader.collection(CONFIG_MAPS, place, EVERYTHING, name, _existence)
        if isinstance(seen, list) and self._is_current and not self.is_moving:
            theirs, ours = (
                version_number(each) if each else None for each in (next(iter(seen), None), parent)
            )
            if theirs == ours or (theirs and ours and theirs < ours):
                return
        self.load()

    @property
    def exists(self) -> bool:
        return self.stored.parent is not None or self.is_moving

    @property
    def is_moving(self) -> bool:
        return self._inherited is not None and self._inherited.parent is not None

    @property
    def identities(self) -> tuple[Identity, ...]:
        """Ours, then that of a project that we are taking over."""
        return (self.identity, self.former) if self.former and self.is_moving else (self.identity,)

    @property
    def ended(self) -> list[Identity]:
        """Those that have no state, and so need no Lease any more."""
        gone = (
            self.identity if self.stored.parent is None else None,
            None if self.is_moving else self.former,
        )
        return list(filter(None, gone))

    @property
    def applysets(self) -> tuple[str, ...]:
        return tuple(each.applyset for each in self.identities)

    def warnings(self, live: Mapping[ObjectRef, Found]) -> list[Problem]:
        found, ours = [], self.identity.applyset
        members = (
            each
            for each in live.values()
            if isinstance(each, dict) and labels_of(each).get(wellknown.PART_OF) == ours
        )
        if self.stored.damaged or (self.stored.parent is None and any(map(our_fields, members))):
            harm = "damaged" if self.stored.damaged else "lost"
            message = (
                f"the project's state is {harm}; it is rebuilt by adoption, and nothing is pruned this time"
            )
            # A pass lists only the kinds that it renders, so it cannot name every leftover itself.
            found.append(
                Problem(
                    message,
                    hint=f"what git dropped meanwhile stays, with the label {wellknown.PART_OF}={ours}",
                )
            )
        if self._inherited and not self.is_moving:
            message = f"movedFrom names {self.former}, which has no state in this cluster"
            found.append(Problem(message, Location(SETTINGS_FILE), "correct it, or remove it"))
        return found

    def save(self, writer: Client, state: State, *, with_revision: bool = False) -> None:
        """A new revision alone is stored only `with_revision`."""
        self._is_current = False
        anyway = with_revision and state.revision != self.stored.state.revision
        self.stored = Store(writer, self.identity).save(self.stored, state, anyway=anyway)
        self.state, self._is_current = state, True

    def delete(self, writer: Client) -> None:
        Store(writer, self.identity).delete(self.stored)
        self.stored = Stored(State())

    def finish_move(self, writer: Client, unapplied: Mapping[ObjectRef, tuple[Resource, Found]]) -> None:
        """Relabels what no apply did (held and protected objects), then lets go of the old state."""
        if not (self.former and self._inherited and self.is_moving):
            return
        for resource, live in unapplied.values():
            if isinstance(live, dict) and labels_of(live).get(wellknown.PART_OF) == self.former.applyset:
                metadata = {
                    "uid": live["metadata"]["uid"],
                    "labels": {wellknown.PART_OF: self.identity.applyset},
                }
                writer.patch(resource, live, {"metadata": metadata})
        Store(writer, self.former).hand_over(self.identity)
        Store(writer, self.former).delete(self._inherited)
        self._inherited = None
        self.save(writer, replace(self.state, memory={**self.state.memory, _MOVED: self.former.applyset}))


def _existence(parent: Manifest) -> object:
    """Our own saves must start no pass, or one that keeps failing would never pause."""
    return parent["metadata"]["uid"]
