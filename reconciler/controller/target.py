"""One cluster as `run` knows it: its informers, its inventories, and who leads."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from reconciler.apps.app import App, Halt, Standing
from reconciler.cluster.cache import CachedReader
from reconciler.cluster.client import Client
from reconciler.controller.drift_backoff import DriftBackoff
from reconciler.controller.keys import RECONCILE, STATUS
from reconciler.controller.leadership import Leadership
from reconciler.controller.workqueue import WorkQueue
from reconciler.core import backoff
from reconciler.core.controls import EVERY_APP, Controls
from reconciler.core.objects import Manifest, ObjectRef
from reconciler.core.state import Identity, State
from reconciler.engine.loading import Loader
from reconciler.engine.planning import Request
from reconciler.engine.project import Project
from reconciler.engine.reconcile import reconcile
from reconciler.engine.result import Result
from reconciler.engine.specs import stored_for_broken
from reconciler.engine.upstreams import Upstreams
from reconciler.engine.vigil import Vigil
from reconciler.execute.control import Control
from reconciler.execute.verdicts import Depth
from reconciler.inventory.inventory import Inventory
from reconciler.kinds.base import Spec
from reconciler.plan.inputs import Policy

# A burst of events usually belongs together, such as the objects of one `kubectl apply`.
_SETTLING = 0.02
# Health can also hang on objects whose events start no pass, such as pods.
_WAITING = backoff.POLL._replace(longest=5.0)


class _Enforced(Mapping[str, App]):
    """The versions that were last applied. A shell is loaded once it has to stand in for a newer one."""

    def __init__(self, versions: Mapping[str, tuple[App, Loader | None]] = {}) -> None:
        self._versions = versions

    def __getitem__(self, name: str) -> App:
        app, loader = self._versions[name]
        return loader.roused(app) if loader else app

    def __iter__(self) -> Iterator[str]:
        return iter(self._versions)

    def __len__(self) -> int:
        return len(self._versions)

    def after(self, project: Project, applied: Iterable[str]) -> "_Enforced":
        apps, loader = project.apps, project.loader
        staying = {name: each for name, each in self._versions.items() if name in apps}
        return _Enforced(
            staying | {name: (apps[name], loader if apps[name].is_shell else None) for name in applied}
        )


class Target:
    def __init__(
        self,
        client: Client,
        queue: WorkQueue,
        policy: Policy,
        control: Control,
        leadership: Leadership,
        upstreams: Upstreams,
    ) -> None:
        self.client, self.reader = client, CachedReader(client, self._notice)
        self.leadership, self._upstreams = leadership, upstreams
        self.status_not_before = 0.0
        self._queue, self._policy, self._control = queue, policy, control
        self._inventories: dict[tuple[Identity, Identity | None], Inventory] = {}
        self._drift = DriftBackoff()
        self.last: Result | None = None
        self._polls = 0
        self._enforced, self._vigil = _Enforced(), Vigil()
        self.is_suspended = False

    def inventory(self, project: Project, *, watched: bool = True) -> Inventory:
        key = project.identity, project.former
        if key not in self._inventories:
            self._inventories[key] = Inventory(self.client, *key)
        if watched:
            self._inventories[key].refresh(self.reader)
        return self._inventories[key]

    def known_state(self, project: Project) -> State | None:
        inventory = self._inventories.get((project.identity, project.former))
        return inventory.state if inventory else None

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

    def rest(self) -> None:
        """Keeps nothing that only its leader needs."""
        self.reader.close()
        self._enforced, self._vigil, self.last = _Enforced(), Vigil(), None

    def request(self, project: Project) -> Request:
        """One that only reads."""
        inventory = self.inventory(project)
        project = project.with_cluster(self.reader, inventory.state)
        return Request(
            project,
            inventory,
            self.reader,
            self._policy,
            self._control,
            depth=Depth.NOTHING,
            # What stands in for a broken app is then read from its commit, under today's signers.
            enforced={} if project.loader.surroundings.terms.signers else self._enforced,
            setbacks=self._refused(project),
            upstreams=self._upstreams,
            vigil=self._vigil,
        )

    def reconcile(self, project: Project, *, deletes: bool = True) -> Result:
        """On a standby, it only tells whether the guards would refuse the revision."""
        request, writer, now = self.request(project), self.leadership.writer, self.client.transport.now()
        if writer is None:
            self._enforced, self.last = _Enforced(), None
            return reconcile(request)
        since = self._still_awaited(request.project)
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
            self.last = result
            self._enforced = self._enforced.after(result.project, result.applied - {*self.halted})
            self._requeue(result, request.inventory.controls, now)
        return result

    @property
    def halted(self) -> Collection[str]:
        """The apps of which no version is enforced."""
        return self.last.plan.resolved.standing if self.last and self.last.plan else ()

    def specs_of(self, project: Project) -> Sequence[Spec[Any]]:
        """With the stored ones of apps that do not load, so that a replica which stands by has them too."""
        if self.last and self.last.plan and self.leadership.writer:
            return self.last.plan.resolved.specs
        return stored_for_broken(project, self.inventory(project).state)

    def _refused(self, project: Project) -> dict[str, Standing]:
        """A refusal lasts as long as its commit, or deleting one object by hand could let the rest go."""
        last = self.last if self.last and self.last.project.loader is project.loader else None
        return (
            {name: each for name, each in last.standing.items() if each.halt is Halt.REFUSED} if last else {}
        )

    def _still_awaited(self, project: Project) -> dict[ObjectRef, float]:
        """A commit starts the clocks again only for the apps that it changes."""
        if not (self.last and self.last.plan):
            return {}
        entries, before = self.last.plan.state.entries, self.last.project.apps
        same = (
            {
                name
                for name, app in project.apps.items()
                if name in before and (before[name].newest or before[name]).digest == app.digest
            }
            if self.last.waiting_since
            else ()
        )
        return {
            ref: at
            for ref, at in self.last.waiting_since.items()
            if ref in entries and (entries[ref].app in same or entries[ref].app not in project.apps)
        }

    def _requeue(self, result: Result, controls: Controls, started: float) -> None:
        now = self.client.transport.now()
        self._drift.repaired((change.ref for change in result.changes if change.drift), now)
        timers = self._drift.next_tries(change.ref for change in result.drift_left)
        timers += result.plan.resolved.desired.resolution.wake_at if result.plan else []
        timers += result.plan.wake_at if result.plan else []
        timers += (each.until for each in controls.suspensions.values() if each.until)
        self.is_suspended = EVERY_APP in controls.in_force(now)
        if later := [at for at in timers if at > started]:
            self._queue.add(RECONCILE, "timer", min(later) - now)
        self._polls = self._polls + 1 if result.waiting and not result.has_changes else 1
        if result.waiting:
            self._queue.add(RECONCILE, "wait", _WAITING.after(self._polls))

    def _notice(self, before: Manifest | None, after: Manifest | None, matters: bool) -> None:
        item, last = after or before, self.last
        is_awaited = (
            item and last and any(ObjectRef.of(item) in each for each in (last.waiting_since, last.staying))
        )
        if (matters or is_awaited) and self.leadership.writer:
            self._queue.add(RECONCILE, "watch", _SETTLING)
        pause = max(_SETTLING, self.status_not_before - time.monotonic())
        self._queue.add(RECONCILE, STATUS, pause)
        # The targets that come after this one go by the health that its passes record.
        if (
            item
            and last
            and last.plan
            and last.project.is_followed
            and any(
                ObjectRef.of(item) in each
                for each in (last.plan.objects, last.plan.resolved.dormant.state.entries)
            )
        ):
            self._queue.add(RECONCILE, "health", pause)
