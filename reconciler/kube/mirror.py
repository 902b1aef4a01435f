"""A local copy of a collection, kept current by list and watch."""

import json
import logging
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from reconciler.core.objects import Manifest, ObjectRef, Resource
from reconciler.core.problems import Failure
from reconciler.core.selectors import EVERYTHING, Selector
from reconciler.kube.client import Client, path_of
from reconciler.kube.errors import ApiError

log = logging.getLogger(__name__)

# The server sends a bookmark every minute, so a longer silence is a dead connection.
_SILENCE = 90.0
_WATCH_SECONDS = (1200, 1800)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0

Listener = Callable[[Manifest | None, Manifest | None], None]
"""Gets an object as it was and as it is; None stands for absent."""


class Mirror:
    def __init__(
        self,
        client: Client,
        resource: Resource,
        listener: Listener,
        namespace: str = "",
        selector: Selector = EVERYTHING,
        silence: float = _SILENCE,
    ) -> None:
        self.error: Failure | None = None
        """Why the copy is out of date, while it is."""
        self._client, self._resource, self._listener = client, resource, listener
        self._namespace, self._selector, self._silence = namespace, selector, silence
        self._objects: dict[ObjectRef, Manifest] = {}
        self._version = ""
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._stream: BaseHTTPResponse | None = None

    def start(self) -> "Mirror":
        """Returns once the copy is full, or raises. The listener hears of every object found."""
        self._relist()
        threading.Thread(target=self._follow, name=f"watch-{self._resource.plural}", daemon=True).start()
        return self

    def stop(self) -> None:
        self._stopped.set()
        if stream := self._stream:
            with suppress(ValueError, RuntimeError, OSError):
                stream.shutdown()

    def items(self) -> list[Manifest]:
        with self._lock:
            return list(self._objects.values())

    def _relist(self) -> None:
        page = self._client.list(self._resource, self._namespace, self._selector)
        fresh = {ObjectRef.of(item): item for item in page.items}
        with self._lock:
            known, self._objects = self._objects, dict(fresh)
        for ref in known.keys() - fresh.keys():
            self._listener(known[ref], None)
        for ref, item in fresh.items():
            if known.get(ref) != item:
                self._listener(known.get(ref), item)
        self._version = page.resource_version

    def _follow(self) -> None:
        pause = _FIRST_PAUSE
        while not self._stopped.is_set():
            try:
                if not self._version:
                    self._relist()
                for event in self._events():
                    self._take(event)
                    pause = _FIRST_PAUSE
            except Failure as error:
                # 504 is the answer to a version that a restored or lagging server has not reached.
                if isinstance(error, ApiError) and error.status in (410, 504):
                    self._version = ""
                elif not self._stopped.is_set():
                    if self.error is None:
                        log.warning("cannot watch %s: %s", self._resource.plural, error)
                    self.error = error
            except (HTTPError, OSError, ValueError) as error:
                log.debug("the watch on %s broke: %s", self._resource.plural, type(error).__name__)
            self._stopped.wait(pause * random.uniform(0.5, 1.0))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _events(self) -> Iterator[Manifest]:
        params: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "labelSelector": str(self._selector),
            "timeoutSeconds": random.randint(*_WATCH_SECONDS),
        }
        path = path_of(self._resource, self._namespace)
        with self._client.transport.stream(path, params, self._silence) as self._stream:
            self.error = None
            if not self._stopped.is_set():
                yield from map(json.loads, self._stream)

    def _take(self, event: Manifest) -> None:
        item = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(item.get("code", 500), json.dumps(item).encode())
        if event["type"] != "BOOKMARK":
            ref = ObjectRef.of(item)
            deleted = event["type"] == "DELETED"
            with self._lock:
                before = self._objects.pop(ref, None)
                if not deleted:
                    self._objects[ref] = item
            self._listener(*((item, None) if deleted else (before, item)))
        self._version = item["metadata"]["resourceVersion"]
