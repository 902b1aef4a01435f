"""An object as we will send it."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from reconciler.core import wellknown
from reconciler.core.intent import Part
from reconciler.core.memo import cached_in_slot
from reconciler.core.objects import (
    JOB,
    Manifest,
    ObjectRef,
    annotations_of,
    clone,
    dig,
    digest,
    is_marked,
    is_secret,
)
from reconciler.core.wellknown import LAST_APPLIED
from reconciler.plan.change import Action, Change
from reconciler.plan.diff import SERVER_METADATA, FieldChange, diff
from reconciler.plan.normalize import normalized, without_nulls
from reconciler.plan.places import blanked
from reconciler.spec.builtin_kinds import WEBHOOKS
from reconciler.spec.documents import Document
from reconciler.spec.hooks import Hook


@dataclass(frozen=True, eq=False, slots=True)
class Desired:
    ref: ObjectRef
    manifest: Manifest
    """Never changed once made: passes share it."""
    document: Document
    part: Part = Part("")  # noqa: RUF009 (a tuple)
    run_once: bool = False
    """Once it has existed, its absence is no drift."""
    hook: Hook | None = None
    cause: str = ""
    """Why it is to be written, although git has not changed."""
    obstacle: tuple[str, str] | None = None
    """Why it cannot be written, with a hint. Its app then takes no change from git."""
    expires: float = math.inf
    """With the first of its generated certificates."""
    _body: Manifest | None = field(default=None, init=False, repr=False)
    _digest: str | None = field(default=None, init=False, repr=False)

    @property
    def app(self) -> str:
        return self.document.app

    @cached_in_slot
    def body(self) -> Manifest:
        """What is sent. Saved plans hash `manifest`, so a rule that is added here breaks none."""
        return normalized(self.manifest, exported="uid" in self.document.body["metadata"])

    @cached_in_slot
    def digest(self) -> str:
        # A new digest runs a finished Job again, which a rule that is added to `body` must not do.
        stated = without_secret_values(
            self.steady(self.manifest if self.ref.group_kind == JOB else self.body)
        )
        return digest([stated, self.document.inputs] if self.document.inputs else stated)

    def steady(self, manifest: Manifest) -> Manifest:
        """Without what another rendering would generate differently."""
        generated = self.document.generated
        steady: Manifest = blanked(manifest, generated, "") if generated else manifest
        return steady

    def change(self, action: Action, reason: str = "", changes: Sequence[FieldChange] = ()) -> Change:
        source = str(self.document.location)
        return Change(
            action,
            self.ref,
            self.manifest["apiVersion"],
            source,
            reason,
            changes,
            self.part.owner,
            app=self.app,
        )

    def contents(self) -> list[FieldChange]:
        """The diff of its creation."""
        return diff({key: self.body[key] for key in ("apiVersion", "kind", "metadata")}, self.body)

    def is_marked(self, annotation: str, value: str) -> bool:
        return is_marked(self.manifest, annotation, value)


def in_namespace(manifest: Manifest, namespace: str) -> Manifest:
    metadata = manifest["metadata"]
    if metadata.get("namespace") == (namespace or None):
        return manifest
    rest = {key: value for key, value in metadata.items() if key != "namespace"}
    return manifest | {
        "metadata": {"name": rest["name"]} | ({"namespace": namespace} if namespace else {}) | rest
    }


def without_secret_values(manifest: Manifest) -> Manifest:
    """For hashing. Annotations go too, since other tools copy values into them."""
    if not is_secret(manifest):
        return manifest
    metadata = manifest["metadata"] | {"annotations": dict.fromkeys(annotations_of(manifest), "")}
    return manifest | {"data": dict.fromkeys(manifest.get("data") or (), ""), "metadata": metadata}


def sendable(written: Manifest, applyset: str) -> Manifest:
    """With our label, and without what would fight the server or a controller on every pass."""
    manifest = {key: value for key, value in written.items() if key != "status"}
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in SERVER_METADATA}
    metadata["labels"] = (metadata.get("labels") or {}) | {wellknown.PART_OF: applyset}
    if LAST_APPLIED in annotations_of(manifest):
        metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k != LAST_APPLIED}
    manifest["metadata"] = metadata
    kind = manifest["kind"]
    if is_secret(manifest):
        manifest["data"] = secret_data(manifest)
        manifest.pop("stringData", None)
    elif kind == "ClusterRole" and manifest.get("aggregationRule"):
        manifest.pop("rules", None)
    elif kind in (*WEBHOOKS, "APIService") or dig(manifest, "spec", "conversion", "webhook"):
        manifest = clone(manifest)
        _drop_empty_ca_bundles(manifest)
    return manifest


def secret_data(manifest: Manifest) -> dict[str, str]:
    """`stringData` is folded in: the server never stores it, so a key dropped from it would stay."""
    encoded, plain = (without_nulls(manifest.get(field) or {}) for field in ("data", "stringData"))
    raw = {key: base64.b64decode(value) for key, value in encoded.items()}
    raw |= {key: value.encode() for key, value in plain.items()}
    return {key: base64.b64encode(value).decode() for key, value in raw.items()}


def _drop_empty_ca_bundles(manifest: Manifest) -> None:
    hooks: Any = manifest.get("webhooks")
    holders = [manifest.get("spec"), dig(manifest, "spec", "conversion", "webhook", "clientConfig")]
    for holder in holders + [
        dig(hook, "clientConfig") for hook in (hooks if isinstance(hooks, list) else ())
    ]:
        # Cg== is a lone newline, the placeholder that generators write.
        if isinstance(holder, dict) and holder.get("caBundle") in (None, "", "Cg=="):
            holder.pop("caBundle", None)
