"""A pool as a capacity bar and a queue; a composition as its phase and what it waits for."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from reconciler.core.health import Health, Status
from reconciler.core.objects import Manifest
from reconciler.kinds.base import Sight, Spec, View
from reconciler.kinds.gpu.holdings import Holdings
from reconciler.kinds.gpu.model import GPUComposition
from reconciler.kinds.gpu.placement import Ask, total
from reconciler.kinds.gpu.queue import Supply, Verdict
from reconciler.kinds.gpu.stock import Stock

_BAR = 20


@dataclass(frozen=True)
class Standing:
    pool: str
    supply: Supply
    holdings: Holdings
    verdicts: dict[str, Verdict]
    """In the queue's order."""
    stock: Stock

    @cached_property
    def granted(self) -> int:
        return sum(total(verdict.grant) for verdict in self.verdicts.values())

    @cached_property
    def waiting(self) -> list[str]:
        return [key for key, verdict in self.verdicts.items() if verdict.place]

    @cached_property
    def attached(self) -> Counter[str]:
        """Working devices by composition. Where a node's are shared, the older grant counts them first."""
        left, shares = self.stock.working.copy(), Counter[str]()
        for ask in sorted(self.holdings.asks.values(), key=lambda ask: (ask.since, ask.key)):
            holder = "" if self.stock.pooled else ask.key
            for node, number in self.verdicts[ask.key].grant.items():
                for place in ((holder, node), (holder, "")):
                    share = min(number, left[place])
                    shares[ask.key] += share
                    left[place] -= share
                    number -= share
        return shares

    def phase(self, key: str) -> str:
        ask, grant = self.holdings.asks[key], self.verdicts[key].grant
        if total(grant) < ask.size:
            return "Partial" if grant else "Pending"
        in_use = (
            total(grant)
            if self.stock.pooled
            else sum(number - number % ask.unit for number in grant.values())
        )
        return "Ready" if self.attached[key] >= in_use else "Attaching"

    def row(self, key: str) -> Manifest:
        ask, verdict = self.holdings.asks[key], self.verdicts[key]
        return {
            "place": verdict.place,
            "composition": key,
            "phase": self.phase(key),
            "granted": total(verdict.grant),
            "requested": ask.size,
            "priority": ask.priority,
            "nodes": dict(verdict.grant),
            "waitsFor": verdict.waits_for,
        }


def progress(ask: Ask, verdict: Verdict, when: str = "") -> str:
    place = f"; place {verdict.place} in the queue" if verdict.place else ""
    waits = f"; waits for {verdict.waits_for}" if verdict.waits_for else ""
    return f"{total(verdict.grant)} of {ask.size}{when}{place}{waits}"


def describe_pool(sight: Sight) -> View:
    standing: Standing | None = sight.finding
    if standing is None:
        return View(Health(Status.UNKNOWN, "its queue cannot be worked out"))
    capacity, granted = standing.supply.capacity, standing.granted
    detaching = total(standing.supply.lingering)
    free = max(0, capacity - granted - detaching)
    marks = [
        round(_BAR * number / max(1, granted + detaching + free)) for number in (granted, granted + detaching)
    ]
    bar = ("#" * marks[0]).ljust(marks[1], "~").ljust(_BAR, ".")
    words = f"[{bar}] {granted}/{capacity} granted" + f", {detaching} detaching" * bool(detaching)
    words += f", {len(standing.waiting)} waiting" * bool(standing.waiting)
    short = granted > capacity + standing.stock.in_transit
    rows = sorted(
        map(standing.row, standing.verdicts), key=lambda row: (bool(row["waitsFor"]), not row["place"])
    )
    details = {"capacity": capacity, "granted": granted, "detaching": detaching, "free": free, "queue": rows}
    return View(Health(Status.FAILED if short else sight.health.status, words), details)


def describe_composition(spec: Spec[GPUComposition], sight: Sight) -> View:
    standing: Standing | None = sight.finding
    if standing is None:
        return View(Health(Status.UNKNOWN, "its pool's queue cannot be worked out"))
    key = spec.path
    ask, verdict, phase = standing.holdings.asks[key], standing.verdicts[key], standing.phase(key)
    words = progress(ask, verdict, " granted")
    if phase == "Attaching":
        faults = (
            f"; {node}: {standing.stock.faults[node]}"
            for node in verdict.grant
            if node in standing.stock.faults
        )
        words += f"; {standing.attached[key]} attached{next(faults, '')}"
    elif phase == "Ready" and sight.health.status is not Status.READY:
        words += f"; {sight.health.message}"
    status = sight.health.status if phase == "Ready" else Status.PROGRESSING
    row = {name: value for name, value in standing.row(key).items() if name not in ("composition", "phase")}
    return View(
        Health(status, words), {"pool": standing.pool, **row, "attached": standing.attached[key]}, phase
    )
