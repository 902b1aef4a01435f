"""A cache for pure functions that keeps only what is still in use."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")


class cached_in_slot(Generic[Value]):
    """For a class with slots and very many instances. The value goes into the field `_NAME`."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._slot = compute, f"_{compute.__name__}"

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        value: Value | None = getattr(instance, self._slot)
        if value is None:
            object.__setattr__(instance, self._slot, value := self._compute(instance))
        return value


class Memo:
    def __init__(self) -> None:
        self._current: dict[Hashable, Any] = {}
        self._previous: dict[Hashable, Any] = {}

    def get(
        self, key: Hashable, compute: Callable[[], Value], lasts: Callable[[Value], bool] | None = None
    ) -> Value:
        if key not in self._current:
            value = self._previous[key] if key in self._previous else compute()
            if lasts and not lasts(value):
                return value
            self._current[key] = value
        return cast(Value, self._current[key])

    def copy(self) -> "Memo":
        other = Memo()
        other._current = self._current | self._previous
        return other

    def forget_unused(self) -> None:
        """Whatever this round has not asked for so far."""
        self._previous = {}

    def turn(self) -> None:
        """Starts a new round, forgetting whatever the last one did not ask for."""
        self._previous, self._current = self._current, {}
