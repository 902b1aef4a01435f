"""One `run`: it follows the source, and keeps a controller for its target, or for each."""

import gc
import itertools
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context

from reconciler.cluster.lease import DAEMON, new_holder
from reconciler.controller.controller import Controller, Shared
from reconciler.controller.fetcher import Fetched, Fetcher
from reconciler.controller.keys import BALANCE, FETCH, TIDY
from reconciler.controller.shares import Shares
from reconciler.controller.workqueue import WorkQueue
from reconciler.core import seen
from reconciler.core.problems import Failure, Problem, failure
from reconciler.engine.upstreams import Upstreams
from reconciler.source.signed import names_the_project
from reconciler.source.snapshot import Snapshot
from reconciler.source.source import Source
from reconciler.spec.settings import read_settings

log = logging.getLogger(__name__)

_PATIENCE_AT_EXIT = 2.0
_SIGNAL_CHECK = 0.25
_BALANCE_INTERVAL = 2.0
_TIDY_DELAY = 1.0
_LOADS_AT_ONCE = 4
Make = Callable[[str | None, str, Shared], Controller]
"""From a target, the name under which it holds its Lease, and what all controllers share."""


class Manager:
    def __init__(
        self, source: Source, interval: float, make: Make, target: str | None, *, every: bool
    ) -> None:
        self.controllers: Mapping[str | None, Controller] = {}
        """Replaced whole, so any thread may read it."""
        self.problems: Sequence[Problem] = ()
        """Why the targets are not those of the newest revision."""
        self._queue = queue = WorkQueue(
            {FETCH: lambda _: self._fetch(), BALANCE: lambda _: self._balance(), TIDY: lambda _: self._tidy()}
        )
        self._tidy_delay = _TIDY_DELAY
        self._fetcher = Fetcher(source, interval, queue)
        self._make, self._replica, self._serial = make, new_holder(DAEMON), itertools.count(1)
        self._shared = Shared(
            self._fetcher,
            Upstreams(self._upstream_changed),
            Shares(self._replica) if every else None,
            threading.BoundedSemaphore(_LOADS_AT_ONCE),
            lambda: queue.add(TIDY, "revision", self._tidy_delay),
        )
        self._clusters: Mapping[str | None, object] = {}
        self._read: object = None
        self._stopping: list[threading.Thread] = []
        self._is_ending, self._changing = False, threading.Lock()
        if not every:
            self.controllers = {target: make(target, self._replica, self._shared)}

    @property
    def serves_every_target(self) -> bool:
        return self._shared.shares is not None

    @property
    def is_ready(self) -> bool:
        """Among several, a cluster that is down must not take the replica out of its Service."""
        return any(each.status.ready for each in self.controllers.values())

    def is_alive(self) -> bool:
        return all(each.watchdog.is_alive() for each in self.controllers.values())

    def pushed(self) -> None:
        self._fetcher.wake("webhook")
        for each in self.controllers.values():
            each.pushed()

    def run(self, ended: threading.Event) -> None:
        """Until `ended` is set, or the one target's credentials cannot be found."""
        for each in self.controllers.values():
            each.start()
        self._queue.add(FETCH, "start")
        self._queue.add(BALANCE, "interval")
        self._queue.start()
        fatal = None
        # A signal that reaches another thread is handled only once this one wakes.
        while not (ended.wait(_SIGNAL_CHECK) or fatal):
            fatal = next((each.fatal for each in self.controllers.values() if each.fatal), None)
        with self._changing:
            self._is_ending = True
        for each in self.controllers.values():
            self._stop(each)
        # A fetch may end before its folder is removed, unless the git host hangs.
        self._queue.shut_down({FETCH: _PATIENCE_AT_EXIT})
        for thread in self._stopping:
            thread.join()
        self._shared.upstreams.close()
        if fatal:
            raise fatal

    def _fetch(self) -> None:
        is_new = self._fetcher.fetch(self._follow_targets if self.serves_every_target else lambda _: None)
        for each in self.controllers.values():
            each.wake("revision" if is_new else "interval")

    def _follow_targets(self, fetched: Fetched) -> None:
        """Settings that cannot be read leave the targets as they are."""
        if (result := fetched.result) is self._read:
            return
        self._read, before = result, self.problems
        try:
            # The targets of the last signed commit matter only to a replica that knows none yet.
            if isinstance(result, Failure) and self.controllers:
                raise Failure(*result.problems)
            clusters = _clusters(names_the_project(result))
            self.problems = result.problems if isinstance(result, Failure) else ()
        except Failure as error:
            self.problems = error.problems
            if not self.controllers and before != self.problems:
                log.error("no target is known yet: %s", error)
            return
        with self._changing:
            if not self._is_ending:
                self._keep_only(clusters)

    def _keep_only(self, clusters: Mapping[str | None, object]) -> None:
        kept = {
            name: each
            for name, each in self.controllers.items()
            if clusters.get(name) == self._clusters[name]
        }
        for name in self.controllers.keys() - kept.keys():
            if name not in clusters:
                log.warning("the target %s is gone; its objects stay, and nothing manages them", name)
            self._stop(self.controllers[name])
        fresh = {name: copy_context().run(self._start, name) for name in clusters if name not in kept}
        self.controllers, self._clusters = {name: (kept | fresh)[name] for name in clusters}, clusters

    def _start(self, target: str | None) -> Controller:
        """Each holds its Lease under a name of its own, so one that takes another's place waits for it."""
        seen.TARGET.set(target)
        controller = self._make(target, f"{self._replica}/{next(self._serial)}", self._shared)
        controller.start()
        return controller

    def _stop(self, controller: Controller) -> None:
        controller.retire()
        thread = threading.Thread(target=controller.stop, daemon=True)
        thread.start()
        self._stopping = [*(each for each in self._stopping if each.is_alive()), thread]

    def _tidy(self) -> None:
        """A superseded revision leaves mostly cycles, which the collector's own pace would let pile up."""
        started = time.monotonic()
        gc.collect()
        # It stops every thread, so it gets a small share of the time.
        self._tidy_delay = max(_TIDY_DELAY, 20 * (time.monotonic() - started))

    def _balance(self) -> None:
        if shares := self._shared.shares:
            self._queue.add(BALANCE, "interval", _BALANCE_INTERVAL)
            for each in filter(None, (self.controllers.get(name or None) for name in shares.wanted())):
                each.ask_to_lead()

    def _upstream_changed(self) -> None:
        for each in self.controllers.values():
            each.upstream_changed()


def _clusters(snapshot: Snapshot) -> dict[str | None, object]:
    """Each target, with what says where its cluster is."""
    settings = read_settings(snapshot.files)
    if settings.name is None:
        raise failure("reconciler.yaml has no `name`")
    own = {name: settings.for_target(name) for name in settings.target_names}
    return {name: (each.context, each.kubeconfig_secret) for name, each in own.items()}
