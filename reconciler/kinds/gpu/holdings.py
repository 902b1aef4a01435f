"""What each composition holds as a pass begins, and what an edit in git makes it give up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

from reconciler.core import wellknown
from reconciler.kinds.base import Spec
from reconciler.kinds.gpu.model import GPUComposition
from reconciler.kinds.gpu.placement import Ask, Grant, conformed, less, total
from reconciler.kinds.gpu.stock import Stock


class Record(TypedDict):
    """What is remembered of a composition. A stored format."""

    since: float
    size: int
    grant: dict[str, int]
    started: bool
    keep: bool


@dataclass
class Holdings:
    asks: dict[str, Ask] = field(default_factory=dict)
    """Also of compositions that git has dropped, for as long as they hold anything."""
    before: dict[str, Grant] = field(default_factory=dict)
    given_up: dict[str, Grant] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """Why a composition keeps what git no longer asks for."""
    kept: set[str] = field(default_factory=set)


Objection = Callable[[str, str], str]
"""Why a composition may not give up its devices on a node; empty if it may."""


def is_kept(spec: Spec[GPUComposition]) -> bool:
    return bool(spec.metadata["annotations"].get(wellknown.PRUNE, "").casefold() == "false")


def recall(records: Mapping[str, Record], stock: Stock, now: float) -> dict[str, Record]:
    """The state's records, and the grants on live objects that the state has lost or not caught up with."""
    merged = {key: record | {"grant": dict(record["grant"])} for key, record in records.items()}
    for (key, node), carrier in sorted(stock.carriers.items()):
        record = merged.setdefault(key, Record(since=now, size=0, grant={}, started=True, keep=carrier.kept))
        record["grant"][node] = max(record["grant"].get(node, 0), carrier.devices)
    return merged


def take_over(
    members: Mapping[str, Spec[GPUComposition]],
    records: Mapping[str, Record],
    nodes: Collection[str],
    objection: Objection,
    now: float,
) -> Holdings:
    """A grant on a node that is not among `nodes` is void."""
    holdings = Holdings()
    for key in sorted(members.keys() | records.keys()):
        record = records.get(key) or Record(since=now, size=0, grant={}, started=False, keep=False)
        holdings.before[key] = record["grant"]
        ask = _ask(key, members.get(key), record, nodes, now)
        unwanted = less(ask.held, conformed(ask))
        if whys := list(filter(None, (objection(key, node) for node in unwanted))):
            holdings.withheld[key] = whys[0]
        elif unwanted:
            holdings.given_up[key] = unwanted
            # It moves by its own wish, so it queues again for the rest.
            ask = replace(ask, held=conformed(ask), since=now, started=False)
        if key in members or ask.held:
            holdings.asks[key] = ask
            if is_kept(members[key]) if key in members else record["keep"]:
                holdings.kept.add(key)
    return holdings


def _ask(
    key: str, spec: Spec[GPUComposition] | None, record: Record, nodes: Collection[str], now: float
) -> Ask:
    held = {node: number for node, number in sorted(record["grant"].items()) if node in nodes}
    if spec is None:
        return Ask(key, 0, 0, since=record["since"], held=held)
    body = spec.body
    grows = 0 < record["size"] <= total(record["grant"]) < body.size
    started = record["started"] and 0 < total(held) < body.size and body.policy == "Incremental"
    since = now if grows or not (record["size"] or held) else record["since"]
    return Ask(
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


def lingering(holdings: Holdings, stock: Stock) -> Grant:
    """Devices that nobody is granted and that are not free yet. The node is "" where it is not known."""
    occupied: dict[str, Counter[str]] = defaultdict(Counter)
    granted: dict[str, Counter[str]] = defaultdict(Counter)
    for (key, node), number in stock.occupied.items():
        occupied[key][node] = number
    for key, ask in holdings.asks.items():
        granted["" if stock.pooled else key].update(ask.held)
    left: Counter[str] = Counter()
    for key, nodes in occupied.items():
        unplaced = nodes.pop("", 0)
        left += nodes - granted[key]
        left += Counter({"": unplaced - (granted[key] - nodes).total()})
    return left
