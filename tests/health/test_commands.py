"""Health as `sync --wait`, `status` and `run` report it."""

import json

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import config_map, deployment, manifest, spec
from tests.support.operators import game_server
from tests.support.runner import Origin, Runner
from tests.support.samples import (
    RBAC,
    container_of,
    gadget,
    gadget_definition,
    job,
    role_binding,
    secret,
    stateful_set,
    volume_claim,
)

OUTCOME = "sandbox.reconciler.dev/outcome"
BRIEFLY = ("--wait", "--timeout", "0")


def fated(workload, outcome):
    workload["spec"]["template"]["metadata"]["annotations"] = {OUTCOME: outcome}
    return workload


def rows(repo):
    return {row["name"]: row for row in repo.run("status", "-o", "json").json["specs"]}


def shows(repo, **expected):
    def check():
        found = {name: f"{row['health']}: {row['summary']}" for name, row in rows(repo).items()}
        print(found)
        return all(words in found[name] for name, words in expected.items())

    eventually(check)


def definition(owner, *columns):
    crd = gadget_definition(owner)
    version = crd["spec"]["versions"][0]
    version |= {"subresources": {"status": {}}, "additionalPrinterColumns": list(columns)}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version["schema"]["openAPIV3Schema"]["properties"]["status"] = anything
    return crd


def late_class(name):
    body = {"provisioner": "example.invalid/none", "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **body)


@pytest.fixture
def report(cluster, namespace):
    """Writes the gadget's status, as its controller would."""
    live = gadget(namespace)
    live["metadata"]["namespace"] = namespace
    return lambda **status: cluster.patch(live, {"status": status}, subresource="status")


def test_a_resource_is_ready_only_once_its_controller_says_so_of_this_generation(repo, namespace, report):
    path = '.status.conditions[?(@.type=="Ready")].status'
    crd = definition(namespace, {"name": "Ready", "type": "string", "jsonPath": path})
    crd["metadata"]["annotations"] = {"reconciler.dev/prune": "false"}
    repo.put(crd, gadget(namespace, size=1))
    repo.sync()
    shows(repo, one="no status yet")
    repo.put(gadget(namespace, size=1))
    assert "no status yet" in repo.sync(*BRIEFLY, code=1).err
    report(conditions=[{"type": "Ready", "status": "True", "observedGeneration": 1}])
    repo.sync(*BRIEFLY)
    repo.put(gadget(namespace, size=2))
    assert "has not seen the change" in repo.sync(*BRIEFLY, code=1).err
    report(conditions=[{"type": "Accepted", "status": "False", "reason": "NoSuchClass"}])
    shows(repo, one="Progressing: not Accepted: NoSuchClass")


def test_what_is_at_rest_on_purpose_holds_no_wait(repo, cluster, namespace):
    paused = deployment("paused")
    paused["spec"]["paused"] = True
    repo.put(
        late_class(namespace),
        volume_claim(storageClassName=namespace),
        paused,
        deployment("none", replicas=0),
        job("later", suspend=True),
        job("idle", parallelism=0),
    )
    repo.sync("--wait", "--timeout", "30s")
    chosen = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "node-1"}}}
    cluster.patch(cluster.get("PersistentVolumeClaim", "disk", namespace), chosen)
    shows(repo, disk="Progressing", paused="Ready: paused")


def test_a_stuck_rollout_says_why_and_its_write_is_still_counted(repo):
    repo.put(deployment())
    repo.sync("--wait")
    repo.put(fated(deployment(), "fail"))
    first = repo.sync(*BRIEFLY, code=1).json
    assert [each["action"] for each in first["changes"]] == ["update", "failed"]
    assert (first["summary"]["update"], first["summary"]["failed"]) == (1, 1)
    shows(repo, web="CrashLoopBackOff in container app, exit code 1")
    again = repo.run("sync", *BRIEFLY, code=1).text
    assert "rolling out: 1/1 updated, 1 old" in again and "exit code 1" in again
    assert "1/1 ready" not in again and "no changes" not in again


def test_every_kind_of_workload_gives_its_pods_reason(repo):
    crashing = {"podTemplate": {"metadata": {"annotations": {OUTCOME: "fail"}}}, "image": "x"}
    repo.put(
        deployment("huge", resources={"requests": {"cpu": "999"}}),
        fated(stateful_set(replicas=1), "fail"),
        job(outcome="fail", backoffLimit=0),
        spec("GlobalService", "logs", **crashing),
        spec("GlobalService", "once", mode="job", **crashing),
        spec("WorkerPool", "pool", worker=crashing),
        spec("ClaimSet", "fraud", pool="pool", claims=[{"type": "embedder"}]),
    )
    repo.sync()
    crash = "CrashLoopBackOff"
    shows(repo, huge="Insufficient cpu", db=crash, logs=crash, pool=crash, fraud=crash)
    shows(repo, migrate="exit code 1", once="exit code 1")


