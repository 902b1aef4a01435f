"""The state as ConfigMaps. The parent holds the root app and an index; every other app has shards of its own.

Format 1 had no apps, and reads as a root without history.
"""

import base64
import gzip
import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import chain, repeat
from typing import Any, NamedTuple

from reconciler import __version__
from reconciler.core import wellknown
from reconciler.core.objects import Manifest, ObjectRef, dig
from reconciler.core.problems import failure
from reconciler.core.state import (
    ROOT,
    AppRecord,
    AppRevision,
    Entries,
    Entry,
    HookRuns,
    Identity,
    KeptSpec,
    Pin,
    Revision,
    Shard,
    State,
)
from reconciler.inventory.receipts import decode_receipt, encode_receipt

FORMAT = 2
APPLYSET = "applyset.kubernetes.io/"
_SHARD_BYTES = 800_000
_PAYLOAD = "state.gz"
_LISTS = ("generated", "hidden")
_COMMON = (*ObjectRef._fields, "api_version", "plural", "inputs", "owner", "part", "app")


class Packed(NamedTuple):
    sha256: str
    names: list[str]


Index = Mapping[str, Packed]


def state_object(identity: Identity, name: str, version: int) -> Manifest:
    metadata = {
        "name": name or identity.object_name(),
        "namespace": identity.state_namespace,
        "labels": {wellknown.STATE_OF: identity.applyset},
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"format": str(version)}}


def refuse_newer(stored: Manifest | None, newest: int) -> None:
    """For what lies beside the inventory."""
    version = dig(stored, "data", "format", default="")
    if stored and version.isdecimal() and int(version) > newest:
        raise failure(
            f"{ObjectRef.of(stored)} has format {version}; this release reads up to {newest}",
            hint="upgrade reconciler",
        )


def encode_state(
    identity: Identity, state: State, before: State, known: Index
) -> tuple[list[Manifest], Index]:
    """The parent, then the shards to write.

    An app that is as it was `before` keeps those that are `known`.
    """
    changed, index, shards = state.changed_since(before), {}, []
    specs: dict[str, dict[str, KeptSpec]] = {}
    for key, spec in state.specs.items():
        specs.setdefault(spec.app, {})[key] = spec
    for app in sorted({*state.shards, *specs, *state.apps} - {ROOT}):
        if app in known and app not in changed:
            index[app] = known[app]
        else:
            index[app], packed = _pack(identity, {"app": app, **_content(state, app, specs.get(app, {}))})
            shards += packed
    revision = state.revision
    shared = {"revision": revision and asdict(revision), "memory": state.memory, "apps": index}
    own, (parent, *rest) = _pack(identity, shared | _content(state, ROOT, specs.get(ROOT, {})))
    places = state.places
    kinds = {f"{kind}.{group}".rstrip(".") for group, kind in (each.group_kind for each in places)}
    namespaces = set[str]().union(*places.values()) - {"", identity.state_namespace}
    parent["data"] |= {
        "sha256": own.sha256,
        "shards": " ".join(own.names[1:]),
        "revision": revision.commit if revision else "",
    }
    parent["metadata"]["labels"][f"{APPLYSET}id"] = identity.applyset
    parent["metadata"] |= {
        "name": identity.object_name(),
        "annotations": {
            f"{APPLYSET}tooling": f"reconciler/v{__version__}",
            f"{APPLYSET}contains-group-kinds": ",".join(sorted(kinds)),
            f"{APPLYSET}additional-namespaces": ",".join(sorted(namespaces)),
        },
    }
    return [parent, *rest, *shards], index


