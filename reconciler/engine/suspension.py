"""`suspend`, which holds whatever else is wrong with a revision."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace

from reconciler.core.objects import dig
from reconciler.core.problems import Failure, Location, Problem
from reconciler.engine.project import Project, load, load_leniently, load_settings
from reconciler.source.snapshot import Snapshot, Unreadable
from reconciler.source.source import Source
from reconciler.spec.settings import SETTINGS_FILE
from reconciler.spec.yaml_reader import decode, read_documents

_IDENTIFYING = ("name", "stateNamespace", "context", "kubeconfigSecret", "movedFrom")


class Declined(Failure):
    """A sync that is not to be made. Nothing is wrong with the project, so nobody is notified."""


def says_suspend(files: Mapping[str, bytes], target: str | None) -> bool | None:
    """None where reconciler.yaml does not tell. Mistakes in its other settings do not matter."""
    try:
        documents = read_documents(decode(SETTINGS_FILE, files.get(SETTINGS_FILE, b"")), literal_keys=True)
    except Failure:
        return None
    if not documents or not isinstance(settings := documents[0].value, dict):
        return None
    said = dig(settings, "targets", target or "", "suspend", default=dig(settings, "suspend", default=False))
    return said if isinstance(said, bool) else None


def suspended(project: Project) -> Project:
    return replace(project, settings=project.settings.model_copy(update={"suspend": True}))


def refusal() -> Declined:
    return Declined(Problem("refused: the project is suspended", Location(SETTINGS_FILE), "unset `suspend`"))


def read_to_sync(read: Callable[[], Snapshot], target: str | None) -> Snapshot:
    """If it is suspended and does not load, the failure says both."""
    files: Mapping[str, bytes] = {}
    try:
        snapshot = read()
        if says_suspend(files := snapshot.files, target):
            load(snapshot, target, early=True)
        return snapshot
    except Failure as error:
        if says_suspend(error.files if isinstance(error, Unreadable) else files, target):
            raise Declined(*refusal().problems, *error.problems) from None
        raise


def load_to_operate(source: Source, target: str | None) -> Project:
    """Whatever else is broken, as long as reconciler.yaml says which inventory is meant."""
    try:
        snapshot = source.read()
    except Unreadable as error:
        snapshot = Snapshot(error.files)
    try:
        return load_leniently(snapshot, target, previous=load_settings(snapshot, target), early=True)
    except Failure:
        documents = read_documents(
            decode(SETTINGS_FILE, snapshot.files.get(SETTINGS_FILE, b"")), literal_keys=True
        )
        written = documents[0].value if documents else None
        if not isinstance(written, dict) or not written.get("name"):
            raise
    bare = _identifying(written) | {
        "targets": {target: _identifying(dig(written, "targets", target))} if target else {}
    }
    return load_leniently(
        snapshot,
        target,
        previous=load_settings(Snapshot({SETTINGS_FILE: json.dumps(bare).encode()}), target),
        early=True,
    )


def _identifying(settings: object) -> dict[str, object]:
    return {key: value for key in _IDENTIFYING if (value := dig(settings, key)) is not None}
