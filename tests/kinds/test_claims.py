import re
import time

import pytest

from reconciler.core.names import is_dns_label
from tests.support.cluster import eventually
from tests.support.manifests import config_map, deployment, manifest, spec, uid
from tests.support.proxy import Answer

LABEL = "example.com/worker"
LIVE = [{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"app": "graph"}, "groupBy": LABEL}]


def pool(**fields):
    return spec(
        "WorkerPool", "compute", **{"worker": {"image": "example.invalid/{type}:1", "ports": [8080]}} | fields
    )


def claims(name, *wanted):
    return spec("ClaimSet", name, pool="compute", claims=list(wanted))


@pytest.fixture
def workers(cluster, namespace):
    return lambda: {each["metadata"]["name"]: each for each in cluster.list("Deployment", namespace)}


@pytest.fixture
def live_pool(namespace):
    return lambda **fields: pool(liveClaims=LIVE, allowedNamespaces=[namespace], **fields)


@pytest.fixture
def claim(cluster, namespace):
    return lambda name, kind: cluster.create(
        config_map(name, namespace, labels={"app": "graph", LABEL: kind})
    )


def test_thirty_claims_give_three_workers_and_each_goes_with_its_last_claim(
    repo, cluster, namespace, workers
):
    types = ["embedder", "ranker", "tokenizer"]
    repo.put(pool(), *(claims(f"g{n}", *types) for n in range(10)))
    repo.command("sync", "--wait")
    first = workers()
    assert sorted(first) == [f"compute-{each}" for each in types]
    assert (
        first["compute-ranker"]["spec"]["template"]["spec"]["containers"][0]["image"]
        == "example.invalid/ranker:1"
    )
    assert (
        cluster.get("ConfigMap", "g3-workers", namespace)["data"]["ranker"]
        == f"compute-ranker.{namespace}.svc:8080"
    )
    assert sorted(cluster.get("ConfigMap", "compute-pool", namespace)["data"]) == types

    repo.put(pool(), claims("g9", *types))
    repo.sync()
    assert {name: (uid(w), w["metadata"]["generation"]) for name, w in workers().items()} == {
        name: (uid(w), 1) for name, w in first.items()
    }

    repo.put(pool(), claims("g9", "ranker"))
    assert (
        repo.plan().change("Deployment/compute-embedder")["reason"]
        == f"last claim released by {namespace}/g9"
    )
    repo.sync()
    assert list(workers()) == ["compute-ranker"]
    assert cluster.get("Service", "compute-embedder", namespace) is None
    repo.assert_clean()


def test_handing_a_type_to_another_graph_keeps_its_worker(repo, workers):
    repo.put(pool(), claims("a", "embedder"))
    repo.sync()
    before = uid(workers()["compute-embedder"])
    repo.put(pool(), claims("b", "embedder"))
    assert repo.sync().actions == {"ConfigMap/b-workers": "create", "ConfigMap/a-workers": "delete"}
    assert uid(workers()["compute-embedder"]) == before


@pytest.mark.parametrize(
    ("replicas", "expected"),
    [({}, 4), ({"combine": "sum"}, 7), ({"combine": "sum", "max": 5}, 5), ({"min": 6}, 6)],
)
def test_demand_combines_within_bounds(offline, replicas, expected):
    offline.put(
        pool(replicas=replicas),
        claims("a", {"type": "x", "replicas": 3}),
        claims("b", {"type": "x", "replicas": 4}),
    )
    items = offline.run("render", "-o", "json").json["items"]
    assert [each["spec"]["replicas"] for each in items if each["kind"] == "Deployment"] == [expected]


def test_replicas_belong_to_the_autoscaler(repo, cluster, namespace, workers):
    def scaled(image):
        return pool(types={"x": {"image": image, "autoscale": {"min": 1, "max": 8, "cpu": 70}}})

    repo.put(scaled("example.invalid/x:1"), claims("a", {"type": "x", "replicas": 2}))
    repo.sync()
    assert cluster.get("HorizontalPodAutoscaler", "compute-x", namespace)["spec"]["maxReplicas"] == 8
    cluster.patch(workers()["compute-x"], {"spec": {"replicas": 7}}, "hpa", "scale")
    repo.put(scaled("example.invalid/x:2"), claims("a", {"type": "x", "replicas": 3}))
    assert repo.sync().actions == {"Deployment/compute-x": "update"}
    assert workers()["compute-x"]["spec"]["replicas"] == 7


