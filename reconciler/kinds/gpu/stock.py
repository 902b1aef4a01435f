"""What the cluster says of a pool, in the same terms for both back ends."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.core import marks
from reconciler.core.names import derived_name
from reconciler.core.objects import Manifest, annotations_of, dig, labels_of
from reconciler.kinds.base import Spec
from reconciler.kinds.gpu.model import GPUPool
from reconciler.kinds.gpu.placement import Grant

POOL = "gpu.reconciler.dev/pool"
COMPOSITION = "gpu.reconciler.dev/composition"
GRANTS = "gpu.reconciler.dev/grants"
"""On the object that carries them, as JSON: devices by composition and node."""


class Carrier(NamedTuple):
    """A live object of ours that carries a grant."""

    devices: int
    kept: bool


@dataclass
class Stock:
    capacity: int
    pooled: bool = False
    """A node's devices are attached for all its grants together, so none is a given composition's."""
    present: Grant | None = None
    """Devices by node, where they are bound to nodes."""
    barred: set[str] = field(default_factory=set)
    """Nodes that someone else's request has taken."""
    closing: set[str] = field(default_factory=set)
    """Nodes whose request is being deleted."""
    carriers: dict[tuple[str, str], Carrier] = field(default_factory=dict)
    """By composition and node, as are `occupied` and `working`. In those it is "" where `pooled`."""
    occupied: Counter[tuple[str, str]] = field(default_factory=Counter)
    working: Counter[tuple[str, str]] = field(default_factory=Counter)
    faults: dict[str, str] = field(default_factory=dict)
    """By node."""
    in_transit: int = 0
    """Devices that the capacity may lack because they are on their way from the fabric."""
    returning: int = 0
    """Devices that the capacity lacks, probably because the slices lag behind."""
    returning_until: float = 0.0
    ledger: dict[str, Any] = field(default_factory=dict)
    """To remember until the next pass."""

    def note_grants(self, carrier: Manifest, stated: int | None = None) -> None:
        """An annotation that does not add up to what the object itself states is not believed."""
        grants = _grants_on(carrier)
        if stated in (None, sum(grants.values())):
            kept = annotations_of(carrier).get(marks.PRUNE, "").casefold() == "false"
            self.carriers |= {place: Carrier(number, kept) for place, number in grants.items()}


@dataclass(frozen=True)
class Setting:
    """What a back end knows beside the facts."""

    pool: Spec[GPUPool]
    nodes: Sequence[Manifest]
    """Those that match the pool's selector."""
    applysets: Sequence[str]
    other_pools: frozenset[str]
    """The labels of the project's other pools."""
    pool_of: Mapping[str, str]
    """By composition, the label of the pool that git puts it in."""
    ledger: Mapping[str, Any]
    now: float

    def owns(self, carrier: Manifest) -> bool:
        project, pool = labels_of(carrier).get(marks.PART_OF), labels_of(carrier).get(POOL)
        if project is None:
            # It was orphaned, and its devices are in use all the same.
            return pool == pool_label(self.pool)
        if project not in self.applysets or not pool or pool in self.other_pools:
            return False
        return pool == pool_label(self.pool) or self._inherits(carrier)

    def _inherits(self, carrier: Manifest) -> bool:
        """What a renamed or removed pool leaves goes with its compositions, or else with its node."""
        if heirs := {self.pool_of[key] for key, _ in _grants_on(carrier) if key in self.pool_of}:
            return pool_label(self.pool) in heirs
        target = dig(carrier, "spec", "resource", "target_node")
        return any(node["metadata"]["name"] == target for node in self.nodes)


def _grants_on(carrier: Manifest) -> dict[tuple[str, str], int]:
    try:
        written = json.loads(annotations_of(carrier).get(GRANTS, "{}"))
        return {(key, node): int(n) for key, nodes in written.items() for node, n in nodes.items() if n > 0}
    except (ValueError, TypeError, AttributeError, OverflowError):
        return {}


def pool_label(pool: Spec[GPUPool]) -> str:
    return derived_name(pool.name)


def grants_annotation(grants: Mapping[str, Grant]) -> dict[str, str]:
    return {GRANTS: json.dumps(grants, sort_keys=True, separators=(",", ":"))}
