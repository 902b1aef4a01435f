"""Tells a pass that is long from one that is stuck."""

import time
from collections.abc import Callable

from reconciler.execute.control import Progress

# Above the longest single stage, which is the rendering of all templates.
STUCK_AFTER = 180.0


class Watchdog(Progress):
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy, self._progress_at = is_busy, time.monotonic()

    def begin(self, activity: str, total: int | None) -> None:
        self.advance()

    def advance(self, done: int = 1) -> None:
        self._progress_at = time.monotonic()

    def is_alive(self) -> bool:
        return not self._is_busy() or time.monotonic() - self._progress_at < STUCK_AFTER
