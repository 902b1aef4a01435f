"""Who set which field of a live object: we, people with kubectl, or controllers."""

from collections.abc import Collection, Iterable
from functools import cached_property

from reconciler.core import marks
from reconciler.core.objects import Manifest, Path
from reconciler.plan.fields import FieldPath, Fields, locate, paths_in, starts_with, tree_of, with_parents

_BY_HAND = ("kubectl", "k9s")
# Their fields become ours on adoption, or a field dropped from git later would stay for ever.
_OTHER_APPLIERS = ("argocd", "before-first-apply", "helm", "kapp", "kluctl", "kustomize-controller")
_ALLOWED_BY_HAND: tuple[Path, ...] = (
    ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"),
    ("metadata", "annotations", marks.PRUNE),
)


def _entries(live: Manifest) -> list[Manifest]:
    return list(live["metadata"].get("managedFields") or ())


def _is_ours(entry: Manifest) -> bool:
    return entry.get("manager") == marks.FIELD_MANAGER and entry.get("operation") == "Apply"


def our_fields(live: Manifest) -> Fields:
    return next((entry.get("fieldsV1") or {} for entry in _entries(live) if _is_ours(entry)), {})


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
        """`obsolete` are defaults that nobody owns, so no apply removes them, and that must go."""
        self._live, self._allowed, self._obsolete = live, (*ignored, *_ALLOWED_BY_HAND), set(obsolete)
        names = _BY_HAND + (_OTHER_APPLIERS if adopting else ())
        self._others = [e for e in _entries(live) if not _is_ours(e) and e.get("subresource") != "status"]
        # `kubectl scale` stands where git states no replicas, so a subresource is never taken over.
        self._by_hand = [
            e for e in self._others if e.get("manager", "").startswith(names) and "subresource" not in e
        ]
        self._controllers = [entry for entry in self._others if entry not in self._by_hand]

    @cached_property
    def ours(self) -> set[FieldPath]:
        return set(paths_in(our_fields(self._live)))

    @cached_property
    def _hand_paths(self) -> set[FieldPath]:
        return _paths(self._by_hand)

    @cached_property
    def takeable(self) -> set[FieldPath]:
        """What people set by hand and may not keep, and the obsolete defaults."""
        allowed = {path for path in self._hand_paths if self._within(path, self._allowed)}
        return (self._hand_paths - with_parents(allowed)) | self._obsolete

    def strays(self) -> list[Path]:
        """Fields that only a hand edit keeps alive. A dry run does not see them."""
        if not self.takeable:
            return []
        # Those of the status subresource count too: controllers write annotations through it.
        staying = _paths(entry for entry in _entries(self._live) if entry not in self._by_hand)
        return self._located(self.takeable - with_parents(staying))

    def of_controllers(self) -> set[FieldPath]:
        return _paths(self._controllers)

    def after_takeover(self) -> list[Manifest]:
        """The managedFields with hand-set fields made ours, so that the next apply removes them."""
        entries = []
        for entry in _entries(self._live):
            if entry in self._by_hand:
                if left := _paths([entry]) - self.takeable:
                    entries.append(entry | {"fieldsV1": tree_of(left)})
            elif not _is_ours(entry):
                entries.append(entry)
        template = next(
            filter(_is_ours, _entries(self._live)),
            {"apiVersion": self._live["apiVersion"], "fieldsType": "FieldsV1"},
        )
        ours = {
            "manager": marks.FIELD_MANAGER,
            "operation": "Apply",
            "fieldsV1": tree_of(self.ours | self.takeable),
        }
        return [template | ours, *entries]

    def needs_echo(self, path: Path) -> bool:
        """Whether leaving `path` out of an apply would delete it: it is ours, or inside an atomic value."""
        if any(starts_with(owned, path) for owned in self._located(self.ours)):
            return True
        everyone = self.ours | _paths(self._others)
        leaves = everyone - {path[:length] for path in everyone for length in range(len(path))}
        return any(leaf != path and starts_with(path, leaf) for leaf in self._located(leaves))

    def authors_of(self, changed: Collection[Path]) -> list[str]:
        """The other managers that hold any of these fields."""
        return sorted(
            {
                entry.get("manager", "unknown")
                for entry in self._others
                for owned in self._located(_paths([entry]))
                if any(
                    starts_with(owned, path) or self._is_leaf_above(owned, path, entry) for path in changed
                )
            }
        )

    def _is_leaf_above(self, owned: Path, path: Path, entry: Manifest) -> bool:
        return starts_with(path, owned) and not any(
            other != owned and starts_with(other, owned) for other in self._located(_paths([entry]))
        )

    def _located(self, paths: Iterable[FieldPath]) -> list[Path]:
        return [found for path in paths if (found := locate(self._live, path))]

    def _within(self, path: FieldPath, prefixes: Iterable[Path]) -> bool:
        found = locate(self._live, path)
        return found is not None and any(starts_with(found, prefix) for prefix in prefixes)
