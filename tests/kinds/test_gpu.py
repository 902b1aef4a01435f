import json
import re

import pytest

from reconciler.sandbox import node_manifest
from reconciler.sandbox.nodes import GPU_PRODUCT
from tests.support.cluster import eventually
from tests.support.manifests import config_map, manifest, spec
from tests.support.operators import COHDI
from tests.support.pools import dra_pool
from tests.support.proxy import Answer
from tests.support.repo import Repo
from tests.support.samples import REPLACE, job

WORKLOAD = {"image": "example.invalid/train:1", "gpusPerPod": 2}


def notes(result):
    return {note["spec"].split("/")[-1]: note["text"] for note in result.json["notes"]}


def test_all_or_nothing_waits_for_ten_and_a_latecomer_gets_none_of_its_five(fabric, repo):
    holder, train, late = fabric.ask("holder", 5), fabric.ask("train", 10), fabric.ask("a-late", 2)
    fabric.sync(holder)
    fabric.settle()
    fabric.sync(holder, train)
    said = notes(fabric.sync(holder, train, late))
    assert fabric.grants() == {"holder": 5}
    assert (
        said["train"] == f"0 of 10; place 1 in the queue; waits for 5 more devices; delays {repo.name}/a-late"
    )
    assert repo.status("GPUComposition/train")["phase"] == "Pending"
    assert "[##########..........] 5/10 granted, 2 waiting" in repo.command("status").out

    fabric.sync(train, late)
    assert "5 still detaching" in notes(fabric.sync(train, late))["train"]
    assert fabric.grants() == {}
    fabric.settle()
    fabric.sync(train, late)
    assert fabric.grants() == {"train": 10}
    assert repo.status("GPUComposition/train")["phase"] == "Attaching"
    fabric.settle()
    row = repo.status("GPUComposition/train")
    assert (row["phase"], row["health"]) == ("Ready", "Ready")
    repo.sync("--wait", "--timeout", "5s")
    repo.assert_clean()


def test_incremental_takes_five_and_grows_first(fabric, repo):
    holder, train = fabric.ask("holder", 5), fabric.ask("train", 10, policy="Incremental")
    urgent = fabric.ask("urgent", 2, priority=9)
    fabric.sync(holder)
    repo.put(fabric.pool(), holder, train, fabric.ask("tune", 1))
    assert notes(repo.plan())["train"].startswith("5 of 10 now")
    assert notes(repo.plan())["train"].endswith(f"delays {repo.name}/tune")
    fabric.sync(holder, train)
    fabric.settle()
    assert repo.status("GPUComposition/train")["phase"] == "Partial"
    fabric.sync(train, urgent)
    assert fabric.grants() == {"train": 5}
    fabric.settle()
    fabric.sync(train, urgent)
    assert fabric.grants() == {"train": 10}


@pytest.mark.parametrize(("policy", "first"), [("AllOrNothing", {}), ("Incremental", {"train": 5})])
def test_ten_are_asked_of_a_pool_of_five_that_then_grows(fabric, policy, first):
    fabric.pool_fields = {"capacity": 5, "oversized": "Hold"}
    asks = fabric.ask("train", 10, policy=policy), fabric.ask("zed", 1)
    fabric.sync(*asks)
    assert fabric.grants() == first
    fabric.pool_fields["capacity"] = 10
    fabric.sync(*asks)
    assert fabric.grants() == {"train": 10}


def test_a_long_line_is_summed_up(fabric, repo):
    said = notes(fabric.sync(fabric.ask("a", 10), *(fabric.ask(f"w{n}", 1) for n in range(5))))
    assert said["w0"].endswith(f"{repo.name}/w3 and 1 more")
    assert said["w1"].endswith(f"{repo.name}/w4")
    assert "delays" not in said["w4"]


def test_growing_queues_only_the_extra(fabric):
    fabric.sync(fabric.ask("a", 3), fabric.ask("b", 4))
    fabric.sync(fabric.ask("a", 3), fabric.ask("b", 4), fabric.ask("w", 5))
    fabric.sync(fabric.ask("a", 5), fabric.ask("b", 4), fabric.ask("w", 5))
    assert fabric.grants() == {"a": 3, "b": 4}


def test_grants_survive_lost_state(fabric, repo, cluster):
    fabric.sync(fabric.ask("z", 8, targetNode="node-2"))
    cluster.delete("ConfigMap", f"reconciler.{repo.name}", repo.name)
    fabric.sync(fabric.ask("z", 8), fabric.ask("a", 8, priority=5))
    assert (fabric.grants(), fabric.sizes()) == ({"z": 8}, {"node-2": 8})


