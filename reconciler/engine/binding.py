"""What a saved plan is bound to, and why it no longer holds."""

from collections.abc import Callable, Iterator
from typing import Any

from reconciler.core.objects import NAMESPACE, SECRET, ObjectRef, digest, is_secret
from reconciler.core.problems import failure
from reconciler.core.state import Identity
from reconciler.engine.project import Project
from reconciler.engine.resolve import resolve_offline
from reconciler.engine.result import Result
from reconciler.engine.saved import Cluster, Origin, SavedPlan, Step
from reconciler.engine.survey import Survey
from reconciler.kinds import PACKAGE_OF
from reconciler.plan.change import WRITES, Action, Change
from reconciler.plan.desired import without_secret_values
from reconciler.plan.diff import visible
from reconciler.plan.fields import locate, paths_in, without
from reconciler.plan.ignore import ignored_paths

Mask = Callable[[Any], Any]
"""Blanks out Secret values that were copied into other objects."""


def origin_of(project: Project, *, meets_secrets: bool) -> Origin:
    revision, folder = project.snapshot.revision, project.snapshot.prefix
    content = None if meets_secrets else _content(project)
    if content is None and (revision is None or revision.dirty):
        raise failure(
            "refused: a plan with Secrets is bound to a clean commit, and the source is not one",
            hint="commit the changes, or pass --ref",
        )
    return Origin(commit=revision.commit if revision else None, folder=folder, content=content)


def _content(project: Project) -> str | None:
    """Not a hash of the files, which may hold the Secrets of another target."""
    manifests = [each.manifest for _, each in sorted(resolve_offline(project).objects.items())]
    if any(map(is_secret, manifests)):
        return None
    specs = [spec.document.body for spec in project.specs if spec.kind in PACKAGE_OF]
    settings = project.settings.model_dump(mode="json", exclude={"vars", "targets", "context", "health"})
    return digest([manifests, specs, settings])


def steps_of(found: Survey, outcome: Result, mask: Mask) -> list[Step]:
    return [_step(found, each.ref, each.action, mask) for each in outcome.changes if each.action in WRITES]


def _step(found: Survey, ref: ObjectRef, action: Action, mask: Mask) -> Step:
    desired = found.desire.objects.get(ref)
    wanted = digest(mask(without_secret_values(desired.manifest))) if desired else None
    return Step(ref=ref, action=action, live=_live_mark(found, ref, mask), wanted=wanted)


def _live_mark(found: Survey, ref: ObjectRef, mask: Mask) -> str | None:
    """Leaves out what moves by itself: status, whatever is written along with it, and ignored fields."""
    live = found.live.get(ref)
    if not isinstance(live, dict):
        return None
    metadata = live["metadata"]
    if ref.group_kind == SECRET:
        return f"{metadata['uid']}/{metadata['resourceVersion']}"
    with_status = (
        locate(live, path)
        for entry in metadata.get("managedFields") or ()
        if entry.get("subresource") == "status"
        for path in paths_in(entry.get("fieldsV1") or {})
    )
    # A controller may own the map of annotations, and yet only its own keys in it.
    moving = [path for path in with_status if path and len(path) > 2]
    if candidate := found.candidates.get(ref):
        manifest = candidate.desired.manifest
        moving += [path for each in candidate.ignored for path in ignored_paths(manifest, live, each)]
    rest = visible(without(live, moving))
    rest["metadata"] = {key: value for key, value in rest["metadata"].items() if value}
    return f"{metadata['uid']}/{digest(mask(rest))}"


def other_project(saved: SavedPlan, identity: Identity) -> Iterator[str]:
    if (saved.project, saved.target) != (identity.name, identity.target):
        yield f"the plan is for another project or target: {saved.identity}, not {identity}"
    elif saved.state_namespace != identity.state_namespace:
        yield f"the plan is for the project with its state in {saved.state_namespace}"


def other_source(saved: Origin, project: Project) -> Iterator[str]:
    if saved.content is not None:
        if saved.content != _content(project):
            yield "the source has changed since the plan"
        return
    revision, folder = project.snapshot.revision, project.snapshot.prefix
    if not revision or revision.dirty or (revision.commit, folder) != (saved.commit, saved.folder):
        place = f"the clean commit {saved.commit}" + f", folder {saved.folder}" * bool(saved.folder)
        yield f"the source has changed: a plan with Secrets holds only for {place}"


def other_cluster(saved: Cluster, current: Cluster) -> Iterator[str]:
    """One cluster can have several addresses, and one address several clusters in turn."""
    if not (saved.uid == current.uid if saved.uid and current.uid else saved.server == current.server):
        yield f"the plan is for another cluster: the one that was at {saved.server}"


def departures(saved: SavedPlan, found: Survey, fresh: Result, mask: Mask) -> Iterator[str]:
    """How a sync of `found`, whose plan is `fresh`, would differ from what was reviewed."""
    actions = {change.ref: change.action for change in fresh.changes}
    for step in saved.steps:
        now = _step(found, step.ref, actions.get(step.ref, Action.UNCHANGED), mask)
        if now.action is Action.FAILED or _is_made_for_the_lease(saved, step):
            continue
        if now.live != step.live:
            verb = "was deleted" if not now.live else "has changed" if step.live else "was created"
            yield f"the planned object {step.ref} {verb} in the cluster since the plan"
        # A plan under read-only credentials can foresee an update that the server finds needless.
        elif now.action != step.action and (step.action, now.action) != (Action.UPDATE, Action.UNCHANGED):
            yield f"{step.ref} was reviewed as {step.action}, and is now {now.action}"
        elif now.wanted != step.wanted:
            yield f"{step.ref} would not be written as it was reviewed: facts in the cluster have changed"
    reviewed = {step.ref for step in saved.steps}
    for change in fresh.changes:
        if change.action in WRITES and change.ref not in reviewed:
            yield _unreviewed(change)


def additions(saved: SavedPlan, fresh: Result) -> Iterator[str]:
    """For the later rounds of a sync, where the planned objects have changed by our own hand."""
    reviewed = {step.ref: step.action for step in saved.steps}
    for change in fresh.changes:
        planned = reviewed.get(change.ref)
        if change.action in WRITES and not (planned and change.action in (planned, Action.UPDATE)):
            yield _unreviewed(change)


def _unreviewed(change: Change) -> str:
    return f"the sync would now {change.action} {change.ref}, which was not reviewed ({change.reason})"


def _is_made_for_the_lease(saved: SavedPlan, step: Step) -> bool:
    """A sync makes the state's namespace before it looks at anything."""
    return step.action is Action.CREATE and step.ref == ObjectRef(*NAMESPACE, "", saved.state_namespace)