def test_a_quota_is_named(repo, cluster, namespace):
    quota = cluster.create(manifest("v1", "ResourceQuota", "none", namespace, spec={"hard": {"pods": "0"}}))
    cluster.patch(quota, {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}, subresource="status")
    repo.put(deployment(), stateful_set(replicas=1), job())
    repo.sync()
    shows(repo, web="exceeded quota", db="exceeded quota", migrate="exceeded quota")


def test_a_failing_probe_is_quoted_with_secrets_masked(repo, cluster, namespace):
    repo.put(secret(k="hunter2-hunter2"), fated(deployment(), "hang"))
    repo.sync()
    shows(repo, web="running but not ready")
    pod = cluster.list("Pod", namespace)[0]["metadata"]
    about = {"kind": "Pod", "namespace": namespace, "name": pod["name"], "uid": pod["uid"]}
    said = {"type": "Warning", "reason": "Unhealthy", "message": "Readiness probe failed: hunter2-hunter2"}
    cluster.create(manifest("v1", "Event", "probe", namespace, involvedObject=about, **said))
    result = repo.sync("--wait", "--timeout", "1s", code=1)
    assert "Readiness probe failed: ***" in result.err and "hunter2" not in result.text


def test_pods_are_read_only_for_the_unready_and_not_once_for_each(repo, cluster):
    def asked():
        with cluster.requests() as requests:
            rows(repo)
        return [each for each in requests if "/pods" in each["requestURI"] or "/events" in each["requestURI"]]

    repo.put(deployment())
    repo.sync("--wait")
    assert asked() == []
    repo.put(deployment(), *(fated(deployment(f"w{n}"), "fail") for n in range(6)))
    repo.sync()
    shows(repo, **{f"w{n}": f"pod w{n}-" for n in range(6)})
    assert len(asked()) <= 2


def test_a_missing_right_loses_only_the_reason(repo, cluster, namespace):
    repo.put(fated(deployment(), "fail"))
    repo.sync()
    shows(repo, web="CrashLoopBackOff")
    rules = [
        {"apiGroups": ["", "apps"], "resources": ["configmaps", "deployments"], "verbs": ["get", "list"]}
    ]
    cluster.create(manifest("v1", "ServiceAccount", "viewer", namespace))
    cluster.create(manifest(f"{RBAC}/v1", "Role", "viewer", namespace, rules=rules))
    subject = {"kind": "ServiceAccount", "name": "viewer", "namespace": namespace}
    cluster.create(role_binding("viewer", "viewer", namespace, [subject]))
    repo.kubeconfig = cluster.kubeconfig_for(namespace, "viewer")
    assert rows(repo)["web"]["summary"] == "0/1 ready"


@pytest.mark.parametrize("change", [{"image": "example.invalid/web:2"}, {}], ids=["changed", "only added"])
def test_a_release_that_is_rolled_back_by_hand_is_not_ready(repo, cluster, namespace, change):
    repo.put(deployment())
    repo.sync("--wait")
    cluster.kubectl("-n", namespace, "rollout", "restart", "deployment/web")
    cluster.kubectl("-n", namespace, "scale", "deployment/web", "--replicas=2")
    repo.put(fated(deployment(**change), "hang"))
    shows(repo, web="Ready: 2/2")
    with repo.spawn("sync", "--wait", "--timeout", "30s") as waiting:
        assert "waiting for" in next(line for line in waiting.stderr if "Deployment" in line)
        cluster.kubectl("-n", namespace, "rollout", "undo", "deployment/web")
        assert "rolled back" in waiting.communicate()[1] and waiting.returncode == 1
    shows(repo, web="Failed: its template was rolled back")


