"""An Agones Fleet with players on it is scaled to zero, and deleted once they have left."""

from reconciler.core.facts import Query
from reconciler.core.objects import Manifest, ObjectRef, dig, is_terminating, with_value
from reconciler.core.selectors import Selector
from reconciler.kinds.gamefleet.ledger import FLEET_LABEL
from reconciler.kinds.traits import Drain


def _is_allocated(server: Manifest) -> bool:
    return dig(server, "status", "state") == "Allocated" and not is_terminating(server)


def _servers(fleet: ObjectRef) -> Query:
    label = Selector.parse({FLEET_LABEL: fleet.name})
    return Query("agones.dev/v1", "GameServer", fleet.namespace, label, view=_is_allocated)


def _in_use(fleet: Manifest) -> int:
    return int(dig(fleet, "status", "allocatedReplicas", default=0))


def _recounted(fleet: Manifest, servers: list[Manifest]) -> Manifest:
    """A Fleet's status lags behind its servers."""
    allocated = max(sum(map(_is_allocated, servers)), _in_use(fleet))
    return dict(with_value(fleet, ("status", "allocatedReplicas"), allocated))


DRAIN = Drain("allocated server", _servers, _recounted, _in_use)
