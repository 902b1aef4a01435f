"""A collection as it was read, by identity."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from reconciler.core.facts import Found, Unknown
from reconciler.core.objects import Manifest, ObjectRef, stamp_of
from reconciler.core.state import State


class Holding(Protocol):
    """One list, or an informer."""

    def get(self, ref: ObjectRef) -> Manifest | None: ...

    def stamp(self, ref: ObjectRef) -> str:
        """Its UID and resourceVersion, which cost less than the object. Empty if it is absent."""

    def items(self) -> list[Manifest]: ...

    def beside(self, state: State) -> Iterable[ObjectRef]:
        """Those that it holds and that have no entry."""

    def take_changes(self) -> Collection[ObjectRef] | None:
        """What has changed since the last call. None: anything may have."""


class Listed:
    def __init__(self, items: Iterable[Manifest] = ()) -> None:
        self._objects = {ObjectRef.of(each): each for each in items}

    def get(self, ref: ObjectRef) -> Manifest | None:
        return self._objects.get(ref)

    def stamp(self, ref: ObjectRef) -> str:
        return stamp_of(self._objects.get(ref))

    def items(self) -> list[Manifest]:
        return [*self._objects.values()]

    def beside(self, state: State) -> Iterable[ObjectRef]:
        return [ref for ref in self._objects if ref not in state.entries]

    def take_changes(self) -> Collection[ObjectRef] | None:
        return ()


@dataclass(frozen=True)
class Listing:
    """Of one kind in some namespaces: in one piece, or one for each where the account may not list all."""

    whole: Holding | Unknown | None = None
    by_namespace: Mapping[str, Holding | Unknown] = field(default_factory=dict)

    def of(self, namespace: str) -> Holding | Unknown:
        return self.by_namespace[namespace] if self.whole is None else self.whole

    def find(self, ref: ObjectRef) -> Found:
        part = self.of(ref.namespace)
        return part if isinstance(part, Unknown) else part.get(ref)

    def __iter__(self) -> Iterator[Holding]:
        """The parts that could be read."""
        parts = (self.whole, *self.by_namespace.values())
        return (each for each in parts if each is not None and not isinstance(each, Unknown))

    @property
    def is_whole(self) -> bool:
        return not any(isinstance(each, Unknown) for each in (self.whole, *self.by_namespace.values()))
