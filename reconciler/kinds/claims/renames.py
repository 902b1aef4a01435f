"""Which running workers each pool has, once git has renamed or merged pools, and what they are called.

A Deployment cannot be renamed, so a worker keeps the name that it started under until it is released.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from reconciler.core.facts import Facts, Query, Unknown
from reconciler.core.names import derived_name
from reconciler.core.objects import annotations_of
from reconciler.kinds.base import Remembered, Spec
from reconciler.kinds.claims.model import ClaimSet, WorkerPool

PREFIXES = "workers.reconciler.dev/prefixes"
"""On the pool's ConfigMap, as JSON, so that the names outlive the state."""


class Record(TypedDict):
    """What is remembered of a worker, as of its last claim. A stored format."""

    by: str
    replicas: int
    liveOnly: bool
    spec: str
    releasedAt: NotRequired[float]
    prefix: NotRequired[str]
    """What its name starts with, where that is not the pool's name."""


@dataclass
class Past:
    """One pool's workers as a pass begins. The maps are by type."""

    owners: dict[str, str] = field(default_factory=dict)
    """Of those that run, the key under which the inventory has them."""
    records: dict[str, Record] = field(default_factory=dict)
    prefixes: dict[str, str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    """Names in the namespace that renamed pools have kept."""
    listings: list[str] = field(default_factory=list)
    """Former names of the pool whose ConfigMap it keeps up, for live claimants that still read it."""

    def prefix(self, pool: Spec[WorkerPool], worker_type: str) -> str:
        if worker_type in self.prefixes:
            return self.prefixes[worker_type]
        return spare_prefix(pool) if derived_name(pool.name, worker_type) in self.taken else pool.name


def spare_prefix(pool: Spec[WorkerPool]) -> str:
    return derived_name(pool.name, hashed=True)


def listing(pool: Spec[WorkerPool]) -> Query:
    return Query(
        "v1", "ConfigMap", pool.namespace, name=derived_name(pool.name, "pool"), unless_recorded=pool.key
    )


def pasts(
    pools: Sequence[Spec[WorkerPool]],
    members: Mapping[str, Sequence[Spec[ClaimSet]]],
    facts: Facts,
    remembered: Remembered,
) -> dict[str, Past]:
    """By the pool's key."""
    found = {pool.key: Past() for pool in pools}
    heirs = _heirs(pools, members, remembered)
    # Where merged pools both run a type, the one that keeps its name keeps its worker.
    for former, heir in sorted(heirs.items(), key=lambda pair: (pair[0] != pair[1], pair[0])):
        past, records = found[heir], remembered.data.get(former, {})
        is_merge = heirs.get(heir) == heir != former
        for name in sorted(remembered.parts.get(former, frozenset()) - {""} - past.owners.keys()):
            if is_merge and name not in _claimed(members[heir]):
                continue
            past.owners[name] = former
            past.prefixes[name] = records.get(name, {}).get("prefix", former.rpartition("/")[2])
            past.records |= {name: records[name]} if name in records else {}
    taken: dict[str, set[str]] = {}
    for pool in pools:
        past = found[pool.key]
        if pool.key not in (*remembered.parts, *heirs.values()):
            past.prefixes = _written_prefixes(facts, pool)
        past.taken = taken.setdefault(pool.namespace, set())
        past.taken.update(derived_name(was, name) for name, was in past.prefixes.items() if was != pool.name)
    names = {(pool.namespace, pool.name) for pool in pools}
    for pool in pools:
        for prefix in sorted(set(found[pool.key].prefixes.values()) - {spare_prefix(pool)}):
            if (pool.namespace, prefix) not in names:
                names.add((pool.namespace, prefix))
                found[pool.key].listings.append(prefix)
    return found


def _heirs(
    pools: Sequence[Spec[WorkerPool]], members: Mapping[str, Sequence[Spec[ClaimSet]]], remembered: Remembered
) -> dict[str, str]:
    """By the key that a pool had, the key of the one that takes over its workers."""
    current = {pool.key: pool for pool in pools}
    formers = sorted(key for key in remembered.parts if key.startswith("WorkerPool/"))

    def likeness(former: str, pool: Spec[WorkerPool]) -> tuple[int, bool, int]:
        """The claim sets, the spec and the types that they have in common."""
        records: Mapping[str, Record] = remembered.data.get(former, {})
        claimants = {name for record in records.values() for name in re.split(r",? ", record["by"])}
        live = {name for name, record in records.items() if record["liveOnly"] and pool.body.live_claims}
        return (
            sum(member.path in claimants for member in members[pool.key]),
            any(record["spec"] == pool.digest for record in records.values()),
            len(records.keys() & (_claimed(members[pool.key]) | live)),
        )

    # A name that is still in git has passed to another pool only if neither spec nor claim sets are the same.
    leaving = [key for key in formers if key not in current or not any(likeness(key, current[key])[:2])]
    heirs = {key: key for key in formers if key in current}
    for former in leaving:
        ranked = []
        for pool in pools:
            if pool.key != former and pool.namespace == former.split("/")[1]:
                claim_sets, same_spec, types = like = likeness(former, pool)
                is_new = pool.key not in formers or pool.key in leaving
                if (is_new and same_spec) or (former not in current and (claim_sets or (is_new and types))):
                    ranked.append((like, is_new, pool.key))
        if ranked:
            heirs[former] = max(ranked)[2]
    return heirs


def _claimed(members: Sequence[Spec[ClaimSet]]) -> set[str]:
    return {claim.type for member in members for claim in member.body.claims}


def _written_prefixes(facts: Facts, pool: Spec[WorkerPool]) -> dict[str, str]:
    fact = facts[listing(pool)]
    if isinstance(fact, Unknown) or not fact:
        return {}
    try:
        written = json.loads(annotations_of(fact[0]).get(PREFIXES, "{}"))
        return {name: prefix for name, prefix in written.items() if isinstance(prefix, str)}
    except (ValueError, AttributeError):
        return {}
