"""What `run` knows of itself, as redacted JSON: the source of the page, its API and the metrics."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from reconciler.cluster.throttle import Throttle
from reconciler.kinds.gamefleet.ledger import Count
from reconciler.report.document import VERSION, Json, heading, traffic_document

_PASSES = 30
_CHANGES = 200
_FIELDS = 20
_TEXT = 2000
_PATIENCE = 2.0
_STALE = 5.0


class Board:
    """Each attribute is replaced whole, so any thread may read it."""

    def __init__(self, ask_for_rows: Callable[[], None]) -> None:
        self.ready = False
        self.standing: Json = heading(None)
        """The enforced revision, this replica's role, and what is wrong with the source."""
        self.last_pass: Json | None = None
        self.passing_since: str | None = None
        self.rows: list[Json] = []
        self.gc: dict[str, Json] = {}
        self.throttle: Throttle | None = None
        self.allocations: Callable[[], Mapping[str, Count]] = dict
        self.now: Callable[[], float] = float
        self._passes: deque[Json] = deque(maxlen=_PASSES)
        self._ask_for_rows = ask_for_rows
        self._refreshed = threading.Event()
        self._outdated, self._quiet_until = True, 0.0

    def add_pass(self, document: Json, *, worth_keeping: bool) -> None:
        self.last_pass = {key: value for key, value in document.items() if key != "changes"}
        if worth_keeping:
            changes = [
                each | {"diff": _shortened(each["diff"][:_FIELDS])} for each in document["changes"][:_CHANGES]
            ]
            self._passes.appendleft(
                self.last_pass
                | {"changes": changes, "changesLeftOut": len(document["changes"]) - len(changes)}
            )

    def add_gc(self, tally: Json, when: str, errors: list[str]) -> None:
        total = self.gc.get(tally["policy"], {}).get("deletedTotal", 0) + tally["deleted"]
        self.gc = self.gc | {tally["policy"]: tally | {"time": when, "deletedTotal": total, "errors": errors}}

    def outdate(self) -> None:
        self._outdated = True

    @contextmanager
    def refreshing(self) -> Iterator[None]:
        self._outdated = False
        try:
            yield
        finally:
            self._refreshed.set()

    def refresh(self) -> None:
        """Health changes all the time, so the rows are worked out only when someone looks."""
        # Rates and timers move with no event.
        waited = time.monotonic() - self._quiet_until
        if self.ready and waited >= (0 if self._outdated else _STALE):
            self._refreshed.clear()
            started = time.monotonic()
            self._ask_for_rows()
            self._refreshed.wait(_PATIENCE)
            # However often it is read, the page takes only a share of the time that passes need.
            self._quiet_until = time.monotonic() + 2 * (time.monotonic() - started)

    def document(self) -> Json:
        self.refresh()
        rows, throttle, now = self.rows, self.throttle, self.now()
        policies = {
            f"{row['kind']}/{row['namespace']}/{row['name']}" for row in rows if row["kind"] == "GCPolicy"
        }
        return {
            "version": VERSION,
            **self.standing,
            "lastPass": self.last_pass,
            "passingSince": self.passing_since,
            "health": Counter(row["health"] for row in rows),
            "outOfStep": sum(not member["synced"] for row in rows for member in row["objects"]),
            "throttling": throttle
            and traffic_document(throttle.traffic)
            | {"concurrency": throttle.limit, "backlog": throttle.backlog},
            "specs": rows,
            "gc": [tally for policy, tally in self.gc.items() if policy in policies],
            "allocations": [
                {"fleet": key, "total": count.total, "perMinute": round(count.rate(now) * 60, 1)}
                for key, count in self.allocations().items()
            ],
            "passes": list(self._passes),
        }


def _shortened(diff: list[Json]) -> list[Json]:
    def cut(value: Any) -> Any:
        return value if len(text := str(value)) <= _TEXT else text[:_TEXT] + "…"

    return [each | {"before": cut(each["before"]), "after": cut(each["after"])} for each in diff]
