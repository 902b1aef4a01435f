"""A pool's devices as ResourceSlices list them, and who holds them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from reconciler.core.objects import Manifest, dig, last_write
from reconciler.core.scheduling import term_matches

DeviceId = tuple[str, str, str]
"""Driver, pool and name."""


class Device(NamedTuple):
    node: str
    """Empty for a device on a fabric, which can go to several."""
    listed_at: float
    generation: str


class Listing(NamedTuple):
    devices: dict[DeviceId, Device]
    incomplete: list[str]
    """Slice pools that list such devices and have no complete generation."""


def list_devices(slices: Iterable[Manifest], product_name: str | None, nodes: Sequence[Manifest]) -> Listing:
    """Those of the newest complete generations that `nodes` can reach."""
    pools: dict[tuple[str, str], dict[int, list[Manifest]]] = defaultdict(lambda: defaultdict(list))
    for each in slices:
        spec = each["spec"]
        pools[spec["driver"], spec["pool"]["name"]][spec["pool"]["generation"]].append(each)
    listing = Listing({}, [])
    names = {node["metadata"]["name"] for node in nodes}

    def ours(found: Iterable[Manifest]) -> Iterator[tuple[Manifest, Manifest, str]]:
        for each in found:
            for device in dig(each, "spec", "devices", default=[]):
                where = device if each["spec"].get("perDeviceNodeSelection") else each["spec"]
                if _is_product(device, each["spec"]["driver"], product_name) and _reaches(
                    where, nodes, names
                ):
                    yield each, device, where.get("nodeName", "")

    for (driver, pool), generations in sorted(pools.items()):
        whole = [
            n
            for n, found in generations.items()
            if len(found) >= found[0]["spec"]["pool"]["resourceSliceCount"]
        ]
        if not whole and any(any(ours(found)) for found in generations.values()):
            listing.incomplete.append(f"{driver}/{pool}")
        for each, device, node in ours(generations[max(whole)] if whole else ()):
            listing.devices[driver, pool, device["name"]] = Device(
                node, last_write(each), f"{pool}@{max(whole)}"
            )
    return listing


def _is_product(device: Manifest, driver: str, product_name: str | None) -> bool:
    def attribute(name: str) -> str | None:
        found = dig(device, "attributes", name) or dig(device, "attributes", f"{driver}/{name}")
        return str(found["string"]) if dig(found, "string") else None

    # A MIG partition has its parent's product name.
    usable = attribute("type") in (None, "gpu") and all(
        t["effect"] == "None" for t in device.get("taints", ())
    )
    return usable and product_name in (None, attribute("productName"))


def _reaches(where: Manifest, nodes: Sequence[Manifest], names: set[str]) -> bool:
    if where.get("nodeName"):
        return where["nodeName"] in names
    terms = dig(where, "nodeSelector", "nodeSelectorTerms", default=[])
    return not terms or any(term_matches(term, node) for term in terms for node in nodes)


def allocated(claim: Manifest) -> list[DeviceId]:
    results = dig(claim, "status", "allocation", "devices", "results", default=[])
    return [(each["driver"], each["pool"], each["device"]) for each in results if not each.get("adminAccess")]
