"""Paths as a diff writes them. An item that has a name goes by it, so a path outlasts a new order."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from reconciler.core.objects import Path

_BARE_KEY = re.compile(r"[\w-]+")
MASK = "***"
IDENTITY = ("apiVersion", "kind", "metadata.name", "metadata.namespace")
STAND_IN = "stand0in"
"""For a secret value, in a rendering that must do without."""


class Unfilled(str):
    """Text with a ${PLACEHOLDER} for each secret value, so that it has nothing to mask."""

    @property
    def veiled(self) -> str:
        """For the second rendering, which shows where the placeholders go."""
        return re.sub(r"(\$\{[\w/.-]+)\}", r"\1.}", self)


def below(shown: str, key: str) -> str:
    return (shown + (f".{key}" if _BARE_KEY.fullmatch(key) else f"[{json.dumps(key)}]")).removeprefix(".")


def by_name(*lists: Any) -> list[dict[str, Any]] | None:
    maps = []
    for items in lists:
        if not isinstance(items, list | None):
            return None
        named = {i["name"]: i for i in items or () if isinstance(i, dict) and isinstance(i.get("name"), str)}
        if len(named) != len(items or ()):
            return None
        maps.append(named)
    return maps


def inside(value: Any, shown: str) -> dict[str, Any]:
    """The keys or indexes of a map or list, by their paths."""
    if isinstance(value, dict):
        return {below(shown, key): key for key in value}
    if not isinstance(value, list):
        return {}
    steps = [f"name={name}" for name in named[0]] if (named := by_name(value)) else range(len(value))
    return {f"{shown}[{step}]": index for index, step in enumerate(steps)}


def covers(outer: str, inner: str) -> bool:
    return inner.startswith(outer) and (not outer or inner[len(outer) : len(outer) + 1] in ("", ".", "["))


def find(value: Any, path: str, shown: str = "") -> Path | None:
    if shown == path:
        return ()
    for each, key in inside(value, shown).items():
        if covers(each, path) and (rest := find(value[key], path, each)) is not None:
            return (key, *rest)
    return None


def blanked(value: Any, paths: Collection[str], blank: str, shown: str = "") -> Any:
    """With `blank` for each scalar at or below the paths, but for what identifies an object."""
    near = [path for path in paths if covers(path, shown) or covers(shown, path)]
    if not near or value is None or shown in IDENTITY:
        return value
    if isinstance(value, Unfilled) and blank:
        return value if blank == MASK else value.veiled
    if not isinstance(value, dict | list):
        return blank
    items = {key: blanked(value[key], near, blank, each) for each, key in inside(value, shown).items()}
    return items if isinstance(value, dict) else list(items.values())


def unquoted(message: str, value: Any, paths: Collection[str]) -> str:
    """A message about `value`, without the scalars at or below the paths, however short they are."""
    texts = {str(each) for each in scalars(value, paths)}
    forms = {
        form for each in texts for form in (each, each.strip(), json.dumps(each, ensure_ascii=False)[1:-1])
    }
    for form in sorted((each for each in forms if each.strip() and each in message), key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", MASK, message)
    return message


def scalars(value: Any, paths: Collection[str], shown: str = "") -> Iterator[Any]:
    near = [path for path in paths if covers(path, shown) or covers(shown, path)]
    if near and isinstance(value, dict | list):
        for each, key in inside(value, shown).items():
            yield from scalars(value[key], near, each)
    elif near and value is not None and shown not in IDENTITY:
        yield value


def differences(first: Any, second: Any, shown: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Where two maps or lists do not hold the same keys or names, they differ as a whole."""
    if first == second:
        return
    ours, theirs = inside(first, shown), inside(second, shown)
    if ours and ours.keys() == theirs.keys():
        for path, key in ours.items():
            yield from differences(first[key], second[theirs[path]], path)
    else:
        yield shown, first, second
