"""What each composition holds as a pass begins, and what an edit in git makes it give up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

from reconciler.core import wellknown
from reconciler.core.objects import is_marked
from reconciler.kinds.base import Spec
from reconciler.kinds.gpu.model import GPUComposition
from reconciler.kinds.gpu.placement import Demand, Grant, conformed, less, total
from reconciler.kinds.gpu.usage import Usage


class Record(TypedDict):
    """What is remembered of a composition. A stored format."""

    since: float
    size: int
    grant: dict[str, int]
    started: bool
    keep: bool


@dataclass
class Holdings:
    demands: dict[str, Demand] = field(default_factory=dict)
    """Also of compositions that git has dropped, for as long as they hold anything."""
    before: dict[str, Grant] = field(default_factory=dict)
    given_up: dict[str, Grant] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """Why a composition keeps what git no longer asks for."""
    kept: set[str] = field(default_factory=set)


ReleaseBlocker = Callable[[str, str], str]
"""Why a composition may not give up its devices on a node; empty if it may."""


def recall(records: Mapping[str, Record], usage: Usage, now: float) -> dict[str, Record]:
    """The state's records, and the grants on live objects that the state has lost or not caught up with."""
    merged = {key: record | {"grant": dict(record["grant"])} for key, record in records.items()}
    for (key, node), carrier in sorted(usage.carriers.items()):
        record = merged.setdefault(key, Record(since=now, size=0, grant={}, started=True, keep=carrier.kept))
        record["grant"][node] = max(record["grant"].get(node, 0), carrier.devices)
    return merged


def take_over(
    members: Mapping[str, Spec[GPUComposition]],
    records: Mapping[str, Record],
    nodes: Collection[str],
    release_blocker: ReleaseBlocker,
    now: float,
) -> Holdings:
    """A grant on a node that is not among `nodes` is void."""
    holdings = Holdings()
    for key in sorted(members.keys() | records.keys()):
        record = records.get(key) or Record(since=now, size=0, grant={}, started=False, keep=False)
        holdings.before[key] = record["grant"]
        spec = members.get(key)
        demand = _demand(key, spec, record, nodes, now)
        unwanted = less(demand.held, conformed(demand))
        if whys := list(filter(None, (release_blocker(key, node) for node in unwanted))):
            holdings.withheld[key] = whys[0]
        elif unwanted:
            holdings.given_up[key] = unwanted
            # Its own edit gave these up, so it goes to the back of the queue for the rest.
            demand = replace(demand, held=conformed(demand), since=now, started=False)
        if spec or demand.held:
            holdings.demands[key] = demand
            if is_marked(spec.document.body, wellknown.PRUNE, "false") if spec else record["keep"]:
                holdings.kept.add(key)
    return holdings


def _demand(
    key: str, spec: Spec[GPUComposition] | None, record: Record, nodes: Collection[str], now: float
) -> Demand:
    held = {node: number for node, number in sorted(record["grant"].items()) if node in nodes}
    if spec is None:
        return Demand(key, 0, 0, since=record["since"], held=held)
    body = spec.body
    grows = 0 < record["size"] <= total(record["grant"]) < body.size
    started = record["started"] and 0 < total(held) < body.size and body.policy == "Incremental"
    since = now if grows or not (record["size"] or held) else record["since"]
    return Demand(
        key,
        body.size,
        body.minimum,
        body.priority,
        since,
        body.placement,
        body.target_node,
        body.unit,
        held,
        started,
    )


def lingering(holdings: Holdings, usage: Usage) -> Grant:
    """Devices that nobody is granted and that are not free yet. The node is "" where it is not known."""
    occupied: dict[str, Counter[str]] = defaultdict(Counter)
    granted: dict[str, Counter[str]] = defaultdict(Counter)
    for (key, node), number in usage.occupied.items():
        occupied[key][node] = number
    for key, demand in holdings.demands.items():
        granted["" if usage.pooled else key].update(demand.held)
    left: Counter[str] = Counter()
    for key, nodes in occupied.items():
        unplaced = nodes.pop("", 0)
        left += nodes - granted[key]
        left += Counter({"": unplaced - (granted[key] - nodes).total()})
    return left
