"""The file that `plan --out` writes. Later releases must go on opening it."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from reconciler import __version__
from reconciler.core.objects import ObjectRef, dig, digest
from reconciler.core.problems import failure
from reconciler.core.state import Identity
from reconciler.plan.change import Action

FORMAT = 1
PLAN_AGAIN = "make a new plan with `reconciler plan --out`, and review that"


class _Stored(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
    )


class Cluster(_Stored):
    server: str
    uid: str | None
    """That of the namespace kube-system, where it may be read."""


class Origin(_Stored):
    commit: str | None
    folder: str
    content: str | None
    """A hash of what the source asks for. None where there are Secrets: then only the commit will do."""


class Step(_Stored):
    ref: ObjectRef
    action: Action
    live: str | None
    """A fingerprint of the object in the cluster, if it is there."""
    wanted: str | None
    """A fingerprint of what would be sent, if anything."""


class SavedPlan(_Stored):
    project: str
    target: str | None
    state_namespace: str
    cluster: Cluster
    source: Origin
    prune: bool
    allow_mass_delete: bool
    steps: list[Step]
    apps: list[str] | None = None
    """Those of --app."""
    regenerate: bool = False

    @property
    def identity(self) -> Identity:
        return Identity(self.project, self.target, self.state_namespace)


def encode_plan(plan: SavedPlan, review: dict[str, Any]) -> str:
    """`review` is the plan as people saw it. It is never read back, but the checksum covers it."""
    content = {"format": FORMAT, "writtenBy": __version__, **plan.model_dump(mode="json"), "review": review}
    return json.dumps(content | {"checksum": digest(content)}, indent=2) + "\n"


def decode_plan(name: str, text: bytes) -> SavedPlan:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    version = dig(content, "format")
    if not isinstance(version, int):
        raise failure(f"{name} is damaged, or is not a saved plan", hint=PLAN_AGAIN)
    if version > FORMAT:
        raise failure(
            f"{name} has format {version}; this release reads up to {FORMAT}",
            hint="upgrade reconciler; nothing was changed",
        )
    if content.pop("checksum", None) != digest(content):
        raise failure(f"{name} is damaged: its checksum does not match", hint=PLAN_AGAIN)
    try:
        return SavedPlan.model_validate(content)
    except ValidationError:
        raise failure(f"{name} is damaged: a field is missing or wrong", hint=PLAN_AGAIN) from None
