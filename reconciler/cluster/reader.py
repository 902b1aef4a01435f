"""Reads live objects with requests that grow with kinds and pages, not with objects."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery, discover
from reconciler.cluster.errors import ApiError
from reconciler.cluster.parallel import side_by_side
from reconciler.core import wellknown
from reconciler.core.facts import Fact, Found, Query, Unknown, View, contents
from reconciler.core.objects import CRD, Manifest, ObjectRef, Resource, annotations_of, dig, is_our_apply
from reconciler.core.selectors import Selector, requirement

# Up to this many objects of a kind are fetched one by one; past it, a list says which exist.
_FEW = 4


@dataclass
class Live:
    objects: dict[ObjectRef, Found] = field(default_factory=dict)
    """Every object asked for. None is a certain absence."""
    unasked: list[Manifest] = field(default_factory=list)
    """Others that carry the project's label."""


class Reader:
    """For one command: it asks the server every time. `run` has a subclass that answers from informers."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._discovery: Discovery | None = None

    def discovery(self) -> Discovery:
        self._discovery = self._discovery or discover(self.client.transport)
        return self._discovery

    def passive(self) -> "Reader":
        """For what decides no write, so that a change in it starts no pass."""
        return self

    def confirming(self, deletes: bool) -> "Reader | None":
        """The reader to plan with again, where what this one has said may be out of date."""
        return None

    def collection(
        self, resource: Resource, namespace: str, selector: Selector, name: str = "", view: View = contents
    ) -> Fact:
        try:
            return self.client.list(resource, namespace, selector, name=name).items
        except ApiError as error:
            return unknown(error)

    def learn(
        self, resource: Resource, ref: ObjectRef, now: Manifest | None, deleted: Manifest | None = None
    ) -> None:
        """Hears of our own write."""
        if ref.group_kind == CRD or ref.kind == "APIService":
            self._discovery = None

    def invalidate(self) -> None:
        """Forgets all that no informer keeps current."""
        self._discovery = None

    def acting_as(self, account: str | None) -> "Reader":
        if account is None:
            return self
        reader = Reader(self.client.acting_as(account))
        reader._discovery = self._discovery
        return reader

    def facts(self, discovery: Discovery, queries: Iterable[Query]) -> dict[Query, Fact]:
        def answer(query: Query) -> tuple[Query, Fact]:
            resource = discovery.find(query.api_version, query.kind)
            if isinstance(resource, Unknown):
                return query, resource
            return query, self.collection(
                resource,
                query.namespace if resource.namespaced else "",
                query.selector,
                query.name,
                query.view,
            )

        return dict(side_by_side(self.client, answer, dict.fromkeys(queries)))

    def members(self, applysets: tuple[str, ...], wanted: Mapping[Resource, Collection[ObjectRef]]) -> Live:
        """The objects `wanted`, whether or not they carry the label of one of the `applysets`."""
        label = Selector((requirement(wellknown.PART_OF, "In", *applysets),))
        live = Live()
        unlabelled = {}
        listed = side_by_side(
            self.client, lambda each: (each, self.across(*each, label, managed_part)), wanted.items()
        )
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
        self, resource: Resource, refs: Collection[ObjectRef], selector: Selector, view: View
    ) -> tuple[list[Manifest], dict[str, Unknown]]:
        """What matches in the namespaces of `refs`, and maybe beyond; and those that cannot be read."""
        namespaces = sorted({ref.namespace for ref in refs})
        everywhere = self._existing(resource, namespaces[0] if len(namespaces) == 1 else "", selector, view)
        if not isinstance(everywhere, Unknown):
            return everywhere, {}
        if len(namespaces) == 1 or not everywhere.forbidden:
            return [], dict.fromkeys(namespaces, everywhere)
        each = {namespace: self._existing(resource, namespace, selector, view) for namespace in namespaces}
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

    def _existing(self, resource: Resource, namespace: str, selector: Selector, view: View) -> Fact:
        """A kind whose CRD was deleted has no objects."""
        fact = self.collection(resource, namespace, selector, view=view)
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


def managed_part(live: Manifest) -> object:
    """All of a managed object but what controllers keep beside it: its status and their own annotations."""
    metadata = live["metadata"]
    entries = (entry for entry in metadata.get("managedFields") or () if entry.get("subresource") != "status")
    stated = [
        entry
        for entry in entries
        if is_our_apply(entry) or entry.get("manager", "").startswith(wellknown.BY_HAND)
    ]
    keys = {
        key[2:]
        for entry in stated
        for key in dig(entry, "fieldsV1", "f:metadata", "f:annotations", default=())
    }
    annotations = {key: value for key, value in annotations_of(live).items() if key in keys}
    return contents(live), annotations, metadata.get("finalizers"), metadata.get("ownerReferences")


def unknown(error: ApiError) -> Unknown:
    return Unknown(error.problems[0].message, forbidden=error.status == 403, not_served=error.status == 404)
