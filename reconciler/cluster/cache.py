"""A reader that answers from informers, so that a pass with nothing to do sends no request."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Self

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery, discover
from reconciler.cluster.errors import ApiError
from reconciler.cluster.holding import Holding
from reconciler.cluster.informer import Informer, Keep
from reconciler.cluster.reader import Reader, Scope, unknown
from reconciler.core.facts import Fact, Found, Query, Unknown, View
from reconciler.core.objects import CRD, JOB, Manifest, ObjectRef, Resource
from reconciler.core.selectors import Selector

# How long a refusal is believed. A confined account is refused every cluster-wide list.
_REFUSAL_LIFETIME = 300.0

Handler = Callable[[Manifest | None, Manifest | None, bool], None]
"""Gets an object as it was and as it is, and whether anything that a pass has read of it has changed."""


@dataclass
class _Cache:
    informers: dict[Scope, Informer] = field(default_factory=dict)
    views: dict[Scope, frozenset[View]] = field(default_factory=dict)
    starting: dict[Scope, threading.Lock] = field(default_factory=dict)
    refusals: dict[Scope, tuple[float, Unknown]] = field(default_factory=dict)
    used: set[Scope] = field(default_factory=set)
    gone_jobs: set[ObjectRef] = field(default_factory=set)
    discovery: Discovery | None = None


class CachedReader(Reader):
    def __init__(self, client: Client, handler: Handler) -> None:
        super().__init__(client)
        self._handler, self._cache = handler, _Cache()
        self._is_passive = self._reads_facts_afresh = False

    def discovery(self) -> Discovery:
        self._cache.discovery = found = self._cache.discovery or discover(self.client.transport)
        return found

    def passive(self) -> Self:
        reader = copy(self)
        reader._is_passive, reader._reads_facts_afresh = True, False
        return reader

    def confirming(self, deletes: bool) -> Self | None:
        """Before a deletion, as a watch can lag; and after a 404, as the kind may have a new version."""
        reader = copy(self)
        reader._reads_facts_afresh = True
        return reader if deletes or self._cache.discovery is None else None

    def for_one_plan(self) -> Self:
        return self

    def holding(
        self, resource: Resource, namespace: str, selector: Selector, name: str, view: View, keep: Keep
    ) -> Holding | Unknown:
        cache, key = self._cache, Scope(resource, namespace, selector, name, self._account, keep)
        if (wider := key._replace(namespace="")) in cache.informers:
            key = wider
        cache.used.add(key)
        with cache.starting.setdefault(key, threading.Lock()):
            if not self._is_passive:
                cache.views[key] = cache.views.get(key, frozenset()) | {view}
            return self._informer(key)

    def facts(self, discovery: Discovery, queries: Iterable[Query]) -> dict[Query, Fact]:
        return Reader.facts(Reader(self.client) if self._reads_facts_afresh else self, discovery, queries)

    def outsiders(self, wanted: Mapping[Resource, list[ObjectRef]]) -> dict[ObjectRef, Found]:
        """A Job that was cleaned up stays wanted and absent, and would be asked for in every pass."""
        gone = self._cache.gone_jobs
        unsure = {resource: [ref for ref in refs if ref not in gone] for resource, refs in wanted.items()}
        found = super().outsiders(unsure)
        gone.update(
            ref for refs in unsure.values() for ref in refs if ref.group_kind == JOB and not found.get(ref)
        )
        return found

    def learn(
        self, resource: Resource, ref: ObjectRef, now: Manifest | None, deleted: Manifest | None = None
    ) -> None:
        self._cache.gone_jobs.discard(ref)
        if ref.group_kind == CRD or ref.kind == "APIService":
            self._cache.discovery = None
        for key, informer in list(self._cache.informers.items()):
            if key.resource == resource and (item := now or deleted):
                informer.anticipate(item, deleted=now is None)

    def invalidate(self) -> None:
        self._cache.discovery = None
        self._cache.refusals.clear()
        self._cache.gone_jobs.clear()

    def drop_unused(self) -> None:
        """Ends the informers that nobody has read since the last call."""
        cache = self._cache
        for key in cache.starting.keys() - cache.used:
            del cache.starting[key]
            cache.views.pop(key, None)
            if informer := cache.informers.pop(key, None):
                informer.stop()
        cache.used.clear()

    def close(self) -> None:
        """Whatever is read after this is listed anew."""
        self._cache.used.clear()
        self.drop_unused()
        self.invalidate()

    def _informer(self, key: Scope) -> Informer | Unknown:
        cache = self._cache
        if (known := cache.informers.get(key)) and known.error is None:
            return known
        if key in cache.refusals and time.monotonic() < cache.refusals[key][0]:
            return cache.refusals[key][1]

        def handle(before: Manifest | None, after: Manifest | None) -> None:
            views = cache.views.get(key, ())
            self._handler(
                before, after, any((before and view(before)) != (after and view(after)) for view in views)
            )

        fresh = Informer(
            self.client,
            key.resource,
            handle,
            key.namespace,
            key.selector,
            key.name,
            keep=key.keep,
            quietly=True,
        )
        try:
            cache.informers[key] = fresh.start()
        except ApiError as error:
            if error.status == 403:
                cache.refusals[key] = time.monotonic() + _REFUSAL_LIFETIME, unknown(error)
            if error.status == 404:
                cache.discovery = None
            # After any other failure the broken watch stays, as it tells of changes once it is back.
            if known and error.status in (403, 404):
                cache.informers.pop(key).stop()
            return unknown(error)
        if known:
            known.stop()
            # The status may have restarted it, so a pass must still hear what changed while it was broken.
            if known.stamps() != fresh.stamps():
                self._handler(None, None, key in cache.views)
        return fresh
