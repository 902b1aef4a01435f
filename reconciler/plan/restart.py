"""`restart-on`: a stamp in the pod template that moves whenever a ConfigMap or Secret does."""

from collections.abc import Iterable

from reconciler.core import wellknown
from reconciler.core.objects import SECRET, Manifest, ObjectRef, annotations_of, digest
from reconciler.plan.desired import Desired
from reconciler.spec.builtin_kinds import POD_TEMPLATE_PATHS, ROLLING
from reconciler.spec.references import parse_references

ABOUT_TO_CHANGE = "new"


def restart_sources(desired: Desired) -> list[ObjectRef]:
    written = annotations_of(desired.manifest).get(wellknown.RESTART_ON)
    if not written or desired.ref.group_kind not in ROLLING:
        return []
    return [
        ObjectRef(
            "",
            "Secret" if kind.casefold() == "secret" else "ConfigMap",
            namespace or desired.ref.namespace,
            name,
        )
        for kind, namespace, name in parse_references(written)
    ]


def stamp_path(ref: ObjectRef) -> tuple[str, ...]:
    return (*POD_TEMPLATE_PATHS[ref.group_kind], "metadata", "annotations", wellknown.RESTART_STAMP)


def version_of(ref: ObjectRef, source: Manifest | None) -> str:
    """Anyone who can read a pod sees this, so a Secret's is not derived from its values."""
    if source is None:
        return "absent"
    if ref.group_kind == SECRET:
        return str(source["metadata"]["resourceVersion"])
    return digest([source.get("data") or {}, source.get("binaryData") or {}], 12)


def make_stamp(versions: Iterable[tuple[ObjectRef, str]]) -> str:
    return ",".join(f"{ref}={version}" for ref, version in versions)


def read_stamp(stamp: str) -> dict[str, str]:
    return {source: version for source, _, version in (term.rpartition("=") for term in stamp.split(","))}
