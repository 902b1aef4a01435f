from reconciler.kinds.gpu.health import RULE
from reconciler.kinds.traits import Traits

TRAITS = {"ComposabilityRequest": Traits(RULE)}
