import json

import pytest

from reconciler.sandbox.nodes import GPU_PRODUCT
from tests.support.cluster import eventually
from tests.support.manifests import config_map, spec, uid
from tests.support.pools import dra_pool
from tests.support.proxy import Answer
from tests.support.runner import Origin, Runner

WORKLOAD = {"image": "example.invalid/train:1"}


@pytest.fixture
def running(cluster, namespace):
    """What a pod's life hangs on, by Deployment."""
    return lambda: {
        each["metadata"]["name"]: (uid(each), each["spec"]["template"])
        for each in cluster.list("Deployment", namespace)
    }


@pytest.fixture
def lose_state(repo, cluster):
    return lambda: cluster.delete("ConfigMap", f"reconciler.{repo.name}", repo.name)


class Pools:
    """Their devices are declared, and no pod is given one."""

    def __init__(self, repo, cluster, backend):
        self.repo, self.cluster, self.backend = repo, cluster, backend

    def pool(self, name, node="node-1", capacity=6, **sizes):
        name, model = f"{self.repo.name}-{name}", self.repo.name
        fields = {"capacity": capacity, "productName": model, "backend": self.backend}
        fields |= {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
        return [
            spec("GPUPool", name, model=model, **fields),
            *(
                spec("GPUComposition", each, model=model, pool=name, size=size, workload=WORKLOAD)
                for each, size in sizes.items()
            ),
        ]

    def sync(self, *pools):
        self.repo.put(*(each for pool in pools for each in pool))
        return self.repo.sync()

    def settle(self, *pools):
        result = self.sync(*pools)
        assert result.json["warnings"] == []
        self.repo.assert_clean()
        return result

    def grants(self):
        kind = "Deployment" if self.backend == "dra" else "ComposabilityRequest"
        written = (
            json.loads(each["metadata"].get("annotations", {}).get("gpu.reconciler.dev/grants", "{}"))
            for each in self.cluster.list(kind)
        )
        return {
            key.split("/")[1]: sum(nodes.values())
            for grants in written
            for key, nodes in grants.items()
            if key.startswith(f"{self.repo.name}/")
        }

    def queue(self, name):
        rows = self.repo.status(f"GPUPool/{self.repo.name}-{name}")["details"]["queue"]
        return [row["composition"].split("/")[1] for row in rows if row["place"]]


@pytest.fixture(params=["dra", "composable"])
def gpus(request, repo, cluster):
    if request.param == "composable":
        cluster.install_crds(request.getfixturevalue("data") / "crds/composable-resource-operator.yaml")
    return Pools(repo, cluster, request.param)


def test_renames_keep_pods_and_the_queue_and_need_no_approval(gpus, repo, running):
    gpus.sync(gpus.pool("a", x=5, z=4))
    gpus.sync(gpus.pool("a", x=5, z=4, y=4))
    before = running()
    repo.configure(prune={"limit": 0})
    for name in "bca":
        result = gpus.settle(gpus.pool(name, x=5, z=4, y=4))
        assert not any(key.startswith("ResourceClaimTemplate") for key in result.actions)
        assert (running(), gpus.queue(name)) == (before, ["z", "y"])


@pytest.mark.parametrize("after", [{"x": 1, "y": 2}, {"x": 3, "y": 2, "z": 1}, {"x": 2}, {"z": 2}, {}])
def test_a_rename_settles_with_whatever_else_the_commit_does(gpus, running, after):
    gpus.sync(gpus.pool("a", x=2, y=2))
    before = running()
    gpus.settle(gpus.pool("b", **after))
    assert gpus.grants() == after
    assert all(running()[name] == before[name] for name in after.keys() & before.keys())


def test_names_are_swapped_and_pools_merged(gpus, running):
    gpus.sync(gpus.pool("a", x=4, z=4), gpus.pool("b", "node-2", y=4, v=1))
    before = running()
    del before["v"]
    gpus.settle(gpus.pool("b", x=3, z=4), gpus.pool("a", "node-2", y=4))
    assert (running(), gpus.grants(), gpus.queue("b")) == (before, {"x": 3, "y": 4}, ["z"])
    gpus.settle(gpus.pool("a", None, 8, x=3, z=4, y=4))
    assert (running(), gpus.grants(), gpus.queue("a")) == (before, {"x": 3, "y": 4}, ["z"])


def test_a_move_to_a_pool_of_other_nodes_is_no_rename(gpus, running):
    gpus.sync(gpus.pool("a", x=2), gpus.pool("b", "node-2"))
    gpus.sync(gpus.pool("a"), gpus.pool("b", "node-2", x=2))
    assert "node-2" in json.dumps(running()["x"])


def test_lost_state_beside_a_rename_restarts_nothing(gpus, running, lose_state, cluster, namespace):
    gpus.sync(gpus.pool("a", x=1))
    before = running()
    for name in "bbc":
        if gpus.backend == "dra":
            eventually(lambda: cluster.list("ResourceClaim", namespace))
        lose_state()
        gpus.sync(gpus.pool(name, x=1, big=6))
        assert (running(), gpus.grants()) == (before, {"x": 1})
        gpus.repo.assert_clean()


def test_a_rename_while_the_nodes_cannot_be_read_is_finished_later(gpus, repo, proxy, running):
    gpus.sync(gpus.pool("a", x=2, y=2))
    before = running()
    repo.kubeconfig = proxy.kubeconfig
    proxy.rule = lambda request: Answer(403, body="no") if "/nodes" in request.path else None
    repo.put(*gpus.pool("b", x=2))
    repo.sync(code=1)
    assert gpus.grants() == {"x": 2, "y": 2}
    proxy.rule = lambda request: None
    gpus.settle(gpus.pool("b", x=2))
    assert (running(), gpus.grants()) == ({"x": before["x"]}, {"x": 2})


def test_under_run_allocated_claims_count_against_the_renamed_pool(repo, cluster, namespace):
    def documents(pool):
        fields = {"model": "A100", "backend": "dra", "productName": GPU_PRODUCT}
        ask = spec("GPUComposition", "x", model="A100", size=2, workload=WORKLOAD)
        return spec("GPUPool", f"{namespace}-{pool}", **fields), ask

    def pods():
        return {uid(each) for each in cluster.list("Pod", namespace)}

    origin = Origin(repo)
    origin.push(*documents("a"))
    repo.sync("--wait")
    before, details = pods(), repo.status(f"GPUPool/{namespace}-a")["details"]
    runner = Runner(repo, origin.folder)
    try:
        runner.ready()
        origin.push(*documents("b"))
        runner.webhook()
        eventually(lambda: not cluster.get("ConfigMap", f"reconciler-gpupool.{namespace}-a", namespace))
        runner.stop()
    finally:
        runner.kill()
    repo.assert_clean()
    assert (pods(), repo.status(f"GPUPool/{namespace}-b")["details"]) == (before, details)
    repo.run("destroy", "--confirm", repo.name)
    eventually(lambda: not cluster.list("ResourceClaim", namespace))


def test_a_template_has_its_released_name_and_a_preview_of_a_rename_keeps_it(offline):
    ask = spec("GPUComposition", "x", model="A100", size=2, workload=WORKLOAD)
    offline.put(dra_pool("a", capacity=2), ask)
    assert "name: x-adb9abff" in offline.run("render").out
    offline.commit()
    offline.put(dra_pool("b", capacity=2), ask)
    assert "ResourceClaimTemplate" not in offline.plan("--base", "HEAD").out


def workers(name, user, *types, tag=1, **fields):
    worker = {"image": f"example.invalid/{{type}}:{tag}", "ports": [80]}
    return spec("WorkerPool", name, worker=worker, **fields), spec(
        "ClaimSet", user, pool=name, claims=list(types)
    )


def test_workers_keep_their_names_and_addresses(repo, cluster, namespace, running, lose_state):
    def addresses(name):
        return (cluster.get("ConfigMap", name, namespace) or {}).get("data")

    repo.put(*workers("a", "u", "x", "y"))
    repo.sync()
    before, address = running(), addresses("u-workers")["x"]
    repo.put(*workers("b", "u", "x", "z", replicas={"min": 2}))
    assert "running workers keep their names: a-x" in repo.run("plan").text
    repo.sync()
    repo.assert_clean()
    assert sorted(running()) == ["a-x", "b-z"]
    assert running()["a-x"] == before["a-x"]
    assert {addresses(name)["x"] for name in ("u-workers", "a-pool", "b-pool")} == {address}

    before = running()
    repo.put(*workers("c", "u", "x", "z"))
    repo.sync()
    lose_state()
    repo.sync()
    repo.assert_clean()
    assert running() == before
    assert [row["worker"] for row in repo.status("WorkerPool/c")["details"]["types"]] == ["a-x", "b-z"]

    for types in (["z"], ["x", "z"]):
        repo.put(*workers("c", "u", *types))
        repo.sync()
    assert (sorted(running()), addresses("a-pool")) == (["b-z", "c-x"], None)


def test_worker_pools_swap_names_and_merge(repo, running):
    repo.put(*workers("a", "u", "x", "y"), *workers("b", "v", "x", tag=2))
    repo.sync()
    before = running()
    repo.put(*workers("b", "u", "x", "y"), *workers("a", "v", "x", "y", tag=2))
    repo.sync()
    repo.assert_clean()
    assert len(running()) == 4
    assert all(running()[name] == each for name, each in before.items())
    repo.put(*workers("b", "u", "x", "y"), workers("b", "v", "x")[1])
    repo.sync()
    repo.assert_clean()
    assert running() == {name: before[name] for name in ("a-x", "a-y")}


def test_live_claims_and_workers_that_wait_out_their_release_follow_a_rename(
    repo, cluster, namespace, running
):
    live = [{"apiVersion": "v1", "kind": "ConfigMap", "groupBy": "example.com/worker"}]
    fields = {"liveClaims": live, "allowedNamespaces": [namespace], "releaseAfter": "1h"}
    cluster.create(config_map("claim", namespace, labels={"example.com/worker": "x"}))
    repo.put(*workers("a", "u", "y", **fields))
    repo.sync()
    before = running()
    repo.put(workers("b", "u", **fields)[0])
    repo.sync()
    repo.assert_clean()
    assert running() == before
