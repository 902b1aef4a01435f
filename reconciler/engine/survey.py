"""Everything that a pass knows before it asks the server about any single object."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from reconciler.cluster.discovery import Discovery
from reconciler.cluster.reader import Found, Reader
from reconciler.core import wellknown
from reconciler.core.facts import Facts, Query, Unknown
from reconciler.core.objects import (
    SECRET,
    Manifest,
    ObjectRef,
    Resource,
    dig,
    group_of,
    is_terminating,
    labels_of,
    our_fields,
)
from reconciler.core.problems import Problem
from reconciler.core.selectors import EVERYTHING
from reconciler.core.state import State
from reconciler.core.text import count, some
from reconciler.engine.project import Project
from reconciler.engine.resolve import Circumstances, Desire, defined_scopes, desire, queries
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Action, Change, describe_revision
from reconciler.plan.desired import Desired
from reconciler.plan.drain import FLEET, recounted, servers_of
from reconciler.plan.ignore import REPLICAS, pointers_for, scaled_by
from reconciler.plan.order import defined_kinds
from reconciler.plan.prune import PruneRules, Pruning, plan_pruning
from reconciler.plan.restart import make_stamp, read_stamp, restart_sources, stamp_path, version_of

_AUTOSCALERS = ("autoscaling", "HorizontalPodAutoscaler")


@dataclass
class Survey:
    project: Project
    state: State
    applysets: tuple[str, ...]
    """Ours, then that of a project that we are taking over."""
    discovery: Discovery
    facts: Facts
    now: float
    desire: Desire
    live: dict[ObjectRef, Found] = field(default_factory=dict)
    resources: dict[ObjectRef, Resource] = field(default_factory=dict)
    candidates: dict[ObjectRef, Candidate] = field(default_factory=dict)
    decided: dict[ObjectRef, Change] = field(default_factory=dict)
    """Desired objects that cannot be candidates: unreadable, unserved or someone else's."""
    drift_left: list[Change] = field(default_factory=list)
    pruning: Pruning = field(default_factory=Pruning)
    warnings: list[Problem] = field(default_factory=list)

    @cached_property
    def restart_sources(self) -> set[ObjectRef]:
        return {ref for each in self.desire.objects.values() for ref in restart_sources(each)}

    def restamp(self, candidate: Candidate, newer: Mapping[ObjectRef, str]) -> Candidate:
        """The candidate with the stamp of its `restart-on` sources, of which some have `newer` versions."""
        sources = restart_sources(candidate.desired)
        if not sources:
            return candidate
        current = read_stamp(dig(candidate.live, *stamp_path(candidate.ref), default=""))
        versions = {}
        for ref in sources:
            found = self.live[ref]
            known = current.get(str(ref), "unknown") if isinstance(found, Unknown) else version_of(ref, found)
            versions[ref] = newer.get(ref, known)
        stamp = make_stamp(versions)
        return candidate if stamp == candidate.stamp else replace(candidate, stamp=stamp)


def survey(
    project: Project, reader: Reader, state: State, applysets: tuple[str, ...], now: float, may_release: bool
) -> Survey:
    discovery = reader.discovery()
    facts = _facts(project, reader, discovery)

    def is_namespaced(group_kind: tuple[str, str]) -> bool | None:
        resource = discovery.preferred(group_kind)
        return resource and resource.namespaced

    wanted = desire(project, Circumstances(state, applysets, may_release, facts, now, is_namespaced))
    found = Survey(project, state, applysets, discovery, facts, now, wanted)
    _observe(found, reader)
    _yield_to_strangers(found)
    uncounted = _count_players(found, reader)
    _pair(found, _autoscaled(found, reader))
    rules = PruneRules(
        project.settings.prune,
        applysets,
        project.settings.state_namespace,
        describe_revision(project.snapshot.revision),
        wanted.resolution.holds,
        wanted.resolution.removals,
        uncounted,
    )
    found.pruning = plan_pruning(state.entries, wanted.objects, found.live, found.resources, rules)
    return found


def _facts(project: Project, reader: Reader, discovery: Discovery) -> Facts:
    facts = reader.facts(discovery, queries(project))
    for query, fact in facts.items():
        group_kind = group_of(query.api_version), query.kind
        unserved = isinstance(fact, Unknown) and fact.not_served and not discovery.preferred(group_kind)
        # A kind whose CRD arrives with this very pass has no objects yet.
        if unserved and group_kind in defined_scopes(project.manifests):
            facts[query] = []
    return facts


def _yield_to_strangers(found: Survey) -> None:
    wanted = found.desire
    taken = {
        each.part: f"{ref} exists already and is not ours"
        for ref, each in (wanted.objects.items() if wanted.yielding else ())
        if each.part in wanted.yielding
        and isinstance(live := found.live[ref], dict)
        and labels_of(live).get(wellknown.PART_OF) not in found.applysets
        and not ((entry := found.state.entries.get(ref)) and entry.uid == live["metadata"]["uid"])
    }
    if taken:
        wanted.give_way(taken, found.project)


def _count_players(found: Survey, reader: Reader) -> dict[ObjectRef, str]:
    """Returns why, for each object whose use cannot be told."""
    dropped = (
        ref for ref in found.state.entries if ref.group_kind == FLEET and ref not in found.desire.objects
    )
    asked = {servers_of(ref): (ref, live) for ref in dropped if isinstance(live := found.live[ref], dict)}
    uncounted = {}
    for query, servers in reader.facts(found.discovery, asked).items():
        ref, fleet = asked[query]
        if not isinstance(servers, Unknown):
            found.live[ref] = recounted(fleet, servers)
        elif not servers.not_served or found.discovery.preferred((ref.group, query.kind)):
            uncounted[ref] = f"its {query.kind}s cannot be read, and may be in use: {servers.why}"
    return uncounted