def test_orphaned_grants_are_taken_back_and_not_granted_again(fabric, repo):
    fabric.sync(fabric.ask("z", 8, targetNode="node-2"))
    repo.run("destroy", "--orphan", "--confirm", repo.name)
    fabric.sync(fabric.ask("z", 8), fabric.ask("a", 8, priority=5))
    assert (fabric.grants(), fabric.sizes()) == ({"z": 8}, {"node-2": 8})


def test_objects_without_a_spec_are_passed_over(fabric, repo, cluster):
    kinds = ("ComposabilityRequest", "ComposableResource")
    for kind in kinds:
        cluster.create(manifest(COHDI, kind, repo.name))
    result = fabric.sync(fabric.ask("a", 2), code=None)
    for kind in kinds:
        cluster.delete(kind, repo.name)
    assert (result.code, fabric.grants()) == (0, {"a": 2})


def test_a_second_project_is_told_who_owns_the_pool(fabric, repo, tmp_path):
    fabric.sync(fabric.ask("a", 2))
    other = Repo(tmp_path / "other", f"{repo.name}-2", repo.kubeconfig, stateNamespace="default")
    other.put(fabric.pool(), fabric.ask("b", 2, targetNode="node-3"))
    assert f"belongs to the project {repo.name}" in other.sync(code=1).err
    assert fabric.grants() == {"a": 2}


def test_capacity_below_the_grants_is_reported_and_revokes_nothing(fabric):
    fabric.sync(fabric.ask("a", 8))
    fabric.pool_fields["capacity"] = 4
    assert "has 4 devices but has granted 8" in fabric.sync(fabric.ask("a", 8), fabric.ask("b", 1)).err
    assert fabric.grants() == {"a": 8}


def test_a_slice_that_still_lists_our_fresh_grants_does_not_grant_them_again(fabric):
    fabric.pool_fields = {"productName": fabric.model}
    asks = fabric.ask("a", 4), fabric.ask("b", 4)
    fabric.publish(5, 1)
    for _ in range(3):
        fabric.sync(*asks)
        fabric.settle()
    assert fabric.grants() == {"a": 4}
    fabric.publish(8, 2, slices=2)
    assert "incomplete" in fabric.sync(*asks).err
    assert fabric.grants() == {"a": 4}
    fabric.publish(4, 3)
    fabric.sync(*asks)
    assert fabric.grants() == {"a": 4, "b": 4}


def test_a_slice_that_lags_behind_a_release_does_not_let_a_latecomer_pass(fabric):
    fabric.pool_fields = {"productName": fabric.model}
    holder, train, late = fabric.ask("holder", 5), fabric.ask("train", 10), fabric.ask("z-late", 2)
    fabric.publish(10, 1)
    fabric.sync(holder)
    fabric.settle()
    fabric.publish(5, 2)
    fabric.sync(holder, train, late)
    fabric.sync(train, late)
    fabric.settle()
    for _ in range(2):
        fabric.sync(train, late)
        assert fabric.grants() == {}
    fabric.publish(10, 3)
    fabric.sync(train, late)
    assert fabric.grants() == {"train": 10}


def test_a_request_keeps_its_reservation_while_its_node_detaches(fabric, cluster):
    train, late = fabric.ask("train", 10, targetNode="node-1"), fabric.ask("z-late", 2)
    fabric.sync(fabric.ask("holder", 5, targetNode="node-1"))
    request = cluster.patch(fabric.requests()[0], {"metadata": {"finalizers": ["example.com/detach"]}})
    for _ in range(2):
        fabric.sync(train, late)
    assert fabric.grants() == {"holder": 5}
    cluster.patch(request, {"metadata": {"finalizers": None}})
    fabric.sync(train, late)
    assert fabric.grants() == {"train": 10}


def test_a_product_name_that_matches_no_device_is_pointed_out(fabric, repo):
    fabric.pool_fields = {"productName": "Misspelt"}
    repo.put(fabric.pool())
    assert "finds no free device called Misspelt" in repo.plan().err


