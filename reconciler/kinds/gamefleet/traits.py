from reconciler.core.objects import dig
from reconciler.kinds.gamefleet.drain import DRAIN
from reconciler.kinds.gamefleet.health import RULE
from reconciler.kinds.traits import Traits

TRAITS = {
    "Fleet": Traits(RULE, DRAIN),
    "FleetAutoscaler": Traits(scales=lambda scaler: ("Fleet", str(dig(scaler, "spec", "fleetName")))),
}
