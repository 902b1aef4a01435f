"""A project's state as ConfigMaps: compressed, sharded, and switched in one conditional write."""

import base64
import gzip
import hashlib
import json
import zlib
from dataclasses import asdict, dataclass
from typing import Any

from reconciler import __version__
from reconciler.cluster.client import CONFIG_MAPS, Client
from reconciler.cluster.errors import ApiError, Halted
from reconciler.core import wellknown
from reconciler.core.objects import Manifest, ObjectRef, annotations_of, dig, labels_of
from reconciler.core.problems import Problem, failure
from reconciler.core.selectors import Selector
from reconciler.core.state import Entry, Identity, Revision, State

FORMAT = 1
_SHARD_BYTES = 800_000
_PAYLOAD = "state.gz"
_APPLYSET = "applyset.kubernetes.io/"
_DAMAGE = (ValueError, TypeError, LookupError, OSError, EOFError, zlib.error)


@dataclass(frozen=True)
class Stored:
    state: State
    parent: Manifest | None = None
    damaged: bool = False


class Store:
    def __init__(self, client: Client, identity: Identity) -> None:
        self._client, self._identity = client, identity
        self._name, self._namespace = identity.object_name(), identity.state_namespace

    def load(self) -> Stored:
        """Damaged state reads as empty, which deletes nothing. State of a newer release is refused."""
        parent = self._get(self._name)
        while parent is not None:
            self._check(parent)
            try:
                return Stored(decode_state([parent, *map(self._get, _shard_names(parent))]), parent)
            except _DAMAGE:
                # A writer may have switched to new shards while we read the old ones.
                seen, parent = parent, self._get(self._name)
                if parent == seen:
                    return Stored(State(), parent, damaged=True)
        return Stored(State())

    def save(self, stored: Stored, state: State, *, anyway: bool = False) -> Stored:
        """Writes `state` over `stored` if they differ. The Lease must be held."""
        if not (stored.damaged or anyway) and state.same_as(stored.state):
            return stored
        parent, *shards = encode_state(self._identity, state)
        for shard in shards:
            self._client.apply(CONFIG_MAPS, shard)
        written = self._switch(stored.parent, parent)
        if shards or stored.damaged or (stored.parent and _shard_names(stored.parent)):
            self._delete_shards(keep=_shard_names(parent))
        return Stored(state, written)

    def delete(self, stored: Stored) -> None:
        if stored.parent:
            self._client.delete(CONFIG_MAPS, stored.parent, unchanged=True)
        for other in self._others():
            self._client.delete(CONFIG_MAPS, other)

    def hand_over(self, heir: Identity) -> None:
        """Copies what lies beside the inventory, such as the allocation count, unless the heir has it."""
        for other in self._others():
            name = other["metadata"]["name"]
            role = name.partition(".")[0].removeprefix("reconciler").removeprefix("-")
            if role not in ("", "shard") and (whole := self._get(name)):
                copy = state_object(heir, heir.object_name(role), FORMAT)
                if self._client.get(CONFIG_MAPS, heir.state_namespace, heir.object_name(role)) is None:
                    self._client.apply(
                        CONFIG_MAPS, copy | {key: whole.get(key, {}) for key in ("data", "binaryData")}
                    )

    def _others(self) -> list[Manifest]:
        ours = Selector.parse({wellknown.STATE_OF: self._identity.applyset})
        return self._client.list(CONFIG_MAPS, self._namespace, ours, metadata_only=True).items

    def _get(self, name: str) -> Manifest | None:
        return self._client.get(CONFIG_MAPS, self._namespace, name)

    def _check(self, parent: Manifest) -> None:
        place = f"ConfigMap/{self._namespace}/{self._name}"
        tooling = annotations_of(parent).get(f"{_APPLYSET}tooling", "")
        if not tooling.startswith("reconciler/") and wellknown.STATE_OF not in labels_of(parent):
            raise failure(f"{place} is not our state", hint="delete it, or change `name` or `stateNamespace`")
        version = dig(parent, "data", "format", default="")
        if version.isdecimal() and int(version) > FORMAT:
            raise failure(
                f"{place} has format {version}, written by {tooling}; this release reads up to {FORMAT}",
                hint="upgrade reconciler; nothing was changed",
            )

    def _switch(self, old: Manifest | None, new: Manifest) -> Manifest:
        try:
            if old is None:
                return self._client.create(CONFIG_MAPS, new)
            new["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"]
            return self._client.update(CONFIG_MAPS, new)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        # Our own write conflicts with its retry if it landed and the answer was lost.
        current = self._get(self._name)
        if current and current.get("data") == new["data"]:
            return current
        raise Halted(Problem("someone else changed the project's state during this sync", hint="sync again"))

    def _delete_shards(self, keep: list[str]) -> None:
        for shard in self._others():
            name = shard["metadata"]["name"]
            if name.startswith(self._identity.object_name("shard")) and name not in keep:
                self._client.delete(CONFIG_MAPS, shard)


