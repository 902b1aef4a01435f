"""How fast requests may go: a concurrency that follows the server's 429s, and an optional rate cap."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger(__name__)

_QUIET_BEFORE_GROWTH = 3.0
_GROWTH_INTERVAL = 0.5
_URGENT_PATIENCE = 1.0
_NOTICE_AFTER = 0.5
_NOTICE_INTERVAL = 10.0


@dataclass(frozen=True)
class Traffic:
    """`waited` is wall-clock time during which at least one request was held back."""

    requests: int = 0
    throttled: int = 0
    waited: float = 0.0

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(
            self.requests - earlier.requests, self.throttled - earlier.throttled, self.waited - earlier.waited
        )


class Throttle:
    def __init__(self, concurrency: int, qps: float = 0.0) -> None:
        self.concurrency = concurrency
        self.limit = concurrency
        self.backlog = 0
        """Objects still to be dealt with, kept current by whoever does the work."""
        self.backlog_is_partial = False
        self._qps = qps
        self._changed = threading.Condition()
        self._in_flight = self._urgent = self._requests = self._throttled = 0
        self._waited = self._waiting_until = self._next_turn = self._grow_at = self._notice_at = 0.0

    @property
    def traffic(self) -> Traffic:
        with self._changed:
            still_ahead = max(0.0, self._waiting_until - time.monotonic())
            return Traffic(self._requests, self._throttled, self._waited - still_ahead)

    @contextmanager
    def slot(self, *, urgent: bool = False) -> Iterator[None]:
        """Admits one request. An urgent one (a Lease renewal) goes ahead of every queue."""
        with self._changed:
            if urgent:
                self._urgent += 1
                self._changed.wait_for(lambda: self._in_flight < self.limit, _URGENT_PATIENCE)
                self._urgent -= 1
            else:
                self._changed.wait_for(lambda: self._in_flight < self.limit and not self._urgent)
            self._in_flight += 1
            self._requests += 1
            delay = self._take_turn()
        try:
            if delay and not urgent:
                time.sleep(delay)
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._grow()
                self._changed.notify_all()

    def rejected(self, pause: float) -> None:
        """Records a 429, after which that request rests for `pause` seconds."""
        with self._changed:
            self._throttled += 1
            self.limit = max(1, self.limit // 2)
            self._grow_at = time.monotonic() + max(pause, _QUIET_BEFORE_GROWTH)
            self._wait(pause, "the API server (HTTP 429)")

    def _take_turn(self) -> float:
        if not self._qps:
            return 0.0
        now = time.monotonic()
        delay = max(0.0, self._next_turn - now)
        self._next_turn = now + delay + 1 / self._qps
        if delay:
            self._wait(delay, f"--qps {self._qps:g}")
        return delay

    def _grow(self) -> None:
        now = time.monotonic()
        if self.limit < self.concurrency and now >= self._grow_at:
            self.limit = min(self.concurrency, self.limit * 2)
            self._grow_at = now + _GROWTH_INTERVAL

    def _wait(self, seconds: float, who: str) -> None:
        now = time.monotonic()
        self._waited += max(0.0, now + seconds - max(now, self._waiting_until))
        self._waiting_until = max(self._waiting_until, now + seconds)
        if self._waited >= _NOTICE_AFTER and now >= self._notice_at:
            self._notice_at = now + _NOTICE_INTERVAL
            known = f"{'at least ' * self.backlog_is_partial}{self.backlog:,} objects to go"
            left = known if self.backlog else "still reading the cluster"
            log.warning("throttled by %s for %.1fs so far; %s", who, self._waited, left)
