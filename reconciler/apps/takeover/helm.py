"""A release of Helm's own: its marks, and its records as an inventory."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from reconciler.apps.app import App
from reconciler.core import limits
from reconciler.core.objects import Manifest, ObjectRef, annotations_of, dig, is_kept, labels_of
from reconciler.core.problems import failure
from reconciler.spec.documents import documents_in
from reconciler.spec.yaml_reader import Text, read_documents

RECORD_TYPE = "helm.sh/release.v1"
_RELEASE_NAME = "meta.helm.sh/release-name"
_MANAGED_BY = "app.kubernetes.io/managed-by"


class Release(NamedTuple):
    name: str
    namespace: str
    storage: str
    """The namespace of its records."""

    @classmethod
    def of(cls, app: App) -> Self:
        storage = app.spec.helm and app.spec.helm.storage_namespace
        return cls(app.release_name, app.settings.namespace, storage or app.settings.namespace)

    @property
    def marks(self) -> dict[str, str]:
        return {_RELEASE_NAME: self.name, "meta.helm.sh/release-namespace": self.namespace}

    def may_prune(self, live: Manifest) -> bool:
        is_marked = self.marks.items() <= annotations_of(live).items()
        return is_marked and labels_of(live).get(_MANAGED_BY) == "Helm"


def names_a_release(live: Manifest | None) -> bool:
    return live is not None and _RELEASE_NAME in annotations_of(live)


def bears_marks(live: object, app: App) -> bool:
    return isinstance(live, dict) and Release.of(app).marks.items() <= annotations_of(live).items()


def with_marks(live: Manifest, app: App) -> Manifest:
    """By these, a chart tells its own objects from other people's."""
    marks = {
        "labels": {**labels_of(live), _MANAGED_BY: "Helm"},
        "annotations": {**annotations_of(live), **Release.of(app).marks},
    }
    return live | {"metadata": live["metadata"] | marks}


def released(records: Sequence[Manifest]) -> dict[ObjectRef, bool]:
    """The objects of the newest deployed revision and of any failed one after it, and which are kept."""
    found: dict[ObjectRef, bool] = {}
    for record in sorted(records, key=_revision, reverse=True):
        found = {ObjectRef.of(each): is_kept(each) for each in _manifests(record)} | found
        if labels_of(record).get("status") == "deployed":
            break
    return found


def _revision(record: Manifest) -> int:
    number = labels_of(record).get("version", "")
    return int(number) if number.isdecimal() else 0


def _manifests(record: Manifest) -> list[Manifest]:
    name = str(ObjectRef.of(record))
    try:
        packed = base64.b64decode(base64.b64decode(record["data"]["release"]))
        release: Mapping[str, str] = json.loads(
            zlib.decompressobj(wbits=31).decompress(packed, limits.BUILD_BYTES)
        )
        text = Text(name, release.get("manifest", ""))
    except (ValueError, LookupError, AttributeError, zlib.error):
        raise failure(
            f"{name} cannot be read as a record of Helm's", hint="delete it, if it is damaged"
        ) from None
    bodies = (each.body for each in documents_in(text, read_documents(text, last_wins=True)))
    paths = (("apiVersion",), ("kind",), ("metadata", "name"))
    return [body for body in bodies if all(isinstance(dig(body, *path), str) for path in paths)]
