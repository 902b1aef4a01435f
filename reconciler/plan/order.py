"""The order in which objects are applied. Deletion goes the other way."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from reconciler.core import wellknown
from reconciler.core.objects import CRD, JOB, NAMESPACE, ObjectRef, annotations_of
from reconciler.core.problems import Failure, Problem, did_you_mean, raise_any
from reconciler.plan.desired import Desired
from reconciler.plan.restart import restart_sources
from reconciler.spec.builtin_kinds import IS_NAMESPACED
from reconciler.spec.hooks import wave_of
from reconciler.spec.references import parse_references

_CONFIGURATION = frozenset(
    ("ClusterRole", "ConfigMap", "LimitRange", "NetworkPolicy", "PersistentVolume", "ResourceQuota", "Role")
) | {"ResourceClaimTemplate", "ServiceAccount"}
# A binding needs its role unless we may `bind`, and a token Secret needs its ServiceAccount.
_AFTER_CONFIGURATION = frozenset(("ClusterRoleBinding", "RoleBinding", "Secret", "Service"))
_INTERCEPTORS = ("admissionregistration.k8s.io", "apiregistration.k8s.io")
_DEPENDS_ON = ("metadata", "annotations", wellknown.DEPENDS_ON)
_MOST_TO_SUGGEST_FROM = 2000
BEFORE_ALL_WAVES = -(10**10)
"""Of a Namespace or a CRD that names no wave."""


class Stage(IntEnum):
    DEFINITIONS = 0
    CONFIGURATION = 1
    BINDINGS = 2
    WORKLOADS = 3
    INTERCEPTORS = 4


def stage_of(ref: ObjectRef) -> Stage:
    return _stage_of_kind(ref.group, ref.kind)


@lru_cache(maxsize=1024)
def _stage_of_kind(group: str, kind: str) -> Stage:
    if (group, kind) in (NAMESPACE, CRD):
        return Stage.DEFINITIONS
    if kind in _CONFIGURATION or kind.endswith("Class"):
        return Stage.CONFIGURATION
    if kind in _AFTER_CONFIGURATION:
        return Stage.BINDINGS
    return Stage.INTERCEPTORS if group in _INTERCEPTORS else Stage.WORKLOADS


@dataclass(frozen=True)
class Order:
    levels: list[list[ObjectRef]]
    """Nothing in a level needs anything in the same or a later one."""
    needs: Mapping[ObjectRef, list[ObjectRef]]
    waves: Mapping[ObjectRef, int] = field(default_factory=dict)
    """Of those that are not in wave 0."""
    awaited_jobs: Mapping[ObjectRef, list[ObjectRef]] = field(default_factory=dict)
    """The Jobs that `depends-on` names, each with those that name it."""


def defined_kinds(objects: Iterable[Desired]) -> dict[tuple[str, str], Desired]:
    """The CRDs among `objects`, by the group and kind that each defines."""
    crds = (each for each in objects if each.ref.group_kind == CRD)
    return {(crd.manifest["spec"]["group"], crd.manifest["spec"]["names"]["kind"]): crd for crd in crds}


def order(objects: Mapping[ObjectRef, Desired], specs: Iterable[str]) -> Order:
    """`depends-on` may name an object, or one of the `specs` to mean all that it renders."""
    stated = _stated_needs(objects, specs)
    crds = defined_kinds(objects.values())
    needs = {}
    homes = {name: ObjectRef(*NAMESPACE, "", name) for name in {ref.namespace for ref in objects}}
    for ref, each in objects.items():
        crd = crds.get(ref.group_kind)
        implied = [homes[ref.namespace], *([crd.ref] if crd else []), *restart_sources(each)]
        needs[ref] = stated.get(ref, []) + [need for need in implied if need in objects]
    waves = {ref: wave for ref, each in objects.items() if (wave := wave_of(each.manifest)) is not None}
    if waves:
        waves = {ref: BEFORE_ALL_WAVES for ref in objects if stage_of(ref) is Stage.DEFINITIONS} | waves
    try:
        in_order = TopologicalSorter(needs).static_order() if stated else sorted(objects, key=stage_of)
        ranks: dict[ObjectRef, tuple[int, int, int]] = {}
        for ref in in_order:
            rank = waves.get(ref, 0), int(stage_of(ref)), 0
            for need in needs[ref]:
                wave, stage, depth = ranks[need]
                rank = max(rank, (wave, stage, depth + 1))
            ranks[ref] = rank
    except CycleError as error:
        cycle = error.args[1][::-1]
        first = objects[next(ref for ref in cycle if ref in stated)]
        raise Failure(
            first.document.problem(_DEPENDS_ON, f"a cycle: {' needs '.join(map(str, cycle))}")
        ) from None
    levels = defaultdict(list)
    for ref in sorted(objects):
        levels[ranks[ref]].append(ref)
    jobs = defaultdict(list)
    for ref, named in stated.items():
        for job in (need for need in named if need.group_kind == JOB):
            jobs[job].append(ref)
    waves = {ref: rank[0] for ref, rank in ranks.items() if rank[0]}
    return Order([levels[rank] for rank in sorted(levels)], needs, waves, dict(jobs))


def _stated_needs(
    objects: Mapping[ObjectRef, Desired], specs: Iterable[str]
) -> dict[ObjectRef, list[ObjectRef]]:
    stating = [each for each in objects.values() if annotations_of(each.manifest).get(wellknown.DEPENDS_ON)]
    if not stating:
        return {}
    meanings: dict[str, list[ObjectRef]] = {spec.casefold(): [] for spec in specs}
    for ref, each in objects.items():
        # With no cluster, a custom kind that names no namespace may be cluster-wide.
        unscoped = ref.group_kind not in IS_NAMESPACED and not each.document.body["metadata"].get("namespace")
        for name in {str(ref), *each.document.owners, *([f"{ref.kind}/{ref.name}"] * unscoped)}:
            meanings.setdefault(name.casefold(), []).append(ref)
    needs: dict[ObjectRef, list[ObjectRef]] = {}
    problems: list[Problem] = []
    for each in stating:
        for reference in parse_references(annotations_of(each.manifest)[wellknown.DEPENDS_ON]):
            key = next((key for key in reference.keys(each.ref.namespace) if key in meanings), None)
            if key is None:
                known = map(str, list(objects)[:_MOST_TO_SUGGEST_FROM] if len(problems) < 10 else ())
                hint = did_you_mean(str(reference), known, "it must be committed here too")
                problems.append(
                    each.document.problem(_DEPENDS_ON, f"{reference} is not in this project", hint)
                )
            else:
                needs.setdefault(each.ref, []).extend(meanings[key])
    raise_any(problems)
    return needs
