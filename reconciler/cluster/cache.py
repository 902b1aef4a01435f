"""A reader that answers from watches, so that a pass with nothing to do sends no request."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery
from reconciler.cluster.errors import ApiError
from reconciler.cluster.informer import Informer
from reconciler.cluster.reader import Found, Reader, unknown
from reconciler.core.facts import Fact, Query, Unknown
from reconciler.core.objects import CRD, JOB, Manifest, ObjectRef, Resource
from reconciler.core.selectors import Selector

# How long a refusal is believed. A confined account is refused every cluster-wide list.
_REFUSAL_LIFETIME = 300.0

Hearer = Callable[[Manifest | None, Manifest | None, bool], None]
"""Gets an object as it was and as it is, and whether a pass has read it, and not only the status page."""


class _Key(NamedTuple):
    resource: Resource
    namespace: str
    selector: Selector
    name: str


class CachedReader(Reader):
    def __init__(self, client: Client, hearer: Hearer) -> None:
        super().__init__(client)
        self._hearer = hearer
        self._mirrors: dict[_Key, Informer] = {}
        self._refusals: dict[_Key, tuple[float, Unknown]] = {}
        self._used: set[_Key] = set()
        self._decisive: set[_Key] = set()
        self._gone_jobs: set[ObjectRef] = set()
        self._discovery: Discovery | None = None
        self._afresh = self._looking = False
        self._starting: dict[_Key, threading.Lock] = {}

    def discovery(self) -> Discovery:
        self._discovery = self._discovery or super().discovery()
        return self._discovery

    def collection(self, resource: Resource, namespace: str, selector: Selector, name: str = "") -> Fact:
        key = _Key(resource, namespace, selector, name)
        if (wider := key._replace(namespace="")) in self._mirrors:
            key = wider
        self._used.add(key)
        self._decisive |= set() if self._looking else {key}
        with self._starting.setdefault(key, threading.Lock()):
            mirror = self._mirror(key)
        if not isinstance(mirror, Informer):
            return mirror
        items = mirror.items()
        return (
            items
            if key.namespace == namespace
            else [i for i in items if i["metadata"]["namespace"] == namespace]
        )

    def facts(self, discovery: Discovery, queries: Iterable[Query]) -> dict[Query, Fact]:
        return (
            Reader(self.client).facts(discovery, queries)
            if self._afresh and not self._looking
            else super().facts(discovery, queries)
        )

    def outsiders(self, wanted: Mapping[Resource, list[ObjectRef]]) -> dict[ObjectRef, Found]:
        """A Job that was cleaned up stays wanted and absent, and would be asked for in every pass."""
        unsure = {
            resource: [ref for ref in refs if ref not in self._gone_jobs] for resource, refs in wanted.items()
        }
        found = super().outsiders(unsure)
        self._gone_jobs |= {
            ref for refs in unsure.values() for ref in refs if ref.group_kind == JOB and not found.get(ref)
        }
        return found

    def learn(
        self, resource: Resource, ref: ObjectRef, now: Manifest | None, deleted: Manifest | None = None
    ) -> None:
        self._gone_jobs.discard(ref)
        if ref.group_kind == CRD or ref.kind == "APIService":
            self._discovery = None
        for key, mirror in list(self._mirrors.items()):
            if key.resource == resource and (item := now or deleted):
                mirror.anticipate(item, deleted=now is None)

    def doubt(self) -> None:
        """Forgets all that no watch keeps current."""
        self._discovery = None
        self._refusals.clear()
        self._gone_jobs.clear()

    @contextmanager
    def asking_afresh(self) -> Iterator[None]:
        """Facts come from the server meanwhile. A watch can lag, and a deletion cannot be undone."""
        self._afresh = True
        try:
            yield
        finally:
            self._afresh = False

    @contextmanager
    def only_looking(self) -> Iterator[None]:
        before, self._looking = self._looking, True
        try:
            yield
        finally:
            self._looking = before

    def drop_unused(self) -> None:
        """Ends the watches that nobody has read since the last call."""
        for key in self._mirrors.keys() - self._used:
            self._mirrors.pop(key).stop()
            self._starting.pop(key, None)
        self._decisive &= self._used
        self._used = set()

    def close(self) -> None:
        self._used = set()
        self.drop_unused()

    def _mirror(self, key: _Key) -> Informer | Unknown:
        if (known := self._mirrors.get(key)) and known.error is None:
            return known
        if key in self._refusals and time.monotonic() < self._refusals[key][0]:
            return self._refusals[key][1]

        def hear(before: Manifest | None, after: Manifest | None) -> None:
            if self._mirrors.get(key) is fresh or fresh.version:
                self._hearer(before, after, key in self._decisive)

        fresh = Informer(self.client, key.resource, hear, key.namespace, key.selector, key.name)
        try:
            self._mirrors[key] = fresh.start()
        except ApiError as error:
            if error.status == 403:
                self._refusals[key] = time.monotonic() + _REFUSAL_LIFETIME, unknown(error)
            if error.status == 404:
                self._discovery = None
            # After any other failure the broken watch stays, as it tells of changes once it is back.
            if known and error.status in (403, 404):
                self._mirrors.pop(key).stop()
            return unknown(error)
        if known:
            known.stop()
            # The reader may be the page, and no pass has heard what changed while the watch was broken.
            if _versions(known) != _versions(fresh):
                self._hearer(None, None, key in self._decisive)
        return fresh


def _versions(mirror: Informer) -> set[str]:
    return {item["metadata"]["resourceVersion"] for item in mirror.items()}
