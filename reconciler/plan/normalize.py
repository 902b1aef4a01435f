"""What is taken out of a manifest before it is sent, because the server would misread it or fight it."""

from typing import TypeVar, cast

from reconciler.core.objects import JOB, Manifest, ObjectRef, Path, annotations_of, dig
from reconciler.plan.fields import without
from reconciler.spec.builtin_kinds import is_builtin

Value = TypeVar("Value")

# Controllers keep these current, so a copy in an exported manifest is out of date at once.
_CONTROLLERS_ANNOTATIONS = frozenset(
    (
        "autoscaling.alpha.kubernetes.io/conditions",
        "autoscaling.alpha.kubernetes.io/current-metrics",
        "control-plane.alpha.kubernetes.io/leader",
        "deployment.kubernetes.io/desired-replicas",
        "deployment.kubernetes.io/max-replicas",
        "deployment.kubernetes.io/revision",
        "deployment.kubernetes.io/revision-history",
        "deprecated.daemonset.template.generation",
        "endpoints.kubernetes.io/last-change-trigger-time",
        "kubernetes.io/service-account.uid",
    )
)
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def normalized(manifest: Manifest, *, exported: bool) -> Manifest:
    """The very same map where nothing has to go. An `exported` one was copied from a live object."""
    stale: list[Path] = [
        ("metadata", "annotations", key)
        for key in _CONTROLLERS_ANNOTATIONS.intersection(annotations_of(manifest))
    ]
    ref = ObjectRef.of(manifest)
    if exported:
        # With the UID of an owner that is gone, the object would be collected as often as it is created.
        stale.append(("metadata", "ownerReferences"))
    if ref.group_kind == JOB and not dig(manifest, "spec", "manualSelector"):
        holders = (("metadata", "labels"), ("spec", "template", "metadata", "labels"))
        stale += [(*at, key) for at in holders for key in _JOB_UID_LABELS if dig(manifest, *at, key)]
        if any(dig(manifest, "spec", "selector", "matchLabels", key) for key in _JOB_UID_LABELS):
            stale.append(("spec", "selector"))
    manifest = cast(Manifest, without(manifest, stale))
    if is_builtin(ref.group):
        manifest = without_nulls(manifest)
    elif (metadata := without_nulls(manifest["metadata"])) is not manifest["metadata"]:
        # Elsewhere in a custom resource a null can mean something, such as a chart's value switched off.
        manifest = manifest | {"metadata": metadata}
    return manifest


def without_nulls(value: Value) -> Value:
    """As for kubectl, a null in a map is an absent key. An apply would store it as "0" or as empty text."""
    if isinstance(value, dict):
        kept = {key: without_nulls(item) for key, item in value.items() if item is not None}
        same = len(kept) == len(value) and all(kept[key] is value[key] for key in kept)
        return value if same else cast(Value, kept)
    if isinstance(value, list):
        items = [without_nulls(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else cast(Value, items)
    return value
