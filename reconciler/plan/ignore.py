"""Fields left to someone else: the `ignore` setting, and `replicas` under an autoscaler."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from reconciler.core.objects import Manifest, ObjectRef, Path, dig
from reconciler.core.receipts import ScaleTarget
from reconciler.kinds import traits_of
from reconciler.plan.fields import locate, paths_in, with_parents
from reconciler.spec.settings import Ignore

Pointer = tuple[str, ...]
HPA = ("autoscaling", "HorizontalPodAutoscaler")
REPLICAS: Pointer = ("spec", "replicas")


def rules_for(ref: ObjectRef, rules: Iterable[Ignore]) -> list[Ignore]:
    return [
        rule
        for rule in rules
        if rule.kind.casefold() == ref.kind.casefold()
        and rule.name in (None, ref.name)
        and rule.namespace in (None, ref.namespace)
    ]


def pointers_for(
    ref: ObjectRef, rules: Iterable[Ignore], wanted: Manifest, live: Manifest | None
) -> tuple[Pointer, ...]:
    if not (fitting := rules_for(ref, rules)):
        return ()
    named = (
        tuple(step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:])
        for rule in fitting
        for path in rule.paths
    )
    managers = {each for rule in fitting for each in rule.managers}
    return (*named, *(sorted({*_set_by(managers, wanted, live)}) if managers and live else ()))


def _set_by(managers: Container[str], wanted: Manifest, live: Manifest) -> Iterator[Pointer]:
    """Of the fields that git states. Any other is left to a controller anyway."""
    for entry in live["metadata"].get("managedFields") or ():
        paths = {*paths_in(entry.get("fieldsV1") or {})} if entry.get("manager") in managers else set()
        for path in paths - with_parents(each[:-1] for each in paths):
            # A map in which it has set nothing, and the keys of a list's item, are not its alone.
            is_key = len(path) > 1 and path[-2].startswith("k:") and f'"{path[-1][2:]}":' in path[-2]
            if (at := locate(wanted, path)) and not is_key and not isinstance(dig(wanted, *at), dict):
                yield tuple(map(str, at))


def scaled_by(manifest: Manifest) -> ScaleTarget | None:
    """What this object scales, if it is an autoscaler."""
    ref = ObjectRef.of(manifest)
    if ref.group_kind == HPA:
        target = dig(manifest, "spec", "scaleTargetRef")
        return str(dig(target, "kind", default="Deployment")), ref.namespace, str(dig(target, "name"))
    if scales := traits_of(ref.group_kind).scales:
        kind, name = scales(manifest)
        return kind, ref.namespace, name
    return None


def _pairs(wanted: Any, live: Any, step: str) -> Iterator[tuple[Any, Any]]:
    """The keys that `step` selects, in `wanted` and in `live`. An index counts in git's list."""
    if isinstance(live, dict):
        keys = [*(wanted if isinstance(wanted, dict) else ()), *live] if step == "*" else [step]
        yield from ((key, key if key in live else None) for key in dict.fromkeys(keys))
    elif isinstance(live, list) and isinstance(wanted, list):
        names = [dig(item, "name") for item in live]
        for index, item in enumerate(wanted):
            if step in ("*", str(index)):
                if name := dig(item, "name"):
                    yield index, names.index(name) if name in names else None
                else:
                    yield index, index if index < len(live) else None


def ignored_paths(wanted: Any, live: Any, pointer: Pointer, at: Path = ()) -> Iterator[Path]:
    """The places in `live` that `pointer` covers."""
    if not pointer:
        yield at
        return
    for ours, theirs in _pairs(live if wanted is None else wanted, live, pointer[0]):
        if theirs is not None:
            yield from ignored_paths(dig(wanted, ours), live[theirs], pointer[1:], (*at, theirs))


def yield_to_live(
    wanted: Any, live: Any, pointer: Pointer, needs_echo: Callable[[Path], bool], at: Path = ()
) -> Any:
    """`wanted` with the pointer's fields left out or, where that would delete them, at their live values."""
    if not isinstance(wanted, dict | list | None):
        return wanted
    result: dict[Any, Any] = dict(enumerate(wanted)) if isinstance(wanted, list) else dict(wanted or {})
    for ours, theirs in _pairs(wanted, live, pointer[0]):
        if len(pointer) > 1:
            if theirs is not None:
                inner = yield_to_live(result.get(ours), live[theirs], pointer[1:], needs_echo, (*at, theirs))
                result |= {} if inner is None else {ours: inner}
        elif theirs is not None and needs_echo((*at, theirs)):
            result[ours] = live[theirs]
        elif isinstance(ours, str) or theirs is not None:
            result.pop(ours, None)
    if isinstance(wanted, list):
        return list(result.values())
    return result if result or wanted is not None else None
