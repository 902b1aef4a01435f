"""The FieldsV1 sets in `managedFields`, and the values that they point at."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from reconciler.core.objects import Path

Fields = dict[str, Any]
"""A tree of steps: `f:name` into a map; `k:{keys}`, `v:value` or `i:index` into a list; `.` for itself."""
FieldPath = tuple[str, ...]


def paths_in(fields: Fields, prefix: FieldPath = ()) -> Iterator[FieldPath]:
    for step, inner in fields.items():
        if step == ".":
            yield prefix
        elif inner:
            yield from paths_in(inner, (*prefix, step))
        else:
            yield (*prefix, step)


def tree_of(paths: Iterable[FieldPath]) -> Fields:
    tree: Fields = {}
    # Longest first, so that a path with children is known to need its dot.
    for path in sorted(paths, key=len, reverse=True):
        node = tree
        for step in path:
            node = node.setdefault(step, {})
        if node:
            node["."] = {}
    return tree


def with_parents(paths: Iterable[FieldPath]) -> set[FieldPath]:
    return {path[:length] for path in paths for length in range(1, len(path) + 1)}


@lru_cache(maxsize=4096)
def _operand(step: str) -> Any:
    return json.loads(step[2:])


def position(value: Any, step: str) -> str | int | None:
    """The key or index of `value` that `step` names, if it has it."""
    if isinstance(value, dict):
        return step[2:] if step[0] == "f" and step[2:] in value else None
    if not isinstance(value, list) or step[0] not in "kvi":
        return None
    wanted = _operand(step)
    for index, item in enumerate(value):
        if step[0] == "k":
            if isinstance(item, dict) and all(item.get(key, part) == part for key, part in wanted.items()):
                return index
        elif wanted == (item if step[0] == "v" else index):
            return index
    return None


def locate(value: Any, path: FieldPath) -> Path | None:
    found: list[str | int] = []
    for step in path:
        at = position(value, step)
        if at is None:
            return None
        found.append(at)
        value = value[at]
    return tuple(found)


def only(value: Any, fields: Fields) -> Any:
    """The part of `value` that `fields` covers, lists in their live order."""
    if not fields or not isinstance(value, dict | list):
        return value
    if isinstance(value, dict):
        return {step[2:]: only(value[step[2:]], inner) for step, inner in fields.items() if step[2:] in value}
    kept = {at: inner for step, inner in fields.items() if (at := position(value, step)) is not None}
    return [only(item, kept[index]) for index, item in enumerate(value) if index in kept]


def without(value: Any, paths: Iterable[Path]) -> Any:
    """A copy of `value` that lacks `paths` and shares every untouched branch."""
    beneath: dict[Any, list[Path]] = {}
    for path in paths:
        beneath.setdefault(path[0], []).append(path[1:])
    if not beneath:
        return value
    kept = {
        key: without(item, beneath.get(key, ()))
        for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
        if () not in beneath.get(key, ())
    }
    return kept if isinstance(value, dict) else list(kept.values())


def starts_with(path: Path, prefix: Path) -> bool:
    return path[: len(prefix)] == prefix


def replaced(value: Any, path: Path, new: Any) -> Any:
    """A copy of `value` with `new` at `path`, whose parent must exist."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new) if path[1:] else new
    return copy


def field_path(value: Any, path: Path, known: Fields) -> FieldPath | None:
    """The reverse of `locate`. An item of a list is named as the `known` fields name it."""
    steps: list[str] = []
    for key in path:
        named = (step for step in known if step != "." and position(value, step) == key)
        step = f"f:{key}" if isinstance(key, str) else next(named, None)
        if step is None or position(value, step) is None:
            return None
        steps.append(step)
        value, known = value[key], known.get(step, {})
    return tuple(steps)


def pointer(path: Path) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