def test_a_fleet_is_not_ready_on_its_old_servers(repo, cluster, namespace, data):
    def server_set(name, ready):
        template = cluster.get("Fleet", "arena", namespace)["spec"]["template"]
        container_of(template)["resources"] = {"requests": {"cpu": "500m"}, "limits": {}}
        body = {"labels": {"agones.dev/fleet": "arena"}, "spec": {"replicas": 2, "template": template}}
        made = cluster.apply(manifest("agones.dev/v1", "GameServerSet", name, namespace, **body))
        cluster.patch(made, {"status": {"replicas": 2, "readyReplicas": ready}}, subresource="status")

    def release(image):
        resources = {"requests": {"cpu": "0.5"}}
        repo.put(spec("GameFleet", "arena", image=image, ports=[7654], replicas=2, resources=resources))

    cluster.install_crds(data / "crds/agones.yaml")
    release("arena:1")
    repo.sync()
    server_set("old", 2)
    counts = {"status": {"replicas": 2, "readyReplicas": 2}}
    cluster.patch(cluster.get("Fleet", "arena", namespace), counts, subresource="status")
    repo.sync(*BRIEFLY)
    release("arena:2")
    assert "rolling out: 0/2 updated" in repo.sync(*BRIEFLY, code=1).err
    server_set("new", 0)
    game_server(cluster, namespace, "arena", "gs", "Scheduled")
    shows(repo, arena="Progressing: rolling out: 0/2 updated; servers: 1 Scheduled")
    server_set("new", 2)
    repo.sync(*BRIEFLY)


def test_rules_in_cel_judge_a_kind(repo, namespace, report):
    rule = {"kind": "Gadget", "current": "int(status.phase) == 1", "failed": "status.?error.hasValue()"}
    elsewhere = {"apiVersion": "other.example/v1", "kind": "Gadget", "current": "true"}
    repo.configure(health=[elsewhere, rule])
    repo.put(definition(namespace), gadget(namespace))
    repo.sync()
    assert "not ready yet" in repo.sync(*BRIEFLY, code=1).err
    report(phase="hunter2")
    assert "hunter2" not in repo.sync(*BRIEFLY, code=1).text
    report(phase="1")
    repo.sync(*BRIEFLY)
    report(error="disk full")
    shows(repo, one="Failed")


def test_a_costly_rule_spoils_no_other_and_a_target_has_rules_of_its_own(repo):
    swelling = "[metadata.uid]" + ".map(a, a + a + a + a + a + a + a + a)" * 12 + "[0] == ''"
    repo.configure(
        health=[{"kind": "ConfigMap", "current": "false"}, {"kind": "Secret", "current": "true"}],
        targets={"test": {"health": [{"kind": "ConfigMap", "current": swelling}]}},
    )
    repo.put(config_map("a"), config_map("b"), secret())
    repo.sync("-t", "test")
    found = repo.run("status", "-t", "test", "-o", "json").json["specs"]
    assert ["too much time or memory" in row["summary"] for row in found] == [True, True, False]
    assert found[-1]["health"] == "Ready"


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("status.phase ==", "Syntax error"),
        ("statos.ready", "undeclared reference"),
        ("1 + 1", "must give true or false"),
        ("(" * 999 + "true" + ")" * 999, "is not valid CEL"),
        ("[1]" + ".map(a, {a: {a: {a: a}}})" * 14 + " == []", "too much time or memory"),
    ],
    ids=["syntax", "name", "type", "depth", "cost"],
)
def test_a_bad_expression_is_an_error_with_its_line(offline, expression, said):
    rule = f"    health:\n    - kind: Gadget\n      current: {json.dumps(expression)}\n"
    offline.write("reconciler.yaml", f"targets:\n  prod:\n{rule}")
    offline.put(config_map("a"))
    error = offline.run("validate", code=1).err
    assert error.startswith("reconciler.yaml:5: ") and said in error


def test_an_idle_pass_that_waits_sends_no_request(repo, cluster, namespace):
    def pass_by(number):
        first = runner.metric('reconciler_passes_total{result="ok"}')
        eventually(lambda: runner.metric('reconciler_passes_total{result="ok"}') >= first + number)

    origin = Origin(repo)
    origin.push(late_class(namespace), volume_claim(storageClassName=namespace))
    runner = Runner(repo, origin.folder, "--wait", interval="200ms")
    try:
        eventually(lambda: set(runner.ready().status()["health"]) == {"Ready"})
        pass_by(3)
        with cluster.requests() as requests:
            pass_by(3)
    finally:
        runner.kill()
    assert [each["requestURI"] for each in requests if "/leases" not in each["requestURI"]] == []


def test_help_gives_each_command_one_whole_sentence(offline):
    listing = " ".join(offline.run("--help").out.partition("Commands:")[2].split())
    assert "Examples" not in listing and "healthy? gc" in listing and "reconciler.yaml." in listing
