"""From specs and facts to the objects that should exist."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from reconciler.core import limits
from reconciler.core.facts import OFFLINE, Facts, Query
from reconciler.core.intent import Part
from reconciler.core.objects import CRD, ObjectRef, dig, group_of
from reconciler.core.problems import Failure, Problem, failure, raise_any
from reconciler.core.state import State
from reconciler.engine.project import Project, collecting, emitted_by, is_spec
from reconciler.kinds.base import Kind, Remembered, Rendering, Resolution
from reconciler.plan.desired import Desired, in_namespace, sendable
from reconciler.plan.order import Order, order
from reconciler.spec.builtin_kinds import IS_NAMESPACED
from reconciler.spec.documents import Document

Scopes = Callable[[tuple[str, str]], bool | None]
"""Whether a group and kind is namespaced, where that is known."""


@dataclass
class Desire:
    objects: dict[ObjectRef, Desired]
    order: Order
    resolution: Resolution
    """That of all kinds together; `remember` is by kind."""
    causes: Mapping[Part, str] = field(default_factory=dict)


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


def queries(project: Project, state: State) -> list[Query]:
    memory_of = _memories(state)
    return [query for kind, specs in project.kinds() for query in kind.needs(specs, memory_of(kind))]


def desire_offline(project: Project, applyset: str | None = None) -> Desire:
    return desire(
        project, dict.fromkeys(queries(project, State()), OFFLINE), State(), 0.0, lambda _: None, applyset
    )


def desire(
    project: Project, facts: Facts, state: State, now: float, scopes: Scopes, applyset: str | None
) -> Desire:
    """With an `applyset` the objects are as we send them, and without one as they were written."""
    memory_of = _memories(state)
    resolution = Resolution(remember=dict(state.memory))
    for kind, specs in project.kinds():
        resolution.absorb(kind.memory_key, kind.resolve(specs, facts, memory_of(kind), now))
    problems: list[Problem] = []
    project.renders.turn()
    try:
        documents = [
            *_plain_documents(project),
            *_rendered_documents(project, resolution.renderings, problems),
        ]
    finally:
        project.renderer.rest()
    objects = _identify(project, documents, scopes, applyset, problems)
    raise_any(problems)
    causes = {Part(each.spec.key, each.part): each.cause for each in resolution.renderings if each.cause}
    ordered = project.renders.get(
        tuple(objects.values()), lambda: order(objects, (s.key for s in project.specs))
    )
    return Desire(objects, ordered, resolution, causes)


_Placed = tuple[Document, Part, bool]


def _plain_documents(project: Project) -> Iterator[_Placed]:
    for document in project.manifests:
        yield document, Part(document.owners[-1] if document.owners else ""), False


def _rendered_documents(
    project: Project, renderings: list[Rendering], problems: list[Problem]
) -> Iterator[_Placed]:
    for rendering in renderings:
        spec = rendering.spec
        with collecting(problems):
            key = (spec, json.dumps(rendering.inputs))
            for document in project.renders.get(key, partial(emitted_by, project, spec, rendering.inputs)):
                if is_spec(document):
                    raise Failure(document.problem((), "the template of a built-in kind cannot emit specs"))
                yield document, Part(spec.key, rendering.part), rendering.run_once


def _identify(
    project: Project, documents: list[_Placed], scopes: Scopes, applyset: str | None, problems: list[Problem]
) -> dict[ObjectRef, Desired]:
    if len(documents) > limits.OBJECTS:
        raise failure(
            f"the project renders more than {limits.OBJECTS:,} objects", hint="split it into several"
        )
    defined = {
        (body["spec"]["group"], body["spec"]["names"]["kind"]): dig(body, "spec", "scope") != "Cluster"
        for body in (document.body for document, *_ in documents)
        if _group_kind(body) == CRD
    }
    objects: dict[ObjectRef, Desired] = {}
    for placed in documents:
        document = placed[0]
        group_kind = _group_kind(document.body)
        namespaced = defined.get(group_kind, scopes(group_kind))
        if namespaced is None:
            namespaced = IS_NAMESPACED.get(group_kind, True)
        namespace = (
            (document.body["metadata"].get("namespace") or project.settings.namespace) if namespaced else ""
        )
        desired = project.renders.get(
            (placed, namespace, applyset), partial(_desired, *placed, namespace, applyset)
        )
        if (first := objects.setdefault(desired.ref, desired)) is not desired:
            twice = f"{desired.ref} is declared twice: {_place(document)} and {_place(first.document)}"
            problems.append(Problem(twice, document.location, "remove or rename one"))
    return objects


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
