"""One replica leads. All watch the Lease, which also carries a webhook's wake-up to the others."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from reconciler.cluster.client import Client, path_of
from reconciler.cluster.informer import Informer
from reconciler.cluster.lease import DAEMON, LEASES, Lease
from reconciler.core.objects import Manifest, annotations_of
from reconciler.core.problems import Failure
from reconciler.core.state import Identity
from reconciler.inventory.store import Store

log = logging.getLogger(__name__)

POLL = 2.0
_WAKE = "reconciler.dev/wake"


class Leadership:
    def __init__(
        self,
        client: Client,
        identity: Identity,
        former: Identity | None,
        changed: Callable[[], None],
        woken: Callable[[], None],
    ) -> None:
        self.identity, self.former = identity, former
        self.holder: str | None = None
        self._client, self._changed, self._woken = client, changed, woken
        self._lease = Lease(client, identity, DAEMON)
        self._former_lease = Lease(client, former, DAEMON) if former else None
        self._mirror: Informer | None = None
        self._own_wake = ""
        self._ask_at = 0.0

    @property
    def leads(self) -> bool:
        return self._lease.is_held

    def contend(self) -> bool:
        """Returns whether this replica has just become the leader."""
        if self.leads or time.monotonic() < self._ask_at:
            return False
        self._ask_at, earlier = time.monotonic() + POLL, self.holder
        # The former project's Lease comes first, as the client is fenced by the last one taken.
        other = self._take_former() or self._lease.try_acquire()
        self.holder = other or self._lease.holder
        if self._mirror is None:
            place, name = self.identity.state_namespace, self.identity.object_name()
            # Without the watch, a lost Lease still shows at its next renewal.
            with suppress(Failure):
                self._mirror = Informer(self._client, LEASES, self._hear, place, name=name).start()
        if self.holder != earlier or not other:
            log.info("standing by: %s holds the Lease" if other else "leading as %s", self.holder)
        return not other

    def step_down(self) -> None:
        self._lease.release()

    def moved(self) -> None:
        """The former project's state is gone, so its Lease can go too."""
        if self._former_lease and self._former_lease.is_held:
            self._former_lease.release(delete=True)

    def wake_others(self) -> None:
        self._own_wake = secrets.token_hex(6)
        path = path_of(LEASES, self.identity.state_namespace, self.identity.object_name())
        change = {"metadata": {"annotations": {_WAKE: self._own_wake}}}
        # If this fails, the others see the push at their next interval.
        with suppress(Failure):
            self._client.transport.request(
                "PATCH", path, body=change, content_type="application/merge-patch+json", urgent=True
            )

    def resign(self) -> None:
        # First, or it would take the release for a loss.
        if self._mirror:
            self._mirror.stop()
        for lease in filter(None, (self._lease, self._former_lease)):
            lease.release()

    def _take_former(self) -> str | None:
        lease = self._former_lease
        if self.former and lease and not lease.is_held and Store(self._client, self.former).load().parent:
            return lease.try_acquire()
        return None

    def _hear(self, before: Manifest | None, after: Manifest | None) -> None:
        led = self.leads
        self._lease.notice(after or before or {}, deleted=after is None)
        if led and not self.leads:
            log.warning("lost the Lease, so nothing more is written")
        if not self.leads and (led or not after or not after["spec"].get("holderIdentity")):
            self._ask_at = 0.0
            self._changed()
        if (
            before
            and after
            and annotations_of(after).get(_WAKE) not in (annotations_of(before).get(_WAKE), self._own_wake)
        ):
            self._woken()