def test_release_after_holds_across_runs_and_a_new_claim_cancels_it(repo, workers):
    repo.put(pool(releaseAfter="2s"), claims("a", "x"))
    repo.sync()
    before = uid(workers()["compute-x"])
    repo.put(pool(releaseAfter="2s"), claims("a"))
    assert "it goes in 2s" in repo.sync().json["notes"][0]["text"]
    repo.put(pool(releaseAfter="2s"), claims("a", "x"))
    repo.sync()
    time.sleep(2.1)
    repo.put(pool(releaseAfter="2s"), claims("a"))
    repo.sync()
    assert uid(workers()["compute-x"]) == before
    time.sleep(2.1)
    assert repo.sync().actions["Deployment/compute-x"] == "delete"


def test_live_claims_share_workers_and_their_release_is_routine(
    repo, cluster, namespace, workers, live_pool, claim
):
    repo.configure(prune={"limit": 0})
    repo.put(live_pool())
    for number in range(30):
        claim(f"c{number}", "abc"[number % 3])
    repo.sync()
    assert sorted(workers()) == ["compute-a", "compute-b", "compute-c"]
    rows = repo.status("WorkerPool/compute")["details"]["types"]
    assert [len(row["claimants"]) for row in rows] == [10, 10, 10]

    for number in range(3, 30):
        cluster.delete("ConfigMap", f"c{number}", namespace)
    assert repo.sync().actions == {}
    held = cluster.patch(
        cluster.get("ConfigMap", "c0", namespace), {"metadata": {"finalizers": ["example.com/x"]}}
    )
    cluster.delete("ConfigMap", "c0", namespace)
    reason = repo.sync().change("Deployment/compute-a")["reason"]
    assert reason == f"last claim released by ConfigMap/{namespace}/c0"
    assert sorted(cluster.get("ConfigMap", "compute-pool", namespace)["data"]) == ["b", "c"]
    cluster.patch(held, {"metadata": {"finalizers": None}})


def test_dropping_live_claims_from_the_pool_counts_against_the_limit(repo, workers, live_pool, claim):
    repo.configure(prune={"limit": 1})
    repo.put(live_pool())
    claim("c", "a")
    repo.sync()
    repo.put(pool())
    assert "prune.limit" in repo.sync(code=1).err
    assert list(workers()) == ["compute-a"]


def test_unreadable_live_claims_release_nothing_and_fail(
    repo, cluster, namespace, proxy, workers, live_pool, claim
):
    summed = live_pool(replicas={"combine": "sum"})
    repo.put(summed, claims("g", "a", "b"))
    claim("c1", "a")
    claim("c2", "c")
    repo.sync()
    repo.kubeconfig = proxy.kubeconfig
    proxy.rule = lambda request: Answer(403, body={"message": "no"}) if "graph" in request.path else None
    repo.put(summed, claims("g", "a"))
    assert "cannot read the live claims" in repo.sync(code=1).err
    assert {name: each["spec"]["replicas"] for name, each in workers().items()} == {
        "compute-a": 2,
        "compute-b": 1,
        "compute-c": 1,
    }
    assert sorted(cluster.get("ConfigMap", "compute-pool", namespace)["data"]) == ["a", "b", "c"]


def test_a_bad_live_claim_is_a_warning(repo, cluster, namespace, workers, live_pool, claim):
    repo.put(live_pool(allowedTypes=["ok-*"], maxTypes=2))
    claim("first", "ok-z")
    claim("evil", "miner")
    cluster.create(config_map("unlabelled", namespace, labels={"app": "graph"}))
    cluster.create(config_map("elsewhere", "default", labels={"app": "graph", LABEL: "ok-far"}))
    repo.sync()
    claim("more-1", "ok-a")
    claim("more-2", "ok-b")
    warnings = "\n".join(repo.sync().json["warnings"])
    cluster.delete("ConfigMap", "elsewhere", "default")
    assert sorted(workers()) == ["compute-ok-a", "compute-ok-z"]
    assert all(each in warnings for each in ("evil", "unlabelled", "more-2", "allowedTypes", "maxTypes"))


