"""Makes one live object what git says."""

import time
from dataclasses import replace
from typing import NamedTuple

from reconciler.cluster.client import Client
from reconciler.cluster.errors import ApiError
from reconciler.core import backoff, wellknown
from reconciler.core.objects import Manifest, is_terminating, labels_of
from reconciler.execute.dry_run import DryRun, refused, remedied
from reconciler.plan.change import Action, Change
from reconciler.plan.comparison import Comparison
from reconciler.plan.hooks import is_other_run
from reconciler.plan.model import Apply, Plan
from reconciler.plan.payload import body, preparation, reviewed_part
from reconciler.plan.reasons import created, obstacle, updated

_ATTEMPTS = 8
# Each API server takes up a changed CRD by itself, and nothing says when it has.
_SCHEMA_LAG, _BY_SCHEMA = 10.0, (400, 404, 422, 500)
# The server ignores an apply's version when it creates, and no stored object has this one.
_CREATE_ONLY = {"resourceVersion": "1"}
NOT_AS_REVIEWED = "has changed in the cluster since the plan was checked, so it is left as it is"


class Written(NamedTuple):
    step: Apply
    change: Change | None
    """None while the object that it replaces is still terminating."""
    answer: Manifest | None = None


class Applier:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._client, self._applysets, self._pinned = client, plan.policy.applysets, plan.pinned
        self._dry_run = DryRun(client, plan.policy.settings.prune)

    def write(self, step: Apply, redefined_at: float) -> Written:
        """`redefined_at` is when this sync changed the object's CRD."""
        attempt = 0
        while True:
            attempt += 1
            try:
                return self._write(step)
            except ApiError as error:
                # The server goes on using a deleted webhook, policy or quota for a moment.
                is_blocked = step.blocked_by and attempt < _ATTEMPTS
                is_early = error.status in _BY_SCHEMA and time.monotonic() < redefined_at + _SCHEMA_LAG
                if not (is_blocked or is_early):
                    return Written(step, self._explained(step.object, error))
            time.sleep(backoff.POLL.after(attempt))

    def _write(self, step: Apply) -> Written:
        each = step.object
        if each.live is None:
            return self._create(
                step,
                each,
                step.verdict if each.desired.hook and step.verdict else created(each, with_contents=False),
            )
        if step.verdict and (step.replaces or is_other_run(each, each.live)):
            return self._replace(step, each.live, step.verdict)
        return self._update(step, each, each.live)

    def _explained(self, each: Comparison, error: ApiError) -> Change:
        """A dry run can tell a frozen field from a wrong value."""
        verdict = self._dry_run.preview(each) if error.status == 422 and each.live else None
        return verdict if verdict and verdict.action is Action.FAILED else refused(each, error)

    def _create(self, step: Apply, each: Comparison, change: Change) -> Written:
        wanted, attempt = body(each, None), 0
        while True:
            attempt += 1
            try:
                answer = self._client.apply(
                    each.resource, wanted | {"metadata": wanted["metadata"] | _CREATE_ONLY}
                )
                return Written(step, change, answer)
            except ApiError as error:
                if error.status == 409 and (current := self._current(each)):
                    return self._update_taken(step, replace(each, live=current), current, change)
                if mended := remedied(each, None, error):
                    return self._create(step, mended, change)
                # A new CRD is served, and a new namespace has its ServiceAccount, a moment after it exists.
                unserved = error.status == 404 and error.details.get("kind") != "namespaces"
                early = unserved or 'serviceaccount "default" not found' in error.raw_message
                if attempt == _ATTEMPTS or not (early or error.status == 409):
                    raise
            time.sleep(backoff.REQUEST.after(attempt))

    def _update_taken(self, step: Apply, met: Comparison, current: Manifest, change: Change) -> Written:
        """The name was taken after the observation: by someone else, or by us if an answer was lost."""
        if refusal := obstacle(met, self._applysets):
            return Written(step, refusal)
        if wellknown.PART_OF not in labels_of(current) and (step.yields or self._pinned):
            return Written(step, met.failed("exists already and is not ours"))
        written = self._update(step, met, current)
        return written._replace(change=change) if written.answer else written

    def _update(self, step: Apply, each: Comparison, seen: Manifest) -> Written:
        live = expected = seen
        for _ in range(_ATTEMPTS):
            try:
                live = expected = self._prepared(each, live)
                answer = self._client.apply(each.resource, body(each, live, pinned=self._pinned))
                return Written(step, updated(each, seen, answer), answer)
            except ApiError as error:
                mended = remedied(each, live, error)
                # A version that arrives with this sync may not be served yet, which is no deletion.
                is_early = error.is_unserved and each.resource.api_version != seen["apiVersion"]
                if is_early or (not mended and error.status != 404 and not error.is_outdated):
                    raise
                each = mended or each
            current = self._current(each)
            if current is None or current["metadata"]["uid"] != seen["metadata"]["uid"]:
                return Written(step, each.failed("was deleted during the sync", "sync again"))
            if refusal := obstacle(replace(each, live=current), self._applysets) or self._edited(
                each, expected, current
            ):
                return Written(step, refusal)
            live = current
        return Written(step, each.failed("keeps changing while we write it", "sync again"))

    def _edited(self, each: Comparison, expected: Manifest, current: Manifest) -> Change | None:
        """Our own apply, where its answer was lost, is no edit: it leaves nothing for a dry run to change."""
        before, now = (reviewed_part(side, each.ignored_in(side)) for side in (expected, current))
        if (
            not self._pinned
            or before == now
            or self._dry_run.preview(replace(each, live=current)).action is Action.UNCHANGED
        ):
            return None
        return each.failed(NOT_AS_REVIEWED, "plan again")

    def _prepared(self, each: Comparison, live: Manifest) -> Manifest:
        steps = preparation(each, live)
        if steps and (each.remedy.clashing or any(step["op"] == "remove" for step in steps)):
            # Nothing is taken from the object, or from another manager, for a write that is then refused.
            self._dry_run.outcome(each, live)
        return self._client.patch(each.resource, live, steps) if steps else live

    def _replace(self, step: Apply, old: Manifest, replacement: Change) -> Written:
        each = step.object
        current = self._current(each)
        if current and current["metadata"]["uid"] == old["metadata"]["uid"]:
            if not is_terminating(current) and (edited := self._edited(each, old, current)):
                return Written(step, edited)
            if self._client.delete(each.resource, current, unchanged=self._pinned):
                return Written(step, None)
        return self._create(step, each, replacement)

    def _current(self, each: Comparison) -> Manifest | None:
        return self._client.get(each.resource, each.ref.namespace, each.ref.name)
