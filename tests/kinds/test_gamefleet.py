import pytest

from reconciler.kinds.gamefleet.scaling import Policy, replicas_for
from reconciler.sandbox import Sandbox
from tests.support.manifests import config_map
from tests.support.operators import game_server
from tests.support.pools import fleet

AUTOSCALE = {"min": 2, "max": 100, "buffer": 2}


def test_a_lead_time_chains_our_webhook_with_a_buffer_and_leaves_replicas_alone(
    agones_crds, repo, cluster, namespace
):
    repo.put(fleet(autoscale=AUTOSCALE | {"leadTime": "60s"}, gameServer={"health": {"periodSeconds": 9}}))
    repo.command("sync")
    live = cluster.get("Fleet", "arena", namespace)
    assert "replicas" not in live["spec"]
    assert live["spec"]["template"]["spec"]["ports"] == [
        {"name": "default", "containerPort": 7654, "protocol": "UDP", "portPolicy": "Dynamic"}
    ]
    webhook, buffer = cluster.get("FleetAutoscaler", "arena", namespace)["spec"]["policy"]["chain"]
    assert buffer["buffer"] == {"bufferSize": 2, "minReplicas": 2, "maxReplicas": 100}
    installed = repo.run("install", "https://git.example/x.git", "--image", "x", "-o", "json").json["items"][
        -1
    ]
    assert webhook["webhook"]["service"] == installed["metadata"] | {
        "path": "autoscale",
        "port": installed["spec"]["ports"][0]["port"],
    }
    cluster.patch(live, {"spec": {"replicas": 40}}, "agones")
    repo.assert_clean()


@pytest.mark.parametrize("told_by", ["status", "servers"])
def test_a_fleet_with_players_is_drained_before_it_is_pruned(agones_crds, repo, cluster, namespace, told_by):
    repo.put(fleet(autoscale=AUTOSCALE), config_map("stays"))
    repo.sync()
    live = cluster.patch(cluster.get("Fleet", "arena", namespace), {"spec": {"replicas": 5}}, "agones")
    if told_by == "status":
        cluster.patch(live, {"status": {"allocatedReplicas": 1}}, subresource="status")
    else:
        game_server(cluster, namespace, "arena", "gs", "Allocated")
    repo.put(config_map("stays"))
    assert repo.plan().change("Fleet/arena")["reason"].startswith("draining: scaled to zero")
    assert list(repo.sync().actions.items()) == [
        ("FleetAutoscaler/arena", "delete"),
        ("Fleet/arena", "update"),
    ]
    assert cluster.get("Fleet", "arena", namespace)["spec"]["replicas"] == 0
    assert "held for 1 allocated server" in repo.sync().json["warnings"][0]
    assert "still in use" in repo.run("destroy", "--confirm", repo.name, code=1).err

    cluster.patch(live, {"status": {"allocatedReplicas": 0}}, subresource="status")
    cluster.delete("GameServer", "gs", namespace)
    assert repo.sync().actions["Fleet/arena"] == "delete"


def test_destroy_keeps_its_record_of_a_fleet_that_gains_a_player(
    agones_crds, repo, cluster, namespace, proxy
):
    repo.put(fleet(replicas=2))
    repo.sync()

    def allocate(request):
        if request.method == "DELETE" and "/fleets/" in request.path:
            live = cluster.get("Fleet", "arena", namespace)
            cluster.patch(live, {"status": {"allocatedReplicas": 1}}, subresource="status")

    proxy.rule = allocate
    destroyed = repo.run("destroy", "--confirm", repo.name, "--kubeconfig", proxy.kubeconfig, code=1)
    assert "still in use" in destroyed.err
    assert cluster.get("ConfigMap", f"reconciler.{repo.name}", namespace)


def test_a_fleet_that_comes_back_while_draining_gets_its_size_again(agones_crds, repo, cluster, namespace):
    repo.put(fleet(replicas=3), config_map("stays"))
    repo.sync()
    game_server(cluster, namespace, "arena", "gs", "Allocated")
    repo.put(config_map("stays"))
    repo.sync()
    repo.put(fleet(replicas=3), config_map("stays"))
    repo.sync()
    assert cluster.get("Fleet", "arena", namespace)["spec"]["replicas"] == 3


@pytest.mark.cluster
def test_missing_crds_name_what_to_install(offline, tmp_path):
    offline.put(fleet(autoscale=AUTOSCALE))
    with Sandbox.start(tmp_path / "bare", 0, controllers=False) as sandbox:
        offline.kubeconfig = sandbox.kubeconfig
        assert offline.sync(code=1).err.count("install Agones") == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "exactly one of replicas and autoscale"),
        ({"autoscale": AUTOSCALE | {"buffer": 5}}, "must be 0, or at least the buffer"),
        ({"autoscale": AUTOSCALE | {"buffer": 0}}, "must be between 1 and max"),
        ({"autoscale": AUTOSCALE | {"buffer": "100%"}}, "between 1% and 99%"),
        ({"autoscale": {"max": 9, "buffer": "20%"}}, "must be at least 1"),
        ({"autoscale": AUTOSCALE | {"min": 101}}, "must not be above max"),
        ({"autoscale": AUTOSCALE | {"webhookUrl": "scaler:8080"}}, "must start with http://"),
        ({"autoscale": AUTOSCALE | {"webhookUrl": "http://"}}, "name a host"),
        ({"replicas": 1, "strategy": {"maxSurge": 0}}, "must be at least 1"),
        ({"replicas": 1, "ports": [{"port": 1, "hostPort": 1}]}, "goes with portPolicy: Static"),
    ],
)
def test_agones_rules_are_checked_without_a_cluster(offline, fields, message):
    offline.put(fleet(**fields))
    assert message in offline.run("validate", code=1).err


@pytest.mark.parametrize(
    ("buffer", "taken", "rate", "replicas"),
    [(2, 0, 0, 4), (2, 10, 0, 12), (2, 10, 0.5, 25), (2, 40, 9, 50), ("20%", 20, 0, 25)],
)
def test_replicas_cover_the_rate_and_the_buffer_within_bounds(buffer, taken, rate, replicas):
    assert replicas_for(Policy(4, 50, buffer, 30), taken, rate) == replicas
