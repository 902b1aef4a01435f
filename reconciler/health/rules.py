"""Which rule judges an object, and what holds for every kind."""

from collections.abc import Callable

from reconciler.core.facts import Unknown
from reconciler.core.health import UNSEEN, Health, Look, Rule, Status
from reconciler.core.objects import Manifest, ObjectRef, dig, is_terminating
from reconciler.health.builtin import RULES
from reconciler.health.conditions import by_conditions, is_stale


def health_of(
    live: Manifest,
    look: Look = lambda _: Unknown("not asked"),
    rule: Rule | None = None,
    definition: Callable[[], Manifest | None] = lambda: None,
    explain: bool = False,
) -> Health:
    """`rule` takes the place of the kind's own. `definition` gives the kind's CRD."""
    if is_terminating(live):
        return Health(Status.PROGRESSING, "terminating")
    rule = rule or RULES.get(ObjectRef.of(live).group_kind)
    if rule is None:
        # A controller that is told to leave an object alone may not report on it either.
        for field in ("suspend", "suspended", "paused"):
            if dig(live, "spec", field) is True:
                return Health(Status.READY, "paused" if field == "paused" else "suspended")
    if is_stale(live.get("status"), live):
        return UNSEEN
    if rule is None:
        return by_conditions(live, definition)
    health = rule.verdict(live, look)
    return (
        health.because(rule.reason(live, look)) if explain and health.status is not Status.READY else health
    )
