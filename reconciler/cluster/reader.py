"""Reads live objects with requests that grow with kinds and pages, not with objects."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery, discover
from reconciler.cluster.errors import ApiError
from reconciler.cluster.parallel import side_by_side
from reconciler.core import wellknown
from reconciler.core.facts import Fact, Query, Unknown
from reconciler.core.objects import Manifest, ObjectRef, Resource
from reconciler.core.selectors import Selector, requirement

# Up to this many objects of a kind are fetched one by one; past it, a list says which exist.
_FEW = 4

Found = Manifest | Unknown | None


@dataclass
class Live:
    objects: dict[ObjectRef, Found] = field(default_factory=dict)
    """Every object asked for. None is a certain absence."""
    unasked: list[Manifest] = field(default_factory=list)
    """Others that carry the project's label."""


class Reader:
    """Asks the server every time. `run` has a subclass that answers from watches."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def discovery(self) -> Discovery:
        return discover(self.client.transport)

    def collection(self, resource: Resource, namespace: str, selector: Selector, name: str = "") -> Fact:
        try:
            return self.client.list(resource, namespace, selector, name=name).items
        except ApiError as error:
            return unknown(error)

    def learn(
        self, resource: Resource, ref: ObjectRef, now: Manifest | None, deleted: Manifest | None = None
    ) -> None:
        """Hears of our own write. Only a reader that remembers things has to."""

    def only_looking(self) -> AbstractContextManager[None]:
        """What is read meanwhile decides no write, so it may come from a watch and starts no pass."""
        return nullcontext()

    def facts(self, discovery: Discovery, queries: Iterable[Query]) -> dict[Query, Fact]:
        def answer(query: Query) -> tuple[Query, Fact]:
            resource = discovery.find(query.api_version, query.kind)
            if isinstance(resource, Unknown):
                return query, resource
            return query, self.collection(
                resource, query.namespace if resource.namespaced else "", query.selector, query.name
            )

        return dict(side_by_side(self.client, answer, dict.fromkeys(queries)))

    def members(self, applysets: tuple[str, ...], wanted: Mapping[Resource, Collection[ObjectRef]]) -> Live:
        """The objects `wanted`, whether or not they carry the label of one of the `applysets`."""
        label = Selector((requirement(wellknown.PART_OF, "In", *applysets),))
        live = Live()
        unlabelled = {}
        listed = side_by_side(self.client, lambda each: (each, self.across(*each, label)), wanted.items())
        for (resource, refs), (items, unreadable) in listed:
            found = {ObjectRef.of(item): item for item in items}
            for ref in refs:
                live.objects[ref] = found.pop(ref, None) or unreadable.get(ref.namespace)
            live.unasked += found.values()
            unlabelled[resource] = [ref for ref in refs if live.objects[ref] is None]
        live.objects |= self.outsiders(unlabelled)
        live.unasked = [item for item in live.unasked if ObjectRef.of(item) not in live.objects]
        return live

    def across(
        self, resource: Resource, refs: Collection[ObjectRef], selector: Selector
    ) -> tuple[list[Manifest], dict[str, Unknown]]:
        """What matches in the namespaces of `refs`, and maybe beyond; and those that cannot be read."""
        namespaces = sorted({ref.namespace for ref in refs})
        everywhere = self._existing(resource, namespaces[0] if len(namespaces) == 1 else "", selector)
        if not isinstance(everywhere, Unknown):
            return everywhere, {}
        if len(namespaces) == 1 or not everywhere.forbidden:
            return [], dict.fromkeys(namespaces, everywhere)
        each = {namespace: self._existing(resource, namespace, selector) for namespace in namespaces}
        return (
            [item for fact in each.values() if not isinstance(fact, Unknown) for item in fact],
            {namespace: fact for namespace, fact in each.items() if isinstance(fact, Unknown)},
        )

    def outsiders(self, wanted: Mapping[Resource, list[ObjectRef]]) -> dict[ObjectRef, Found]:
        """Looks for objects that a list by our label did not hold: absence from it proves nothing."""
        likely = side_by_side(self.client, lambda each: self._possibly_present(*each), wanted.items())
        to_fetch = [pair for pairs in likely for pair in pairs]
        return dict(side_by_side(self.client, lambda pair: (pair[1], self.fetch(*pair)), to_fetch))

    def fetch(self, resource: Resource, ref: ObjectRef) -> Found:
        try:
            return self.client.get(resource, ref.namespace, ref.name)
        except ApiError as error:
            return unknown(error)

    def _existing(self, resource: Resource, namespace: str, selector: Selector) -> Fact:
        """A kind whose CRD was deleted has no objects."""
        fact = self.collection(resource, namespace, selector)
        return [] if isinstance(fact, Unknown) and fact.not_served else fact

    def _possibly_present(
        self, resource: Resource, refs: list[ObjectRef]
    ) -> list[tuple[Resource, ObjectRef]]:
        if len(refs) > _FEW:
            namespaces = {ref.namespace for ref in refs}
            for scopes in ({""}, namespaces)[len(namespaces) == 1 :]:
                try:
                    lists = (self.client.list(resource, scope, metadata_only=True) for scope in scopes)
                    present = {ObjectRef.of(item) for page in lists for item in page.items}
                except ApiError:
                    continue
                return [(resource, ref) for ref in refs if ref in present]
        return [(resource, ref) for ref in refs]


def unknown(error: ApiError) -> Unknown:
    return Unknown(error.problems[0].message, forbidden=error.status == 403, not_served=error.status == 404)
