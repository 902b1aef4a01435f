"""Follows the source on a thread of its own, so that a slow git host holds up no repair."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from reconciler.controller.backoff import pause_after
from reconciler.core.problems import Failure, Problem, failure
from reconciler.source.snapshot import Snapshot
from reconciler.source.source import Source

log = logging.getLogger(__name__)

# However many webhooks arrive, the git host is asked no more often than this.
_LEAST_GAP = 0.1
_PATIENCE_AT_EXIT = 2.0
OVERDUE_SECONDS = 20.0


class Fetched(NamedTuple):
    result: Snapshot | Failure
    """The very same snapshot for as long as the source is unchanged."""
    started: float


class Fetcher:
    def __init__(self, source: Source, interval: float, announce: Callable[[str], None]) -> None:
        self.latest: Fetched | None = None
        self.thread = threading.Thread(target=self._follow, name="fetcher", daemon=True)
        self._source, self._interval, self._announce = source, interval, announce
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._reading_since: float | None = None

    def overdue(self) -> list[Problem]:
        """A fetch that hangs is reported before it is given up."""
        since = self._reading_since
        if since is None or time.monotonic() - since < OVERDUE_SECONDS:
            return []
        return [Problem(f"fetching {self._source.address.url} has taken more than {OVERDUE_SECONDS:g}s")]

    def wake(self) -> None:
        self._wanted.set()

    def close(self) -> None:
        """Lets a fetch end before its folder is removed, unless the git host hangs."""
        self._closed.set()
        self._wanted.set()
        self.thread.join(_PATIENCE_AT_EXIT)

    def _follow(self) -> None:
        failures, known = 0, None
        while not self._closed.is_set():
            started = self._reading_since = time.monotonic()
            result = self._read()
            is_new = isinstance(result, Snapshot) and result != known
            if isinstance(result, Snapshot):
                result = known = result if is_new or known is None else known
            failures = failures + 1 if isinstance(result, Failure) else 0
            self.latest, self._reading_since = Fetched(result, started), None
            self._announce("revision" if is_new else "interval")
            time.sleep(_LEAST_GAP)
            self._wanted.wait(min(self._interval, pause_after(failures)) if failures else self._interval)
            self._wanted.clear()

    def _read(self) -> Snapshot | Failure:
        try:
            return self._source.read()
        except Failure as error:
            return error.with_traceback(None)
        except Exception as error:
            log.exception("internal error while reading the source")
            return failure(f"the source cannot be read ({type(error).__name__})")
