"""What git has dropped and a server-side apply alone would leave behind, turn into null or stumble over."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from reconciler.core.objects import Manifest, ObjectRef, Path, dig
from reconciler.plan.fields import FieldPath, Fields, field_path, locate, position, tree_of, with_parents
from reconciler.plan.ownership import Ownership
from reconciler.spec.builtin_kinds import POD_TEMPLATE_PATHS, is_builtin

_NOT_ROLLING = (("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete"))
_ACCOUNT_ALIASES = ("serviceAccountName", "serviceAccount")
# In Kubernetes' own kinds these mean the same whether they are empty or null.
_NULL_IS_EMPTY = frozenset(
    ("annotations", "binaryData", "data", "labels", "limits", "nodeSelector", "requests", "resources")
)
_OPEN_MAPS = ("f:annotations", "f:labels", "f:metadata")


def stale_defaults(wanted: Manifest, live: Manifest) -> list[FieldPath]:
    """The server refuses its own earlier default beside these types of strategy."""
    return [
        ("f:spec", f"f:{field}", "f:rollingUpdate")
        for kind, field, strategy in _NOT_ROLLING
        if wanted["kind"] == kind
        and dig(wanted, "spec", field) == {"type": strategy}
        and dig(live, "spec", field, "rollingUpdate")
    ]


def stale_aliases(wanted: Manifest, live: Manifest) -> list[FieldPath]:
    """The server fills each of a pod's two names for its account from the other, so both must go."""
    ref = ObjectRef.of(wanted)
    template = POD_TEMPLATE_PATHS.get(ref.group_kind)
    if not template or not is_builtin(ref.group):
        return []
    stated, present = (dig(side, *template, "spec") for side in (wanted, live))
    account = next(filter(None, (dig(stated, name) for name in _ACCOUNT_ALIASES)), None)
    if dig(present, "serviceAccountName") in (None, account):
        return []
    paths = [tuple(f"f:{step}" for step in (*template, "spec", name)) for name in _ACCOUNT_ALIASES]
    return paths if account or Ownership(live).of_controllers().isdisjoint(paths) else []


def stays_headless(wanted: Manifest, live: Manifest) -> bool:
    """The server keeps a Service's address where an update states none, and takes None for an address."""
    return (
        (wanted["apiVersion"], wanted["kind"], dig(live, "spec", "clusterIP")) == ("v1", "Service", "None")
        and not (dig(wanted, "spec", "clusterIP") or dig(wanted, "spec", "clusterIPs"))
        and dig(wanted, "spec", "type") != "ExternalName"
    )


def emptied(wanted: Manifest, ownership: Ownership) -> list[Path]:
    """The last entries of maps and lists that git states as empty. An apply that removes them leaves null."""
    builtin, theirs = is_builtin(ObjectRef.of(wanted).group), with_parents(ownership.of_controllers())

    def search(stated: Any, fields: Fields, at: FieldPath) -> Iterator[FieldPath]:
        steps = [step for step in fields if step != "."]
        if stated in ({}, []):
            harmless = builtin and (stated == [] or at[-1][2:] in _NULL_IS_EMPTY)
            if not harmless and at[0] != "f:metadata":
                yield from (path for step in steps if (path := (*at, step)) not in theirs)
            return
        for step in steps:
            if fields[step] and (key := position(stated, step)) is not None:
                yield from search(stated[key], fields[step], (*at, step))

    return ownership.located(search(wanted, tree_of(ownership.ours | ownership.takeable), ()))


def clashing(wanted: Manifest, ownership: Ownership, causes: Iterable[Manifest]) -> frozenset[FieldPath]:
    """Fields that git does not state, and that the `causes` of a refusal may be about.

    They are what others hold of a block that git has dropped, and whatever a cause names.
    """
    live, theirs = ownership.live, with_parents(ownership.of_controllers())
    suspects = {path for path in with_parents(ownership.ours) if path in theirs}
    for cause in causes:
        named = tuple(
            int(step) if step.isdecimal() else step for step in re.findall(r"[\w-]+", cause["field"])
        )
        words = set(re.findall(r"\w+", cause.get("message", "").rpartition('": ')[2]))
        near = [(*at, key) for at in (named, named[:-1]) for key in _keys(dig(live, *at)) if key in words]
        suspects |= {path for at in (named, *near) if (path := field_path(live, at, ownership.everyones))}
    return frozenset(
        path
        for path in suspects
        if path[0] not in ("f:metadata", "f:status")
        and path[-1] not in _OPEN_MAPS
        and locate(live, path)
        and locate(wanted, path) is None
        and (len(path) == 1 or locate(wanted, path[:-1]))
    )


def _keys(value: Any) -> Iterable[str]:
    return value if isinstance(value, dict) else ()


def foreseen(wanted: Any, live: Any, managed: Fields, theirs: Fields) -> Any:
    """About what an apply makes of `live`, for when the server's own dry run cannot say."""
    if not isinstance(live, dict) or not isinstance(wanted, dict):
        return wanted
    result = {}
    for key, value in live.items():
        step = f"f:{key}"
        if key in wanted or (step in managed and step in theirs and isinstance(value, dict)):
            result[key] = foreseen(wanted.get(key, {}), value, managed.get(step, {}), theirs.get(step, {}))
        elif step in theirs or step not in managed:
            result[key] = value
    return wanted | result
