"""How the caller paces a sync, follows it and stops it."""

from collections.abc import Callable
from dataclasses import dataclass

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
    wait: bool = False
    timeout: float = parse_duration(defaults.TIMEOUT)
    """For each wait: the Lease, a batch's health, a replaced object's end."""
    batch_size: int = defaults.BATCH_SIZE
    prune: bool = True
    allow_mass_delete: bool = False
    progress: Progress = Progress()  # noqa: RUF009 (stateless)
    stopping: Callable[[], bool] = lambda: False
    """Once true, no new request for an object starts."""
    leaves: Callable[[ObjectRef], str] = lambda _: ""
    """Why that object's drift is not to be repaired now, if it is not."""
    impatient: Callable[[], bool] = lambda: False
    """Once true, waiting for health ends, and the pass with it."""
