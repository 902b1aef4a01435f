"""Puts the parts of `run` together."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from reconciler.cluster.client import Client
from reconciler.controller.alarm import Alarm
from reconciler.controller.fetcher import Fetcher
from reconciler.controller.loop import LOOK, Loop
from reconciler.controller.recorder import CommitStatus, Herald
from reconciler.controller.revisions import Revisions
from reconciler.controller.status_store import Board
from reconciler.core.names import is_loopback
from reconciler.engine.project import Project
from reconciler.execute.control import Control
from reconciler.server.metrics import Metrics
from reconciler.server.routes import Routes, Server
from reconciler.source.snapshot import Snapshot
from reconciler.source.source import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    open_source: Callable[[str | None], Source]
    """At the given commit, or else at the ref that is followed."""
    target: str | None
    connect: Callable[[Project], Client]
    interval: float
    listen: tuple[str, int]
    private_page: bool = False
    commit_status: CommitStatus | None = None

    def run(self, control: Control, alarm: Alarm) -> None:
        """Until `control.stopping`, of which `alarm` must be told."""
        board = Board(lambda: alarm.ring(LOOK))
        metrics = Metrics(board)
        with self.open_source(None) as source, closing(Herald(board, metrics, self.commit_status)) as herald:
            fetcher = Fetcher(source, self.interval, alarm.ring)
            revisions = Revisions(self.target, self._read_commit)
            loop = Loop(alarm, fetcher, revisions, board, herald, control, self.interval, self.connect)
            pushed = threading.Event()

            def relay_pushes() -> None:
                while pushed.wait():
                    pushed.clear()
                    fetcher.wake()
                    loop.wake_others()

            secret, token = (
                os.environ.get(f"RECONCILER_{name}", "").strip() for name in ("WEBHOOK_SECRET", "PAGE_TOKEN")
            )
            local = is_loopback(self.listen[0])
            routes = Routes(
                board, metrics, fetcher.thread.is_alive, pushed.set, secret, token, self.private_page, local
            )
            threading.Thread(target=relay_pushes, name="pushes", daemon=True).start()
            fetcher.thread.start()
            with closing(fetcher), closing(Server(routes, *self.listen)) as server:
                log.info(
                    "following %s; listening on %s",
                    source.address.url,
                    server.url,
                    extra={"fields": {"url": server.url}},
                )
                if not (local or token or self.private_page):
                    log.warning(
                        "anyone who reaches this address can read the page; set RECONCILER_PAGE_TOKEN"
                    )
                loop.run()

    def _read_commit(self, commit: str) -> Snapshot:
        with self.open_source(commit) as source:
            return source.read()
