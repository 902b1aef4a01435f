"""A local copy of a collection, kept current by list and watch."""

import threading
from collections.abc import Callable

from reconciler.cluster.client import Client, Page
from reconciler.cluster.watch import SILENCE, Watch
from reconciler.core.objects import Manifest, ObjectRef, Resource, labels_of, version_number
from reconciler.core.selectors import EVERYTHING, Selector

Listener = Callable[[Manifest | None, Manifest | None], None]
"""Gets an object as it was and as it is; None stands for absent."""


class Informer(Watch):
    """The listener hears of every object found, and of every change but those that it told us of."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        listener: Listener,
        namespace: str = "",
        selector: Selector = EVERYTHING,
        name: str = "",
        silence: float = SILENCE,
    ) -> None:
        super().__init__(client, resource, namespace, selector, name, silence)
        self._listener = listener
        self._objects: dict[ObjectRef, Manifest] = {}
        self._ahead: dict[ObjectRef, tuple[Manifest, bool]] = {}
        """Our own writes that the watch has yet to bring, and whether the object is still a member."""
        self._heard = 0
        self._lock = threading.Lock()

    def items(self) -> list[Manifest]:
        with self._lock:
            self._ahead = {ref: write for ref, write in self._ahead.items() if self._is_ahead(ref, *write)}
            if not self._ahead:
                return list(self._objects.values())
            settled = (item for ref, item in self._objects.items() if ref not in self._ahead)
            return [*settled, *(item for item, present in self._ahead.values() if present)]

    def anticipate(self, item: Manifest, *, deleted: bool = False) -> None:
        """Takes the result of our own write, so that it is read back before the watch brings it."""
        ref = ObjectRef.of(item)
        if self._namespace in ("", ref.namespace) and self._name in ("", ref.name):
            with self._lock:
                self._ahead[ref] = item, not deleted and self._selector.matches(labels_of(item))

    def _is_ahead(self, ref: ObjectRef, item: Manifest, present: bool) -> bool:
        known = self._objects.get(ref)
        # A deletion's own version is not in its answer.
        outlived = not present and known is not None and version_number(known) <= version_number(item)
        return outlived or self._heard < version_number(item)

    def listed(self, page: Page) -> None:
        fresh = {ObjectRef.of(item): item for item in page.items}
        with self._lock:
            known, self._objects = self._objects, dict(fresh)
            self._heard = int(page.resource_version) if page.resource_version.isdecimal() else 0
        for ref in known.keys() - fresh.keys():
            self._listener(known[ref], None)
        for ref, item in fresh.items():
            if known.get(ref) != item:
                self._listener(known.get(ref), item)

    def changed(self, item: Manifest, *, deleted: bool) -> None:
        ref = ObjectRef.of(item)
        with self._lock:
            before = self._objects.pop(ref, None)
            if not deleted:
                self._objects[ref] = item
            self._heard = version_number(item)
            is_echo = (
                not deleted and ref in self._ahead and version_number(self._ahead[ref][0]) == self._heard
            )
        if not is_echo:
            self._listener(*((item, None) if deleted else (before, item)))
