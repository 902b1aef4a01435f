"""`run` while the API server restarts, kinds come and go, and a rename is refused."""

from contextlib import closing

from reconciler.cluster.discovery import discover
from reconciler.sandbox import Sandbox
from tests.support import samples
from tests.support.cluster import Cluster, eventually
from tests.support.manifests import config_map, spec
from tests.support.pools import worker_pool


def pool_claimed_by_gadgets(namespace):
    live = {"apiVersion": f"{namespace}.example.com/v1", "kind": "Gadget", "groupBy": "example.com/worker"}
    return worker_pool("p", "x/{type}", liveClaims=[live], allowedNamespaces=[namespace])


def add_gadget(cluster, namespace):
    gadget = samples.gadget(namespace)
    gadget["metadata"] |= {"namespace": namespace, "labels": {"example.com/worker": "x"}}
    eventually(lambda: discover(cluster.client.transport).preferred((f"{namespace}.example.com", "Gadget")))
    cluster.create(gadget)


def test_drift_and_pushes_are_followed_after_the_api_server_restarts(origin, start, repo, tmp_path):
    with Sandbox.start(tmp_path / "own", 0, controllers=False) as own, closing(Cluster(own)) as cluster:
        repo.kubeconfig = own.kubeconfig
        origin.push(config_map("a", "default"))
        runner = start().ready()
        own.restart_api_server()
        cluster.delete("ConfigMap", "a", "default")
        eventually(lambda: cluster.get("ConfigMap", "a", "default"))
        origin.push(config_map("b", "default"))
        runner.webhook()
        eventually(lambda: not cluster.get("ConfigMap", "a", "default"))
        assert runner.stop() == 0
        assert "lost the Lease" not in runner.log.partition("stopping after")[2]


def test_a_version_that_is_no_longer_served_releases_no_worker(origin, start, cluster, namespace):
    crd = cluster.create(samples.gadget_definition(namespace))
    add_gadget(cluster, namespace)
    origin.push(pool_claimed_by_gadgets(namespace))
    runner = start(interval="200ms").ready()
    worker = cluster.get("Deployment", "p-x", namespace)
    old = crd["spec"]["versions"][0]
    cluster.patch(
        crd, {"spec": {"versions": [old | {"served": False}, old | {"name": "v2", "storage": False}]}}
    )
    eventually(lambda: "does not serve Gadget" in runner.log)
    assert cluster.get("Deployment", "p-x", namespace)["metadata"]["uid"] == worker["metadata"]["uid"]
    cluster.delete("CustomResourceDefinition", crd["metadata"]["name"])


def test_claims_of_a_kind_that_is_installed_later_get_their_worker(origin, start, cluster, namespace):
    origin.push(pool_claimed_by_gadgets(namespace))
    runner = start(interval="200ms").ready()
    assert "does not serve Gadget" in runner.log
    crd = cluster.create(samples.gadget_definition(namespace))
    add_gadget(cluster, namespace)
    eventually(lambda: cluster.get("Deployment", "p-x", namespace))
    cluster.delete("CustomResourceDefinition", crd["metadata"]["name"])


def test_gc_finds_a_kind_that_is_installed_later(origin, start, cluster, namespace):
    target = {"apiVersion": f"{namespace}.example.com/v1", "kind": "Gadget", "selector": "example.com/worker"}
    origin.push(spec("GCPolicy", "old", target=target, strategy="OnAge", after="0s"))
    runner = start(interval="200ms").ready()
    eventually(lambda: "does not serve Gadget" in runner.log)
    crd = cluster.create(samples.gadget_definition(namespace))
    add_gadget(cluster, namespace)
    eventually(lambda: not cluster.list("Gadget", namespace))
    cluster.delete("CustomResourceDefinition", crd["metadata"]["name"])


def test_a_refused_rename_leaves_the_old_inventory_enforced(origin, start, repo, cluster, namespace, value):
    origin.push(config_map("a"))
    runner = start().ready()
    repo.configure(name=f"{namespace}-new", movedFrom={"name": namespace})
    repo.write("specs/main.yaml", "# nothing")
    origin.push()
    runner.webhook()
    eventually(lambda: "has no documents" in runner.log)
    cluster.delete("ConfigMap", "a", namespace)
    eventually(lambda: value("a"))
    assert runner.stop() == 0
    assert '"level": "error", "message": "pass of' not in runner.log
