"""Whether git changed a Secret's values (no hash in the state may tell), and what adoption loses."""

from collections.abc import Collection

from reconciler.core import wellknown
from reconciler.core.objects import (
    Manifest,
    ObjectRef,
    Path,
    dig,
    digest,
    labels_of,
    our_fields,
    with_value,
)
from reconciler.plan.fields import starts_with
from reconciler.plan.ownership import Ownership

_STAMP = ("metadata", "annotations", wellknown.VALUES_STAMP)


def _stamp(wanted: Manifest) -> str:
    return digest([labels_of(wanted).get(wellknown.PART_OF), ObjectRef.of(wanted), wanted["data"]], 12)


def stamped(wanted: Manifest, live: Manifest | None, *, needed: bool) -> Manifest:
    """A stamp that is there is kept current, also where it is not `needed` any more."""
    if not (needed or dig(live, *_STAMP)):
        return wanted
    return dict(with_value(wanted, _STAMP, _stamp(wanted)))


def missing_stamp(wanted: Manifest, live: Manifest) -> Manifest | None:
    """The merge patch that adds it, and leaves the values as they are."""
    return (
        None
        if dig(live, *_STAMP)
        else with_value({"metadata": {"uid": live["metadata"]["uid"]}}, _STAMP, _stamp(wanted))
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
    if stamp := dig(live, *_STAMP):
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
        and (stated := dig(body, "data", key, default=None if ("data", key) in removed else value)) != value
        and (has_maker or stated == "" or not ownership.is_held_by_hand(("data", key)))
    )
