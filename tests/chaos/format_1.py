"""Puts a flat project's state back as the release before apps stored it."""

import base64
import gzip
import hashlib
import json

from reconciler.core import wellknown
from reconciler.inventory.formats import decode_state

_COLUMNS = (
    *("group", "kind", "namespace", "name", "api_version", "plural", "uid", "version"),
    *("sent", "answered", "source", "owner", "part", "keep", "approved"),
)
_REVISION = ("commit", "subject", "time", "ancestors", "dirty")


def downgrade(cluster, identity):
    place = identity.state_namespace
    shards = {each["metadata"]["name"]: each for each in cluster.list("ConfigMap", place, wellknown.STATE_OF)}
    parent = shards.pop(identity.object_name())
    state, _ = decode_state(parent, shards)
    rows = [ref._asdict() | entry._asdict() for ref, entry in sorted(state.entries.items())]
    content = {
        "revision": {name: getattr(state.revision, name) for name in _REVISION},
        "memory": state.memory,
        "columns": _COLUMNS,
        "objects": [[row[column] for column in _COLUMNS] for row in rows],
    }
    packed = gzip.compress(json.dumps(content).encode())
    data = {"format": "1", "sha256": hashlib.sha256(packed).hexdigest(), "shards": ""}
    cluster.patch(parent, {"data": data, "binaryData": {"state.gz": base64.b64encode(packed).decode()}})
    for name in shards:
        cluster.delete("ConfigMap", name, place)