def test_unreadable_capacity_changes_nothing(fabric, repo, proxy):
    fabric.pool_fields = {"productName": fabric.model}
    fabric.publish(8, 1)
    fabric.sync(fabric.ask("a", 4))
    repo.kubeconfig = proxy.kubeconfig
    proxy.rule = lambda request: Answer(403, body="no") if "resourceslices" in request.path else None
    fabric.sync(fabric.ask("b", 2), code=1)
    assert fabric.grants() == {"a": 4}


def test_a_pool_that_is_renamed_while_its_slices_are_incomplete_releases_nothing(fabric, repo):
    fabric.pool_fields = {"productName": fabric.model}
    fabric.publish(8, 1)
    fabric.sync(fabric.ask("a", 4))
    fabric.publish(4, 2, slices=2)
    repo.put(fabric.pool() | {"metadata": {"name": f"{repo.name}-new"}}, fabric.ask("a", 4))
    assert "incomplete" in repo.sync().err
    assert fabric.grants() == {"a": 4}
    fabric.publish(4, 3)
    repo.sync()
    assert fabric.grants() == {"a": 4}
    repo.assert_clean()


@pytest.mark.parametrize("edit", ["renamed", "removed"])
def test_a_pool_does_not_take_the_requests_of_its_former_sibling(fabric, repo, edit):
    def rack(name, node, user):
        name, selector = f"{repo.name}-{name}", {"kubernetes.io/hostname": node}
        pool = spec("GPUPool", name, model=fabric.model, capacity=4, nodeSelector=selector)
        return pool, fabric.ask(user, 4, pool=name)

    repo.put(*rack("a", "node-1", "x"), *rack("b", "node-2", "y"))
    repo.sync()
    repo.put(*rack("a", "node-1", "x"), *(rack("c", "node-2", "y") if edit == "renamed" else ()))
    assert repo.sync().json["warnings"] == []
    assert fabric.grants() == ({"x": 4, "y": 4} if edit == "renamed" else {"x": 4})
    repo.assert_clean()


def test_a_renamed_dra_pool_keeps_its_grants(repo, cluster, namespace):
    def sync(pool, *asks):
        repo.put(dra_pool(pool, capacity=2, productName=namespace), *asks)
        repo.sync()

    holder, urgent = (
        spec("GPUComposition", name, model="A100", size=2, priority=priority, workload=WORKLOAD)
        for name, priority in (("holder", 0), ("urgent", 9))
    )
    sync(namespace, holder)
    sync(namespace, holder, urgent)
    for _ in range(2):
        sync(f"{namespace}-new", holder, urgent)
        assert [each["metadata"]["name"] for each in cluster.list("Deployment", namespace)] == ["holder"]


def test_an_approval_of_a_release_and_a_replacement_holds_for_both_rounds(fabric, repo):
    repo.configure(prune={"limit": 0})
    fabric.sync(fabric.ask("a", 4), job(annotations=REPLACE))
    changed = fabric.ask("a", 2), job(image="example.invalid/job:2", annotations=REPLACE)
    digest = re.search(r"prune\.approve: (\w+)", fabric.sync(*changed, code=1).err)[1]
    repo.configure(prune={"limit": 0, "approve": digest})
    result = fabric.sync(*changed)
    assert (result.actions["Job/migrate"], result.json["warnings"]) == ("replace", [])
    assert fabric.grants() == {"a": 2}


def test_nodes_are_chosen_by_placement_and_grants_on_one_are_added_up(fabric, cluster, namespace):
    nodes = [f"{namespace}-{n}" for n in range(4)]
    for name in nodes:
        cluster.create(
            node_manifest(name, {"fabric": namespace}) | {"spec": {"unschedulable": name == nodes[0]}}
        )
    foreign = {"resource": {"type": "gpu", "model": fabric.model, "size": 1, "target_node": nodes[3]}}
    cluster.create(manifest(COHDI, "ComposabilityRequest", namespace, spec=foreign))
    fabric.pool_fields = {"capacity": 20, "nodeSelector": {"fabric": namespace}, "maxPerNode": 4}
    asks = [
        fabric.ask("a", 2, placement="DifferentNodes"),
        fabric.ask("b", 5, placement="Any"),
        fabric.ask("c", 1, targetNode="nowhere"),
    ]
    assert "node nowhere, which is missing" in notes(fabric.sync(*asks))["c"]
    assert fabric.sizes() == {nodes[1]: 4, nodes[2]: 3, nodes[3]: 1}

    for name in nodes:
        cluster.delete("Node", name)
    fabric.repo.configure(prune={"limit": 0})
    assert {each["reason"][-7:] for each in fabric.sync(*asks).json["changes"]} == {"is gone"}


