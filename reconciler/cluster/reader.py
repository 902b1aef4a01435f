"""Reads live objects with requests that grow with kinds and pages, not with objects."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from copy import copy
from itertools import islice
from typing import NamedTuple, Self

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery, discover
from reconciler.cluster.errors import ApiError
from reconciler.cluster.holding import Holding, Listed, Listing
from reconciler.cluster.informer import Keep, packed
from reconciler.cluster.parallel import side_by_side
from reconciler.core import wellknown
from reconciler.core.facts import Fact, Found, Query, Unknown, View, contents
from reconciler.core.objects import CRD, Manifest, ObjectRef, Resource, annotations_of, dig, is_our_apply
from reconciler.core.selectors import Selector, requirement

# Up to this many objects of a kind are fetched one by one; past it, a list says which exist.
_FEW = 4


class Live(NamedTuple):
    objects: dict[ObjectRef, Found]
    """Every object asked for. None is a certain absence."""
    labelled: list[Holding]
    """All of those kinds that carries the project's label."""


class Scope(NamedTuple):
    """Names a collection, as one account sees it."""

    resource: Resource
    namespace: str
    selector: Selector
    name: str
    account: str | None
    keep: Keep


class Reader:
    """For one command: it asks the server every time. `run` has a subclass that answers from informers."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._discovery: Discovery | None = None
        self._account: str | None = None
        self._lists: dict[Scope, Holding | Unknown] | None = None

    def discovery(self) -> Discovery:
        self._discovery = self._discovery or discover(self.client.transport)
        return self._discovery

    def passive(self) -> "Reader":
        """For what decides no write, so that a change in it starts no pass."""
        return self

    def confirming(self, deletes: bool) -> "Reader | None":
        """The reader to plan with again, where what this one has said may be out of date."""
        return None

    def for_one_plan(self) -> Self:
        """It lists nothing twice."""
        self.discovery()
        reader = copy(self)
        reader._lists = {}
        return reader

    def collection(
        self, resource: Resource, namespace: str, selector: Selector, name: str = "", view: View = contents
    ) -> Fact:
        found = self.holding(resource, namespace, selector, name, view, trimmed)
        if isinstance(found, Unknown):
            return found
        return [each for each in found.items() if not namespace or each["metadata"]["namespace"] == namespace]

    def holding(
        self, resource: Resource, namespace: str, selector: Selector, name: str, view: View, keep: Keep
    ) -> Holding | Unknown:
        """It may cover other namespaces too. `keep` gives the form that will do, if it is held for long."""
        lists = {} if self._lists is None else self._lists
        scope = Scope(resource, namespace, selector, name, self._account, keep)
        if isinstance(wider := lists.get(scope._replace(namespace="")), Listed):
            return wider
        if scope not in lists:
            try:
                lists[scope] = Listed(self.client.list(resource, namespace, selector, name=name).items)
            except ApiError as error:
                lists[scope] = unknown(error)
        return lists[scope]

    def learn(
        self, resource: Resource, ref: ObjectRef, now: Manifest | None, deleted: Manifest | None = None
    ) -> None:
        """Hears of our own write."""
        if ref.group_kind == CRD or ref.kind == "APIService":
            self._discovery = None

    def invalidate(self) -> None:
        """Forgets all that no informer keeps current."""
        self._discovery = None

    def acting_as(self, account: str | None) -> Self:
        if account is None:
            return self
        reader = copy(self)
        reader.client, reader._account = self.client.acting_as(account), account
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

    def members(
        self,
        applysets: tuple[str, ...],
        wanted: Mapping[Resource, Collection[ObjectRef]],
        also: Mapping[Resource, Collection[str]] = {},
    ) -> Live:
        """The objects `wanted`, whether or not they carry the label of one of the `applysets`.

        The listings `also` cover those kinds and namespaces.
        """
        places = {resource: {*namespaces} for resource, namespaces in also.items()}
        for resource, refs in wanted.items():
            places.setdefault(resource, set()).update(ref.namespace for ref in refs)
        listings = self.labelled(applysets, places)
        objects = {ref: listings[resource].find(ref) for resource, refs in wanted.items() for ref in refs}
        objects |= self.outsiders(
            {resource: [ref for ref in refs if objects[ref] is None] for resource, refs in wanted.items()}
        )
        return Live(objects, [part for each in listings.values() for part in each])

    def labelled(
        self, applysets: tuple[str, ...], places: Mapping[Resource, Collection[str]]
    ) -> dict[Resource, Listing]:
        label = Selector((requirement(wellknown.PART_OF, "In", *applysets),))
        return dict(
            side_by_side(
                self.client,
                lambda place: (place[0], self.across(*place, label, managed_part, packed)),
                places.items(),
            )
        )

    def across(
        self, resource: Resource, namespaces: Collection[str], selector: Selector, view: View, keep: Keep
    ) -> Listing:
        """What matches in those namespaces, and maybe beyond."""

        def existing(namespace: str) -> Holding | Unknown:
            found = self.holding(resource, namespace, selector, "", view, keep)
            # A kind whose CRD was deleted has no objects.
            return Listed() if isinstance(found, Unknown) and found.not_served else found

        everywhere = existing(next(iter(namespaces)) if len(namespaces) == 1 else "")
        if len(namespaces) > 1 and isinstance(everywhere, Unknown) and everywhere.forbidden:
            return Listing(None, {namespace: existing(namespace) for namespace in sorted(namespaces)})
        return Listing(everywhere)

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

    def _possibly_present(
        self, resource: Resource, refs: list[ObjectRef]
    ) -> list[tuple[Resource, ObjectRef]]:
        """Other people's objects are listed only while that takes fewer requests than the next way."""
        namespaces = {ref.namespace for ref in refs}
        ways = (
            ([""], min(len(namespaces), len(refs) // _FEW)),
            (sorted(namespaces), max(len(namespaces), len(refs) // _FEW)),
        )
        for scopes, most_pages in ways[len(namespaces) == 1 :] if len(refs) > _FEW else ():
            pages = (
                page for each in scopes for page in self.client.pages(resource, each, metadata_only=True)
            )
            present, asked, left = set(), {*refs}, len(scopes)
            with suppress(ApiError):
                for page in islice(pages, most_pages if left <= most_pages else 0):
                    present |= asked.intersection(map(ObjectRef.of, page.items))
                    if not (left := left - page.is_last):
                        return [(resource, ref) for ref in refs if ref in present]
        return [(resource, ref) for ref in refs]


def trimmed(live: Manifest) -> Manifest:
    """Without the bulk that no decision reads of someone else's object: its fields' owners and last copy."""
    metadata = {**live["metadata"]}
    if entries := metadata.get("managedFields"):
        metadata["managedFields"] = [
            each if is_our_apply(each) else each | {"fieldsV1": None} for each in entries
        ]
    if wellknown.LAST_APPLIED in (annotations := annotations_of(live)):
        metadata["annotations"] = {**annotations, wellknown.LAST_APPLIED: ""}
    return live | {"metadata": metadata}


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
