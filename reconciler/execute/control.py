"""How the caller follows a sync and stops it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from reconciler.core import defaults
from reconciler.core.objects import ObjectRef
from reconciler.core.text import parse_duration


class Progress:
    """Ignores everything. A terminal has its own."""

    def begin(self, activity: str, total: int | None) -> None:
        pass

    def advance(self, done: int = 1) -> None:
        pass


@dataclass(frozen=True)
class Control:
    timeout: float = parse_duration(defaults.TIMEOUT)
    """For each wait: the Lease, an object's health, a deleted object's end."""
    progress: Progress = Progress()  # noqa: RUF009 (stateless)
    stopping: Callable[[], bool] = lambda: False
    """Once true, no new request for an object starts."""
    blocking: bool = True
    """False in `run`, where a step that is not ready ends the pass, and a later pass goes on."""
    waiting_since: Mapping[ObjectRef, float] = field(default_factory=dict)
    """When earlier passes began to wait for these objects, by the monotonic clock."""
