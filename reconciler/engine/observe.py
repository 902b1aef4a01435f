"""Reads all that the planner needs to know of the cluster."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from reconciler.apps.allow import objection
from reconciler.apps.planning import Resolved
from reconciler.cluster.discovery import Discovery
from reconciler.cluster.holding import Holding
from reconciler.cluster.reader import Reader
from reconciler.core.facts import Fact, Facts, Found, Query, Unknown
from reconciler.core.objects import (
    Manifest,
    ObjectRef,
    Resource,
    dig,
    group_of,
    is_terminating,
    our_fields,
)
from reconciler.core.problems import Problem
from reconciler.core.receipts import ScaleTarget
from reconciler.core.selectors import EVERYTHING
from reconciler.core.state import Entry, State
from reconciler.core.text import count, some
from reconciler.engine.project import Project
from reconciler.engine.resolve import defined_scopes, queries
from reconciler.inventory.inventory import Inventory
from reconciler.kinds import traits_of
from reconciler.kinds.base import Spec
from reconciler.plan.desired import Desired
from reconciler.plan.ignore import HPA, REPLICAS, scaled_by
from reconciler.plan.inputs import Observation
from reconciler.plan.order import defined_kinds
from reconciler.plan.restart import restart_sources, version_of

_OF_AN_AUTOSCALER = ("name", "namespace", "uid", "resourceVersion", "ownerReferences")


def read_facts(project: Project, reader: Reader, state: State, specs: Sequence[Spec[Any]]) -> Facts:
    """What only the specs of apps with an account ask for is read as that account, if it is theirs."""
    discovery, readers = reader.discovery(), dict.fromkeys(queries(project, specs), reader)
    accounts = {
        spec: account
        for spec in specs
        if (app := project.apps.get(spec.document.app)) and (account := app.account)
    }
    ours = {*queries(project, [spec for spec in specs if spec not in accounts])} if accounts else ()
    for spec, account in accounts.items():
        theirs = reader.acting_as(account)
        readers |= {
            query: theirs
            for query in queries(project, [spec])
            if query not in ours and not query.is_about_the_cluster
        }
    if any(query.unless_recorded for query in readers):
        recorded = {part.owner for shard in state.shards.values() for part in shard.parts}
        readers = {query: each for query, each in readers.items() if query.unless_recorded not in recorded}
    refused = _outside_allow(project, specs, discovery)
    facts: dict[Query, Fact] = dict(refused)
    for each in {*readers.values()}:
        facts |= each.facts(discovery, (q for q in readers if readers[q] is each and q not in refused))
    for query, fact in facts.items():
        group_kind = group_of(query.api_version), query.kind
        unserved = isinstance(fact, Unknown) and fact.not_served and not discovery.preferred(group_kind)
        # A kind whose CRD arrives with this very pass has no objects yet.
        if unserved and group_kind in defined_scopes(project.manifests):
            facts[query] = []
    return facts


def _outside_allow(
    project: Project, specs: Sequence[Spec[Any]], discovery: Discovery
) -> dict[Query, Unknown]:
    """Offline, a cluster-wide custom kind passes for a namespaced one. What others may read stays."""
    refused: dict[Query, Unknown] = {}
    askers = set()
    for spec in specs:
        if (app := project.apps.get(spec.document.app)) and app.allow:
            for query in queries(project, [spec]):
                group_kind = group_of(query.api_version), query.kind
                is_wide = not query.is_about_the_cluster and discovery.is_namespaced(group_kind) is False
                if is_wide and (why := objection(app.allow, group_kind, "")):
                    refused[query] = Unknown(why, forbidden=True)
                    askers.add(spec)
    for query in queries(project, [spec for spec in specs if spec not in askers]) if refused else ():
        refused.pop(query, None)
    return refused


def observe(
    resolved: Resolved, inventory: Inventory, reader: Reader, now: float
) -> dict[str | None, Observation]:
    """By the account that reads it, our own first."""
    apps, everything, recorded = resolved.apps, resolved.desired.objects, resolved.ownership.state.entries
    objects: dict[str | None, dict[ObjectRef, Desired]] = {
        account: {} for account in (None, *(app.account for app in apps.values()))
    }
    entries: dict[str | None, dict[ObjectRef, Entry]] = {account: {} for account in objects}
    for ref, each in everything.items():
        objects[apps[each.app].account][ref] = each
    for ref, entry in recorded.items():
        if (judge := everything[ref].app if ref in everything else resolved.judge_of(entry)) is not None:
            entries[apps[judge].account][ref] = entry
    crds, observed, dormant = defined_kinds(everything.values()), {}, resolved.dormant
    in_use = {None, *(app.account for name, app in apps.items() if name not in dormant)}
    for account in filter(in_use.__contains__, objects):
        resting = [name for name in dormant.resting if apps[name].account == account]
        own, also = reader.acting_as(account), dormant.listed.get(account, {})
        live, resources, uncounted, labelled = _read(
            objects[account], entries[account], crds, inventory.applysets, own, also
        )
        scaled = set[ScaleTarget | None]().union(*(dormant.receipts[name].scales for name in resting))
        autoscaled = _autoscaled(objects[account], entries[account], live, own, scaled)
        strays = (
            item
            for holding in labelled
            for ref in holding.beside(inventory.state)
            if ref not in recorded and ref not in everything and (item := holding.get(ref))
        )
        warnings = inventory.warnings(live) + _unrecorded(strays) if account is None else []
        observed[account] = Observation(live, resources, autoscaled, uncounted, resolved.facts, now, warnings)
    return observed


def _read(
    objects: Mapping[ObjectRef, Desired],
    entries: Mapping[ObjectRef, Entry],
    crds: Mapping[tuple[str, str], Desired],
    applysets: tuple[str, ...],
    reader: Reader,
    also: Mapping[Resource, Collection[str]],
) -> tuple[dict[ObjectRef, Found], dict[ObjectRef, Resource], dict[ObjectRef, Unknown], list[Holding]]:
    discovery = reader.discovery()
    live: dict[ObjectRef, Found] = {}
    resources: dict[ObjectRef, Resource] = {}
    wanted: dict[Resource, list[ObjectRef]] = defaultdict(list)
    for ref, writable, readable in _places(objects, entries, crds, discovery):
        resources |= {ref: writable} if isinstance(writable, Resource) else {}
        if isinstance(readable, Resource):
            wanted[readable].append(ref)
        else:
            live[ref] = readable
    members = reader.members(applysets, wanted, also)
    live |= members.objects
    sources = {ref for each in objects.values() for ref in restart_sources(each)}
    live |= read_sources(sources - live.keys(), reader)
    uncounted = _count_users(entries.keys() - objects.keys(), live, reader, discovery)
    return live, resources, uncounted, members.labelled


def read_sources(refs: Iterable[ObjectRef], reader: Reader) -> dict[ObjectRef, Found]:
    """What workloads restart on."""
    asked = {Query("v1", ref.kind, ref.namespace, name=ref.name, view=_source_version): ref for ref in refs}
    return {
        asked[query]: fact if isinstance(fact, Unknown) else next(iter(fact), None)
        for query, fact in reader.facts(reader.discovery(), asked).items()
    }


def _source_version(source: Manifest) -> str:
    return version_of(ObjectRef.of(source), source)


def _places(
    objects: Mapping[ObjectRef, Desired],
    entries: Mapping[ObjectRef, Entry],
    crds: Mapping[tuple[str, str], Desired],
    discovery: Discovery,
) -> Iterator[tuple[ObjectRef, Resource | Unknown, Resource | Unknown | None]]:
    """Where to write each object and where to read it; None where it cannot exist yet."""
    for ref, desired in objects.items():
        api_version = desired.manifest["apiVersion"]
        served, crd = discovery.find(api_version, ref.kind), crds.get(ref.group_kind)
        if isinstance(served, Unknown) and served.not_served and crd and _serves(crd, api_version):
            plural = crd.manifest["spec"]["names"]["plural"]
            yield (
                ref,
                Resource(api_version, ref.kind, plural, bool(ref.namespace)),
                discovery.preferred(ref.group_kind),
            )
        else:
            yield ref, served, served
    for ref in entries.keys() - objects.keys():
        served = discovery.find(entries[ref].api_version, ref.kind)
        if isinstance(served, Unknown) and served.not_served:
            # Even a kind that discovery lacks is asked for: only a 404 says that the object is gone.
            served = discovery.preferred(ref.group_kind) or entries[ref].resource(ref)
        yield ref, served, served


def _serves(crd: Desired, api_version: str) -> bool:
    return any(
        dig(each, "name") == api_version.partition("/")[2] for each in crd.manifest["spec"]["versions"]
    )


def _count_users(
    dropped: Iterable[ObjectRef], live: dict[ObjectRef, Found], reader: Reader, discovery: Discovery
) -> dict[ObjectRef, Unknown]:
    """Counts them into `live`, and returns the objects for which that fails."""
    asked = {
        drain.users(ref): (ref, drain, found)
        for ref in dropped
        if (drain := traits_of(ref.group_kind).drain) and isinstance(found := live[ref], dict)
    }
    uncounted = {}
    for query, users in reader.facts(discovery, asked).items():
        ref, drain, found = asked[query]
        if not isinstance(users, Unknown):
            live[ref] = drain.recounted(found, users)
        elif not users.not_served or discovery.preferred((ref.group, query.kind)):
            uncounted[ref] = Unknown(f"its {query.kind}s cannot be read, and may be in use: {users.why}")
    return uncounted


def _autoscaled(
    objects: Mapping[ObjectRef, Desired],
    entries: Mapping[ObjectRef, Entry],
    live: Mapping[ObjectRef, Found],
    reader: Reader,
    of_dormant: set[ScaleTarget | None],
) -> set[ScaleTarget | None]:
    """What the project's autoscalers scale, and what other people's in the cluster do."""
    scaled = of_dormant | {scaled_by(each.manifest) for each in objects.values()}
    at_stake = [
        ref
        for ref, each in objects.items()
        if ref[1:] not in scaled
        and isinstance(found := live[ref], dict)
        and (dig(each.manifest, *REPLICAS) is not None or dig(found, *REPLICAS) is not None)
    ]
    theirs, unreadable = scaled_by_others({ref.namespace for ref in at_stake}, entries.__contains__, reader)
    return (
        scaled
        | theirs
        | {ref[1:] for ref in at_stake if ref.namespace in unreadable and _was_scaled(live[ref])}
    )


def scaled_by_others(
    namespaces: Collection[str], is_recorded: Callable[[ObjectRef], bool], reader: Reader
) -> tuple[set[ScaleTarget], set[str]]:
    """And those of the namespaces in which that cannot be read."""
    if not (namespaces and (resource := reader.discovery().preferred(HPA))):
        return set(), set()
    listing = reader.across(resource, namespaces, EVERYTHING, scaled_by, _what_it_scales)
    theirs = (each for part in listing for each in part.items() if not _is_ours(each, is_recorded))
    unreadable = (
        () if listing.is_whole else (each for each in namespaces if isinstance(listing.of(each), Unknown))
    )
    return {target for each in theirs if (target := scaled_by(each))}, {*unreadable}


def _what_it_scales(autoscaler: Manifest) -> Manifest:
    metadata = {key: value for key, value in autoscaler["metadata"].items() if key in _OF_AN_AUTOSCALER}
    spec = {"scaleTargetRef": dig(autoscaler, "spec", "scaleTargetRef")}
    return {
        "apiVersion": autoscaler["apiVersion"],
        "kind": autoscaler["kind"],
        "metadata": metadata,
        "spec": spec,
    }


def _is_ours(autoscaler: Manifest, is_recorded: Callable[[ObjectRef], bool]) -> bool:
    """Also one that an operator made for an autoscaler of ours, and which goes with that."""
    ref = ObjectRef.of(autoscaler)
    owners = (
        ObjectRef(group_of(each["apiVersion"]), each["kind"], ref.namespace, each["name"])
        for each in dig(autoscaler, "metadata", "ownerReferences", default=())
    )
    return is_recorded(ref) or any(is_recorded(each) and traits_of(each.group_kind).scales for each in owners)


def _was_scaled(live: Found) -> bool:
    """Without the right to list autoscalers, a controller's use of /scale has to stand for one."""
    entries: Iterable[Manifest] = dig(live, "metadata", "managedFields", default=[])
    return any(
        each.get("subresource") == "scale" and not each["manager"].startswith("kubectl") for each in entries
    )


def _unrecorded(labelled: Iterable[Manifest]) -> list[Problem]:
    refs = sorted(ObjectRef.of(item) for item in labelled if our_fields(item) and not is_terminating(item))
    message = f"{count(len(refs), 'object')} made by this project but not in its inventory: {some(refs)}"
    hint = "nothing unrecorded is ever pruned; delete them by hand, or commit them again"
    return [Problem(message, hint=hint)] if refs else []