def test_a_worker_that_outlives_its_claim_counts_against_max_types(
    repo, cluster, namespace, workers, live_pool, claim
):
    repo.put(live_pool(maxTypes=1, releaseAfter="1h"))
    claim("first", "a")
    repo.sync()
    cluster.delete("ConfigMap", "first", namespace)
    claim("second", "b")
    assert "maxTypes" in repo.sync().json["warnings"][0]
    assert list(workers()) == ["compute-a"]
    repo.put(live_pool(maxTypes=1))
    repo.sync()
    assert list(workers()) == ["compute-b"]


def test_a_live_claim_takes_no_object_from_anyone(repo, cluster, namespace, workers, live_pool, claim):
    theirs = cluster.create(deployment("compute-theirs", namespace))
    repo.put(live_pool(), deployment("compute-ours"))
    for name in ("theirs", "ours", "fine"):
        claim(name, name)
    result = repo.sync()
    assert len(result.json["warnings"]) == 2
    assert [each["metadata"]["name"] for each in cluster.list("Service", namespace)] == ["compute-fine"]
    cluster.delete("ConfigMap", "theirs", namespace)
    repo.sync()
    after = workers()["compute-theirs"]
    assert (uid(after), after["spec"]) == (uid(theirs), theirs["spec"])


def test_a_live_worker_that_the_server_refuses_does_not_stop_pruning(
    repo, cluster, namespace, live_pool, claim
):
    repo.put(live_pool(), config_map("old"))
    repo.sync()
    cluster.create(manifest("v1", "ResourceQuota", "none", namespace, spec={"hard": {"services": "0"}}))
    eventually(lambda: cluster.get("ResourceQuota", "none", namespace)["status"])
    claim("c", "a")
    repo.put(live_pool())
    result = repo.sync()
    assert result.actions["ConfigMap/old"] == "delete"
    assert "exceeded quota" in result.json["warnings"][0]


def test_awkward_types_get_valid_distinct_stable_names(repo, workers):
    types = ["a.b", "a-b", "a_b", "A-B", "x" * 200 + "1", "x" * 200 + "2", "9"]
    repo.put(pool(), claims("g", *types))
    repo.sync()
    names = set(workers())
    assert len(names) == len(types)
    assert all(map(is_dns_label, names))
    repo.put(pool(), claims("g", *types[::-1][:4]))
    assert "create" not in repo.sync().actions.values()


def test_status_shows_each_type_and_what_a_claim_set_waits_for(repo, namespace):
    hangs = {"podTemplate": {"metadata": {"annotations": {"sandbox.reconciler.dev/outcome": "hang"}}}}
    repo.put(pool(types={"slow": hangs}), claims("a", "fast", "slow"), claims("b", "fast"))
    repo.sync()
    eventually(lambda: repo.status("ClaimSet/b")["health"] == "Ready")
    assert repo.status("ClaimSet/a")["summary"].startswith("1/2 workers ready; slow: ")
    text = repo.run("status", "--spec", f"WorkerPool/{namespace}/compute").out
    assert re.search(f"fast +compute-fast +1 +Ready .*{namespace}/a, {namespace}/b", text)


def test_a_preview_with_no_cluster_says_which_worker_is_released(offline):
    offline.put(pool(), claims("a", "x", "y"))
    base = offline.commit()
    offline.put(pool(), claims("a", "x"))
    assert (
        offline.plan("--base", base).change("Deployment/compute-y")["reason"]
        == "last claim released by default/a"
    )


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([pool(), spec("ClaimSet", "a", pool="comptue")], "did you mean default/compute?"),
        ([pool(allowedTypes=["x"]), claims("a", "y")], "does not allow y"),
        ([pool(allowedNamespaces=["other"]), claims("a", "y")], "takes no claims from namespace default"),
        ([pool(maxTypes=1), claims("a", "x", "y")], "claim sets ask for 2 types"),
        ([pool(), claims("a", "x y")], "must be letters"),
        ([pool(replicas={"min": 3, "max": 2})], "must not be above max"),
    ],
)
def test_mistakes_are_placed_and_named(offline, documents, message):
    offline.put(*documents)
    result = offline.run("validate", code=1)
    assert re.match(r"specs/main.yaml:\d+: ", result.err)
    assert message in result.err