def test_health_follows_the_devices(fabric, repo, cluster):
    fabric.sync(fabric.ask("a", 2))
    fabric.settle()
    device = next(
        each for each in cluster.list("ComposableResource") if each["spec"]["model"] == fabric.model
    )
    cluster.patch(device, {"status": {"error": "fell off the bus"}}, subresource="status")
    row = repo.status("GPUComposition/a")
    assert (row["phase"], row["summary"]) == (
        "Attaching",
        "2 of 2 granted; 1 attached; node-1: fell off the bus",
    )


@pytest.mark.parametrize("guard", ["limit", "no-prune", "failure", "protect", "annotation"])
def test_releasing_by_an_update_obeys_the_prune_guards(fabric, repo, guard):
    marked = {"annotations": {"reconciler.dev/prune": "false"}} if guard == "annotation" else {}
    fabric.sync(fabric.ask("a", 2), fabric.ask("b", 3, **marked))
    assert fabric.sizes() == {"node-1": 5}
    repo.configure(prune={"limit": {"limit": 0}, "protect": {"protect": ["ComposabilityRequest"]}}.get(guard))
    broken = [config_map("Bad_Name")] * (guard == "failure")
    flags = ["--no-prune"] * (guard == "no-prune")
    fabric.sync(fabric.ask("a", 2), *broken, flags=flags, code=int(guard in ("limit", "failure")))
    assert fabric.sizes() == {"node-1": 5}

    repo.configure(prune=None)
    fabric.sync(fabric.ask("a", 2), fabric.ask("b", 3))
    change = fabric.sync(fabric.ask("a", 2)).json["changes"][0]
    assert (change["action"], change["reason"]) == ("update", f"{repo.name}/b releases 3")
    assert fabric.sizes() == {"node-1": 2}


def test_a_composable_workload_runs_on_the_granted_node(fabric, cluster, namespace):
    fabric.sync(fabric.ask("a", 4, targetNode="node-2", workload=WORKLOAD))
    workload = cluster.get("Deployment", "a", namespace)["spec"]
    assert workload["replicas"] == 2
    assert workload["template"]["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert "node-2" in json.dumps(workload["template"]["spec"]["affinity"])


def test_the_real_scheduler_allocates_a_dra_composition_and_a_change_rolls_over(repo, cluster, namespace):
    def ask(name, size, per_pod=2, **fields):
        return spec(
            "GPUComposition",
            name,
            model="A100",
            size=size,
            workload=WORKLOAD | {"gpusPerPod": per_pod},
            **fields,
        )

    def allocated():
        claims = (
            each.get("status", {}).get("allocation") for each in cluster.list("ResourceClaim", namespace)
        )
        return sorted(len(each["devices"]["results"]) for each in claims if each)

    pool = spec("GPUPool", namespace, model="A100", backend="dra", productName=GPU_PRODUCT)
    repo.put(pool, ask("a", 6, placement="Any"), ask("b", 4))
    repo.command("sync", "--wait")
    assert allocated() == [2, 2, 2]
    assert [repo.status(f"GPUComposition/{name}")["phase"] for name in "ab"] == ["Ready", "Pending"]
    repo.assert_clean()

    repo.put(pool, ask("a", 6, 1, placement="Any"), ask("b", 4))
    repo.sync("--wait")
    eventually(lambda: allocated() == [1] * 6)
    assert len(cluster.list("ResourceClaimTemplate", namespace)) == 2

    repo.put(pool, ask("b", 4))
    assert "Deployment/b" not in repo.sync().actions
    eventually(lambda: not allocated())
    repo.sync("--wait")
    assert allocated() == [2, 2]
    repo.run("destroy", "--confirm", repo.name)
    eventually(lambda: not allocated())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": "a100"}, "did you mean A100?"),
        ({"workload": None}, "is required on a dra pool"),
        ({"minSize": 1}, "has no meaning under AllOrNothing"),
        ({"placement": "DifferentNodes", "targetNode": "n"}, "cannot go with DifferentNodes"),
        ({"pool": "q"}, "no such GPUPool"),
    ],
)
def test_mistakes_are_named(offline, fields, message):
    composition = spec("GPUComposition", "a", **{"model": "A100", "size": 2, "workload": WORKLOAD} | fields)
    offline.put(dra_pool("p", capacity=4), composition)
    assert message in offline.run("validate", code=1).err
