"""One worker for each claimed type while a claim exists, and none after."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NotRequired, TypedDict

from reconciler.core.facts import Facts
from reconciler.core.intent import Note, Part, Removal
from reconciler.core.names import derived_name
from reconciler.core.text import count, format_duration, some
from reconciler.kinds.base import Remembered, Rendering, Resolution, Spec
from reconciler.kinds.claims.gather import Claimant, gather
from reconciler.kinds.claims.model import ClaimSet, WorkerPool
from reconciler.kinds.claims.worker import address, worker_inputs


class Record(TypedDict):
    """What is remembered of a worker, as of its last claim. A stored format."""

    by: str
    replicas: int
    liveOnly: bool
    spec: str
    releasedAt: NotRequired[float]


class Group(NamedTuple):
    claimants: Sequence[Claimant]
    replicas: int
    fate: str = ""
    """Of a worker that has no claim."""


def resolve_pool(
    pool: Spec[WorkerPool],
    members: Sequence[Spec[ClaimSet]],
    facts: Facts,
    remembered: Remembered,
    now: float,
    into: Resolution,
) -> None:
    running = remembered.parts_of(pool) - {""}
    before: Mapping[str, Record] = remembered.data.get(pool.key, {})
    staying = (name for name in running if _time_left(pool, before.get(name), now) > 0)
    claims = gather(pool, members, facts, running, staying)
    into.warnings += claims.warnings
    records: dict[str, Record] = {}
    groups: dict[str, Group] = {}
    for name, claimants in sorted(claims.by_type.items()):
        record = _record(pool, claimants, before.get(name) if claims.unreadable else None)
        cause = _cause(pool, name, record, before.get(name) if name in running else None, into)
        inputs = worker_inputs(pool, name, record["replicas"])
        into.renderings.append(Rendering(pool, inputs, name, cause, yields=record["liveOnly"]))
        records[name], groups[name] = record, Group(claimants, record["replicas"])
    for name in sorted(running - groups.keys()):
        record = before.get(name) or Record(by="", replicas=pool.body.replicas.min, liveOnly=False, spec="")
        if claims.unreadable:
            records[name] = record
            groups[name] = Group((), record["replicas"], "held: its claims are unknown")
            continue
        records[name] = record = record.copy()
        record.setdefault("releasedAt", now)
        released = f"last claim released by {record['by']}" if record["by"] else "it has no claim"
        if (left := _time_left(pool, record, now)) > 0:
            groups[name] = Group((), record["replicas"], f"{released}; it goes in {format_duration(left)}")
            inputs = worker_inputs(pool, name, record["replicas"])
            into.renderings.append(Rendering(pool, inputs, name, yields=record["liveOnly"]))
            into.notes.append(Note(pool.key, f"worker {name}: {groups[name].fate}"))
            into.wake_at.append(now + left)
        else:
            routine = record["liveOnly"] and record["spec"] == pool.digest
            into.removals[Part(pool.key, name)] = Removal(released, routine)
            into.notes.append(Note(pool.key, f"worker {name} released: {released}", standing=True))
    if claims.unreadable:
        into.hold_rest(pool, "the live claims", claims.unreadable)
    if records:
        into.remember[pool.key] = records
    into.findings[pool.key] = groups
    _list_addresses(pool, members, groups, running, into)


def _time_left(pool: Spec[WorkerPool], record: Record | None, now: float) -> float:
    """Of a worker, if it has no claim."""
    released_at = record.get("releasedAt", now) if record else now
    return pool.body.release_after and released_at + pool.body.release_after - now


def _record(pool: Spec[WorkerPool], claimants: Sequence[Claimant], floor: Record | None) -> Record:
    """`floor` is the last record, where some claims are unknown and so the demand must not fall."""
    replicas = pool.body.replicas.of([each.replicas for each in claimants])
    return Record(
        by=some(dict.fromkeys(each.name for each in claimants)),
        replicas=max(replicas, floor["replicas"] if floor and floor["spec"] else 0),
        liveOnly=all(each.live for each in claimants),
        spec=pool.digest,
    )


def _cause(pool: Spec[WorkerPool], name: str, record: Record, before: Record | None, into: Resolution) -> str:
    if before is None:
        into.notes.append(Note(pool.key, f"worker {name} starts for {record['by']}", standing=True))
        return f"first claim by {record['by']}"
    if "releasedAt" in before:
        into.notes.append(Note(pool.key, f"worker {name} stays: claimed again by {record['by']}"))
    if before["spec"] == record["spec"] and before["replicas"] != record["replicas"]:
        return f"the claims of {record['by']} now come to {count(record['replicas'], 'replica')}"
    return ""


def _list_addresses(
    pool: Spec[WorkerPool],
    members: Sequence[Spec[ClaimSet]],
    groups: Mapping[str, Group],
    running: frozenset[str],
    into: Resolution,
) -> None:
    addresses = {name: address(pool, name) for name in sorted(groups)}
    moves = ((sorted(groups.keys() - running), "started"), (sorted(running - groups.keys()), "released"))
    cause = "; ".join(f"{some(names)} {verb}" for names, verb in moves if names)
    inputs = {"name": derived_name(pool.name, "pool"), "addresses": addresses}
    into.renderings.append(Rendering(pool, inputs, cause=cause and f"lists the pool's workers: {cause}"))
    for member in members:
        own = {name: addresses[name] for name in sorted(claim.type for claim in member.body.claims)}
        into.renderings.append(
            Rendering(member, {"name": derived_name(member.name, "workers"), "addresses": own})
        )
        into.findings[member.key] = own
