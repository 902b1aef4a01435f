"""From specs and facts to the objects that should exist."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reconciler.core import limits, wellknown
from reconciler.core.facts import OFFLINE, Facts, Query
from reconciler.core.intent import Hold, Part
from reconciler.core.objects import CRD, ObjectRef, dig, group_of, labels_of
from reconciler.core.problems import Failure, Problem, failure, raise_any
from reconciler.core.state import State
from reconciler.engine.project import Project, emitted_by, is_spec
from reconciler.kinds import PACKAGE_OF
from reconciler.kinds.base import Kind, Remembered, Rendering, Resolution
from reconciler.plan.desired import Desired, in_namespace, sendable
from reconciler.plan.inputs import DesiredState, Observation
from reconciler.plan.order import order
from reconciler.spec.builtin_kinds import IS_NAMESPACED
from reconciler.spec.documents import Document

Scopes = Callable[[tuple[str, str]], bool | None]
"""Whether a group and kind is namespaced, where that is known."""


@dataclass(frozen=True)
class Circumstances:
    """All that the desired state depends on beside the project."""

    state: State = field(default_factory=State)
    applysets: tuple[str, ...] = ()
    """Ours first. Without any, the objects are as they were written, and not as we send them."""
    may_release: bool = True
    facts: Facts | None = None
    """None where there is no cluster."""
    now: float = 0.0
    scopes: Scopes = lambda _: None


def _memories(state: State) -> Callable[[Kind], Remembered]:
    parts = defaultdict(set)
    for entry in state.entries.values():
        parts[entry.owner].add(entry.part)

    def of(kind: Kind) -> Remembered:
        own = {
            owner: frozenset(names)
            for owner, names in parts.items()
            if owner.partition("/")[0] in kind.models
        }
        return Remembered(state.memory.get(kind.memory_key, {}), own)

    return of


def queries(project: Project) -> list[Query]:
    return [query for kind, specs in project.kinds() for query in kind.needs(specs)]


def resolve_offline(
    project: Project, applyset: str | None = None, state: State | None = None
) -> DesiredState:
    return resolve(project, Circumstances(state or State(), (applyset,) if applyset else ()))


def resolve(project: Project, given: Circumstances) -> DesiredState:
    facts = dict.fromkeys(queries(project), OFFLINE) if given.facts is None else given.facts
    memory_of = _memories(given.state)
    resolution = Resolution(
        remember={k: v for k, v in given.state.memory.items() if k not in PACKAGE_OF.values()}
    )
    for kind, specs in project.kinds(given.applysets, given.may_release):
        resolution.absorb(kind.memory_key, kind.resolve(specs, facts, memory_of(kind), given.now))
    yielding = frozenset(Part(each.spec.key, each.part) for each in resolution.renderings if each.yields)
    problems: list[Problem] = []
    project.renders.turn()
    try:
        documents = [*_plain_documents(project), *_rendered_documents(project, resolution, problems)]
    finally:
        project.renderer.rest()
    objects, displaced = _one_each(_identify(project, documents, given), yielding, given.state, problems)
    raise_any(problems)
    objects = _without(objects, displaced, resolution)
    causes = {Part(each.spec.key, each.part): each.cause for each in resolution.renderings if each.cause}
    ordered = project.renders.get(
        tuple(objects.values()), lambda: order(objects, (s.key for s in project.specs))
    )
    return DesiredState(
        objects, ordered, resolution, causes, yielding, project.snapshot.revision, project.is_empty
    )


def yielded(
    desired: DesiredState, observed: Observation, state: State, applysets: tuple[str, ...], project: Project
) -> DesiredState:
    """Without the yielding parts that would have to adopt someone else's object."""
    taken = {
        each.part: f"{ref} exists already and is not ours"
        for ref, each in (desired.objects.items() if desired.yielding else ())
        if each.part in desired.yielding
        and isinstance(live := observed.live[ref], dict)
        and labels_of(live).get(wellknown.PART_OF) not in applysets
        and not ((entry := state.entries.get(ref)) and entry.uid == live["metadata"]["uid"])
    }
    if not taken:
        return desired
    objects = _without(dict(desired.objects), taken, desired.resolution)
    return replace(desired, objects=objects, order=order(objects, (spec.key for spec in project.specs)))


_Placed = tuple[Document, Part, bool]


def _plain_documents(project: Project) -> Iterator[_Placed]:
    for document in project.manifests:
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
    documents = emitted_by(project, rendering.spec, rendering.inputs)
    raise_any(
        each.problem((), "the template of a built-in kind cannot emit specs")
        for each in documents
        if is_spec(each)
    )
    return documents


def _identify(project: Project, documents: list[_Placed], given: Circumstances) -> Iterator[Desired]:
    if len(documents) > limits.OBJECTS:
        raise failure(
            f"the project renders more than {limits.OBJECTS:,} objects", hint="split it into several"
        )
    defined = defined_scopes(document for document, *_ in documents)
    applyset = next(iter(given.applysets), None)
    for placed in documents:
        body = placed[0].body
        group_kind = _group_kind(body)
        namespaced = defined.get(group_kind, given.scopes(group_kind))
        if namespaced is None:
            namespaced = IS_NAMESPACED.get(group_kind, True)
        namespace = (body["metadata"].get("namespace") or project.settings.namespace) if namespaced else ""
        yield project.renders.get(
            (placed, namespace, applyset), partial(_desired, *placed, namespace, applyset)
        )


def defined_scopes(documents: Iterable[Document]) -> dict[tuple[str, str], bool]:
    """For each kind that a CRD among them defines, whether it is namespaced."""
    return {
        (body["spec"]["group"], body["spec"]["names"]["kind"]): dig(body, "spec", "scope") != "Cluster"
        for body in (document.body for document in documents)
        if _group_kind(body) == CRD
    }


def _one_each(
    wanted: Iterable[Desired], yielding: frozenset[Part], state: State, problems: list[Problem]
) -> tuple[dict[ObjectRef, Desired], dict[Part, str]]:
    """The objects by identity, and the yielding parts that lost a name to another."""

    def precedence(each: Desired) -> int:
        if each.part not in yielding:
            return 0
        entry = state.entries.get(each.ref)
        return 1 if entry and (entry.owner, entry.part) == each.part else 2

    objects: dict[ObjectRef, Desired] = {}
    displaced = {}
    for each in sorted(wanted, key=precedence) if yielding else wanted:
        if (first := objects.setdefault(each.ref, each)) is each:
            continue
        if each.part in yielding:
            displaced[each.part] = f"{each.ref} is declared {_place(first.document)}"
        else:
            twice = f"{each.ref} is declared twice: {_place(each.document)} and {_place(first.document)}"
            problems.append(Problem(twice, each.document.location, "remove or rename one"))
    return objects, displaced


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
    )


def _group_kind(body: Any) -> tuple[str, str]:
    return group_of(body["apiVersion"]), body["kind"]


def _place(document: Document) -> str:
    return (
        f"by {document.owners[-1]} at {document.location}" if document.owners else f"at {document.location}"
    )
