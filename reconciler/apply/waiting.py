"""Holds a batch until it is healthy."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping

from reconciler.apply.control import Control
from reconciler.core.facts import Unknown
from reconciler.core.health import READY, Health, Status, health_of
from reconciler.core.objects import Manifest, ObjectRef, Resource
from reconciler.core.text import format_duration, some
from reconciler.kube.reader import Found, Reader
from reconciler.plan.candidate import Candidate

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_QUIET_START, _NOTICE_INTERVAL = 0.3, 10.0


def await_health(
    reader: Reader, applysets: tuple[str, ...], watched: Mapping[Candidate, Manifest], control: Control
) -> dict[Candidate, str]:
    """Returns those that did not become healthy, with the reason."""
    started = time.monotonic()
    notice_at, pause = started + _QUIET_START, _FIRST_PAUSE
    healths = {candidate: health_of(live) for candidate, live in watched.items()}
    failures: dict[Candidate, str] = {}
    while True:
        failures |= {
            each: f"failed: {health.message}"
            for each, health in healths.items()
            if health.status is Status.FAILED
        }
        pending = {
            each: health
            for each, health in healths.items()
            if health.status not in (Status.READY, Status.FAILED)
        }
        now = time.monotonic()
        if not pending or now - started > control.timeout or control.stopping() or control.impatient():
            when = (
                "when the sync was stopped"
                if control.stopping()
                else f"after {format_duration(now - started)}"
            )
            return failures | {
                each: f"not healthy {when}: {health.message}" for each, health in pending.items()
            }
        if now >= notice_at:
            notice_at = now + _NOTICE_INTERVAL
            log.info(
                "waiting for %s", some(f"{each.ref} ({health.message})" for each, health in pending.items())
            )
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
        wanted: dict[Resource, list[ObjectRef]] = defaultdict(list)
        for each in pending:
            wanted[each.resource].append(each.ref)
        live = reader.members(applysets, wanted).objects
        healths = {each: _health(each, live[each.ref]) for each in pending}


def _health(candidate: Candidate, found: Found) -> Health:
    if isinstance(found, Unknown):
        return Health(Status.UNKNOWN, found.why)
    if found is None:
        return READY if candidate.may_vanish else Health(Status.FAILED, "it was deleted")
    return health_of(found)
