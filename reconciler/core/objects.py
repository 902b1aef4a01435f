"""Kubernetes objects as plain dicts, and their identity."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from reconciler.core import wellknown

Manifest = dict[str, Any]
Path = tuple[str | int, ...]
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)


class ObjectRef(NamedTuple):
    """An identity has no version, so moving to a newer apiVersion keeps the object."""

    group: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(part for part in (self.kind, self.namespace, self.name) if part)

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.group, self.kind

    @classmethod
    def of(cls, manifest: Manifest) -> "ObjectRef":
        metadata = manifest["metadata"]
        group = group_of(manifest["apiVersion"])
        return cls(group, manifest["kind"], metadata.get("namespace") or "", metadata["name"])


class Resource(NamedTuple):
    """Where the API serves a kind."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group_kind(self) -> tuple[str, str]:
        return group_of(self.api_version), self.kind


SECRET = ("", "Secret")
CONFIG_MAP = ("", "ConfigMap")
NAMESPACE = ("", "Namespace")
JOB = ("batch", "Job")
POD = ("", "Pod")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def dig(value: Any, *path: str | int, default: Any = None) -> Any:
    """The value at `path`, or `default` where it is missing, null or behind something of another shape."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return default
    return default if value is None else value


def labels_of(manifest: Manifest) -> Mapping[str, str]:
    return manifest["metadata"].get("labels") or {}


def annotations_of(manifest: Manifest) -> Mapping[str, str]:
    return manifest["metadata"].get("annotations") or {}


def is_marked(manifest: Manifest, annotation: str, value: str) -> bool:
    return (annotations_of(manifest).get(annotation) or "").casefold() == value


def is_kept(manifest: Manifest) -> bool:
    """Our own annotation overrules those of other tools."""
    annotations = annotations_of(manifest)
    if not annotations or annotations.get(wellknown.PRUNE):
        return is_marked(manifest, wellknown.PRUNE, "false")
    return any(
        word in (annotations.get(key) or "").casefold().replace(",", " ").split()
        for key, word in wellknown.KEPT_BY_OTHERS.items()
    )


def is_our_apply(entry: Manifest) -> bool:
    """Of an entry of managedFields."""
    return entry.get("manager") == wellknown.FIELD_MANAGER and entry.get("operation") == "Apply"


def our_fields(live: Manifest) -> dict[str, Any]:
    entries = live["metadata"].get("managedFields") or ()
    return next((entry.get("fieldsV1") or {} for entry in entries if is_our_apply(entry)), {})


def is_secret(manifest: Manifest) -> bool:
    return (manifest["apiVersion"], manifest["kind"]) == ("v1", "Secret")


def is_terminating(manifest: Manifest) -> bool:
    return bool(manifest["metadata"].get("deletionTimestamp"))


def condition(manifest: Manifest, name: str) -> Manifest:
    """The status condition of that type; empty where there is none."""
    conditions = dig(manifest, "status", "conditions", default=[])
    return next((entry for entry in conditions if dig(entry, "type") == name), {})


def is_true(manifest: Manifest, condition_name: str) -> bool:
    return condition(manifest, condition_name).get("status") == "True"


def with_value(value: Any, path: tuple[str, ...], new: Any) -> Any:
    """A copy of the map `value` with `new` at `path`, sharing every other branch."""
    if not path:
        return new
    inner = value if isinstance(value, dict) else {}
    return inner | {path[0]: with_value(inner.get(path[0]), path[1:], new)}


def clone(value: Any) -> Any:
    """A deep copy that, unlike `copy.deepcopy`, shares nothing between its own branches."""
    if isinstance(value, dict):
        return {key: clone(item) for key, item in value.items()}
    if isinstance(value, list):
        return [clone(item) for item in value]
    return value


def digest(value: Any, length: int = 20) -> str:
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()[:length]


def git_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def format_path(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def version_number(live: Manifest) -> int:
    """For ordering versions of one kind. An aggregated API's may be no number."""
    version = live["metadata"]["resourceVersion"]
    return int(version) if version.isdecimal() else 0


def stamp_of(live: Manifest | None) -> str:
    """Differs after any write. Empty for what is absent."""
    return f"{live['metadata']['uid']}/{live['metadata']['resourceVersion']}" if live else ""


def last_write(live: Manifest) -> float:
    """To the second."""
    metadata = live["metadata"]
    times = (entry.get("time") or "" for entry in metadata.get("managedFields") or ())
    return parse_time(max([metadata["creationTimestamp"], *times]))


def format_time(seconds: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")
