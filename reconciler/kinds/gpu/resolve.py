"""One pool, from the cluster's facts through its queue to renderings, memory and notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from reconciler.core.facts import Facts, Query, Unknown
from reconciler.core.intent import EVERY_PART, Hold, Note, Part, Release, Removal
from reconciler.core.names import derived_name
from reconciler.core.objects import Manifest, dig, is_terminating, labels_of
from reconciler.core.scheduling import NODES
from reconciler.core.text import count, some
from reconciler.kinds.base import Context, Remembered, Resolution, Spec
from reconciler.kinds.gpu import composable, dra, renderings
from reconciler.kinds.gpu.claim_labels import ClaimLabels
from reconciler.kinds.gpu.holdings import Holdings, Record, lingering, recall, take_over
from reconciler.kinds.gpu.model import GPUComposition, GPUPool
from reconciler.kinds.gpu.ownership import OWNER_RECORDS, other_owner, owner_record
from reconciler.kinds.gpu.placement import Grant, total
from reconciler.kinds.gpu.queue import Rules, Supply, Verdict, decide
from reconciler.kinds.gpu.renames import Renames
from reconciler.kinds.gpu.status import PoolStatus, progress
from reconciler.kinds.gpu.usage import PoolContext, Usage, pool_label


def queries(pool: GPUPool) -> list[Query]:
    return [NODES, OWNER_RECORDS, *(dra.QUERIES if pool.backend == "dra" else composable.queries(pool))]


@dataclass
class SharedState:
    """What the pools of one pass share."""

    pools: Sequence[Spec[GPUPool]]
    renames: Renames
    labels: ClaimLabels
    memories: Mapping[str, Mapping[str, Any]]
    """By pool, what it remembers under its present and former names."""
    facts: Facts
    remembered: Remembered
    context: Context
    now: float
    into: Resolution
    serving: dict[tuple[str, str], dict[str, str]]
    """By back end and model, the pool that each node serves."""

    @classmethod
    def of(
        cls,
        pools: Sequence[Spec[GPUPool]],
        members: Mapping[str, Sequence[Spec[GPUComposition]]],
        facts: Facts,
        remembered: Remembered,
        context: Context,
        now: float,
    ) -> Self:
        known = {query: fact for query, fact in facts.items() if not isinstance(fact, Unknown)}
        carriers = (*known.get(composable.REQUESTS, ()), *known.get(dra.WORKLOADS, ()))
        renames = Renames(pools, members, remembered.data, carriers, known.get(NODES), context.applysets)
        on_dra = ((each, pool) for pool in pools if pool.body.backend == "dra" for each in members[pool.key])
        labels = ClaimLabels(on_dra, renames, facts, remembered)
        memories = {pool.name: renames.memory_of(pool) for pool in pools}
        serving: dict[tuple[str, str], dict[str, str]] = {}
        for pool in pools:
            held = (
                node for each in memories[pool.name].get("requests", {}).values() for node in each["grant"]
            )
            serving.setdefault((pool.body.backend, pool.body.model), {}).update(
                dict.fromkeys(held, pool.name)
            )
        return cls(pools, renames, labels, memories, facts, remembered, context, now, Resolution(), serving)

    @cached_property
    def pool_keys(self) -> list[str]:
        """Of the pools in the inventory."""
        return sorted(owner for owner in self.remembered.parts if owner.startswith("GPUPool/"))


class PoolPass:
    def __init__(
        self, pool: Spec[GPUPool], members: Sequence[Spec[GPUComposition]], shared: SharedState
    ) -> None:
        self._pool, self._shared, self._into = pool, shared, shared.into
        self._members = {member.path: member for member in members}
        self._is_dra = pool.body.backend == "dra"
        self._nature = [pool.body.backend, pool.body.model]
        self._memory = shared.memories[pool.name]
        self._templates: dict[str, str] = {}
        """By composition, the name of its ResourceClaimTemplate."""

    def run(self) -> None:
        pool, shared = self._pool, self._shared
        if self._memory:
            self._into.remember[pool.name] = {**self._memory, **shared.labels.to_remember(pool)}
        owner_records = shared.facts[OWNER_RECORDS]
        if not isinstance(owner_records, Unknown) and (
            owner := other_owner(pool, owner_records, shared.context)
        ):
            hint = "one project owns a pool; commit these compositions there"
            self._into.errors.append(pool.remark(f"belongs to the project {owner}", hint))
            self._hold(Hold("another project owns the pool"))
            return
        if not isinstance(owner_records, Unknown) or owner_records.offline:
            self._into.renderings.append(owner_record(pool, shared.context))
        self._retire_former_names()
        self._render_templates()
        facts = {query: shared.facts[query] for query in queries(pool.body)}
        known = {query: fact for query, fact in facts.items() if not isinstance(fact, Unknown)}
        unknown = next((fact for fact in facts.values() if isinstance(fact, Unknown)), None)
        usage = unknown or self._usage(known)
        if isinstance(usage, Unknown):
            self._hold(Hold("the pool's devices could not be read"))
            self._into.hold_rest(pool, "the pool's devices", usage)
        else:
            self._grant(usage, known[NODES])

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
        for key, record in self._memory.get("requests", {}).items():
            self._into.holds |= {part: hold for node in record["grant"] for part in self._recorded(key, node)}

    def _retire_former_names(self) -> None:
        pool, shared = self._pool, self._shared
        for owner in shared.pool_keys:
            successor = shared.renames.successors.get(derived_name(owner.removeprefix("GPUPool/")))
            if owner != pool.key and successor == pool_label(pool):
                self._into.removals[Part(owner)] = Removal(f"the pool is now {pool.key}", routine=True)
                self._into.notes.append(Note(pool.key, f"takes over the grants and the queue of {owner}"))

    def _render_templates(self) -> None:
        for member in self._members.values() if self._is_dra else ():
            label = self._shared.labels.by_composition[member.path]
            template = renderings.claim_template(member, self._pool, label)
            self._templates[member.path] = template.inputs["name"]
            self._into.renderings.append(template)
            for part in self._shared.remembered.parts_of(member):
                if part.startswith("template/"):
                    self._into.removals[Part(member.key, part)] = Removal(
                        "superseded by a new template", routine=True
                    )

    def _own_nodes(self, nodes: list[Manifest]) -> list[Manifest]:
        return [node for node in nodes if self._pool.body.node_selector.matches(labels_of(node))]

    def _usage(self, facts: Mapping[Query, list[Manifest]]) -> Usage | Unknown:
        shared = self._shared
        nodes, ledger = self._own_nodes(facts[NODES]), self._memory.get("ledger", {})
        context = PoolContext(
            self._pool, nodes, shared.context.applysets, shared.labels.pool_of, ledger, shared.now
        )
        return (dra.read_usage if self._is_dra else composable.read_usage)(context, facts)

    def _grant(self, usage: Usage, nodes: list[Manifest]) -> None:
        pool, now = self._pool, self._shared.now
        records = recall(self._memory.get("requests", {}), usage, now)
        existing = {node["metadata"]["name"] for node in nodes}
        holdings = take_over(
            self._members,
            records,
            existing,
            lambda key, node: self._release_blocker(key, node, records, usage),
            now,
        )
        supply = self._supply(usage, holdings, nodes)
        verdicts = decide(
            holdings.demands.values(),
            supply,
            Rules(pool.body.backfill_for, pool.body.oversized == "Hold"),
            now,
        )
        grants = {key: verdict.grant for key, verdict in verdicts.items()}
        self._serving().update((node, pool.name) for grant in grants.values() for node in grant)
        self._remember(holdings, verdicts, usage)
        if usage.returning:
            self._into.wake_at.append(usage.returning_until)
        moves = renderings.moves(grants, holdings)
        self._render(grants, holdings, moves)
        self._account_for_releases(grants, holdings, moves, existing)
        self._report(PoolStatus(pool.name, supply, holdings, verdicts, usage), records)

    def _serving(self) -> dict[str, str]:
        """Declared dra pools are quotas, which may share nodes."""
        body = self._pool.body
        return (
            {}
            if self._is_dra and body.capacity is not None
            else self._shared.serving.setdefault((body.backend, body.model), {})
        )

    def _supply(self, usage: Usage, holdings: Holdings, nodes: list[Manifest]) -> Supply:
        body, serving = self._pool.body, self._serving()
        most = body.max_per_node or max(usage.capacity + usage.returning, 1)
        counted = usage.present if body.capacity is None else None
        limits = {
            name: min(most, counted.get(name, 0)) if counted else most
            for node in self._own_nodes(nodes)
            if (name := node["metadata"]["name"]) not in usage.barred
            and serving.get(name, self._pool.name) == self._pool.name
            and not (dig(node, "spec", "unschedulable") or is_terminating(node))
        }
        detaching, closing = lingering(holdings, usage), frozenset(usage.closing)
        return Supply(usage.capacity, limits, detaching, usage.present, closing, usage.returning)

    def _part_of(self, key: str, node: str) -> Part:
        """Of the object that carries that grant."""
        if self._is_dra:
            return Part(f"GPUComposition/{key}", renderings.workload_part(node))
        return Part(self._pool.key, renderings.request_part(self._pool, node))

    def _recorded(self, key: str, node: str) -> list[Part]:
        """As the inventory has that part, which for a request may be under a former name of the pool."""
        part, parts = self._part_of(key, node), self._shared.remembered.parts
        owners = [part.owner] if self._is_dra else self._shared.pool_keys
        return [Part(owner, part.name) for owner in owners if part.name in parts.get(owner, ())]

    def _release_blocker(self, key: str, node: str, records: Mapping[str, Record], usage: Usage) -> str:
        context, carrier = self._shared.context, usage.carriers.get((key, node))
        kind = "Deployment" if self._is_dra else "ComposabilityRequest"
        if not context.may_release:
            return "nothing is pruned in this sync"
        if self._pool.key in context.standing or f"GPUComposition/{key}" in context.standing:
            return "its app or the pool's is not being applied"
        if carrier is None:
            return ""
        if context.prune.protects(kind):
            return f"{kind} is in prune.protect"
        if not self._recorded(key, node):
            return f"its {kind} is not in the inventory"
        if self._is_dra:
            return ""
        if key not in self._members and records[key]["keep"]:
            return 'it was marked prune: "false"; commit it again without that, then drop it'
        marked_by_us = any(record["keep"] and node in record["grant"] for record in records.values())
        return f'its {kind} is marked prune: "false"' if carrier.kept and not marked_by_us else ""

    def _remember(self, holdings: Holdings, verdicts: Mapping[str, Verdict], usage: Usage) -> None:
        requests = {
            key: Record(
                since=demand.since,
                size=demand.size,
                grant=dict(verdicts[key].grant),
                started=verdicts[key].started,
                keep=key in holdings.kept,
            )
            for key, demand in holdings.demands.items()
        }
        self._into.remember[self._pool.name] = {
            "nature": self._nature,
            "requests": requests,
            "ledger": usage.ledger,
            **self._shared.labels.to_remember(self._pool),
        }

    def _render(self, grants: Mapping[str, Grant], holdings: Holdings, moves: Mapping[str, str]) -> None:
        if not self._is_dra:
            self._into.renderings += renderings.requests(self._pool, grants, holdings, moves)
        for key, member in self._members.items():
            self._into.renderings += renderings.workloads(
                member, self._pool, grants[key], holdings.before[key], self._templates.get(key, "")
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
                    gone = Removal(f"node {node} is gone", routine=True)
                    into.removals |= dict.fromkeys((workload, *self._recorded(key, node)), gone)
                elif number := holdings.given_up.get(key, {}).get(node):
                    (into.releases if part in in_use else into.surrenders).append(
                        Release(f"GPUComposition/{key}", f"{key} releases {number} on {node}")
                    )
                    into.removals |= dict.fromkeys(
                        self._recorded(key, node), Removal(f"{moves[node]} on {node}")
                    )

    def _report(self, state: PoolStatus, records: Mapping[str, Record]) -> None:
        pool, into, holdings = self._pool, self._into, state.holdings
        into.findings |= dict.fromkeys((pool.key, *(member.key for member in self._members.values())), state)
        if state.granted > state.supply.capacity + state.usage.in_transit:
            short = f"has {count(state.supply.capacity, 'device')} but has granted {state.granted}"
            into.warnings.append(pool.remark(f"{short}, so it grants no more"))
        elif not state.supply.capacity and pool.body.capacity is None and pool.body.product_name:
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
            verdict, demand = state.verdicts[key], holdings.demands[key]
            is_news = verdict.grant != before or demand.size != dig(records, key, "size")
            if is_news or verdict.waits_for:
                is_in_the_way = verdict.place or total(verdict.grant) > total(before)
                delays = _delays(state.waiting, verdict.place or 0) if is_in_the_way else ""
                into.notes.append(
                    Note(self._members[key].key, progress(demand, verdict, " now" * is_news) + delays)
                )
            if verdict.place and (ends := demand.since + pool.body.backfill_for) > self._shared.now:
                into.wake_at.append(ends)


def _delays(waiting: Sequence[str], place: int) -> str:
    """Names the next few only: going through the whole line for each in it would be quadratic."""
    following = waiting[place : place + 3]
    rest = len(waiting) - place - len(following)
    return f"; delays {some(following)}" + f" and {rest:,} more" * bool(rest) if following else ""
