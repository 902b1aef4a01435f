"""Samples that a release really stored. They are never rewritten: a new format gets a new sample."""

import base64
import gzip
import json
from dataclasses import asdict
from pathlib import Path

from reconciler.core.objects import ObjectRef
from reconciler.inventory import store
from reconciler.kinds.claims.resolve import Record
from reconciler.kinds.gamefleet import ledger
from tests.support.cluster import eventually
from tests.support.manifests import config_map, manifest, spec
from tests.support.pools import worker_pool
from tests.support.repo import Repo
from tests.support.runner import Runner
from tests.support.samples import KEEP, secret

SAMPLES = Path(__file__).parent / "fixtures/formats"
_WORKLOAD = {"image": "example.invalid/train:1", "gpusPerPod": 2}
SOURCE_OF_STATE_1 = [
    config_map("settings", annotations=KEEP),
    secret(pw="sample"),
    worker_pool("compute", releaseAfter="1h"),
    spec("ClaimSet", "fraud", pool="compute", claims=["ranker"]),
    spec("GPUPool", "sample", model="Sample", backend="dra", capacity=4),
    spec("GPUComposition", "z-first", model="Sample", size=4, workload=_WORKLOAD),
    spec("GPUComposition", "a-second", model="Sample", size=4, workload=_WORKLOAD),
]
FLEET = spec(
    "GameFleet",
    "arena",
    image="example.invalid/arena:3",
    ports=[7654],
    autoscale={"min": 2, "max": 100, "buffer": 2, "leadTime": "60s"},
)


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def decoded(parent, *shards):
    return store.decode_state(parent, {each["metadata"]["name"]: each for each in shards})[0]


def unpacked(stored):
    [packed] = stored["binaryData"].values()
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def as_json(value):
    return json.loads(json.dumps(value))


def test_the_current_formats_have_samples():
    assert (SAMPLES / f"state-{store.FORMAT}.json").exists()
    assert (SAMPLES / f"allocations-{ledger.FORMAT}.json").exists()


def test_state_1_opens_whole():
    written, state = unpacked(sample("state-1.json")), decoded(sample("state-1.json"))
    rows = [ref._asdict() | entry._asdict() for ref, entry in sorted(state.entries.items())]
    assert [[row[column] for column in written["columns"]] for row in rows] == written["objects"]
    assert state.entries[ObjectRef("", "ConfigMap", "sample", "settings")].keep
    assert state.memory == written["memory"]
    assert as_json(asdict(state.revision)).items() >= written["revision"].items()


def test_the_memory_of_claims_in_state_1_has_every_field_that_is_needed():
    [workers] = decoded(sample("state-1.json")).memory["claims"].values()
    assert Record.__required_keys__ <= workers["ranker"].keys()
    assert workers["embedder"].keys() <= Record.__annotations__.keys()


def test_a_sync_goes_on_from_the_inventory_and_grants_of_state_1(cluster, sandbox, tmp_path):
    cluster.create(manifest("v1", "Namespace", "sample"))
    cluster.create(sample("state-1.json"))
    repo = Repo(tmp_path, "sample", sandbox.user_kubeconfig, namespace="sample", stateNamespace="sample")
    repo.put(*SOURCE_OF_STATE_1)
    try:
        synced = repo.sync()
        assert synced.change("ConfigMap/settings")["reason"] == "drift: deleted from the cluster"
        # Without the memory, the name would decide who is served first.
        assert "Deployment/z-first" in synced.actions and "Deployment/a-second" not in synced.actions
        memory = decoded(cluster.get("ConfigMap", "reconciler.sample", "sample")).memory
        assert memory["gpu"] == unpacked(sample("state-1.json"))["memory"]["gpu"]
    finally:
        cluster.delete("Namespace", "sample")


def test_allocations_1_open_whole_and_counting_goes_on():
    stored, servers = sample("allocations-1.json"), sample("allocations-1-servers.json")
    book = ledger.decode(stored)
    assert unpacked(ledger.encode(book, book.as_of)) == unpacked(stored)
    count = book.fleets["sample/arena"]
    assert (count.total, count.rate(book.as_of), count.policy.lead_time) == (3, 3 / count.window, 60)
    book.catch_up("sample", servers, "9999", book.as_of)
    assert count.total == 3
    servers[0]["metadata"]["annotations"]["agones.dev/last-allocated"] = "2030-01-01T00:00:00Z"
    book.catch_up("sample", servers, "9999", book.as_of)
    assert count.total == 4


def test_a_ledger_from_a_newer_release_is_refused_untouched(repo, cluster, namespace, data):
    cluster.install_crds(data / "crds/agones.yaml")
    name = f"reconciler-allocations.{repo.name}"
    newer = sample("allocations-1.json") | {"metadata": {"name": name, "namespace": namespace}}
    newer["data"]["format"] = str(ledger.FORMAT + 1)
    newer = cluster.create(newer)
    repo.put(FLEET)
    runner = Runner(repo, repo.folder)
    try:
        eventually(lambda: "upgrade reconciler" in runner.log)
        assert runner.stop() == 0
    finally:
        runner.kill()
    assert "upgrade reconciler" in repo.run("status", code=None).text
    assert cluster.get("ConfigMap", name, namespace) == newer
