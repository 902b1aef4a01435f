"""One cluster as `run` knows it: its informers, its inventories, and who leads."""

import time
from collections.abc import Callable
from dataclasses import replace

from reconciler.cluster.cache import CachedReader
from reconciler.cluster.client import Client
from reconciler.controller.drift_backoff import DriftBackoff
from reconciler.controller.keys import RECONCILE, STATUS
from reconciler.controller.leadership import Leadership
from reconciler.controller.workqueue import WorkQueue
from reconciler.core import backoff
from reconciler.core.objects import Manifest, ObjectRef
from reconciler.core.state import Identity
from reconciler.engine.project import Project
from reconciler.engine.reconcile import Request, reconcile
from reconciler.engine.result import Result
from reconciler.execute.control import Control
from reconciler.execute.verdicts import Depth
from reconciler.inventory.inventory import Inventory
from reconciler.plan.inputs import Policy

# A burst of events usually belongs together, such as the objects of one `kubectl apply`.
_SETTLING = 0.02
# Health can also hang on objects whose events start no pass, such as pods.
_WAITING = backoff.POLL._replace(longest=5.0)


class Target:
    def __init__(
        self, client: Client, queue: WorkQueue, policy: Policy, control: Control, is_alive: Callable[[], bool]
    ) -> None:
        self.client, self.reader = client, CachedReader(client, self._notice)
        self.leadership = Leadership(client, queue, is_alive)
        self.status_not_before = 0.0
        self._queue, self._policy, self._control = queue, policy, control
        self._inventories: dict[tuple[Identity, Identity | None], Inventory] = {}
        self._drift = DriftBackoff()
        self._last: Result | None = None
        self._polls = 0

    def inventory(self, project: Project) -> Inventory:
        key = project.identity, project.former
        if key not in self._inventories:
            self._inventories[key] = Inventory(self.client, *key)
        self._inventories[key].refresh(self.reader)
        return self._inventories[key]

    @property
    def ended(self) -> list[Identity]:
        return [identity for each in self._inventories.values() for identity in each.ended]

    def keep_only(self, project: Project) -> None:
        """Lets go of the Leases and inventories that a rename, or a refused one, has left over."""
        own = self._inventories.get((project.identity, project.former))
        if own:
            self.leadership.release(own.identities, self.ended)
            self._inventories = {(own.identity, own.former): own}

    def resync(self) -> None:
        """Trusts nothing that was heard so far."""
        self.reader.close()
        self.leadership.stop_watching()
        for inventory in self._inventories.values():
            inventory.load()

    def request(self, project: Project) -> Request:
        """One that only reads."""
        return Request(
            project, self.inventory(project), self.reader, self._policy, self._control, depth=Depth.NOTHING
        )

    def reconcile(self, project: Project, *, deletes: bool = True) -> Result:
        """On a standby, it only tells whether the guards would refuse the revision."""
        request, writer, now = self.request(project), self.leadership.writer, self.client.transport.now()
        if writer is None:
            return reconcile(request)
        since = (
            self._last.waiting_since if self._last and self._last.project.snapshot is project.snapshot else {}
        )
        policy = replace(
            request.policy,
            prune=deletes and self._policy.prune,
            replace=deletes,
            drift_to_leave=self._drift.resting(now),
            rolling=since,
        )
        control = replace(self._control, waiting_since=since)
        result = reconcile(
            replace(request, writer=writer, policy=policy, control=control, depth=Depth.DELETIONS)
        )
        if not result.refused:
            self._last = result
            self._requeue(result, now)
        return result

    def _requeue(self, result: Result, started: float) -> None:
        now = self.client.transport.now()
        self._drift.repaired((change.ref for change in result.changes if change.drift), now)
        timers = self._drift.next_tries(change.ref for change in result.drift_left)
        timers += result.plan.desired.resolution.wake_at if result.plan else []
        if later := [at for at in timers if at > started]:
            self._queue.add(RECONCILE, "timer", min(later) - now)
        self._polls = self._polls + 1 if result.waiting and not result.has_changes else 1
        if result.waiting:
            self._queue.add(RECONCILE, "wait", _WAITING.after(self._polls))

    def _notice(self, before: Manifest | None, after: Manifest | None, matters: bool) -> None:
        item, last = after or before, self._last
        is_awaited = (
            item and last and any(ObjectRef.of(item) in each for each in (last.waiting_since, last.staying))
        )
        if (matters or is_awaited) and self.leadership.writer:
            self._queue.add(RECONCILE, "watch", _SETTLING)
        self._queue.add(RECONCILE, STATUS, max(_SETTLING, self.status_not_before - time.monotonic()))
