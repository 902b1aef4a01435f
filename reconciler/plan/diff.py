"""Field-level differences between two versions of an object."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.core import wellknown
from reconciler.core.objects import Manifest, Path
from reconciler.core.quantities import amount
from reconciler.plan.fields import Fields, position
from reconciler.plan.places import below, by_name

_BOOKKEEPING = frozenset((wellknown.LAST_APPLIED, wellknown.VALUES_STAMP))
SERVER_METADATA = frozenset(
    ("creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid")
) | {"deletionTimestamp", "deletionGracePeriodSeconds"}
# Shown key by key even where one side lacks the whole map.
_OPEN_MAPS = ("annotations", "labels", "data", "binaryData")


class FieldChange(NamedTuple):
    path: str
    before: Any
    after: Any
    at: Path = ()
    """Where it stands in the earlier version."""


def visible(manifest: Manifest) -> Manifest:
    """Without status, and without the metadata that is only bookkeeping."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in SERVER_METADATA}
    if not _BOOKKEEPING.isdisjoint(metadata.get("annotations") or ()):
        metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k not in _BOOKKEEPING}
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}


def diff(before: Manifest, after: Manifest) -> list[FieldChange]:
    return list(_changes(visible(before), visible(after), "", ()))


def _changes(before: Any, after: Any, shown: str, at: Path) -> Iterator[FieldChange]:
    if at and at[-1] in _OPEN_MAPS and all(isinstance(side, dict | None) for side in (before, after)):
        before, after = before or {}, after or {}
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**after, **before}:
            yield from _changes(before.get(key), after.get(key), below(shown, key), (*at, key))
    elif isinstance(before or after, list) and (named := by_name(before, after)):
        yield from _named_changes(named[0], named[1], shown, at)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _changes(*pair, f"{shown}[{index}]", (*at, index))
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield FieldChange(shown, before, after, at)


def _named_changes(
    before: dict[str, Any], after: dict[str, Any], shown: str, at: Path
) -> Iterator[FieldChange]:
    for index, name in enumerate({**before, **after}):
        yield from _changes(before.get(name), after.get(name), f"{shown}[name={name}]", (*at, index))
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield FieldChange(shown, list(before), list(after), at)


def approximate_diff(live: Manifest, wanted: Manifest, managed: Fields) -> list[FieldChange]:
    """For when the server cannot be asked: compares what git states and what we or people have `managed`."""
    return [
        change
        for change in diff(_comparable(live, wanted, managed), wanted)
        if not (change.before is None and change.after in ({}, [], "", False))
        and not ("resources" in change.at and amount(change.before) == amount(change.after))
    ]


def _comparable(live: Any, wanted: Any, managed: Fields) -> Any:
    if {type(live), type(wanted)} not in ({dict}, {list}):
        return live
    inner = {position(live, step): fields for step, fields in managed.items() if step != "."}
    if isinstance(live, dict):
        keys = (key for key in live if key in wanted or key in inner)
        return {key: _comparable(live[key], wanted.get(key), inner.get(key, {})) for key in keys}
    named = by_name(live, wanted)
    partners = [named[1].get(item["name"]) for item in live] if named else wanted + [None] * len(live)
    return [
        _comparable(item, partners[index], inner.get(index, {}))
        for index, item in enumerate(live)
        if partners[index] is not None or index in inner or not inner
    ]
