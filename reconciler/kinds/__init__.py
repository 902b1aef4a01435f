"""The built-in kinds. Each is one package here, and one template per kind of spec in render/templates."""

from reconciler.kinds.base import Kind
from reconciler.kinds.claims import SharedWorkers
from reconciler.kinds.gamefleet import GameFleets
from reconciler.kinds.gcpolicy import GCPolicies
from reconciler.kinds.globalservice import GlobalServices
from reconciler.kinds.gpu import GPUs

KINDS: tuple[type[Kind], ...] = (SharedWorkers, GlobalServices, GPUs, GCPolicies, GameFleets)
BY_NAME = {name: kind for kind in KINDS for name in kind.models}
