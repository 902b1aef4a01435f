"""Slows the repairs of an object that something keeps changing back."""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.core import backoff
from reconciler.core.objects import ObjectRef

_FREE_REPAIRS = 5
# A count of repairs is forgotten once the object has stayed repaired for this long.
_CALM = 30.0


class _Repairs(NamedTuple):
    number: int
    next_at: float


class DriftBackoff:
    def __init__(self) -> None:
        self._repairs: dict[ObjectRef, _Repairs] = {}

    def repaired(self, refs: Iterable[ObjectRef], now: float) -> None:
        self._repairs = {ref: each for ref, each in self._repairs.items() if now < each.next_at + _CALM}
        for ref in refs:
            number = self._repairs[ref].number + 1 if ref in self._repairs else 1
            pause = backoff.RETRY.after(number - _FREE_REPAIRS) if number > _FREE_REPAIRS else 0
            self._repairs[ref] = _Repairs(number, now + pause)

    def resting(self, now: float) -> dict[ObjectRef, str]:
        return {
            ref: f"it was changed back {each.number} times, so repairs back off; `ignore` gives a field up"
            for ref, each in self._repairs.items()
            if now < each.next_at
        }

    def next_tries(self, refs: Iterable[ObjectRef]) -> list[float]:
        return [self._repairs[ref].next_at for ref in refs if ref in self._repairs]
