import base64
import gzip
import json

import pytest

from reconciler.core import wellknown
from tests.support.git_hosts import over_https
from tests.support.manifests import encoded

MARKER = "PLANTED"
"""Stands in every secret value of these tests, the forges' token included."""
PASSWORD = f"git-{MARKER}-password"


def assert_hidden(*texts):
    """Base64 has three forms, by where the marker starts. Their ends depend on its neighbours."""
    forms = [
        MARKER,
        *(encoded("x" * shift + MARKER)[(0, 2, 3)[shift] :].rstrip("=")[:-1] for shift in range(3)),
    ]
    assert [line for text in texts for line in text.splitlines() if any(form in line for form in forms)] == []


@pytest.fixture
def stored(cluster, namespace):
    """All that the tool keeps in the cluster for itself, unpacked."""

    def read():
        states = cluster.list("ConfigMap", namespace, wellknown.STATE_OF)
        packed = [value for each in states for value in each["binaryData"].values()]
        assert packed
        kept = states + cluster.list("Lease", namespace) + cluster.list("Event", namespace)
        return [json.dumps(kept), *(gzip.decompress(base64.b64decode(each)).decode() for each in packed)]

    return read


@pytest.fixture
def https(origin, tmp_path):
    with over_https(origin.folder, tmp_path / "tls", f"deploy:{PASSWORD}") as server:
        server.push = origin.push
        yield server


@pytest.fixture
def mount(tmp_path):
    """Writes these keys of a mounted Secret, and gives its folder."""

    def write(keys):
        folder = tmp_path / "mounted secret"
        folder.mkdir(exist_ok=True)
        for key, value in keys.items():
            (folder / key).write_text(value)
        return folder

    return write
