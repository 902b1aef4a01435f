"""Runs the unscheduled GC policies every interval, beside the passes, which a long sweep would hold up."""

import logging
import threading
from collections.abc import Callable

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery
from reconciler.core.problems import Failure
from reconciler.engine.collecting import collect, sweeps_of
from reconciler.engine.project import Project
from reconciler.engine.result import Level, Result
from reconciler.execute.control import Control

log = logging.getLogger(__name__)


class Collector:
    def __init__(self, client: Client, interval: float, report: Callable[[Result], None]) -> None:
        self._client, self._interval, self._report = client, interval, report
        self._orders: tuple[Project, Discovery] | None = None
        self._edition = 0
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_collecting, name="gc", daemon=True)
        self._thread.start()

    def follow(self, orders: tuple[Project, Discovery] | None) -> None:
        """None while this replica must not delete. A sweep under way ends when its policies change."""
        before, self._orders = self._orders, orders
        if (before and sweeps_of(before[0])) != (orders and sweeps_of(orders[0])):
            self._edition += 1
            self._changed.set()

    def keep_only(self, project: Project) -> None:
        """Pauses unless `project` has the same policies."""
        if (orders := self._orders) and (
            project.settings.suspend or sweeps_of(orders[0]) != sweeps_of(project)
        ):
            self.follow(None)

    def close(self) -> None:
        self._stopped.set()
        self.follow(None)
        self._changed.set()
        self._thread.join()

    def _keep_collecting(self) -> None:
        while not self._stopped.is_set():
            self._changed.clear()
            try:
                self._collect()
            except Failure as error:
                log.error("GC failed: %s", error)
            except Exception:
                log.exception("internal error in GC")
            self._changed.wait(self._interval)

    def _collect(self) -> None:
        edition, orders = self._edition, self._orders
        if orders and (sweeps := sweeps_of(orders[0])):
            outcome = Result(orders[0], Level.APPLIED)
            collect(
                sweeps, self._client, orders[1], Control(stopping=lambda: self._edition != edition), outcome
            )
            self._report(outcome)
