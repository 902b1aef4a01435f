"""Samples that a release really stored. They are never rewritten: a new format gets a new sample."""

import base64
import gzip
import json
from dataclasses import asdict
from pathlib import Path

from reconciler.core import wellknown
from reconciler.core.objects import ObjectRef
from reconciler.core.state import ROOT
from reconciler.inventory import controls, store
from reconciler.kinds.claims.resolve import Record
from reconciler.kinds.gamefleet import ledger
from tests.support.cluster import eventually
from tests.support.manifests import at, config_map, manifest, spec
from tests.support.pools import worker_pool
from tests.support.repo import Repo
from tests.support.runner import Runner
from tests.support.samples import KEEP, secret
from tests.support.teams import Teams, hook, states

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


def source_of_state_2(repo):
    settings, token, workers, claims, gpus, *compositions = SOURCE_OF_STATE_1
    teams = Teams(repo)
    repo.put(settings, workers, gpus)
    teams.set("shop", at("2"), token, hook())
    teams.set("learning", claims, *compositions)
    return teams


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def decoded(parent, *shards):
    return store.decode_state(parent, {each["metadata"]["name"]: each for each in shards})[0]


def unpacked(stored):
    [packed] = stored["binaryData"].values()
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def as_json(value):
    return json.loads(json.dumps(value))


def remove(cluster, namespace):
    """The samples have one GPU pool, whose owner must not outlast its test as a namespace does."""
    for each in cluster.list("ConfigMap", namespace):
        cluster.delete("ConfigMap", each["metadata"]["name"], namespace)
    cluster.delete("Namespace", namespace)


def holds(opened, written):
    """All that was written. A later release may add fields."""
    if isinstance(written, dict):
        return all(key in opened and holds(opened[key], each) for key, each in written.items())
    if isinstance(written, list):
        return len(opened) == len(written) and all(map(holds, opened, written))
    return opened == written


def test_the_current_formats_have_samples():
    assert (SAMPLES / f"state-{store.FORMAT}.json").exists()
    assert (SAMPLES / f"controls-{controls.FORMAT}.json").exists()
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
        remove(cluster, "sample")


def test_state_2_opens_whole():
    parent, *shards = sample("state-2.json")
    state, own = decoded(parent, *shards), unpacked(parent)
    contents = {ROOT: own} | {each["app"]: each for each in map(unpacked, shards)}
    assert contents.keys() == state.apps.keys() == {ROOT, "shop", "learning"}
    for app, written in contents.items():
        rows = [
            ref._asdict() | each._asdict() for ref, each in sorted(state.entries.items()) if each.app == app
        ]
        assert [[row[column] for column in written["columns"]] for row in rows] == written["objects"]
        specs = {key: each._asdict() for key, each in state.specs.items() if each.app == app}
        assert holds(specs, written["specs"]) and holds(asdict(state.apps[app]), written["record"])
    assert state.memory == own["memory"] and holds(asdict(state.revision), own["revision"])
    shop = state.apps["shop"]
    assert [each.subject for each in shop.history] == ["Release a claim, and queue for GPUs", "Add two teams"]
    assert shop.hooks.done and state.entries[ObjectRef("batch", "Job", "sample-2", "migrate")].hook
    assert state.specs["ClaimSet/sample-2/fraud"].body["spec"]["claims"] == ["ranker"]


def test_controls_1_open_whole():
    stored = sample("controls-1.json")
    opened = controls.decode_controls(stored)
    assert holds(asdict(opened), json.loads(stored["data"]["controls"]))
    assert opened.rollbacks["shop"].reason == "bad release"
    assert opened.in_force(opened.suspensions["*"].since + 7199).keys() == {"*", "learning"}
    assert opened.in_force(opened.suspensions["*"].since + 7201).keys() == {"learning"}


def test_a_sync_goes_on_from_the_apps_of_state_2(cluster, sandbox, tmp_path):
    name = "sample-2"
    cluster.create(manifest("v1", "Namespace", name))
    for each in sample("state-2.json"):
        cluster.create(each)
    repo = Repo(tmp_path, name, sandbox.user_kubeconfig, namespace=name, stateNamespace=name)
    try:
        synced = source_of_state_2(repo).sync()
        assert states(synced) == {name: "ok", "shop": "ok", "learning": "ok"}
        assert synced.change("ConfigMap/a")["reason"] == "drift: deleted from the cluster"
        assert "Deployment/z-first" in synced.actions
        assert not {"Deployment/a-second", "Job/migrate"} & synced.actions.keys()
        assert len(repo.run("history", "--app", "shop", "-o", "json").json["history"]) == 2
    finally:
        remove(cluster, name)


def test_a_change_to_one_app_writes_only_its_shard_and_the_parent(proxied, proxy, cluster, namespace):
    def shards():
        stored = cluster.list("ConfigMap", namespace, wellknown.STATE_OF)
        return {unpacked(each).get("app"): each for each in stored}

    teams = Teams(proxied)
    for name in "abc":
        teams.set(name, at("1", name))
    teams.sync()
    before = shards()
    teams.set("b", at("2", "b"))
    proxy.seen.clear()
    teams.sync()
    writes = [each for each in proxy.seen if each.method != "GET" and "/configmaps/reconciler" in each.path]
    written = {unpacked(json.loads(each.body)).get("app") for each in writes if each.method != "DELETE"}
    assert written == {None, "b"}
    after = shards()
    assert [after[name] == before[name] for name in "abc"] == [True, False, True]
    assert len(cluster.list("ConfigMap", namespace, wellknown.STATE_OF)) == 4


def test_a_shard_that_a_killed_sync_left_goes_with_the_next_write(repo, cluster, namespace, live):
    repo.put(at("1"))
    repo.sync()
    ours = live("ConfigMap", f"reconciler.{repo.name}")["metadata"]["labels"][wellknown.STATE_OF]
    name = f"reconciler-shard.{repo.name}.0123456789abcdef-0"
    cluster.create(config_map(name, namespace, labels={wellknown.STATE_OF: ours}))
    repo.put(at("2"))
    repo.sync()
    assert live("ConfigMap", name) is None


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
