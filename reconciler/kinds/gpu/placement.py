"""On which nodes a request's devices go."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.kinds.gpu.model import Placement

Grant = Mapping[str, int]
"""Devices by node."""


def total(grant: Grant) -> int:
    return sum(grant.values())


def added(first: Grant, second: Grant) -> dict[str, int]:
    return dict(sorted((Counter(first) + Counter(second)).items()))


def less(first: Grant, second: Grant) -> dict[str, int]:
    return {node: left for node, number in first.items() if (left := number - second.get(node, 0)) > 0}


@dataclass(frozen=True)
class Ask:
    key: str
    size: int
    minimum: int
    """The least that it takes; its size, unless it is incremental."""
    priority: int = 0
    since: float = 0.0
    placement: Placement = "SameNode"
    target: str | None = None
    unit: int = 1
    """Devices that are only of use together on one node."""
    held: Grant = field(default_factory=dict)
    started: bool = False
    """It has been given a part of what it waits for."""


@dataclass(frozen=True)
class Room:
    budget: int
    """In the whole pool."""
    nodes: Grant

    def less(self, grant: Grant, budget: int | None = None) -> "Room":
        return Room(self.budget - (total(grant) if budget is None else budget), less(self.nodes, grant))

    def within(self, nodes: Grant) -> "Room":
        return Room(
            self.budget, {node: min(room, nodes[node]) for node, room in self.nodes.items() if node in nodes}
        )


def place(ask: Ask, need: int, room: Room) -> Grant:
    """As much of `need` as fits beside what the ask holds."""
    budget = min(need, room.budget)
    if budget <= 0:
        return {}
    spaces = _spaces(ask, room.nodes)

    def preference(node: str) -> tuple[bool, bool, int, str]:
        # The tightest node that takes it all leaves the large gaps to large requests.
        fits = spaces[node] >= need
        return node not in ask.held, not fits, spaces[node] if fits else -spaces[node], node

    if ask.placement == "SameNode":
        node = min(spaces, key=preference, default=None)
        return {node: min(spaces[node], budget)} if node else {}
    extra = {}
    for node in sorted(spaces, key=preference):
        number = min(spaces[node], budget)
        if number < need:
            number -= (ask.held.get(node, 0) + number) % ask.unit
        if number > 0:
            extra[node] = number
            need, budget = need - number, budget - number
    return extra


def reservation(ask: Ask, need: int, nodes: Grant) -> Grant:
    """The free space that a waiting ask keeps from later ones."""
    layout = place(ask, need, Room(need, nodes))
    # Any gap that is too small for a pod may be the one that grows into the missing place.
    return layout if total(layout) == need or ask.placement == "SameNode" else _spaces(ask, nodes)


def _spaces(ask: Ask, nodes: Grant) -> Grant:
    return {node: space for node, free in nodes.items() if (space := _space(ask, node, free)) > 0}


def _space(ask: Ask, node: str, free: int) -> int:
    if ask.target not in (None, node) or (ask.placement == "SameNode" and ask.held and node not in ask.held):
        return 0
    return min(free, ask.unit - ask.held.get(node, 0)) if ask.placement == "DifferentNodes" else free


def conformed(ask: Ask) -> Grant:
    """What the ask still wants of what it holds, after an edit to its size or placement."""
    kept: dict[str, int] = {}
    left = ask.size
    for node in sorted(ask.held, key=lambda node: (-ask.held[node], node)):
        number = min(ask.held[node], left, ask.unit if ask.placement == "DifferentNodes" else left)
        if number and ask.target in (None, node) and not (kept and ask.placement == "SameNode"):
            kept[node], left = number, left - number
    return dict(sorted(kept.items()))
