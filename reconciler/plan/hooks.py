"""The steps of one phase of hooks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.core import wellknown
from reconciler.core.objects import JOB, POD, Manifest, ObjectRef, annotations_of, dig, labels_of, with_value
from reconciler.plan.change import Action
from reconciler.plan.comparison import Comparison
from reconciler.plan.fields import without
from reconciler.plan.inputs import DesiredState
from reconciler.plan.model import Apply, Batch, Finish, Gate, Wait
from reconciler.plan.order import stage_of
from reconciler.spec.hooks import AFTER_DELETE, ON_DELETE, hook_of, wave_of

RUNNING = (JOB, POD)
_TTL = ("spec", "ttlSecondsAfterFinished")


def mark_of(run: str, phase: str, ref: ObjectRef) -> str:
    return f"{run} {phase} {ref}"


def is_other_run(each: Comparison, live: Manifest | None) -> bool:
    """Whether `live` must make way for the hook's run."""
    if live is None or not each.desired.hook or each.ref.group_kind not in RUNNING:
        return False
    return (
        annotations_of(live).get(wellknown.HOOK_RUN)
        != annotations_of(each.desired.manifest)[wellknown.HOOK_RUN]
    )


def hook_batches(
    desired: DesiredState, objects: Mapping[ObjectRef, Comparison], phase: str, waves: range | None = None
) -> Iterator[Batch]:
    groups = defaultdict(list)
    for ref in desired.hooks.get(phase, ()):
        wave = wave_of(desired.objects[ref].manifest) or 0
        if waves is None or wave in waves:
            groups[wave, stage_of(ref)].append(ref)
    finishing: list[tuple[Finish, Comparison]] = []
    for _, refs in sorted(groups.items()):
        # One that cannot be read or is someone else's has no step, and has failed at its gate.
        hooks = [objects[ref] for ref in refs if ref in objects]
        marks = [Finish(each.ref, mark_of(desired.hook_run, phase, each.ref)) for each in hooks]
        yield tuple(_run(each, desired, phase) for each in hooks)
        yield tuple(Wait(each.ref) for each in hooks if each.ref.group_kind in RUNNING)
        yield tuple(marks)
        yield tuple(map(Gate, refs))
        finishing += zip(marks, hooks, strict=True)
    # A later hook of the phase may need an earlier one, such as its account.
    yield tuple(
        replace(
            step,
            deletes=phase in (ON_DELETE, AFTER_DELETE)
            or bool(each.desired.hook and each.desired.hook.goes_on_success),
            ttl=dig(each.desired.manifest, *_TTL),
        )
        for step, each in finishing
    )


def _run(each: Comparison, desired: DesiredState, phase: str) -> Apply:
    manifest, live = each.desired.manifest, each.live
    if each.ref.group_kind in RUNNING:
        manifest = with_value(
            without(manifest, [_TTL]),
            ("metadata", "annotations", wellknown.HOOK_RUN),
            f"{desired.hook_run}.{phase}",
        )
    cause = f"{phase} hook, for {desired.origin}"
    each = replace(each, desired=replace(each.desired, manifest=manifest), cause=cause)
    if live is None:
        return Apply(each, verdict=each.desired.change(Action.CREATE, cause, each.desired.contents()))
    if not is_other_run(each, live):
        return Apply(each)
    if wellknown.PART_OF in labels_of(live) or hook_of(live):
        return Apply(each, verdict=each.desired.change(Action.REPLACE, cause))
    return Apply(
        each, verdict=each.failed("not replaced: it exists already, and is no hook", "rename one of them")
    )
