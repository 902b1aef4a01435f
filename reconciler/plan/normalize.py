"""What is taken out of a manifest before it is sent, because the server would misread it or fight it."""

from typing import TypeVar, cast

from reconciler.core.objects import JOB, Manifest, Path, annotations_of, dig, group_of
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
        for key in annotations_of(manifest)
        if key in _CONTROLLERS_ANNOTATIONS
    ]
    group = group_of(manifest["apiVersion"])
    if exported:
        # With the UID of an owner that is gone, the object would be collected as often as it is created.
        stale.append(("metadata", "ownerReferences"))
    if (group, manifest["kind"]) == JOB and not dig(manifest, "spec", "manualSelector"):
        holders = (("metadata", "labels"), ("spec", "template", "metadata", "labels"))
        stale += [(*at, key) for at in holders for key in _JOB_UID_LABELS if dig(manifest, *at, key)]
        if any(dig(manifest, "spec", "selector", "matchLabels", key) for key in _JOB_UID_LABELS):
            stale.append(("spec", "selector"))
    if stale:
        manifest = without(manifest, stale)
    if is_builtin(group):
        manifest = without_nulls(manifest)
    elif (metadata := without_nulls(manifest["metadata"])) is not manifest["metadata"]:
        # Elsewhere in a custom resource a null can mean something, such as a chart's value switched off.
        manifest = manifest | {"metadata": metadata}
    return manifest


def without_nulls(value: Value) -> Value:
    """As for kubectl, a null in a map is an absent key. An apply would store it as "0" or as empty text."""
    if not _holds_null(value):
        return value
    if isinstance(value, dict):
        return cast(Value, {key: without_nulls(item) for key, item in value.items() if item is not None})
    return cast(Value, [without_nulls(item) for item in cast(list[object], value)])


def _holds_null(value: object) -> bool:
    """In a map, at any depth."""
    pending = [value]
    for each in pending:
        if type(each) is str:
            continue
        if isinstance(each, dict):
            if None in each.values():
                return True
            pending += each.values()
        elif isinstance(each, list):
            pending += each
    return False
