import random

import pytest

from reconciler.core.scheduling import node_of
from reconciler.sandbox import node_manifest
from tests.support.cluster import eventually
from tests.support.manifests import config_map, spec


def service(name="logs", **fields):
    return spec("GlobalService", name, **{"image": "example.invalid/logs:1"} | fields)


@pytest.fixture
def join(cluster, namespace):
    """Adds a Ready node to the test's own group, and removes it afterwards."""
    names = []

    def add(suffix, labels=None, taints=()):
        names.append(name := f"{namespace}-{suffix}")
        cluster.create(node_manifest(name, {"group": namespace} | (labels or {}), taints))
        eventually(lambda: cluster.get("Node", name)["status"].get("conditions"))
        return name

    yield add
    for name in names:
        cluster.delete("Node", name)


def covered(cluster, namespace, name="logs"):
    pods = cluster.list("Pod", namespace, f"reconciler.dev/global-service={name}")
    return {node_of(pod) for pod in pods}


def test_a_node_that_joins_gets_its_copy_and_one_in_another_group_does_not(repo, cluster, namespace, join):
    first = join("a", {"role": "frontend"})
    logs = service(
        constraints=[f"node.labels.group=={namespace}", "role==frontend", "node.platform.arch==x86_64"],
        mounts=["/var/log:ro"],
        rollingUpdate={"maxUnavailable": "25%"},
    )
    repo.put(logs, config_map("stays"))
    repo.command("sync", "--wait")
    other, late = join("b", {"role": "backend"}), join("c", {"role": "frontend"})
    eventually(lambda: repo.status("GlobalService/logs")["summary"] == "2/2 ready")
    assert covered(cluster, namespace) == {first, late}
    rows = {row["node"]: row for row in repo.status("GlobalService/logs")["details"]["nodes"]}
    assert (rows[late]["state"], rows[late]["pod"][:5]) == ("Ready", "logs-")
    assert (rows[other]["state"], rows[other]["reason"]) == ("Skipped", "constraint role==frontend")
    repo.assert_clean()

    repo.put(config_map("stays"))
    repo.sync()
    eventually(lambda: not covered(cluster, namespace))


def test_our_verdicts_equal_the_daemon_set_controllers(repo, cluster, namespace, join):
    dice = random.Random(7)
    taints = [
        {"key": "gpu", "value": "a", "effect": "NoSchedule"},
        {"key": "gpu", "value": "b", "effect": "NoExecute"},
        {"key": "soft", "effect": "PreferNoSchedule"},
        {"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"},
        {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
    ]
    labels = {
        "zone": ["edge", "core"],
        "example.com/disk": ["ssd", "hdd"],
        "node-role.kubernetes.io/control-plane": [""],
    }
    for number in range(20):
        own = {key: dice.choice(values) for key, values in labels.items() if dice.random() < 0.6}
        join(number, own, dice.sample(taints, dice.choice([0, 0, 1, 1, 2])))
    constraints = [
        "zone==core",
        "zone!=edge",
        "example.com/disk==ssd",
        "node.role==manager",
        "node.role==worker",
    ]
    constraints += [f"node.hostname!={namespace}-3", f"node.id!={namespace}-4", "node.platform.os==Linux"]
    tolerations = ["gpu", "gpu=a:NoSchedule", "gpu=b", "*", "soft"]
    services = [
        service(
            f"s{number}",
            constraints=[f"group=={namespace}", *dice.sample(constraints, dice.randint(0, 2))],
            tolerations=dice.sample(tolerations, dice.randint(0, 2)),
            podTemplate={"spec": {"hostNetwork": dice.random() < 0.3}},
        )
        for number in range(10)
    ]
    repo.put(*services)
    repo.sync("--wait")
    sizes = set()
    for row in repo.run("status", "-o", "json").json["specs"]:
        ours = {node["node"] for node in row["details"]["nodes"] if node["state"] != "Skipped"}
        assert ours == covered(cluster, namespace, row["name"])
        sizes.add(len(ours))
    assert len(sizes) > 4


def test_a_job_runs_once_on_each_node_and_again_when_the_spec_changes(repo, cluster, namespace, join):
    def jobs():
        return {
            node_of(job["spec"]["template"]): job["metadata"]["name"]
            for job in cluster.list("Job", namespace)
        }

    repo.configure(prune={"limit": 0})
    first, leaving = join("a"), join("b")
    repo.put(service(mode="job", constraints=[f"group=={namespace}"]))
    repo.sync("--wait")
    assert set(jobs()) == {first, leaving}
    assert repo.status("GlobalService/logs")["summary"] == "2/2 completed"

    cluster.delete("Job", jobs()[first], namespace)
    repo.assert_clean()
    late = join("c")
    cluster.delete("Node", leaving)
    reasons = {each["action"]: each["reason"] for each in repo.sync().json["changes"]}
    assert reasons == {"create": f"node {late} joined", "delete": f"node {leaving} is gone"}
    before = jobs()
    assert set(before) == {late}

    repo.put(service(mode="job", constraints=[f"group=={namespace}"], args=["again"]))
    repo.sync()
    assert set(jobs()) == {first, late}
    assert jobs()[late] != before[late]


def test_a_cordon_does_not_repeat_a_job(repo, cluster, namespace, join):
    node = join("a")
    repo.put(service(mode="job", constraints=[f"group=={namespace}"]))
    repo.sync("--wait")
    for cordoned in (True, False):
        cluster.patch(cluster.get("Node", node), {"spec": {"unschedulable": cordoned}})
        assert repo.sync().actions == {}


def test_no_matching_node_is_a_warning(repo):
    repo.put(service(constraints=["role==nobody"]))
    assert "no node matches" in repo.sync().json["warnings"][0]


def test_render_leaves_jobs_out_with_a_note(offline):
    offline.put(service(mode="job"))
    result = offline.run("render")
    assert result.out == ""
    assert "what depends on the nodes is left out" in result.err


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("node.ip==10.0.0.1", "no Kubernetes equivalent"),
        ("engine.labels.os==x", "no Kubernetes equivalent"),
        ("node.platfrom.os==linux", "did you mean node.platform.os?"),
        ("role=frontend", 'write "key==value"'),
    ],
)
def test_a_constraint_that_cannot_hold_says_why(offline, constraint, message):
    offline.put(service(constraints=[constraint]))
    assert message in offline.run("validate", code=1).err
