"""Makes one live object what git says."""

import time
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from reconciler.cluster.client import Client
from reconciler.cluster.errors import ApiError
from reconciler.core import wellknown
from reconciler.core.intent import Part
from reconciler.core.objects import Manifest, labels_of
from reconciler.execute.control import Control
from reconciler.execute.dry_run import DryRun, refused, remedied
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Action, Change

_ATTEMPTS = 8
_PAUSE = 0.2
# The server ignores an apply's version when it creates, and no stored object has this one.
_CREATE_ONLY = {"resourceVersion": "1"}


class Written(NamedTuple):
    candidate: Candidate
    change: Change
    answer: Manifest | None = None


class Writer:
    def __init__(
        self, client: Client, applysets: tuple[str, ...], yielding: Container[Part], control: Control
    ) -> None:
        """`yielding` are the parts that adopt nothing."""
        self._client, self._applysets, self._control = client, applysets, control
        self._yielding, self._rehearsal = yielding, DryRun(client)

    def write(self, candidate: Candidate, replacement: Change | None = None) -> Written:
        try:
            if candidate.live is None:
                return self._create(candidate, candidate.created(with_contents=False))
            if replacement:
                return self._replace(candidate, candidate.live, replacement)
            if candidate.needs_replacing:
                return Written(candidate, self._rehearsal.preview(candidate))
            return self._update(candidate, candidate.live)
        except ApiError as error:
            if (
                error.status == 422
                and (verdict := self._rehearsal.preview(candidate)).action is Action.FAILED
            ):
                return Written(candidate, verdict)
            return Written(candidate, refused(candidate, error))

    def _create(self, candidate: Candidate, change: Change) -> Written:
        body = candidate.body(None)
        body = body | {"metadata": body["metadata"] | _CREATE_ONLY}
        attempt = 0
        while True:
            attempt += 1
            try:
                return Written(candidate, change, self._client.apply(candidate.resource, body))
            except ApiError as error:
                if error.status == 409 and (current := self._current(candidate)):
                    return self._meet(candidate, change, current)
                if mended := remedied(candidate, None, error):
                    return self._create(mended, change)
                # A new CRD is served, and a new namespace has its ServiceAccount, a moment after it exists.
                unserved = error.status == 404 and error.details.get("kind") != "namespaces"
                early = unserved or 'serviceaccount "default" not found' in error.raw_message
                if attempt == _ATTEMPTS or not (early or error.status == 409):
                    raise
            time.sleep(_PAUSE * attempt)

    def _meet(self, candidate: Candidate, change: Change, current: Manifest) -> Written:
        """The name was taken after the survey: by someone else, or by our request whose answer was lost."""
        met = replace(candidate, live=current)
        if obstacle := met.obstacle(self._applysets):
            return Written(candidate, obstacle)
        if wellknown.PART_OF not in labels_of(current) and candidate.desired.part in self._yielding:
            return Written(candidate, candidate.failed("exists already and is not ours"))
        written = self._update(met, current)
        return written._replace(change=change) if written.answer else written

    def _update(self, candidate: Candidate, seen: Manifest) -> Written:
        live = seen
        for _ in range(_ATTEMPTS):
            try:
                answer = self._client.apply(
                    candidate.resource, candidate.body(self._prepared(candidate, live))
                )
                return Written(candidate, candidate.updated(candidate.difference(seen, answer)), answer)
            except ApiError as error:
                mended = remedied(candidate, live, error)
                if not mended and error.status != 404 and not error.is_outdated:
                    raise
                candidate = mended or candidate
            current = self._current(candidate)
            if current is None or current["metadata"]["uid"] != seen["metadata"]["uid"]:
                return Written(candidate, candidate.failed("was deleted during the sync", "sync again"))
            if obstacle := replace(candidate, live=current).obstacle(self._applysets):
                return Written(candidate, obstacle)
            live = current
        return Written(candidate, candidate.failed("keeps changing while we write it", "sync again"))

    def _prepared(self, candidate: Candidate, live: Manifest) -> Manifest:
        steps = candidate.preparation(live)
        if steps and (candidate.remedy.clashing or any(step["op"] == "remove" for step in steps)):
            # Nothing is taken from the object, or from another manager, for a write that is then refused.
            self._rehearsal.outcome(candidate, live)
        return self._client.patch(candidate.resource, live, steps) if steps else live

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
        return self._create(candidate, replacement)

    def _current(self, candidate: Candidate) -> Manifest | None:
        return self._client.get(candidate.resource, candidate.ref.namespace, candidate.ref.name)
