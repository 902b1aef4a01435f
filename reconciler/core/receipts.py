"""What a sync stores about an app that it leaves settled, so that a later pass need not read the app."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.core.objects import ObjectRef, Resource
from reconciler.core.problems import Location

ScaleTarget = tuple[str, str, str]
"""Kind, namespace and name."""


class Basis(NamedTuple):
    """All that an app is rendered from. A Secret counts by its id in git, or by UID and resourceVersion."""

    digest: str
    asked: tuple[str, ...] = ()
    """What went into the digest that the app's files alone do not call for."""
    tools: tuple[tuple[str, str], ...] = ()
    """The programs that built it, each with its fingerprint."""


class SpecStub(NamedTuple):
    """A spec of any kind, without its body."""

    key: str
    source: str
    owners: tuple[str, ...]


@dataclass(frozen=True)
class Receipt:
    """Says that this basis gives just the app's entries, and that nothing else is to be said about it."""

    basis: Basis
    is_leaf: bool
    """It declares nothing that loading another app needs."""
    objects: int
    declared_at: str
    specs: tuple[SpecStub, ...]
    renderings: str
    """A hash of what the kinds had rendered for it."""
    kinds: tuple[Resource, ...]
    """Those that its CRDs define."""
    ties: frozenset[str]
    """What it declares or names and has no entry for, printed and case-folded."""
    ranked: frozenset[ObjectRef]
    """Its Namespaces and CRDs that delay what is in them, by a wave or `depends-on`."""
    made_namespace: str
    """The one that it owns through `createNamespace` alone."""
    ignored: Mapping[ObjectRef, tuple[tuple[str, ...], ...]]
    versions: Mapping[ObjectRef, str]
    """The UID and resourceVersion of those that only these can vouch for. Empty: it is rightly absent."""
    sources: Mapping[ObjectRef, str]
    """The versions of what it restarts on."""
    scalable: frozenset[str]
    """The namespaces in which an autoscaler could take over one of its objects."""
    scaled: frozenset[ScaleTarget]
    scales: frozenset[ScaleTarget]
    """What its own autoscalers scale."""
    expires: float | None
    """With the first of its generated certificates."""

    def placed(self, source: str, declaration: Location | None) -> str:
        """The basis leaves out where the App stands, and some objects are placed there."""
        return str(declaration) if declaration and source == self.declared_at else source