def footprints(client: Client) -> tuple[set[str], set[str]]:
    """The namespaces, and the `Kind.group`s, in which any project in the cluster has something."""
    states = client.list(CONFIG_MAPS, "", Selector.parse(wellknown.STATE_OF), metadata_only=True).items

    def listed(key: str) -> set[str]:
        return {word for each in states for word in annotations_of(each).get(_APPLYSET + key, "").split(",")}

    homes = {each["metadata"]["namespace"] for each in states}
    return listed("additional-namespaces") | homes, listed("contains-group-kinds")


def _shard_names(parent: Manifest) -> list[str]:
    return list(dig(parent, "data", "shards", default="").split())


def encode_state(identity: Identity, state: State) -> list[Manifest]:
    """The parent, then the other shards. A shard's name holds the digest, so none is ever overwritten."""
    content = {
        "revision": state.revision and asdict(state.revision),
        "memory": state.memory,
        "columns": ObjectRef._fields + Entry._fields,
        "objects": [(*ref, *entry) for ref, entry in sorted(state.entries.items())],
    }
    packed = gzip.compress(json.dumps(content, separators=(",", ":")).encode(), compresslevel=4, mtime=0)
    checksum = hashlib.sha256(packed).hexdigest()
    parent: Manifest
    parent, *shards = (
        state_object(
            identity,
            f"{identity.object_name('shard')}.{checksum[:10]}-{start // _SHARD_BYTES}" if start else "",
            FORMAT,
        )
        | {"binaryData": {_PAYLOAD: base64.b64encode(packed[start : start + _SHARD_BYTES]).decode()}}
        for start in range(0, len(packed), _SHARD_BYTES)
    )
    parent["data"] |= {
        "sha256": checksum,
        "shards": " ".join(shard["metadata"]["name"] for shard in shards),
        "revision": state.revision.commit if state.revision else "",
    }
    parent["metadata"]["labels"][f"{_APPLYSET}id"] = identity.applyset
    kinds = {f"{ref.kind}.{ref.group}".rstrip(".") for ref in state.entries}
    namespaces = {ref.namespace for ref in state.entries} - {"", identity.state_namespace}
    parent["metadata"]["annotations"] = {
        f"{_APPLYSET}tooling": f"reconciler/v{__version__}",
        f"{_APPLYSET}contains-group-kinds": ",".join(sorted(kinds)),
        f"{_APPLYSET}additional-namespaces": ",".join(sorted(namespaces)),
    }
    return [parent, *shards]


def state_object(identity: Identity, name: str, version: int) -> Manifest:
    metadata = {
        "name": name or identity.object_name(),
        "namespace": identity.state_namespace,
        "labels": {wellknown.STATE_OF: identity.applyset},
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"format": str(version)}}


def decode_state(shards: list[Any]) -> State:
    packed = b"".join(base64.b64decode(shard["binaryData"][_PAYLOAD]) for shard in shards)
    if hashlib.sha256(packed).hexdigest() != shards[0]["data"]["sha256"]:
        raise ValueError("the checksum does not match")
    content = json.loads(gzip.decompress(packed))
    split = len(ObjectRef._fields)
    columns = content["columns"][split:]
    entries = {
        ObjectRef(*row[:split]): Entry(**dict(zip(columns, row[split:], strict=True)))
        for row in content["objects"]
    }
    revision = content["revision"]
    if revision:
        revision = Revision(**revision | {"ancestors": tuple(revision["ancestors"])})
    return State(entries, content["memory"], revision)