def _observe(found: Survey, reader: Reader) -> None:
    wanted: dict[Resource, list[ObjectRef]] = defaultdict(list)
    for ref, readable in _places(found):
        if isinstance(readable, Resource):
            wanted[readable].append(ref)
        else:
            found.live[ref] = readable
    live = reader.members(found.applysets, wanted)
    found.live |= live.objects
    if strangers := sorted(
        ObjectRef.of(item) for item in live.unasked if our_fields(item) and not is_terminating(item)
    ):
        found.warnings.append(
            Problem(
                f"{count(len(strangers), 'object')} made by this project but not in its inventory: "
                + some(strangers),
                hint="nothing unrecorded is ever pruned; delete them by hand, or commit them again",
            )
        )
    sources = found.restart_sources - found.live.keys()
    asked = {Query("v1", ref.kind, ref.namespace, name=ref.name): ref for ref in sources}
    for query, fact in reader.facts(found.discovery, asked).items():
        found.live[asked[query]] = fact if isinstance(fact, Unknown) else next(iter(fact), None)


def _places(found: Survey) -> Iterator[tuple[ObjectRef, Resource | Unknown | None]]:
    """Where to read each object, or None where it cannot exist yet. Notes where to write it."""
    discovery, objects = found.discovery, found.desire.objects
    crds = defined_kinds(objects.values())
    for ref, desired in objects.items():
        api_version = desired.manifest["apiVersion"]
        served = discovery.find(api_version, ref.kind)
        if isinstance(served, Resource):
            found.resources[ref] = served
            yield ref, served
        elif served.not_served and (crd := crds.get(ref.group_kind)) and _serves(crd, api_version):
            plural = crd.manifest["spec"]["names"]["plural"]
            found.resources[ref] = Resource(api_version, ref.kind, plural, bool(ref.namespace))
            yield ref, discovery.preferred(ref.group_kind)
        else:
            yield ref, served
    for ref in found.state.entries.keys() - objects.keys():
        entry = found.state.entries[ref]
        served = discovery.find(entry.api_version, ref.kind)
        if isinstance(served, Unknown) and served.not_served:
            # Even a kind that discovery lacks is asked for: only a 404 says that the object is gone.
            served = discovery.preferred(ref.group_kind) or entry.resource(ref)
        if isinstance(served, Resource):
            found.resources[ref] = served
        yield ref, served


def _serves(crd: Desired, api_version: str) -> bool:
    return any(
        dig(each, "name") == api_version.partition("/")[2] for each in crd.manifest["spec"]["versions"]
    )


def _autoscaled(found: Survey, reader: Reader) -> set[tuple[str, str, str] | None]:
    """What the project's autoscalers scale, and what other people's in the cluster do."""
    objects = found.desire.objects
    scaled = {scaled_by(each.manifest) for each in objects.values()}
    at_stake = [
        ref
        for ref, each in objects.items()
        if ref[1:] not in scaled
        and isinstance(live := found.live[ref], dict)
        and (dig(each.manifest, *REPLICAS) is not None or dig(live, *REPLICAS) is not None)
    ]
    resource = found.discovery.preferred(_AUTOSCALERS)
    if at_stake and resource:
        autoscalers, unreadable = reader.across(resource, at_stake, EVERYTHING)
        scaled |= {scaled_by(each) for each in autoscalers if ObjectRef.of(each) not in found.state.entries}
        scaled |= {
            ref[1:] for ref in at_stake if ref.namespace in unreadable and _was_scaled(found.live[ref])
        }
    return scaled


def _was_scaled(live: Found) -> bool:
    """Without the right to list autoscalers, a controller's use of /scale has to stand for one."""
    entries: Iterable[Manifest] = dig(live, "metadata", "managedFields", default=[])
    return any(
        each.get("subresource") == "scale" and not each["manager"].startswith("kubectl") for each in entries
    )


def _pair(found: Survey, autoscaled: set[tuple[str, str, str] | None]) -> None:
    project = found.project
    revision = describe_revision(project.snapshot.revision)
    for ref, desired in found.desire.objects.items():
        live = found.live[ref]
        if isinstance(live, Unknown):
            action = Action.UNDETERMINED if live.forbidden and ref.group_kind == SECRET else Action.FAILED
            reason, _, hint = live.why.partition("; ")
            found.decided[ref] = replace(desired.change(action, reason), hint=hint)
            continue
        ignored = pointers_for(ref, project.settings.ignore) + ((REPLICAS,) if ref[1:] in autoscaled else ())
        cause = found.desire.causes.get(desired.part, "")
        entry = found.state.entries.get(ref)
        # What no event has touched keeps its candidate, and with it the verdict of the last pass.
        version = (live["metadata"]["uid"], live["metadata"]["resourceVersion"]) if live else None
        make = partial(Candidate, desired, found.resources[ref], live, entry, ignored, revision, cause)
        candidate = found.restamp(
            project.renders.get((desired, version, entry, ignored, revision, cause), make), {}
        )
        if obstacle := candidate.obstacle(found.applysets):
            found.decided[ref] = obstacle
            continue
        found.candidates[ref] = candidate
        for source_ref in restart_sources(desired):
            if isinstance(unreadable := found.live[source_ref], Unknown):
                message = f"{ref}: {wellknown.RESTART_ON} cannot see {source_ref}: {unreadable.why}"
                found.warnings.append(Problem(message, desired.document.location))
