"""CoHDI's ComposabilityRequests: one for each node and model, pinned, with all grants there added up."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from reconciler.core import wellknown
from reconciler.core.facts import Query, Unknown, contents
from reconciler.core.names import derived_name
from reconciler.core.objects import Manifest, dig, is_terminating, labels_of, last_write
from reconciler.kinds.base import Spec
from reconciler.kinds.gpu.dra import CLAIMS, SLICES, incomplete
from reconciler.kinds.gpu.model import GPUPool
from reconciler.kinds.gpu.slices import Device, allocated, list_devices
from reconciler.kinds.gpu.usage import POOL, PoolContext, Usage, grants_annotation, pool_label


def _with_status(live: Manifest) -> object:
    return contents(live), live.get("status"), live["metadata"].get("annotations")


REQUESTS = Query("cro.hpsys.ibm.ie.com/v1alpha1", "ComposabilityRequest", view=_with_status)
RESOURCES = Query("cro.hpsys.ibm.ie.com/v1alpha1", "ComposableResource", view=_with_status)
_REQUEST_OF = "app.kubernetes.io/managed-by"
# Several of the driver's scans, which come every minute by default.
_SURELY_SCANNED = 300.0


def queries(pool: GPUPool) -> list[Query]:
    return [REQUESTS, RESOURCES, *([SLICES, CLAIMS] if pool.capacity is None else [])]


def request_name(pool: GPUPool, node: str) -> str:
    return derived_name(pool.model.lower(), node)


def request_inputs(pool: Spec[GPUPool], node: str, grants: Mapping[str, int], *, keep: bool) -> Manifest:
    annotations = grants_annotation({key: {node: number} for key, number in grants.items()})
    return {
        "name": request_name(pool.body, node),
        "node": node,
        "size": sum(grants.values()),
        "labels": {POOL: pool_label(pool)},
        "annotations": annotations | ({wellknown.PRUNE: "false"} if keep else {}),
    }


def read_usage(context: PoolContext, facts: Mapping[Query, list[Manifest]]) -> Usage | Unknown:
    pool, usage = context.pool.body, Usage(0, pooled=True)
    names = {node["metadata"]["name"] for node in context.nodes}
    ours, foreign, held_by_others = {}, set(), 0
    for request in facts[REQUESTS]:
        wanted = dig(request, "spec", "resource", default={})
        if (wanted.get("type"), wanted.get("model")) != ("gpu", pool.model):
            continue
        nodes = _nodes_of(request)
        if context.owns(request) and wanted.get("target_node"):
            ours[wanted["target_node"]] = request
            usage.occupied["", wanted["target_node"]] = wanted["size"]
            if not is_terminating(request):
                usage.note_grants(request, wanted["size"])
                continue
        else:
            foreign.add(request["metadata"]["name"])
            of_another_pool = context.pool_of(request) not in (None, pool_label(context.pool))
            if not of_another_pool and (not nodes or nodes & names):
                held_by_others += wanted["size"]
        # Upstream's webhook refuses a second request for a node and model, even beside a terminating one.
        (usage.closing if is_terminating(request) else usage.barred).update(nodes)
    devices = [
        device
        for device in facts[RESOURCES]
        if ((node := dig(device, "spec", "target_node")) in names or node in ours)
        and (owner := labels_of(device).get(_REQUEST_OF)) not in foreign
        and owner == request_name(pool, node)
    ]
    usage.occupied |= Counter(("", device["spec"]["target_node"]) for device in devices)
    attached_at = []
    # A request stays Running when a device breaks or goes, so read each device's own status.
    for device in devices:
        node, status = device["spec"]["target_node"], dig(device, "status", default={})
        online = status.get("state") == "Online" and not is_terminating(device)
        usage.working["", node] += online and not status.get("error")
        usage.faults |= {node: status["error"]} if status.get("error") else {}
        if status.get("state") in ("Online", "Detaching") or status.get("device_id"):
            attached_at.append(last_write(device))
    usage.faults |= {
        node: error for node, request in ours.items() if (error := dig(request, "status", "error"))
    }
    if pool.capacity is not None:
        usage.capacity = max(0, pool.capacity - held_by_others)
        return usage
    listing = list_devices(facts[SLICES], pool.product_name, context.nodes)
    if listing.incomplete:
        return incomplete(listing)
    claimed = {device for claim in facts[CLAIMS] for device in allocated(claim)}
    # An attached device is listed again, by its node's own driver.
    free = [device for name, device in listing.devices.items() if not device.node and name not in claimed]
    usage.ledger = _ledger(free, attached_at, context)
    usage.capacity = usage.ledger["capacity"]
    fuller, usage.returning_until = usage.ledger.get("fuller", (usage.capacity, 0.0))
    usage.returning = fuller - usage.capacity
    usage.in_transit = max(0, usage.occupied.total() - len(attached_at))
    return usage


def _nodes_of(request: Manifest) -> set[str]:
    placed = (dig(each, "node_name") for each in dig(request, "status", "resources", default={}).values())
    return set(filter(None, (dig(request, "spec", "resource", "target_node"), *placed)))


def _ledger(free: list[Device], attached_at: list[float], context: PoolContext) -> dict[str, Any]:
    """Capacity is free plus attached devices. The slices lag, so an attached device is added only once
    they no longer list it as free."""
    before = context.ledger
    listed_at = min((device.listed_at for device in free), default=float("inf"))
    dropped = sum(
        at <= listed_at or (not before and at < context.now - _SURELY_SCANNED) for at in attached_at
    )
    generations = sorted({device.generation for device in free})
    if generations and generations == before.get("generations"):
        dropped = min(dropped, before["dropped"])
    capacity = min(len(free) + len(attached_at), max(len(free) + dropped, before.get("capacity", 0)))
    ledger = {"generations": generations, "dropped": dropped, "capacity": capacity}
    return ledger | _fuller(capacity, before, context.now)


def _fuller(capacity: int, before: Mapping[str, Any], now: float) -> dict[str, Any]:
    """The capacity before it fell, and until when that counts as the pool's size.

    A device on its way to or from a node is in no count for a while. A request that waits for the whole
    pool would look oversized just then, and lose its reservation.
    """
    size, until = before.get("fuller", (0, 0.0))
    if until <= now:
        size = 0
    if capacity < before.get("capacity", 0):
        size, until = max(size, before["capacity"]), now + _SURELY_SCANNED
    return {"fuller": [size, until]} if size > capacity else {}
