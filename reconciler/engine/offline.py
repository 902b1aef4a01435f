"""What can be said of a project with no cluster: its mistakes, and how it differs from a base."""

from dataclasses import replace
from typing import NamedTuple

from reconciler.core.memo import Memo
from reconciler.core.objects import ObjectRef, Resource
from reconciler.core.problems import Failure, Problem, in_order
from reconciler.core.state import State
from reconciler.engine.blame import blamed
from reconciler.engine.project import Project, collecting, load, load_leniently
from reconciler.engine.resolve import resolve_offline
from reconciler.engine.result import Level, Result, preview
from reconciler.engine.targets import name_at
from reconciler.kinds import traits_of
from reconciler.plan.change import Action, Change, describe_revision
from reconciler.plan.comparison import Comparison
from reconciler.plan.desired import Desired
from reconciler.plan.diff import diff
from reconciler.plan.fields import without
from reconciler.plan.guards import guarded
from reconciler.plan.ignore import ignored_paths, scaled_by
from reconciler.plan.inputs import DesiredState, Observation, Policy
from reconciler.plan.planner import make_plan
from reconciler.plan.reasons import created
from reconciler.plan.restart import restart_sources
from reconciler.source.snapshot import Snapshot
from reconciler.spec.settings import read_settings

_ANY_APPLYSET = "offline"


class Validation(NamedTuple):
    project: Project
    """Under the first target."""
    warnings: list[Problem]
    errors: list[Problem]


def validate(snapshot: Snapshot, target: str | None) -> Validation:
    """Without a `target`, every target is checked."""
    targets = [target]
    with collecting([]):
        targets = [target] if target else [*read_settings(snapshot.files).targets] or [None]
    projects, errors, memo = [], [], Memo()
    warnings: list[Problem] = []
    for each in targets:
        project, found = load_leniently(snapshot, each, memo)
        if found:
            # Built-in kinds count on their specs being whole; the manifests can still be checked.
            project.specs = []
        try:
            warnings += resolve_offline(project).resolution.warnings
        except Failure as error:
            # A document that did not load would look missing to whatever depends on it.
            found += [p for p in error.problems if not found or "declared twice" in p.message]
        if project.is_empty and not found:
            warnings.append(
                Problem("there are no documents under specs/", hint="`reconciler init` writes some")
            )
        projects.append(project)
        errors += found
    return Validation(projects[0], in_order(warnings), in_order(errors))


def compare(base: Snapshot, project: Project, policy: Policy) -> Result:
    """The plan from `base` to `project`, for a cluster that is in step with `base`."""
    earlier, old, warnings = _base(base, project)
    live = {
        ref: each.body | {"metadata": each.body["metadata"] | _as_stored(ref)}
        for ref, each in old.objects.items()
    }
    entries = {
        ref: Comparison(each, _resource(each), None, None).record(live[ref])
        for ref, each in old.objects.items()
    }
    state = State(entries, old.resolution.remember)
    new = resolve_offline(project, _ANY_APPLYSET, state)
    refs = {
        *old.objects,
        *new.objects,
        *(ref for each in new.objects.values() for ref in restart_sources(each)),
    }
    resources = {ref: _resource(each) for side in (old, new) for ref, each in side.objects.items()}
    autoscaled = {scaled_by(each.manifest) for each in new.objects.values()}
    observed = Observation({ref: live.get(ref) for ref in refs}, resources, autoscaled, warnings=warnings)
    policy = replace(
        policy, settings=project.settings.model_copy(update={"drift": "repair"}), applysets=(_ANY_APPLYSET,)
    )
    plan = make_plan(new, observed, state, policy)
    result = preview(
        project, guarded(plan.with_applies(lambda step: replace(step, verdict=_compared(step.object))))
    )
    result.level = Level.OFFLINE
    result.changes.sort(key=lambda change: () if change.ref in new.objects else change.ref)
    result.changes = [*map(_with_drain, result.changes), *_hanging_on_live_facts(earlier, old, project, new)]
    return blamed(result, base.revision)


def _as_stored(ref: ObjectRef) -> dict[str, str]:
    return {"uid": repr(ref), "resourceVersion": "1"}


def _resource(each: Desired) -> Resource:
    return Resource(each.manifest["apiVersion"], each.ref.kind, "")


def _compared(each: Comparison) -> Change:
    """With no server there are no defaults, so the two renderings are compared as they are."""
    wanted = each.desired
    if each.live is None:
        return created(each)
    sides = (
        without(side, (at for path in each.ignored for at in ignored_paths(None, side, path)))
        for side in (each.live, wanted.body)
    )
    changes = diff(*sides)
    return wanted.change(
        Action.UPDATE if changes else Action.UNCHANGED, each.cause or f"changed in {each.revision}", changes
    )


def _with_drain(change: Change) -> Change:
    drain = traits_of(change.ref.group_kind).drain if change.action is Action.DELETE else None
    return (
        replace(change, reason=f"{change.reason}; drained first if it has {drain.noun}s") if drain else change
    )


def _base(base: Snapshot, project: Project) -> tuple[Project, DesiredState, list[Problem]]:
    try:
        earlier = load(base, name_at(base, project.settings, project.target))
        return earlier, resolve_offline(earlier, _ANY_APPLYSET), []
    except Failure as error:
        # The change that mends a broken base, or adds a target, must still get a preview.
        warning = Problem(f"the base does not load, so everything shows as new: {error.problems[0]}")
        earlier = load(Snapshot({}), None)
        return earlier, resolve_offline(earlier, _ANY_APPLYSET), [warning] * bool(base.files)


def _hanging_on_live_facts(
    earlier: Project, old: DesiredState, project: Project, new: DesiredState
) -> list[Change]:
    """A changed spec whose objects only a cluster could name stands for them."""
    held = {part.owner: hold for side in (old, new) for part, hold in side.resolution.holds.items()}
    before, after = ({spec.key: spec for spec in side.specs} for side in (earlier, project))
    changes = []
    for key in sorted(held.keys() & (before.keys() | after.keys())):
        was, now = before.get(key), after.get(key)
        spec = after.get(key) or before[key]
        if not (was and now and was.document.body == now.document.body):
            verb = "changed" if was and now else "added" if now else "removed"
            ref = ObjectRef.of(spec.document.body)._replace(namespace=spec.namespace)
            reason = f"{verb} in {describe_revision(project.snapshot.revision)}; {held[key].reason}"
            source = str(spec.document.location)
            changes.append(
                Change(Action.UNDETERMINED, ref, spec.document.body["apiVersion"], source, reason, spec=key)
            )
    return changes
