"""From specs and facts to the objects that should exist. An app that is at fault is set aside."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reconciler.apps.allow import object_violations, objection
from reconciler.apps.app import App, Contents, Halt, Standing
from reconciler.apps.dormancy import (
    Dormant,
    mentioned_by,
    rouse,
    stirred_by_kinds,
    stirred_by_objects,
    without_their_namespaces,
)
from reconciler.apps.ownership import Ownership
from reconciler.apps.planning import Resolved
from reconciler.apps.standing import standing_of, with_dependants
from reconciler.core import limits, wellknown
from reconciler.core.controls import Controls
from reconciler.core.facts import OFFLINE, Facts, Found, Query
from reconciler.core.intent import Hold, Part
from reconciler.core.objects import CRD, ObjectRef, annotations_of, dig, group_of, labels_of
from reconciler.core.problems import Failure, Problem, failure, raise_any
from reconciler.core.state import State
from reconciler.engine.documents import emitted_by, is_spec, variables
from reconciler.engine.project import Project
from reconciler.engine.specs import specs_in_effect
from reconciler.engine.trust import changes_to_signers
from reconciler.kinds import PACKAGE_OF
from reconciler.kinds.base import Kind, Remembered, Rendering, Resolution, Spec
from reconciler.plan.desired import Desired, in_namespace, sendable
from reconciler.plan.inputs import DesiredState
from reconciler.plan.order import Order, order
from reconciler.source.snapshot import Place
from reconciler.spec.builtin_kinds import IS_NAMESPACED
from reconciler.spec.documents import Document
from reconciler.spec.hooks import hook_of

Scopes = Callable[[tuple[str, str]], bool | None]
"""Whether a group and kind is namespaced, where that is known."""


@dataclass(frozen=True)
class Inputs:
    """All that the desired state depends on beside the project."""

    state: State = field(default_factory=State)
    standing: Mapping[str, Standing] = field(default_factory=dict)
    applysets: tuple[str, ...] = ()
    """Ours first. Without any, the objects are as they were written, and not as we send them."""
    may_release: bool = True
    facts: Callable[[Sequence[Spec[Any]]], Facts] | None = None
    """None where there is no cluster."""
    now: float = 0.0
    scopes: Scopes = lambda _: None
    waits: bool = False
    """Whether `dependsOn` holds an app back."""
    reruns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    dormant: Dormant = field(default_factory=Dormant)
    """Their entries are not in `state`."""


def _memories(given: Inputs) -> Callable[[Kind], Remembered]:
    parts, made, state, reruns = defaultdict(set), set(), given.state, given.reruns
    for shard in (*state.shards.values(), *given.dormant.shards.values()):
        for part, is_made in shard.parts.items():
            parts[part.owner].add(part.name)
            made.update([part] * is_made)

    def of(kind: Kind) -> Remembered:
        own = {
            owner: frozenset(names)
            for owner, names in parts.items()
            if owner.partition("/")[0] in kind.models
        }
        return Remembered(state.memory.get(kind.memory_key, {}), own, made, reruns)

    return of


def queries(project: Project, specs: Sequence[Spec[Any]] | None = None) -> list[Query]:
    return [query for kind, members in project.kinds(specs) for query in kind.needs(members)]


def resolve_offline(project: Project, applyset: str | None = None, state: State | None = None) -> Resolved:
    """Every app that loads is rendered, whatever it would wait for."""
    standing = standing_of(project.apps, State(), Controls(), None, 0.0)
    broken = {name: each._replace(halt=Halt.BROKEN) for name, each in standing.items() if each.problems}
    return resolve(project, Inputs(state or State(), broken, (applyset,) if applyset else ()))


def resolve(project: Project, given: Inputs) -> Resolved:
    """Raises only where the root is the one app, or where no single app is at fault."""
    project.renders.turn()
    standing, unusable = dict(given.standing), set[str]()
    while True:
        standing = with_dependants(project.apps, given.state, standing, waits=given.waits)
        try:
            return _resolve(project, replace(given, standing=standing), unusable)
        except Failure as error:
            faulty = defaultdict(list)
            for problem in error.problems:
                faulty[problem.app].append(problem)
            if not project.has_apps or None in faulty or faulty.keys() <= unusable:
                raise
            for name in filter(lambda name: name is not None, faulty):
                if name in standing or name not in project.apps:
                    unusable.add(str(name))
                else:
                    standing[str(name)] = Standing(Halt.BROKEN, "it has errors", tuple(faulty[name]))
        finally:
            project.renderer.rest()


def _resolve(project: Project, given: Inputs, unusable: Collection[str]) -> Resolved:
    """The stored specs of `unusable` apps no longer fit the rest, and are left out."""
    dormant = given.dormant
    if dormant.standing != given.standing:
        dormant = replace(dormant, standing=given.standing)
    awake = [app for name, app in project.apps.items() if name not in dormant]
    active = [app for app in awake if app.name not in given.standing]
    definers = {app.name for app in awake if not (app.allow and objection(app.allow, CRD, ""))}
    defined = defined_scopes(each for app in awake if app.name in definers for each in app.manifests)

    def folder_id(path: str) -> str:
        return Contents(files=project.snapshot.folder(Place(path)).files if path else {}).file_ids

    def identify(placed: Iterable[_Placed]) -> Iterator[Desired]:
        return _identify(project, placed, given, defined)

    ownership = Ownership(
        project.apps, given.standing, given.state, lambda app: identify(_plain_documents(app)), folder_id
    )
    try:
        specs, kept, shared, unapplied = specs_in_effect(project, ownership, unusable)
        facts = dict.fromkeys(queries(project, specs), OFFLINE) if given.facts is None else given.facts(specs)
        resolution = _decided(project, given, specs, facts, unapplied)
    except Failure:
        # A shell's spec cannot say on which line a mistake is.
        rouse(name for name, receipt in dormant.receipts.items() if receipt.specs)
        raise
    rouse(stirred_by_kinds(dormant, resolution) | ({kept[key].app for key in shared} & dormant.names))
    applied = {app.name for app in active}
    resolution.renderings = [
        each for each in resolution.renderings if each.spec.document.app in applied or each.spec.key in shared
    ]
    yielding = frozenset(Part(each.spec.key, each.part) for each in resolution.renderings if each.yields)
    problems: list[Problem] = []
    documents = [
        *(each for app in active for each in _plain_documents(app)),
        *_rendered_documents(project, resolution, problems),
    ]
    if len(documents) + sum(dormant.receipts[name].objects for name in dormant.resting) > limits.OBJECTS:
        raise failure(
            f"the project renders more than {limits.OBJECTS:,} objects", hint="split it into several"
        )
    defined |= defined_scopes(
        document for document, *_ in documents if document.owners and document.app in definers
    )
    wanted = list(identify(documents))
    # This comes first, so that what an app may not have is never disputed with it.
    raise_any(
        problem
        for each in wanted
        if project.apps[each.app].allow
        for problem in object_violations(project.apps[each.app], each)
    )
    raise_any(changes_to_signers(wanted, project.loader.surroundings))
    owed = wanted
    if dormant.names:
        owed, keys = without_their_namespaces(dormant, project.apps, wanted), {spec.key for spec in specs}
        rouse(stirred_by_objects(dormant, project.apps, given.standing, owed, given.state.entries, keys))
    objects, displaced = ownership.one_each(owed, yielding, problems)
    raise_any(problems)
    objects = _without(objects, displaced, resolution)
    causes = {Part(each.spec.key, each.part): each.cause for each in resolution.renderings if each.cause}
    try:
        ordered = project.renders.get(
            (_order, *objects.values(), *given.standing), lambda: _order(objects, specs, ownership)
        )
    except Failure:
        # It may name what a dormant app declares and has no entry for.
        rouse(dormant.tied_to({key for each in objects.values() for key in mentioned_by(each)}))
        raise
    desired = DesiredState(objects, ordered, resolution, causes, yielding, project.snapshot.revision)
    return Resolved(desired, ownership, specs, kept, shared, facts, wanted, dormant)


def _decided(
    project: Project, given: Inputs, specs: Sequence[Spec[Any]], facts: Facts, unapplied: Collection[str]
) -> Resolution:
    memory_of = _memories(given)
    resolution = Resolution(
        remember={k: v for k, v in given.state.memory.items() if k not in PACKAGE_OF.values()}
    )
    for kind, members in project.kinds(specs, given.applysets, given.may_release, unapplied):
        resolution.absorb(kind.memory_key, kind.resolve(members, facts, memory_of(kind), given.now))
    return resolution


def _order(objects: Mapping[ObjectRef, Desired], specs: Iterable[Spec[Any]], ownership: Ownership) -> Order:
    """`depends-on` may also name what an app that is not being applied has in the cluster."""
    entries = ownership.state.entries.items() if ownership.standing else ()
    there = (
        name for ref, entry in entries if entry.app in ownership.standing for name in (str(ref), entry.owner)
    )
    return order(objects, (*(spec.key for spec in specs), *there))


def without_taken(
    resolved: Resolved, live: Mapping[ObjectRef, Found], applysets: tuple[str, ...]
) -> Resolved:
    """Without the parts that only a live claim asks for, where they would have to adopt someone else's
    object.
    """
    desired, state = resolved.desired, resolved.ownership.state
    taken = {
        each.part: f"{ref} exists already and is not ours"
        for ref, each in (desired.objects.items() if desired.yielding else ())
        if each.part in desired.yielding
        and isinstance(found := live[ref], dict)
        and labels_of(found).get(wellknown.PART_OF) not in applysets
        and not ((entry := state.entries.get(ref)) and entry.uid == found["metadata"]["uid"])
    }
    if not taken:
        return resolved
    objects = _without(dict(desired.objects), taken, desired.resolution)
    return replace(
        resolved,
        desired=replace(desired, objects=objects, order=_order(objects, resolved.specs, resolved.ownership)),
    )


_Placed = tuple[Document, Part, bool]


def _plain_documents(app: App) -> Iterator[_Placed]:
    for document in app.manifests:
        yield document, Part(document.owners[-1] if document.owners else ""), False


def _rendered_documents(
    project: Project, resolution: Resolution, problems: list[Problem]
) -> Iterator[_Placed]:
    for rendering in resolution.renderings:
        part = Part(rendering.spec.key, rendering.part)
        try:
            key = (rendering.spec, json.dumps(rendering.inputs))
            documents = project.renders.get(key, partial(_render, project, rendering))
        except Failure as error:
            if rendering.yields:
                _without({}, {part: error.problems[0].message}, resolution)
            else:
                problems += error.problems
        else:
            yield from ((document, part, rendering.run_once) for document in documents)


def _render(project: Project, rendering: Rendering) -> list[Document]:
    spec = rendering.spec
    app = project.apps[spec.document.app]
    inputs = variables(app.settings, project.target, spec) | dict(rendering.inputs)
    with project.renderer_of(app) as renderer:
        documents = emitted_by(renderer, spec, inputs)
    raise_any(
        each.problem((), "the template of a built-in kind cannot emit specs")
        for each in documents
        if is_spec(each)
    )
    return documents


def _identify(
    project: Project, documents: Iterable[_Placed], given: Inputs, defined: Mapping[tuple[str, str], bool]
) -> Iterator[Desired]:
    applyset = next(iter(given.applysets), None)
    for placed in documents:
        body, app = placed[0].body, project.apps[placed[0].app]
        group_kind = _group_kind(body)
        scopes = [defined.get(group_kind), given.scopes(group_kind), IS_NAMESPACED.get(group_kind)]
        # A CRD in git must not make a cluster-wide kind pass for a namespaced one.
        namespaced = next(
            (each for each in (reversed(scopes) if app.allow else scopes) if each is not None), True
        )
        namespace = (body["metadata"].get("namespace") or app.settings.namespace) if namespaced else ""
        each = project.renders.get(
            (placed, namespace, applyset), partial(_desired, *placed, namespace, applyset)
        )
        entry = given.state.entries.get(each.ref) if each.hook else None
        if entry and not entry.hook and wellknown.HOOK not in annotations_of(body):
            # It was applied as an ordinary object, and stays one.
            each = project.renders.get(each, partial(replace, each, hook=None))
        yield each


def defined_scopes(documents: Iterable[Document]) -> dict[tuple[str, str], bool]:
    """For each kind that a CRD among them defines, whether it is namespaced."""
    return {
        (body["spec"]["group"], body["spec"]["names"]["kind"]): dig(body, "spec", "scope") != "Cluster"
        for body in (document.body for document in documents)
        if _group_kind(body) == CRD
    }


def _without(
    objects: dict[ObjectRef, Desired], reasons: Mapping[Part, str], resolution: Resolution
) -> dict[ObjectRef, Desired]:
    for part, reason in reasons.items():
        resolution.holds[part] = Hold(reason, undetermined=False)
        resolution.warnings.append(Problem(f"{part.owner}: {part.name} is ignored: {reason}"))
    return {ref: each for ref, each in objects.items() if each.part not in reasons} if reasons else objects


def _desired(document: Document, part: Part, run_once: bool, namespace: str, applyset: str | None) -> Desired:
    manifest = in_namespace(document.body, namespace)
    return Desired(
        ObjectRef.of(manifest),
        sendable(manifest, applyset) if applyset else manifest,
        document,
        part,
        run_once,
        hook_of(manifest),
    )


def _group_kind(body: Any) -> tuple[str, str]:
    return group_of(body["apiVersion"]), body["kind"]
