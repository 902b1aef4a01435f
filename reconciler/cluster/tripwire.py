"""A watch that tells of changes and keeps no object."""

from collections.abc import Callable, Iterator

from reconciler.cluster.client import Client
from reconciler.cluster.errors import ApiError
from reconciler.cluster.watch import Watch
from reconciler.core.objects import Manifest, Resource
from reconciler.core.selectors import Selector

Listener = Callable[[Manifest | None, bool], None]
"""Gets an object and whether it was deleted; or None where changes may have been missed."""


class Tripwire(Watch):
    """It ends when it is refused, and then has an `error`."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        namespace: str,
        selector: Selector,
        listener: Listener,
        *,
        metadata_only: bool,
    ) -> None:
        super().__init__(client, resource, namespace, selector)
        self._listener, self._metadata_only = listener, metadata_only

    @property
    def has_ended(self) -> bool:
        return self._stopped.is_set()

    def relist(self) -> str:
        """Only its version is needed. With a selector, the server would search for a first match."""
        page = next(self._client.pages(self._resource, self._namespace, metadata_only=True, size=1))
        self._listener(None, False)
        return page.resource_version

    def changed(self, item: Manifest, *, deleted: bool) -> None:
        self._listener(
            item | {"apiVersion": self._resource.api_version, "kind": self._resource.kind}, deleted
        )

    def _events(self) -> Iterator[Manifest]:
        try:
            yield from super()._events()
        except ApiError as error:
            if error.status not in (403, 404, 405):
                raise
            self.error = error
            self.stop()
