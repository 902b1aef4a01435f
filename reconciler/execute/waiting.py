"""Holds a batch until it is healthy."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from reconciler.cluster.reader import Found, Reader
from reconciler.core.facts import Unknown
from reconciler.core.health import READY, Health, Status
from reconciler.core.objects import ObjectRef, Resource, dig
from reconciler.core.text import format_duration, some
from reconciler.execute.control import Control
from reconciler.health.assessor import Assessor
from reconciler.plan.candidate import Candidate
from reconciler.plan.rollback import TEMPLATE, rolled_back

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_QUIET_START, _NOTICE_INTERVAL = 0.3, 10.0
_NAMED = 3


def await_health(
    reader: Reader,
    assessor: Assessor,
    applysets: tuple[str, ...],
    watched: Iterable[Candidate],
    control: Control,
) -> dict[ObjectRef, str]:
    """Each candidate is as its apply left it. Returns those that did not become healthy, with the reason."""
    started = time.monotonic()
    notice_at, pause = started + _QUIET_START, _FIRST_PAUSE
    pending = {each.ref: each for each in watched}
    live: Mapping[ObjectRef, Found] = {ref: each.live for ref, each in pending.items()}
    failures: dict[ObjectRef, str] = {}

    def assess(refs: Iterable[ObjectRef], *, explain: bool = True) -> dict[ObjectRef, Health]:
        healths = {ref: _overriding(pending[ref], live[ref]) for ref in refs}
        objects = (found for ref in healths if not healths[ref] and isinstance(found := live[ref], dict))
        assessed = assessor.assess(objects, explain=explain)
        return {ref: health or assessed[ref] for ref, health in healths.items()}

    while True:
        healths = assess(pending, explain=False)
        failed = assess(ref for ref, health in healths.items() if health.status is Status.FAILED)
        failures |= {ref: f"failed: {health.message}" for ref, health in failed.items()}
        pending = {
            ref: each
            for ref, each in pending.items()
            if healths[ref].status not in (Status.READY, Status.FAILED)
        }
        now = time.monotonic()
        if not pending or now - started > control.timeout or control.stopping() or control.impatient():
            when = (
                "when the sync was stopped"
                if control.stopping()
                else f"after {format_duration(now - started)}"
            )
            healths |= {} if control.stopping() else assess(pending)
            return failures | {ref: f"not healthy {when}: {healths[ref].message}" for ref in pending}
        if now >= notice_at:
            notice_at = now + _NOTICE_INTERVAL
            healths |= assess(list(pending)[:_NAMED])
            log.info("waiting for %s", some((f"{ref} ({healths[ref].unquoted})" for ref in pending), _NAMED))
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
        wanted: dict[Resource, list[ObjectRef]] = defaultdict(list)
        for ref, each in pending.items():
            wanted[each.resource].append(ref)
        live = reader.members(applysets, wanted).objects


def _overriding(applied: Candidate, found: Found) -> Health | None:
    """The verdict where what is in the cluster is not what was applied."""
    if isinstance(found, Unknown):
        return Health(Status.UNKNOWN, found.why)
    if found is None:
        return READY if applied.may_vanish else Health(Status.FAILED, "it was deleted")
    if dig(found, *TEMPLATE) != dig(applied.live, *TEMPLATE) and (
        why := rolled_back(replace(applied, live=found))
    ):
        return Health(Status.FAILED, why)
    return None
