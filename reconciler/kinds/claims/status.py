"""A pool as its types and their claimants; a claim set as the workers behind it."""

from collections.abc import Mapping

from reconciler.core.health import Health, Status, worst
from reconciler.core.objects import Manifest
from reconciler.core.text import count, some
from reconciler.kinds.base import Observed, Spec, View
from reconciler.kinds.claims.gather import pool_key
from reconciler.kinds.claims.model import ClaimSet, WorkerPool
from reconciler.kinds.claims.resolve import Group


def describe_pool(pool: Spec[WorkerPool], observed: Observed) -> View:
    groups: Mapping[str, Group] = observed.finding
    rows = []
    for name, group in sorted(groups.items()):
        health, scaling = (
            _worker_health(observed.objects.get(name), observed),
            pool.body.worker_of(name).autoscale,
        )
        rows.append(
            {
                "type": name,
                "worker": group.worker,
                "replicas": f"{scaling.min} to {scaling.max}" if scaling else group.replicas,
                "health": health.status.value,
                "state": group.unclaimed_status or health.message,
                "claimants": list(dict.fromkeys(each.name for each in group.claimants)),
                "asked": group.asked,
            }
        )
    claims = sum(len(group.claimants) for group in groups.values())
    return View(
        _summary(
            observed.health, f"{count(len(groups), 'worker')} for {count(claims, 'claim')}{_caps(groups)}"
        ),
        {"types": rows},
    )


def describe_claim_set(claim_set: Spec[ClaimSet], observed: Observed) -> View:
    groups: Mapping[str, Group] = observed.finding
    workers = observed.everyones.get(pool_key(claim_set), {})
    healths = {name: _worker_health(workers.get(name), observed) for name in groups}
    rows = [
        {
            "type": name,
            "address": groups[name].address,
            "health": health.status.value,
            "state": health.message,
        }
        for name, health in healths.items()
    ]
    ready = sum(health.status is Status.READY for health in healths.values())
    named = (Health(health.status, f"{name}: {health.message}") for name, health in healths.items())
    overall = _summary(worst([observed.health, *named]), f"{ready}/{len(rows)} workers ready{_caps(groups)}")
    return View(overall, {"pool": pool_key(claim_set), "claims": rows})


def _worker_health(objects: list[Manifest] | None, observed: Observed) -> Health:
    return (
        worst(map(observed.health_of, objects)) if objects else Health(Status.MISSING, "not in the cluster")
    )


def _caps(groups: Mapping[str, Group]) -> str:
    capped = [f"{name} {group.cap}" for name, group in sorted(groups.items()) if group.cap]
    return f"; {some(capped)}" if capped else ""


def _summary(health: Health, words: str) -> Health:
    return Health(health.status, words if health.status is Status.READY else f"{words}; {health.message}")
