"""An Agones Fleet with players on it is wound down before it is deleted."""

from reconciler.core.facts import Query
from reconciler.core.objects import Manifest, ObjectRef, dig, is_terminating, with_value
from reconciler.core.selectors import Selector

FLEET = ("agones.dev", "Fleet")
WIND_DOWN = {"spec": {"replicas": 0}}


def servers_of(fleet: ObjectRef) -> Query:
    return Query(
        "agones.dev/v1", "GameServer", fleet.namespace, Selector.parse({"agones.dev/fleet": fleet.name})
    )


def recounted(fleet: Manifest, servers: list[Manifest]) -> Manifest:
    """A Fleet's status lags behind its servers."""
    allocated = sum(
        dig(each, "status", "state") == "Allocated" and not is_terminating(each) for each in servers
    )
    return dict(with_value(fleet, ("status", "allocatedReplicas"), max(allocated, in_use(fleet))))


def in_use(live: Manifest) -> int:
    return (
        int(dig(live, "status", "allocatedReplicas", default=0))
        if ObjectRef.of(live).group_kind == FLEET
        else 0
    )


def is_wound_down(fleet: Manifest) -> bool:
    return bool(dig(fleet, "spec", "replicas", default=0) == 0)
