"""`run` on a commit that releases GPUs, which takes two rounds."""

import threading
import time

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import config_map, spec
from tests.support.pools import dra_pool, worker_pool
from tests.support.proxy import Answer

TYPE = "example.com/worker"


@pytest.fixture
def gpus(repo, proxy, namespace):
    """A pool and its one composition."""
    repo.kubeconfig = proxy.kubeconfig
    return (
        dra_pool(namespace, capacity=2, productName=namespace),
        spec("GPUComposition", "train", model="A100", size=2, workload={"image": "example.invalid/train:1"}),
    )


def test_a_claim_that_the_watch_has_not_brought_keeps_its_worker(
    gpus, origin, start, proxy, cluster, namespace
):
    live = [{"apiVersion": "v1", "kind": "ConfigMap", "groupBy": TYPE}]
    pool = worker_pool("p", "x/{type}", liveClaims=live, allowedNamespaces=[namespace])
    origin.push(*gpus, pool, spec("ClaimSet", "graph", pool="p", claims=[{"type": "x"}]))
    over = threading.Event()

    def lag(request):
        if "watch=true" in request.path and "worker" in request.path:
            over.wait(60)

    proxy.rule = lag
    runner = start().ready()
    cluster.create(config_map("claim", namespace, labels={TYPE: "x"}))
    commit = origin.push(gpus[0], pool)
    runner.webhook()
    eventually(lambda: runner.status()["revision"] == commit)
    over.set()
    deleted = [each.path for each in proxy.seen if each.method == "DELETE" and "/deployments/" in each.path]
    assert [path.rpartition("/")[2] for path in deleted] == ["train"]


def test_a_release_that_keeps_failing_is_retried_with_back_off(gpus, origin, start, proxy):
    origin.push(*gpus)
    runner = start().ready()
    proxy.rule = lambda request: Answer(403) if request.method == "DELETE" else None
    origin.push(gpus[0])
    runner.webhook()

    def failures():
        return runner.metric('reconciler_passes_total{result="failed"}')

    eventually(failures)
    time.sleep(3)
    assert failures() <= 5
