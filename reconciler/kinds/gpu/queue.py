"""One pool's queue: who gets which devices now, and what the others wait for.

Three rules keep it fair and live. A grant only ever grows here. A request that waits reserves what it
could use, so later ones get only the rest. And only the first in line may take a part of what it needs,
after which it stays first: with one half-met request at a time, no two can wait for each other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reconciler.core.text import count, format_duration
from reconciler.kinds.gpu.placement import Ask, Grant, Room, added, less, place, reservation, total


@dataclass(frozen=True)
class Supply:
    capacity: int
    """With none of our grants."""
    limits: Grant
    """The nodes that can take more, and the most that each can hold."""
    lingering: Grant = field(default_factory=dict)
    """Released, but not detached yet."""
    seen: Grant | None = None
    """Where a declared capacity's devices appear to be. Those nodes are tried first."""
    closing: frozenset[str] = frozenset()
    """Nodes among `limits` that can take nothing until a detachment has ended."""
    returning: int = 0
    """Devices that `capacity` has just lost, and that are worth waiting for."""


class Rules(NamedTuple):
    backfill_for: float = 0.0
    hold_oversized: bool = False


class Verdict(NamedTuple):
    grant: Grant
    started: bool = False
    place: int | None = None
    """In the queue, from 1; None if it is served or skipped."""
    waits_for: str = ""


def decide(asks: Iterable[Ask], supply: Supply, rules: Rules, now: float) -> dict[str, Verdict]:
    line = sorted(asks, key=lambda ask: (not ask.started, -ask.priority, ask.since, ask.key))
    queue = _Queue(line, supply, rules, now)
    return {ask.key: queue.serve(ask) for ask in line}


class _Queue:
    def __init__(self, line: Sequence[Ask], supply: Supply, rules: Rules, now: float) -> None:
        self._supply, self._rules, self._now = supply, rules, now
        self._whole = Room(supply.capacity + supply.returning, supply.limits)
        taken = dict(supply.lingering)
        for ask in line:
            for node, number in ask.held.items():
                taken[node] = taken.get(node, 0) + number
        usable = {node: most for node, most in supply.limits.items() if node not in supply.closing}
        self._free = Room(supply.capacity, usable).less(taken)
        self._seen = less(supply.seen or {}, taken)
        self._half_met = [ask for ask in line if ask.started and total(ask.held) < self._goal(ask)]
        self._waiting: list[Ask] = []

    def serve(self, ask: Ask) -> Verdict:
        held = total(ask.held)
        if held >= ask.size:
            return Verdict(ask.held)
        goal = self._goal(ask)
        if goal <= held or goal < ask.minimum:
            return self._out_of_reach(ask, goal)
        need = goal - held
        self._half_met = [other for other in self._half_met if other is not ask]
        extra = self._placed(ask, need, self._free)
        if total(extra) == need:
            self._take(extra, need)
            served = replace(ask, held=added(ask.held, extra), started=goal < ask.size)
            return self._out_of_reach(served, goal) if served.started else Verdict(served.held)
        useful = self._useful_nodes(ask, need)
        if not useful:
            # Only a change of capacity or an edit leaves two half-met. The one that can finish must.
            others = ", ".join(other.key for other in self._half_met)
            return self._wait(ask, f"devices that {others} holds while it waits too; shrink one of them")
        room = self._free.within(useful)
        extra = self._placed(ask, need, room)
        if extra and not self._waiting and held + total(extra) >= ask.minimum:
            self._take(extra, total(extra))
            ask = replace(ask, held=added(ask.held, extra), started=True)
            need, room = need - total(extra), self._free.within(useful)
        return self._reserve(ask, need, room)

    def _goal(self, ask: Ask) -> int:
        """The most that it could have with the pool to itself."""
        held = total(ask.held)
        return held + total(place(ask, ask.size - held, self._whole.less(ask.held)))

    def _useful_nodes(self, ask: Ask, need: int) -> Grant:
        """Where it could be completed once all have left who are not waiting half-met themselves."""
        room = self._whole.less(ask.held)
        for other in self._half_met:
            room = room.less(other.held)
        if total(place(ask, need, room)) < need:
            return {}
        least = need if ask.placement == "SameNode" else min(need, ask.unit)
        return {node: space for node, space in room.nodes.items() if space >= least or node in ask.held}

    def _placed(self, ask: Ask, need: int, room: Room) -> Grant:
        anywhere = place(ask, need, room)
        where_seen = place(ask, need, room.within(self._seen))
        return where_seen if total(where_seen) == total(anywhere) else anywhere

    def _out_of_reach(self, ask: Ask, goal: int) -> Verdict:
        nodes = self._supply.limits
        home = ask.target or (next(iter(ask.held), None) if ask.placement == "SameNode" else None)
        if home and home not in nodes:
            return Verdict(
                ask.held, ask.started, waits_for=f"node {home}, which is missing, cordoned or not the pool's"
            )
        if not nodes:
            return Verdict(ask.held, ask.started, waits_for="a node; none of the pool's can take devices")
        larger = f"a larger pool; with its placement it can get at most {goal}"
        if not self._rules.hold_oversized or goal >= ask.minimum:
            return Verdict(ask.held, ask.started, waits_for=larger)
        return self._reserve(ask, ask.size - total(ask.held), self._free)._replace(waits_for=larger)

    def _reserve(self, ask: Ask, need: int, room: Room) -> Verdict:
        short = need - total(place(ask, need, room))
        why = count(short, "more device")
        if room.budget >= need and ask.placement == "SameNode":
            why += " on one node"
        if self._waiting:
            why = f"its turn, behind {self._waiting[0].key}"
        elif detaching := total(self._supply.lingering):
            why += f"; {detaching} still detaching"
        left = ask.since + self._rules.backfill_for - self._now
        if self._rules.backfill_for and left > 0 and not ask.started:
            return self._wait(ask, f"{why}; later requests may pass it for {format_duration(left)}")
        self._take(reservation(ask, need, room.nodes), need)
        return self._wait(ask, why)

    def _take(self, nodes: Grant, budget: int) -> None:
        self._free, self._seen = self._free.less(nodes, budget), less(self._seen, nodes)

    def _wait(self, ask: Ask, why: str) -> Verdict:
        self._waiting.append(ask)
        return Verdict(ask.held, ask.started, len(self._waiting), why)
