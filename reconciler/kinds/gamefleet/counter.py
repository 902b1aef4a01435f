"""Counts allocations on the leader."""

import logging
import threading
from collections.abc import Mapping

from reconciler.cluster.client import CONFIG_MAPS, Client, Page
from reconciler.cluster.watch import Watch
from reconciler.core.objects import Manifest, Resource
from reconciler.core.problems import Failure
from reconciler.core.selectors import Selector
from reconciler.core.state import Identity
from reconciler.inventory.formats import state_object
from reconciler.kinds.gamefleet import ledger
from reconciler.kinds.gamefleet.allocations import Count
from reconciler.kinds.gamefleet.ledger import Ledger
from reconciler.kinds.gamefleet.scaling import Policy

log = logging.getLogger(__name__)

_SERVERS = Resource("agones.dev/v1", "GameServer", "gameservers")
_FLUSH_EVERY = 0.5


class Counter:
    """For one set of fleets and one term as leader. Its lock is never held across a request."""

    def __init__(self, client: Client, identity: Identity, fleets: Mapping[str, Policy | None]) -> None:
        self.fleets = fleets
        self._client, self._identity = client, identity
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._watches: list[Watch] = []
        self._flusher = threading.Thread(target=self._keep_flushing, name="allocations", daemon=True)
        stored = client.get(CONFIG_MAPS, identity.state_namespace, identity.object_name(ledger.ROLE))
        book = ledger.decode(stored) if stored else Ledger()
        if book is None:
            log.error("the stored allocation count is damaged; it starts again from the live servers")
        self._ledger = book or Ledger()
        new = self._ledger.track(fleets)
        for namespace in self._ledger.versions:
            page = client.list(_SERVERS, namespace, Selector.parse(ledger.FLEET_LABEL))
            self._ledger.resume(namespace, new, page.items, page.resource_version, client.transport.now())
        self._changes, self._flushed = 1, 0

    def start(self) -> "Counter":
        try:
            for namespace in list(self._ledger.seen):
                self._watches.append(
                    _Servers(self, self._client, namespace).start(self._ledger.versions.get(namespace, ""))
                )
        except Failure:
            self.stop(flush=False)
            raise
        self._flusher.start()
        return self

    def stop(self, *, flush: bool) -> None:
        self._stopped.set()
        for watch in self._watches:
            watch.stop()
        if flush:
            self._flusher.join()
            self._flush()

    def counts(self) -> dict[str, Count]:
        with self._lock:
            return {key: each.copy() for key, each in self._ledger.fleets.items()}

    def hear(self, server: Manifest, deleted: bool) -> None:
        with self._lock:
            self._changes += self._ledger.hear(server, self._client.transport.now(), deleted=deleted)

    def catch_up(self, namespace: str, page: Page) -> None:
        with self._lock:
            self._ledger.catch_up(namespace, page.items, page.resource_version, self._client.transport.now())
            self._changes += 1

    def _keep_flushing(self) -> None:
        failing = False
        while not self._stopped.is_set():
            failing = not self._flush(quiet=failing)
            self._stopped.wait(_FLUSH_EVERY)

    def _flush(self, *, quiet: bool = False) -> bool:
        with self._lock:
            changes = self._changes
            if changes == self._flushed:
                return True
            fields = ledger.encode(self._ledger, self._client.transport.now())
        try:
            name = self._identity.object_name(ledger.ROLE)
            self._client.apply(CONFIG_MAPS, state_object(self._identity, name, ledger.FORMAT) | fields)
        except Failure as error:
            log.log(
                logging.DEBUG if quiet else logging.WARNING,
                "cannot store the allocation count yet: %s",
                error,
            )
            return False
        self._flushed = changes
        return True


class _Servers(Watch):
    def __init__(self, counter: Counter, client: Client, namespace: str) -> None:
        super().__init__(client, _SERVERS, namespace, Selector.parse(ledger.FLEET_LABEL))
        self._counter = counter

    def relist(self) -> str:
        page = self._client.list(self._resource, self._namespace, self._selector)
        self._counter.catch_up(self._namespace, page)
        return page.resource_version

    def changed(self, item: Manifest, *, deleted: bool) -> None:
        self._counter.hear(item, deleted)
