"""Pauses that grow: after failures, and between repairs of what a controller keeps changing back."""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.core.objects import ObjectRef

_LONGEST = 300.0
_FREE_REPAIRS = 5
_CALM = 30.0


def pause_after(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 10), _LONGEST)


class _Fight(NamedTuple):
    repairs: int
    next_at: float


class Fights:
    def __init__(self) -> None:
        self._fights: dict[ObjectRef, _Fight] = {}

    def repaired(self, refs: Iterable[ObjectRef], now: float) -> None:
        self._fights = {ref: fight for ref, fight in self._fights.items() if now < fight.next_at + _CALM}
        for ref in refs:
            repairs = self._fights[ref].repairs + 1 if ref in self._fights else 1
            self._fights[ref] = _Fight(
                repairs, now + (pause_after(repairs - _FREE_REPAIRS) if repairs > _FREE_REPAIRS else 0)
            )

    def objection(self, ref: ObjectRef, now: float) -> str:
        fight = self._fights.get(ref)
        if fight is None or now >= fight.next_at:
            return ""
        return f"it was changed back {fight.repairs} times, so repairs back off; `ignore` gives a field up"

    def next_try(self, refs: Iterable[ObjectRef]) -> list[float]:
        return [self._fights[ref].next_at for ref in refs if ref in self._fights]
