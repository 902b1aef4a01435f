"""Sends commit statuses in the background, each until it lands or is superseded."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from reconciler.core import backoff
from reconciler.core.problems import Failure
from reconciler.forge.api import RateLimited

_COMMITS = 20
# What GitHub asks for where a limit names no time.
_UNNAMED_LIMIT = 60.0
_LAST_WAIT = 5.0


@dataclass
class _Status:
    succeeded: bool
    words: str
    due: float = 0.0
    """When to send it; never, once it has landed."""
    failures: int = 0


class StatusSender:
    def __init__(self, send: Callable[[str, bool, str], None], warn: Callable[[Failure], None]) -> None:
        self._send, self._warn = send, warn
        self._statuses: dict[str, _Status] = {}
        """By commit, the one reported last at the end."""
        self._changed = threading.Condition()
        self._limited_until = 0.0
        self._closed = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def report(self, commit: str, succeeded: bool, words: str) -> None:
        """A commit keeps its first words until its verdict changes. Only the latest commits are tracked."""
        with self._changed:
            known = self._statuses.pop(commit, None)
            is_repeat = known and known.succeeded == succeeded
            self._statuses[commit] = known if known and is_repeat else _Status(succeeded, words)
            if len(self._statuses) > _COMMITS:
                del self._statuses[next(iter(self._statuses))]
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_LAST_WAIT)

    def _work(self) -> None:
        while upcoming := self._next():
            commit, status = upcoming
            try:
                self._send(commit, status.succeeded, status.words)
                status.due = math.inf
            except Failure as error:
                now = time.monotonic()
                status.failures += 1
                status.due = now + backoff.RETRY.after(status.failures)
                if isinstance(error, RateLimited):
                    self._limited_until = now + (_UNNAMED_LIMIT if error.seconds is None else error.seconds)
                self._warn(error)

    def _next(self) -> tuple[str, _Status] | None:
        with self._changed:
            while not self._closed:
                first = min(self._statuses.items(), key=lambda item: item[1].due, default=None)
                wait = max(first[1].due if first else math.inf, self._limited_until) - time.monotonic()
                if wait <= 0:
                    return first
                self._changed.wait(None if wait == math.inf else wait)
        return None
