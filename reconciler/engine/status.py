"""One row for each spec and each plain manifest: is it in step with git, and is it healthy?"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reconciler.cluster.reader import Reader
from reconciler.core.health import READY, Health, Status, worst
from reconciler.core.objects import Manifest, ObjectRef
from reconciler.core.problems import did_you_mean, failure
from reconciler.core.text import count
from reconciler.engine.survey import Survey
from reconciler.health.assessor import Assessor
from reconciler.health.rules import health_of
from reconciler.kinds import health_rule
from reconciler.kinds.base import Observed, Spec, View
from reconciler.plan.change import Action
from reconciler.plan.rollback import rolled_back
from reconciler.spec.references import Reference


@dataclass(frozen=True)
class ObjectStatus:
    ref: ObjectRef
    health: Health
    synced: bool


@dataclass(frozen=True)
class Row:
    kind: str
    namespace: str
    name: str
    source: str
    view: View
    objects: list[ObjectStatus]

    @property
    def key(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


def assessor_for(found: Survey, reader: Reader) -> Assessor:
    return Assessor(reader, found.discovery, found.project.settings.health, health_rule)


def status(found: Survey, reader: Reader) -> list[Row]:
    project = found.project
    extra = (query for kind, specs in project.kinds() for query in kind.needs_to_describe(specs))
    facts = {
        **found.facts,
        **reader.facts(found.discovery, (query for query in extra if query not in found.facts)),
    }
    kinds = {name: kind for kind, _ in project.kinds() for name in kind.models}
    healths = assessor_for(found, reader).assess(
        live for ref, live in found.live.items() if isinstance(live, dict) and _is_ours(found, ref)
    )
    for ref, candidate in found.candidates.items():
        if why := rolled_back(candidate):
            healths[ref] = Health(Status.FAILED, why)

    def assessed(live: Manifest) -> Health:
        return healths.get(ObjectRef.of(live)) or health_of(live)

    members: dict[str, list[ObjectStatus]] = defaultdict(list)
    plain = []
    for ref, desired in sorted(found.desire.objects.items()):
        member = _object_status(found, ref, healths)
        for owner in desired.document.owners:
            members[owner].append(member)
        if not desired.document.owners:
            plain.append(Row(*ref[1:], str(desired.document.location), View(member.health), [member]))
    parts = _live_parts(found)

    def row(spec: Spec[Any]) -> Row:
        own = members[spec.key]
        view = View(_overall(own))
        if spec.kind in kinds:
            finding = found.desire.resolution.findings.get(spec.key)
            view = kinds[spec.kind].describe(
                spec, Observed(finding, facts, parts[spec.key], parts, view.health, found.now, assessed)
            )
        return Row(spec.kind, spec.namespace, spec.name, str(spec.document.location), view, own)

    return [*map(row, project.specs), *plain]


def select(rows: list[Row], wanted: Reference) -> list[Row]:
    """Without a namespace, `wanted` names those of any."""
    kind, name = wanted.kind.casefold(), wanted.name.casefold()
    chosen = [
        row
        for row in rows
        if (row.kind.casefold(), row.name.casefold()) == (kind, name)
        and wanted.namespace in ("", row.namespace)
    ]
    if not chosen:
        hint = did_you_mean(str(wanted), (row.key for row in rows[:2000]), "`reconciler status` lists them")
        raise failure(f"the project has no {wanted}", hint=hint)
    return chosen


def _is_ours(found: Survey, ref: ObjectRef) -> bool:
    return ref in found.candidates or ref in found.state.entries


def _object_status(found: Survey, ref: ObjectRef, healths: Mapping[ObjectRef, Health]) -> ObjectStatus:
    candidate = found.candidates.get(ref)
    if candidate is None:
        return ObjectStatus(ref, Health(Status.UNKNOWN, found.decided[ref].reason), synced=False)
    if candidate.has_run():
        return ObjectStatus(ref, Health(Status.READY, "completed and cleaned up"), synced=True)
    if candidate.live is None:
        return ObjectStatus(ref, Health(Status.MISSING, "not in the cluster"), synced=False)
    synced = candidate.is_settled or candidate.guess().action is Action.UNCHANGED
    return ObjectStatus(ref, healths[ref], synced)


def _overall(members: list[ObjectStatus]) -> Health:
    health = worst(member.health for member in members)
    if health == READY:
        return Health(Status.READY, count(len(members), "object"))
    if len(members) > 1 and health.status is not Status.READY:
        ref = next(member.ref for member in members if member.health == health)
        return Health(health.status, f"{ref.kind}/{ref.name}: {health.message}")
    return health


def _live_parts(found: Survey) -> Mapping[str, dict[str, list[Manifest]]]:
    """A part that has been made has a list, even once its objects are cleaned up."""
    parts: dict[str, dict[str, list[Manifest]]] = defaultdict(dict)
    for ref, entry in found.state.entries.items():
        if entry.owner and entry.uid:
            live = found.live.get(ref)
            parts[entry.owner].setdefault(entry.part, []).extend([live] if isinstance(live, dict) else [])
    return parts