def decode_state(
    parent: Manifest, others: Mapping[str, Manifest], before: State | None = None, known: Index | None = None
) -> tuple[State, Index]:
    """`others` is by name. Damage raises whatever it leads to.

    An app whose shards are still those that are `known` is as it was `before`.
    """
    own = _unpack(
        [parent, *(others[name] for name in parent["data"].get("shards", "").split())],
        parent["data"]["sha256"],
    )
    index = {app: Packed(*each) for app, each in own.get("apps", {}).items()}
    before, same = before or State(), {app for app, each in index.items() if known and known.get(app) == each}
    contents = (
        (app, _unpack([others[name] for name in names], sha256))
        for app, (sha256, names) in index.items()
        if app not in same
    )
    shards = {app: each for app, each in before.shards.items() if app in same}
    receipts = {app: each for app, each in before.receipts.items() if app in same}
    apps = {app: each for app, each in before.apps.items() if app in same}
    specs = {key: each for key, each in before.specs.items() if each.app in same}
    for app, content in chain([(ROOT, own)], contents):
        if shard := _shard(content["columns"], content["objects"]):
            shards[app] = shard
        if receipt := decode_receipt(content.get("receipt")):
            receipts[app] = receipt
        specs |= {key: KeptSpec(**each) for key, each in content.get("specs", {}).items()}
        if record := content.get("record"):
            hooks = HookRuns(**record["hooks"] | {"done": tuple(record["hooks"]["done"])})
            apps[app] = AppRecord(
                **record
                | {
                    "hooks": hooks,
                    "history": tuple(
                        AppRevision(**each | {key: pins_in(each, key) for key in ("pins", "last_pins")})
                        for each in record["history"]
                    ),
                }
            )
    revision = own["revision"] and Revision(
        **own["revision"] | {"ancestors": tuple(own["revision"]["ancestors"])}
    )
    return State(Entries.of(shards), own["memory"], revision, apps, specs, receipts), index


def pins_in(stored: Mapping[str, Any], key: str = "pins") -> tuple[Pin, ...]:
    return tuple(Pin(*each) for each in stored.get(key, ()))


def _shard(columns: list[str], rows: list[list[Any]]) -> Shard:
    """A column at a time, so that what many entries have in common is held once."""
    if not rows:
        return Shard()
    stored = dict(zip(columns, zip(*rows, strict=True), strict=True))

    def column(name: str) -> Iterable[Any]:
        if name not in stored:
            return repeat(Entry._field_defaults[name], len(rows))
        values = stored.pop(name)
        return (
            map(tuple, values) if name in _LISTS else map(sys.intern, values) if name in _COMMON else values
        )

    refs = map(ObjectRef._make, zip(*map(column, ObjectRef._fields), strict=True))
    entries = map(Entry._make, zip(*map(column, Entry._fields), strict=True))
    shard = Shard(zip(refs, entries, strict=True))
    if stored:
        raise ValueError("it has unknown columns")
    return shard


def _content(state: State, app: str, specs: Mapping[str, KeptSpec]) -> dict[str, Any]:
    return {
        "columns": ObjectRef._fields + Entry._fields,
        "objects": [(*ref, *entry) for ref, entry in sorted(state.shards.get(app, Shard()).items())],
        "specs": {key: each._asdict() for key, each in sorted(specs.items())},
        "record": asdict(state.apps[app]) if app in state.apps else None,
        **({"receipt": encode_receipt(state.receipts[app])} if app in state.receipts else {}),
    }


def _pack(identity: Identity, content: dict[str, Any]) -> tuple[Packed, list[Manifest]]:
    """A shard's name holds the digest, so none is ever overwritten."""
    packed = gzip.compress(json.dumps(content, separators=(",", ":")).encode(), compresslevel=4, mtime=0)
    checksum = hashlib.sha256(packed).hexdigest()
    shards = [
        state_object(
            identity, f"{identity.object_name('shard')}.{checksum[:16]}-{start // _SHARD_BYTES}", FORMAT
        )
        | {"binaryData": {_PAYLOAD: base64.b64encode(packed[start : start + _SHARD_BYTES]).decode()}}
        for start in range(0, len(packed), _SHARD_BYTES)
    ]
    return Packed(checksum, [each["metadata"]["name"] for each in shards]), shards


def _unpack(shards: list[Manifest], checksum: str) -> Any:
    packed = b"".join(base64.b64decode(shard["binaryData"][_PAYLOAD]) for shard in shards)
    if hashlib.sha256(packed).hexdigest() != checksum:
        raise ValueError("the checksum does not match")
    return json.loads(gzip.decompress(packed))
