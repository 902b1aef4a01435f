"""The JSON of results. Its fields are public: add to them, and never rename or remove one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from reconciler.core.health import Health, worst
from reconciler.core.memo import Memo
from reconciler.core.objects import format_time
from reconciler.core.problems import Problem
from reconciler.core.sweep import Tally
from reconciler.plan.change import Action, Change
from reconciler.report.apps import app_results, label_of
from reconciler.report.redact import Redactor

if TYPE_CHECKING:
    from reconciler.cluster.throttle import Traffic
    from reconciler.engine.offline import Validation
    from reconciler.engine.project import Project
    from reconciler.engine.result import Result
    from reconciler.engine.status import Row, Sheet

Json = dict[str, Any]
VERSION = 1


def heading(project: Project | None) -> Json:
    revision = project.snapshot.revision if project else None
    return {
        "version": VERSION,
        "project": project.settings.name if project else None,
        "target": project.target if project else None,
        "revision": revision.commit if revision else None,
        "dirty": bool(revision and revision.dirty),
    }


def remarks(
    warnings: Iterable[Problem], errors: Iterable[Problem], redactor: Redactor, project: Project | None = None
) -> Json:
    """`problems` says the same as `errors`, in fields. Without a `project`, the root has no name."""
    errors = list(errors)
    problems = [
        {
            "file": each.location and each.location.file,
            "line": each.location and each.location.line,
            "message": redactor.text(each.message),
            "hint": redactor.text(each.hint),
            "app": label_of(project, each.app) if project and each.app is not None else each.app or None,
        }
        for each in errors
    ]
    return {
        "warnings": [redactor.text(str(each)) for each in warnings],
        "errors": [redactor.text(str(each)) for each in errors],
        "problems": problems,
    }


def failure_document(problems: Iterable[Problem], project: Project | None = None) -> Json:
    """For a command that got no result. It has the shape of a plan, so one reader serves both."""
    empty = {"summary": dict.fromkeys(map(str, Action), 0), "changes": []}
    return heading(project) | empty | remarks((), problems, Redactor(), project)


def validation_document(validation: Validation) -> Json:
    project = validation.project
    return {
        **heading(project),
        "valid": not validation.errors,
        "specs": len(project.specs),
        "manifests": sum(not document.owners for document in project.manifests),
        **remarks(validation.warnings, validation.errors, Redactor(), project),
    }


def traffic_document(traffic: Traffic) -> Json:
    return {
        "requests": traffic.requests,
        "throttled": traffic.throttled,
        "secondsWaited": round(traffic.waited, 2),
    }


def result_document(result: Result) -> Json:
    redactor = Redactor(result.secrets)
    changed = {change.spec for change in result.changes}
    counts = Counter(change.action for change in result.changes) + Counter(
        {Action.UNCHANGED: result.unchanged.total()}
    )
    return {
        **heading(result.project),
        "level": result.level.value,
        "refused": result.refused,
        "summary": {action.value: counts[action] for action in Action},
        "changes": [_change(change, redactor, result.project) for change in result.changes],
        "apps": app_results(result, redactor),
        "notes": [
            {"spec": note.spec, "text": redactor.text(note.text)}
            for note in result.notes
            if not note.standing or note.spec in changed
        ],
        "driftLeft": [_change(change, redactor, result.project) for change in result.drift_left],
        "waiting": [
            {"object": str(ref), "reason": redactor.text(why)} for ref, why in result.waiting.items()
        ],
        "releases": redactor.data(result.releases),
        "gc": [_tally(tally) for tally in result.tallies],
        "traffic": traffic_document(result.traffic),
        **remarks(result.warnings, result.problems, redactor, result.project),
    }


def _tally(tally: Tally) -> Json:
    return {
        "policy": tally.sweep.spec,
        "kind": tally.sweep.kind,
        "dryRun": tally.dry_run,
        "due": tally.due,
        "deleted": tally.deleted,
        "held": tally.held,
        "kept": tally.kept,
        "requests": tally.collection_requests + tally.single_requests,
        "collectionRequests": tally.collection_requests,
        "limited": tally.limited,
        "malformed": tally.malformed,
        "nextDue": format_time(tally.next_due) if tally.next_due else None,
        "objects": [
            {"kind": tally.sweep.kind, "namespace": namespace or None, "name": name, "reason": why}
            for namespace, name, why in sorted(tally.named)
        ],
    }


def _change(change: Change, redactor: Redactor, project: Project) -> Json:
    ref = change.ref
    return {
        "action": change.action.value,
        "apiVersion": change.api_version,
        "kind": ref.kind,
        "namespace": ref.namespace or None,
        "name": ref.name,
        "source": change.source,
        "spec": change.spec or None,
        "app": label_of(project, change.app),
        "reason": redactor.text(change.reason),
        "drift": change.drift,
        "diff": [redactor.field(ref, each, change.hidden) for each in change.diff],
    }


class _Told(NamedTuple):
    """A sheet of the status."""

    rows: list[Json]
    synced: bool
    health: Health


def status_document(
    opening: Result, sheets: Sequence[Sheet], chosen: Sequence[Row] | None = None, memo: Memo | None = None
) -> Json:
    """An app is judged by all of its rows, even where only the `chosen` ones are listed."""
    project, redactor = opening.project, Redactor(opening.secrets)

    def listed(rows: Iterable[Row]) -> list[Json]:
        return [_row(row, redactor) | {"app": label_of(project, row.app)} for row in rows]

    def tell(sheet: Sheet) -> _Told:
        rows = sheet.rows()
        synced = all(member.synced for row in rows for member in row.objects)
        return _Told(listed(rows), synced, worst(row.view.health for row in rows))

    specs, own = list[Json](), defaultdict[str | None, list[_Told]](list)
    for sheet in sheets:
        told = memo.get(sheet.key, partial(tell, sheet)) if memo and sheet.key else tell(sheet)
        specs += told.rows
        own[label_of(project, sheet.app)] += [told] * bool(told.rows)
    return {
        **heading(project),
        "specs": listed(chosen) if chosen else specs,
        "apps": [app | _judged(app, own[app["name"]]) for app in app_results(opening, redactor)],
        **remarks(opening.warnings, opening.errors, redactor, project),
    }


def _judged(app: Json, sheets: Sequence[_Told]) -> Json:
    """Nothing is known of an app that was not compared with the cluster."""
    if not sheets and (app["errors"] or app["state"] == "leftOut"):
        return {"synced": None, "health": None}
    return {
        # The rows of one that does not load are those of its last applied version.
        "synced": app["state"] != "broken" and all(each.synced for each in sheets),
        "health": worst(each.health for each in sheets).status.value,
    }


def _row(row: Row, redactor: Redactor) -> Json:
    return {
        "kind": row.kind,
        "namespace": row.namespace or None,
        "name": row.name,
        "source": row.source,
        "synced": all(member.synced for member in row.objects),
        "health": row.view.health.status.value,
        "phase": row.view.phase or None,
        "summary": redactor.text(row.view.health.message),
        "details": {name: redactor.data(detail) for name, detail in row.view.details.items()},
        "objects": [
            {
                "object": str(member.ref),
                "synced": member.synced,
                "health": member.health.status.value,
                "message": redactor.text(member.health.message),
            }
            for member in row.objects
        ],
    }


def has_apps(document: Json) -> bool:
    """Beside the root, in any target."""
    return any(len(each.get("apps", ())) > 1 for each in document.get("targets", [document]))


def by_app(items: Iterable[Json]) -> defaultdict[str | None, list[Json]]:
    found = defaultdict(list)
    for item in items:
        found[item["app"]].append(item)
    return found


def identity_of(item: Json) -> str:
    return "/".join(filter(None, (item["kind"], item["namespace"], item["name"])))
