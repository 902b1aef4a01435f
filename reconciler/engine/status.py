"""One row for each spec and each plain manifest: is it in step with git, and is it healthy?"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from reconciler.apps.app import App
from reconciler.apps.standing import standing_of, with_dependants
from reconciler.core.facts import Found
from reconciler.core.health import READY, Health, Status, worst
from reconciler.core.objects import Manifest, ObjectRef, format_time
from reconciler.core.problems import Problem, did_you_mean, failure
from reconciler.core.receipts import Receipt
from reconciler.core.state import AppRecord, Entry, Shard
from reconciler.core.text import count
from reconciler.engine.collecting import collect, sweeps_of
from reconciler.engine.planning import Request, plan_for
from reconciler.engine.result import Level, Result, result_of
from reconciler.engine.vigil import CLEANED_UP, assessor_of
from reconciler.health.rules import health_of
from reconciler.kinds.base import Observed, Spec, View
from reconciler.plan.change import Action
from reconciler.plan.model import Plan
from reconciler.plan.reasons import guess, rolled_back
from reconciler.plan.sealed import WHY, applied_as, is_named_in_full, is_untouched, unsure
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
    app: str

    @property
    def key(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class Sheet(NamedTuple):
    """Some rows of one app."""

    app: str
    rows: Callable[[], Sequence[Row]]
    key: Hashable = None
    """Where it has one, a sheet with an equal key has the same rows."""


def status(request: Request, most_explained: float = math.inf) -> tuple[Result, list[Sheet]]:
    """Past `most_explained` objects of dormant apps, no pods are read to say why one is not ready."""
    plan, reader, inventory = plan_for(request, looking=True), request.reader, request.inventory
    resolved, observed = plan.resolved, plan.observed
    project = request.project.with_apps(resolved.apps)
    compared = {*plan.parts, *plan.resting} - resolved.standing.keys()
    specs = [spec for spec in resolved.specs if spec.document.app in compared]
    extra = (query for kind, own in project.kinds(specs) for query in kind.needs_to_describe(own))
    facts = {
        **observed.facts,
        **reader.passive().facts(reader.discovery(), (q for q in extra if q not in observed.facts)),
    }
    kinds = {name: kind for kind, _ in project.kinds(specs) for name in kind.models}
    healths: dict[ObjectRef, Health] = {}
    for name, part in plan.parts.items():
        found = (part.observed.live[ref] for ref in {*part.objects, *part.state.entries})
        healths |= assessor_of(resolved.apps[name], reader).assess(
            live for live in found if isinstance(live, dict)
        )
    healths |= {
        ref: Health(Status.FAILED, why) for ref, each in plan.objects.items() if (why := rolled_back(each))
    }

    def assessed(live: Manifest) -> Health:
        return healths.get(ObjectRef.of(live)) or health_of(live)

    members: dict[str, list[ObjectStatus]] = defaultdict(list)
    plain, told = [], set[ObjectRef]()
    unnamed = {ref: real for part in plan.parts.values() for ref, real in applied_as(part).items()}
    for ref, desired in sorted(resolved.desired.objects.items()):
        if desired.hook or desired.app in resolved.standing:
            continue
        part = plan.parts[desired.app]
        if ref in unnamed:
            for real in (each for each in unnamed[ref] if each not in told):
                told.add(real)
                health = healths.get(real, Health(Status.MISSING, "not in the cluster"))
                member = ObjectStatus(real, health, is_untouched(part, real))
                plain.append(
                    Row(*real[1:], part.state.entries[real].source, View(health), [member], desired.app)
                )
            continue
        member = _object_status(part, ref, healths)
        for owner in desired.document.owners:
            members[owner].append(member)
        if not desired.document.owners:
            plain.append(
                Row(*ref[1:], str(desired.document.location), View(member.health), [member], desired.app)
            )
    parts = live_parts(resolved.ownership.state.entries, observed.live.get)
    sheets = [Sheet(name, partial(list, own)) for name, own in _by_app(plain).items()]
    for app in map(resolved.apps.__getitem__, sorted(plan.resting)):
        known, shard = request.vigil.healths(app, reader), inventory.state.shards.get(app.name, Shard())
        receipt, own, live = inventory.state.receipts[app.name], known.of, partial(request.vigil.live, app)
        if known.unready and (most_explained := most_explained - len(known.unready)) >= 0:
            own = {**own, **assessor_of(app, reader).assess(filter(None, map(live, known.unready)))}
        key = (known, app.label, app.location) if own is known.of else None
        sheets.append(Sheet(app.name, partial(_plain_rows, app, receipt, shard, own), key))
        if receipt.specs:
            healths |= own
            parts |= live_parts(shard, live)
            for owner, member in _members(receipt, shard, own):
                members[owner].append(member)

    def row(spec: Spec[Any]) -> Row:
        own = members[spec.key]
        view = View(_overall(own))
        if spec.kind in kinds:
            finding = resolved.desired.resolution.findings.get(spec.key)
            view = kinds[spec.kind].describe(
                spec, Observed(finding, facts, parts[spec.key], parts, view.health, observed.now, assessed)
            )
        return Row(
            spec.kind, spec.namespace, spec.name, str(spec.document.location), view, own, spec.document.app
        )

    standing = standing_of(
        resolved.apps, inventory.state, inventory.controls, plan.policy.only, observed.now, gated=plan.gated
    ) | dict(resolved.standing)
    ownership = replace(
        resolved.ownership, standing=with_dependants(resolved.apps, inventory.state, standing)
    )
    opening = result_of(
        project,
        replace(plan, resolved=replace(resolved, ownership=ownership)),
        Level.READ_ONLY,
        {name: {} for name in plan.parts},
    )
    for name in plan.parts.keys() - opening.standing.keys():
        history = inventory.state.apps.get(name, AppRecord()).history
        if (project.has_apps or plan.parts[name].desired.hooks) and history and history[0].result == "failed":
            hint = "`reconciler sync` tries again, and says why"
            opening.warnings.append(
                Problem(f"the last revision of {resolved.apps[name].label} failed", hint=hint, app=name)
            )
    of_specs = [Sheet(each.app, partial(list, [each])) for each in map(row, specs)]
    return opening, [*of_specs, *sorted(sheets, key=lambda each: each.app)]


def _by_app(rows: Iterable[Row]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row.app].append(row)
    return found


def _plain_rows(app: App, receipt: Receipt, shard: Shard, healths: Mapping[ObjectRef, Health]) -> list[Row]:
    """Of a dormant app, all of whose objects are in step."""
    return [
        Row(
            *ref[1:],
            receipt.placed(shard[ref].source, app.location),
            View(health),
            [ObjectStatus(ref, health, True)],
            app.name,
        )
        for ref, health in sorted(healths.items())
        if not shard[ref].owner
    ]


def _members(
    receipt: Receipt, shard: Shard, healths: Mapping[ObjectRef, Health]
) -> Iterator[tuple[str, ObjectStatus]]:
    """Each with every spec that it stems from."""
    chains = {each.key: (*each.owners, each.key) for each in receipt.specs}
    for ref, health in sorted(healths.items()):
        yield from ((owner, ObjectStatus(ref, health, True)) for owner in chains.get(shard[ref].owner, ()))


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


def with_garbage(request: Request, opening: Result, rows: list[Row]) -> list[Row]:
    """Adds what the specs would have deleted now. That takes lists, so it is for opened specs only."""
    project, reader, keys = opening.project, request.reader, {row.key for row in rows}
    sweeps = [sweep for sweep in sweeps_of(project, scheduled_too=True) if sweep.spec in keys]
    counted = collect(project, sweeps, reader.client, reader, request.control, dry_run=True)
    opening.warnings += counted.warnings + counted.errors
    details = {
        tally.sweep.spec: {
            "due": tally.due,
            "kept": tally.kept,
            "malformed": tally.malformed,
            "nextDue": tally.next_due and format_time(tally.next_due),
            "firstDue": [each._asdict() for each in tally.named],
        }
        for tally in counted.tallies
        if not tally.errors
    }
    return [
        replace(row, view=replace(row.view, details={**row.view.details, **details.get(row.key, {})}))
        for row in rows
    ]


def _object_status(plan: Plan, ref: ObjectRef, healths: Mapping[ObjectRef, Health]) -> ObjectStatus:
    each = plan.objects.get(ref)
    if (each is None or each.live is None) and not is_named_in_full(plan.desired.objects[ref].document):
        return ObjectStatus(ref, Health(Status.UNKNOWN, WHY), synced=False)
    if each is None:
        return ObjectStatus(ref, Health(Status.UNKNOWN, plan.decided[ref].reason), synced=False)
    if each.has_run:
        return ObjectStatus(ref, CLEANED_UP, synced=True)
    if each.live is None:
        return ObjectStatus(ref, Health(Status.MISSING, "not in the cluster"), synced=False)
    hidden = each.desired.document.hidden * plan.desired.is_sealed
    return ObjectStatus(
        ref, healths[ref], each.is_settled or unsure(guess(each), each, hidden).action is Action.UNCHANGED
    )


def _overall(members: list[ObjectStatus]) -> Health:
    health = worst(member.health for member in members)
    if health == READY:
        return Health(Status.READY, count(len(members), "object"))
    if len(members) > 1 and health.status is not Status.READY:
        ref = next(member.ref for member in members if member.health == health)
        return Health(health.status, f"{ref.kind}/{ref.name}: {health.message}")
    return health


def live_parts(
    entries: Mapping[ObjectRef, Entry], find: Callable[[ObjectRef], Found]
) -> dict[str, dict[str, list[Manifest]]]:
    """A part that has been made has a list, even once its objects are cleaned up."""
    parts: dict[str, dict[str, list[Manifest]]] = defaultdict(dict)
    for ref, entry in entries.items():
        if entry.owner and entry.uid:
            live = find(ref)
            parts[entry.owner].setdefault(entry.part, []).extend([live] if isinstance(live, dict) else [])
    return parts
