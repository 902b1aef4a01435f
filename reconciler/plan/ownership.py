"""Who set which field of a live object: we, people with kubectl, or controllers."""

from collections.abc import Collection, Iterable
from functools import cached_property

from reconciler.core import wellknown
from reconciler.core.objects import Manifest, Path, is_our_apply, is_secret, our_fields
from reconciler.core.wellknown import BY_HAND
from reconciler.plan.fields import FieldPath, Fields, locate, paths_in, starts_with, tree_of, with_parents

# Their fields become ours on adoption, or a field dropped from git later would stay for ever.
_OTHER_APPLIERS = ("argocd", "before-first-apply", "helm", "kapp", "kluctl", "kustomize-controller")
_ALLOWED_BY_HAND: tuple[Path, ...] = (
    ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"),
    *(("metadata", "annotations", key) for key in (wellknown.PRUNE, *wellknown.KEPT_BY_OTHERS)),
)


def _entries(live: Manifest) -> list[Manifest]:
    return list(live["metadata"].get("managedFields") or ())


def _paths(entries: Iterable[Manifest]) -> set[FieldPath]:
    return {path for entry in entries for path in paths_in(entry.get("fieldsV1") or {})}


class Ownership:
    def __init__(
        self,
        live: Manifest,
        ignored: Collection[Path] = (),
        *,
        adopting: bool = False,
        obsolete: Collection[FieldPath] = (),
    ) -> None:
        """`obsolete` must go, with all that is in them, whoever holds them and even if nobody does."""
        self.live, self._allowed, self._obsolete = live, (*ignored, *_ALLOWED_BY_HAND), set(obsolete)
        names = BY_HAND + (_OTHER_APPLIERS if adopting else ())
        if adopting and is_secret(live):
            # A key that git lacks may be the only copy of what another tool generated.
            theirs = (e for e in _entries(live) if e.get("manager", "").startswith(_OTHER_APPLIERS))
            keys = (path[1][2:] for path in _paths(theirs) if path[0] == "f:data" and path[1:])
            self._allowed += tuple(("data", key) for key in keys)
        self._others = [e for e in _entries(live) if not is_our_apply(e) and e.get("subresource") != "status"]
        # `kubectl scale` stands where git states no replicas, so a subresource is never taken over.
        self._by_hand = [
            e for e in self._others if e.get("manager", "").startswith(names) and "subresource" not in e
        ]
        self._controllers = [entry for entry in self._others if entry not in self._by_hand]

    @cached_property
    def ours(self) -> set[FieldPath]:
        return set(paths_in(our_fields(self.live)))

    @cached_property
    def _hand_paths(self) -> set[FieldPath]:
        return _paths(self._by_hand)

    @cached_property
    def takeable(self) -> set[FieldPath]:
        """What people set by hand and may not keep, and what is obsolete."""
        allowed = {path for path in self._hand_paths if self._within(path, self._allowed)}
        return (self._hand_paths - with_parents(allowed)) | self._doomed

    @cached_property
    def _doomed(self) -> set[FieldPath]:
        obsolete = {path for path in self._obsolete if not self._within(path, self._allowed)}
        held = _paths(_entries(self.live)) if obsolete else ()
        return obsolete | {path for path in held if any(starts_with(path, each) for each in obsolete)}

    @property
    def everyones(self) -> Fields:
        return tree_of(_paths(_entries(self.live)))

    def strays(self) -> list[Path]:
        """Fields that only a hand edit keeps alive. A dry run does not see them."""
        if not self.takeable:
            return []
        # Those of the status subresource count too: controllers write annotations through it.
        staying = _paths(entry for entry in _entries(self.live) if entry not in self._by_hand)
        return self.located(self.takeable - with_parents(staying - (self._doomed - self.ours)))

    def of_controllers(self) -> set[FieldPath]:
        return _paths(self._controllers) - self._doomed

    def is_held_by_controller(self, path: Path) -> bool:
        return self._covers(self.of_controllers(), path)

    def is_held_by_hand(self, path: Path) -> bool:
        return self._covers(_paths(e for e in self._others if e.get("manager", "").startswith(BY_HAND)), path)

    def _covers(self, owned: set[FieldPath], path: Path) -> bool:
        """Whether that very value is `owned`, or the atomic value around it."""
        leaves = owned - {each[:length] for each in owned for length in range(len(each))}
        return any(starts_with(path, leaf) for leaf in self.located(leaves))

    def after_takeover(self, api_version: str = "") -> list[Manifest]:
        """The managedFields with the takeable fields made ours, so that the next apply removes them.

        With an `api_version`, every entry names that one.
        """
        ours = {"manager": wellknown.FIELD_MANAGER, "operation": "Apply"}
        template = {"apiVersion": self.live["apiVersion"], "fieldsType": "FieldsV1"}
        owners = [
            (next(filter(is_our_apply, _entries(self.live)), template) | ours, self.ours | self.takeable)
        ]
        owners += [
            (entry, _paths([entry]) - (self.takeable if entry in self._by_hand else self._doomed))
            for entry in _entries(self.live)
            if not is_our_apply(entry)
        ]
        merged: dict[tuple[object, ...], Manifest] = {}
        for entry, paths in owners:
            entry = entry | {"apiVersion": api_version or entry["apiVersion"]}
            key = tuple(entry.get(name) for name in ("manager", "operation", "subresource", "apiVersion"))
            if paths:
                merged[key] = entry | {"fieldsV1": tree_of(paths | _paths([merged.get(key, {})]))}
        return list(merged.values())

    def needs_echo(self, path: Path) -> bool:
        """Whether leaving `path` out of an apply would delete it: it is ours, or inside an atomic value."""
        if any(starts_with(owned, path) for owned in self.located(self.ours)):
            return True
        return self._covers(self.ours | _paths(self._others), path[:-1])

    def authors_of(self, changed: Collection[Path]) -> list[str]:
        """The other managers that hold any of these fields."""
        return sorted(
            {
                entry.get("manager", "unknown")
                for entry in self._others
                for owned in self.located(_paths([entry]))
                if any(
                    starts_with(owned, path) or self._is_leaf_above(owned, path, entry) for path in changed
                )
            }
        )

    def _is_leaf_above(self, owned: Path, path: Path, entry: Manifest) -> bool:
        return starts_with(path, owned) and not any(
            other != owned and starts_with(other, owned) for other in self.located(_paths([entry]))
        )

    def located(self, paths: Iterable[FieldPath]) -> list[Path]:
        return [found for path in paths if (found := locate(self.live, path))]

    def _within(self, path: FieldPath, prefixes: Iterable[Path]) -> bool:
        found = locate(self.live, path)
        return found is not None and any(starts_with(found, prefix) for prefix in prefixes)
