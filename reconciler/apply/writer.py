"""Makes one live object what git says."""

import time
from dataclasses import replace
from typing import NamedTuple

from reconciler.apply.control import Control
from reconciler.apply.rehearsal import refused
from reconciler.core.objects import Manifest
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Change

_ATTEMPTS = 8
_PAUSE = 0.2


class Written(NamedTuple):
    candidate: Candidate
    change: Change
    answer: Manifest | None = None


class Writer:
    def __init__(self, client: Client, applysets: tuple[str, ...], control: Control) -> None:
        self._client, self._applysets, self._control = client, applysets, control

    def write(self, candidate: Candidate, replacement: Change | None = None) -> Written:
        try:
            if candidate.live is None:
                return Written(candidate, replace(candidate.created(), diff=()), self._create(candidate))
            if replacement:
                return self._replace(candidate, candidate.live, replacement)
            return self._update(candidate, candidate.live)
        except ApiError as error:
            return Written(candidate, refused(candidate, error))

    def _create(self, candidate: Candidate) -> Manifest:
        for attempt in range(1, _ATTEMPTS):
            try:
                return self._client.apply(candidate.resource, candidate.body(None))
            except ApiError as error:
                # A new CRD is served, and a new namespace has its ServiceAccount, a moment after it exists.
                unserved = error.status == 404 and error.details.get("kind") != "namespaces"
                if not (unserved or 'serviceaccount "default" not found' in error.raw_message):
                    raise
            time.sleep(_PAUSE * attempt)
        return self._client.apply(candidate.resource, candidate.body(None))

    def _update(self, candidate: Candidate, seen: Manifest) -> Written:
        live = seen
        for _ in range(_ATTEMPTS):
            try:
                answer = self._client.apply(
                    candidate.resource, candidate.body(self._take_over(candidate, live))
                )
                return Written(candidate, candidate.updated(candidate.difference(seen, answer)), answer)
            except ApiError as error:
                if error.status != 404 and not error.is_outdated:
                    raise
            current = self._current(candidate)
            if current is None or current["metadata"]["uid"] != seen["metadata"]["uid"]:
                return Written(candidate, candidate.failed("was deleted during the sync", "sync again"))
            if obstacle := replace(candidate, live=current).obstacle(self._applysets):
                return Written(candidate, obstacle)
            live = current
        return Written(candidate, candidate.failed("keeps changing while we write it", "sync again"))

    def _take_over(self, candidate: Candidate, live: Manifest) -> Manifest:
        ownership = candidate.ownership(live)
        if not ownership.takeable:
            return live
        metadata = {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "managedFields": ownership.after_takeover(),
        }
        return self._client.patch(candidate.resource, live, {"metadata": metadata})

    def _replace(self, candidate: Candidate, old: Manifest, replacement: Change) -> Written:
        deadline = time.monotonic() + self._control.timeout
        lingering = self._client.delete(candidate.resource, old)
        while lingering and lingering["metadata"]["uid"] == old["metadata"]["uid"]:
            if time.monotonic() > deadline or self._control.stopping():
                return Written(
                    candidate, candidate.failed("the old one is still terminating", "sync again later")
                )
            time.sleep(_PAUSE)
            lingering = self._current(candidate)
        return Written(candidate, replacement, self._create(candidate))

    def _current(self, candidate: Candidate) -> Manifest | None:
        return self._client.get(candidate.resource, candidate.ref.namespace, candidate.ref.name)
