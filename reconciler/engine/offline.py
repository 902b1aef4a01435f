"""What can be said of a project with no cluster: its mistakes, and how it differs from a base."""

from typing import NamedTuple

from reconciler.core.intent import EVERY_PART, Part
from reconciler.core.memo import Memo
from reconciler.core.objects import ObjectRef, is_kept
from reconciler.core.problems import Failure, Problem, in_order
from reconciler.core.state import Entry, State
from reconciler.engine.blame import blamed
from reconciler.engine.project import Project, collecting, load, load_leniently
from reconciler.engine.resolve import Desire, resolve_offline
from reconciler.engine.result import Level, Result
from reconciler.engine.targets import name_at
from reconciler.plan.change import Action, Change, describe_revision
from reconciler.plan.desired import Desired
from reconciler.plan.diff import diff
from reconciler.plan.drain import FLEET
from reconciler.plan.fields import without
from reconciler.plan.ignore import REPLICAS, ignored_paths, pointers_for, scaled_by
from reconciler.plan.prune import protected, refusal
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


def compare(
    base: Snapshot, project: Project, *, prune: bool = True, allow_mass_delete: bool = False
) -> Result:
    """The plan from `base` to `project`, for a cluster that is in step with `base`."""
    result = Result(project, Level.OFFLINE)
    earlier, old = _base(base, project, result)
    entries = {
        ref: Entry("", "", owner=each.part.owner, part=each.part.name) for ref, each in old.objects.items()
    }
    new = resolve_offline(project, _ANY_APPLYSET, State(entries, old.resolution.remember))
    result.notes, result.warnings = new.resolution.notes, result.warnings + new.resolution.warnings
    result.saw(each.manifest for side in (old, new) for each in side.objects.values())
    revision = describe_revision(project.snapshot.revision)
    autoscaled = {scaled_by(each.manifest) for each in new.objects.values()}
    for ref in (ref for level in new.order.levels for ref in level):
        after = new.objects[ref]
        cause = new.causes.get(after.part)
        if ref not in old.objects:
            result.add([after.change(Action.CREATE, cause or f"added in {revision}", after.contents())])
            continue
        pointers = pointers_for(ref, project.settings.ignore) + ((REPLICAS,) if ref[1:] in autoscaled else ())
        changes = diff(
            *(
                without(
                    side.manifest, (p for each in pointers for p in ignored_paths(None, side.manifest, each))
                )
                for side in (old.objects[ref], after)
            )
        )
        result.add(
            [
                after.change(
                    Action.UPDATE if changes else Action.UNCHANGED, cause or f"changed in {revision}", changes
                )
            ]
        )
    for ref in sorted(old.objects.keys() - new.objects.keys()) if prune else ():
        result.add(_dropped(old.objects[ref], new, project, result))
    result.add(_hanging_on_live_facts(earlier, old, project, new))
    doomed = [change.ref for change in result.changes if change.action is Action.DELETE]
    problem = refusal(doomed, project.settings.prune, source_is_empty=project.is_empty)
    if problem and not allow_mass_delete:
        result.errors.append(problem)
        result.refused = True
    return blamed(result, base.revision)


def _base(base: Snapshot, project: Project, result: Result) -> tuple[Project, Desire]:
    try:
        earlier = load(base, name_at(base, project.settings, project.target))
        return earlier, resolve_offline(earlier, _ANY_APPLYSET)
    except Failure as error:
        # The change that mends a broken base, or adds a target, must still get a preview.
        if base.files:
            result.warnings.append(
                Problem(f"the base does not load, so everything shows as new: {error.problems[0]}")
            )
        earlier = load(Snapshot({}), None)
        return earlier, resolve_offline(earlier, _ANY_APPLYSET)


def _dropped(before: Desired, new: Desire, project: Project, result: Result) -> list[Change]:
    holds, why = new.resolution.holds, f"removed in {describe_revision(project.snapshot.revision)}"
    if hold := holds.get(before.part) or holds.get(Part(before.part.owner, EVERY_PART)):
        return [before.change(Action.UNDETERMINED, f"no longer wanted by git, but {hold.reason}")]
    if removal := new.resolution.removals.get(before.part):
        why = removal.reason
    if is_kept(before.manifest):
        return [before.change(Action.UPDATE, f"released, not deleted: {why}")]
    if project.settings.prune.protects(before.ref.kind):
        result.warnings.append(protected(before.ref))
        return []
    drained = "; drained first if it has allocated servers" * (before.ref.group_kind == FLEET)
    return [before.change(Action.DELETE, why + drained)]


def _hanging_on_live_facts(earlier: Project, old: Desire, project: Project, new: Desire) -> list[Change]:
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
