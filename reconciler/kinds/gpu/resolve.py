"""One pool, from the cluster's facts through its queue to renderings, memory and notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reconciler.core.facts import Facts, Query, Unknown
from reconciler.core.intent import EVERY_PART, Hold, Note, Part, Removal
from reconciler.core.objects import Manifest, dig, is_terminating, labels_of
from reconciler.core.scheduling import NODES
from reconciler.core.text import count, some
from reconciler.kinds.base import Context, Remembered, Resolution, Spec
from reconciler.kinds.gpu import composable, dra, renderings
from reconciler.kinds.gpu.holdings import Holdings, Record, lingering, recall, take_over
from reconciler.kinds.gpu.model import GPUComposition, GPUPool
from reconciler.kinds.gpu.ownership import DEEDS, deed, rival
from reconciler.kinds.gpu.placement import Grant, total
from reconciler.kinds.gpu.queue import Rules, Supply, Verdict, decide
from reconciler.kinds.gpu.status import Standing, progress
from reconciler.kinds.gpu.stock import Setting, Stock, pool_label


def queries(pool: GPUPool) -> list[Query]:
    return [NODES, DEEDS, *(dra.QUERIES if pool.backend == "dra" else composable.queries(pool))]


@dataclass
class Round:
    """What the pools of one pass share."""

    pools: Sequence[Spec[GPUPool]]
    pool_of: Mapping[str, str]
    facts: Facts
    remembered: Remembered
    context: Context
    now: float
    into: Resolution
    serving: dict[tuple[str, str], dict[str, str]]
    """By back end and model, the pool that each node serves."""


class PoolPass:
    def __init__(self, pool: Spec[GPUPool], members: Sequence[Spec[GPUComposition]], shared: Round) -> None:
        self._pool, self._shared, self._into = pool, shared, shared.into
        self._members = {member.path: member for member in members}
        self._is_dra = pool.body.backend == "dra"
        self._nature = [pool.body.backend, pool.body.model]
        self._memory = self._recollection()

    def _recollection(self) -> Mapping[str, Any]:
        """The pool's memory, and its members' records from like pools that git has renamed or merged."""
        shared = self._shared
        alike = {
            name: each for name, each in shared.remembered.data.items() if each["nature"] == self._nature
        }
        inherited = {
            key: record
            for name in sorted(alike.keys() - {pool.name for pool in shared.pools})
            for key, record in alike[name]["requests"].items()
            if key in self._members
        }
        own: Mapping[str, Any] = alike.get(self._pool.name, {})
        if not inherited:
            return own
        return {**own, "nature": self._nature, "requests": inherited | own.get("requests", {})}

    def run(self) -> None:
        pool, shared = self._pool, self._shared
        if self._memory:
            self._into.remember[pool.name] = self._memory
        deeds = shared.facts[DEEDS]
        if not isinstance(deeds, Unknown) and (owner := rival(pool, deeds, shared.context)):
            hint = "one project owns a pool; commit these compositions there"
            self._into.errors.append(pool.remark(f"belongs to the project {owner}", hint))
            self._hold(Hold("another project owns the pool"))
            return
        if not isinstance(deeds, Unknown) or deeds.offline:
            self._into.renderings.append(deed(pool, shared.context))
        self._render_templates()
        facts = {query: shared.facts[query] for query in queries(pool.body)}
        known = {query: fact for query, fact in facts.items() if not isinstance(fact, Unknown)}
        unknown = next((fact for fact in facts.values() if isinstance(fact, Unknown)), None)
        stock = unknown or self._stock(known)
        if isinstance(stock, Unknown):
            self._hold(Hold("the pool's devices could not be read"))
            self._into.hold_rest(pool, "the pool's devices", stock)
        else:
            self._grant(stock, known[NODES])

    def _hold(self, hold: Hold) -> None:
        """Compositions that git has dropped are held too: whether they may let go is unknown."""
        dropped = (f"GPUComposition/{key}" for key in self._memory.get("requests", ()))
        for key in (self._pool.key, *dropped, *(member.key for member in self._members.values())):
            self._into.holds[Part(key, EVERY_PART)] = hold
        # After a rename, the inventory still has the requests under the pool's former name.
        parts, of_model = self._shared.remembered.parts, renderings.request_part(self._pool, "")
        for owner in parts.keys() - {pool.key for pool in self._shared.pools}:
            if owner.startswith("GPUPool/"):
                self._into.holds |= {
                    Part(owner, name): hold for name in parts[owner] if name.startswith(of_model)
                }

    def _render_templates(self) -> None:
        for member in self._members.values() if self._is_dra else ():
            self._into.renderings.append(renderings.claim_template(member, self._pool))
            for part in self._shared.remembered.parts_of(member):
                if part.startswith("template/"):
                    self._into.removals[Part(member.key, part)] = Removal(
                        "superseded by a new template", routine=True
                    )

    def _own_nodes(self, nodes: list[Manifest]) -> list[Manifest]:
        return [node for node in nodes if self._pool.body.node_selector.matches(labels_of(node))]

    def _stock(self, facts: Mapping[Query, list[Manifest]]) -> Stock | Unknown:
        shared = self._shared
        others = frozenset(pool_label(each) for each in shared.pools if each is not self._pool)
        nodes, ledger = self._own_nodes(facts[NODES]), self._memory.get("ledger", {})
        setting = Setting(
            self._pool, nodes, shared.context.applysets, others, shared.pool_of, ledger, shared.now
        )
        return (dra.take_stock if self._is_dra else composable.take_stock)(setting, facts)

    def _grant(self, stock: Stock, nodes: list[Manifest]) -> None:
        pool, now = self._pool, self._shared.now
        records = recall(self._memory.get("requests", {}), stock, now)
        existing = {node["metadata"]["name"] for node in nodes}
        holdings = take_over(
            self._members,
            records,
            existing,
            lambda key, node: self._objection(key, node, records, stock),
            now,
        )
        supply = self._supply(stock, holdings, nodes)
        verdicts = decide(
            holdings.asks.values(), supply, Rules(pool.body.backfill_for, pool.body.oversized == "Hold"), now
        )
        grants = {key: verdict.grant for key, verdict in verdicts.items()}
        self._serving().update((node, pool.name) for grant in grants.values() for node in grant)
        self._remember(holdings, verdicts, stock)
        if stock.returning:
            self._into.wake_at.append(stock.returning_until)
        moves = renderings.moves(grants, holdings)
        self._render(grants, holdings, moves)
        self._account_for_releases(grants, holdings, moves, existing)
        self._tell(Standing(pool.name, supply, holdings, verdicts, stock), records)

    def _serving(self) -> dict[str, str]:
        """Declared dra pools are quotas, which may share nodes."""
        body = self._pool.body
        return (
            {}
            if self._is_dra and body.capacity is not None
            else self._shared.serving.setdefault((body.backend, body.model), {})
        )

    def _supply(self, stock: Stock, holdings: Holdings, nodes: list[Manifest]) -> Supply:
        body, serving = self._pool.body, self._serving()
        most = body.max_per_node or max(stock.capacity + stock.returning, 1)
        counted = stock.present if body.capacity is None else None
        limits = {
            name: min(most, counted.get(name, 0)) if counted else most
            for node in self._own_nodes(nodes)
            if (name := node["metadata"]["name"]) not in stock.barred
            and serving.get(name, self._pool.name) == self._pool.name
            and not (dig(node, "spec", "unschedulable") or is_terminating(node))
        }
        detaching, closing = lingering(holdings, stock), frozenset(stock.closing)
        return Supply(stock.capacity, limits, detaching, stock.present, closing, stock.returning)

    def _part_of(self, key: str, node: str) -> Part:
        """Of the object that carries that grant."""
        if self._is_dra:
            return Part(f"GPUComposition/{key}", renderings.workload_part(node))
        return Part(self._pool.key, renderings.request_part(self._pool, node))

    def _objection(self, key: str, node: str, records: Mapping[str, Record], stock: Stock) -> str:
        context, part, carrier = (
            self._shared.context,
            self._part_of(key, node),
            stock.carriers.get((key, node)),
        )
        kind = "Deployment" if self._is_dra else "ComposabilityRequest"
        if not context.may_release:
            return "nothing is pruned in this sync"
        if carrier is None:
            return ""
        if context.prune.protects(kind):
            return f"{kind} is in prune.protect"
        if part.name not in self._shared.remembered.parts.get(part.owner, ()):
            return f"its {kind} is not in the inventory"
        if self._is_dra:
            return ""
        if key not in self._members and records[key]["keep"]:
            return 'it was marked prune: "false"; commit it again without that, then drop it'
        marked_by_us = any(record["keep"] and node in record["grant"] for record in records.values())
        return f'its {kind} is marked prune: "false"' if carrier.kept and not marked_by_us else ""

    def _remember(self, holdings: Holdings, verdicts: Mapping[str, Verdict], stock: Stock) -> None:
        requests = {
            key: Record(
                since=ask.since,
                size=ask.size,
                grant=dict(verdicts[key].grant),
                started=verdicts[key].started,
                keep=key in holdings.kept,
            )
            for key, ask in holdings.asks.items()
        }
        self._into.remember[self._pool.name] = {
            "nature": self._nature,
            "requests": requests,
            "ledger": stock.ledger,
        }

    def _render(self, grants: Mapping[str, Grant], holdings: Holdings, moves: Mapping[str, str]) -> None:
        if not self._is_dra:
            self._into.renderings += renderings.requests(self._pool, grants, holdings, moves)
        for key, member in self._members.items():
            self._into.renderings += renderings.workloads(
                member, self._pool, grants[key], holdings.before[key]
            )

    def _account_for_releases(
        self, grants: Mapping[str, Grant], holdings: Holdings, moves: Mapping[str, str], nodes: set[str]
    ) -> None:
        into = self._into
        in_use = {self._part_of(key, node) for key, grant in grants.items() for node in grant}
        for key, before in holdings.before.items():
            for node in before:
                part = self._part_of(key, node)
                workload = Part(f"GPUComposition/{key}", renderings.workload_part(node))
                if node not in nodes:
                    into.removals[part] = into.removals[workload] = Removal(
                        f"node {node} is gone", routine=True
                    )
                elif number := holdings.given_up.get(key, {}).get(node):
                    (into.releases if part in in_use else into.surrenders).append(
                        f"{key} releases {number} on {node}"
                    )
                    into.removals[part] = Removal(f"{moves[node]} on {node}")

    def _tell(self, standing: Standing, records: Mapping[str, Record]) -> None:
        pool, into, holdings = self._pool, self._into, standing.holdings
        into.findings |= dict.fromkeys(
            (pool.key, *(member.key for member in self._members.values())), standing
        )
        if standing.granted > standing.supply.capacity + standing.stock.in_transit:
            short = f"has {count(standing.supply.capacity, 'device')} but has granted {standing.granted}"
            into.warnings.append(pool.remark(f"{short}, so it grants no more"))
        elif not standing.supply.capacity and pool.body.capacity is None and pool.body.product_name:
            hint = "compare productName and nodeSelector with `kubectl get resourceslices -o yaml`"
            into.warnings.append(pool.remark(f"finds no free device called {pool.body.product_name}", hint))
        for key, why in holdings.withheld.items():
            into.warnings.append(pool.remark(f"{key} keeps devices that git no longer asks for, as {why}"))
        for key, before in holdings.before.items():
            if key not in self._members:
                if key in holdings.given_up:
                    into.notes.append(
                        Note(f"GPUComposition/{key}", f"releases {count(total(before), 'GPU')}")
                    )
                continue
            verdict, ask = standing.verdicts[key], holdings.asks[key]
            is_news = verdict.grant != before or ask.size != dig(records, key, "size")
            if is_news or verdict.waits_for:
                is_in_the_way = verdict.place or total(verdict.grant) > total(before)
                delays = _delays(standing.waiting, verdict.place or 0) if is_in_the_way else ""
                into.notes.append(
                    Note(self._members[key].key, progress(ask, verdict, " now" * is_news) + delays)
                )
            if verdict.place and (ends := ask.since + pool.body.backfill_for) > self._shared.now:
                into.wake_at.append(ends)


def _delays(waiting: Sequence[str], place: int) -> str:
    """Names the next few only: going through the whole line for each in it would be quadratic."""
    following = waiting[place : place + 3]
    rest = len(waiting) - place - len(following)
    return f"; delays {some(following)}" + f" and {rest:,} more" * bool(rest) if following else ""
