"""Wake-ups, coalesced: any number of them between two passes makes one."""

import threading
import time

from reconciler.core import wellknown
from reconciler.core.objects import Manifest, labels_of
from reconciler.plan.diff import visible

# A burst of events usually belongs together, such as the objects of one `kubectl apply`.
_SETTLING = 0.02
_STATUS_DECIDES = frozenset(
    ("ComposabilityRequest", "ComposableResource", "Fleet", "GameServer", "ResourceClaim")
)


class Alarm:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._reasons: set[str] = set()

    @property
    def is_ringing(self) -> bool:
        return bool(self._reasons)

    def ring(self, reason: str) -> None:
        with self._changed:
            self._reasons.add(reason)
            self._changed.notify_all()

    def wait(self, seconds: float | None) -> set[str]:
        """The reasons since the last call; none if the time ran out."""
        with self._changed:
            self._changed.wait_for(lambda: self._reasons, seconds)
        time.sleep(_SETTLING)
        with self._changed:
            reasons, self._reasons = self._reasons, set()
        return reasons


def is_saved_state(item: Manifest | None) -> bool:
    return item is not None and wellknown.STATE_OF in labels_of(item)


def may_change_a_plan(before: Manifest | None, after: Manifest | None) -> bool:
    """Most events are a heartbeat or a rollout's progress."""
    if before is None or after is None or after["kind"] in _STATUS_DECIDES:
        return True
    keys = ("uid", "deletionTimestamp")
    return visible(before) != visible(after) or any(
        before["metadata"].get(k) != after["metadata"].get(k) for k in keys
    )
