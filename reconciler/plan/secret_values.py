"""Whether git changed a Secret's values (no hash in the state may tell), and what adoption loses."""

from collections.abc import Collection

from reconciler.core import wellknown
from reconciler.core.objects import (
    Manifest,
    ObjectRef,
    Path,
    annotations_of,
    dig,
    digest,
    labels_of,
    our_fields,
    with_value,
)
from reconciler.plan.fields import starts_with
from reconciler.plan.ownership import Ownership


def _stamp(wanted: Manifest) -> str:
    return digest([labels_of(wanted).get(wellknown.PART_OF), ObjectRef.of(wanted), wanted["data"]], 12)


def stamped(wanted: Manifest, recorded: Manifest | None) -> Manifest:
    """The stamp alone causes no write, since any write to a Secret rolls the pods that restart on it."""
    stamp = _stamp(wanted)
    if recorded and wanted["data"].items() <= dig(recorded, "data", default={}).items():
        stamp = annotations_of(recorded).get(wellknown.VALUES_STAMP, "")
    return (
        dict(with_value(wanted, ("metadata", "annotations", wellknown.VALUES_STAMP), stamp))
        if stamp
        else wanted
    )


def differing(wanted: Manifest, live: Manifest, ignored: Collection[Path]) -> list[Path]:
    """Among the values that no hash covers: those of the data and of the annotations."""
    return [
        (*at, key)
        for at in (("data",), ("metadata", "annotations"))
        for key, value in dig(wanted, *at, default={}).items()
        if value != dig(live, *at, key) and not any(starts_with((*at, key), each) for each in ignored)
    ]


def changed_in_git(wanted: Manifest, live: Manifest, ignored: Collection[Path]) -> bool:
    keys = [path[1] for path in differing(wanted, live, ignored) if path[0] == "data"]
    if stamp := annotations_of(live).get(wellknown.VALUES_STAMP):
        return bool(keys) and stamp != _stamp(wanted)
    # Whoever edits a value becomes its owner.
    return any(f"f:{key}" in our_fields(live).get("f:data", ()) for key in keys)


def lost_by_adoption(body: Manifest, ownership: Ownership) -> list[str]:
    """The keys whose values a program may have generated, so that git cannot have them."""
    live = ownership.live
    if ownership.ours:
        return []
    has_maker = "app.kubernetes.io/managed-by" in labels_of(live) or "ownerReferences" in live["metadata"]
    removed = ownership.strays()
    return sorted(
        key
        for key, value in dig(live, "data", default={}).items()
        if value
        and (stated := dig(body, "data", key, default="" if ("data", key) in removed else value)) != value
        and (has_maker or not stated or not ownership.is_held_by_hand(("data", key)))
    )
