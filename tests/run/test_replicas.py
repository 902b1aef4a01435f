import threading

from reconciler.core.objects import format_time
from tests.support.cluster import eventually
from tests.support.manifests import at, config_map


def test_a_webhook_to_the_standby_wakes_the_leader_and_a_killed_leader_is_replaced(origin, start, value):
    origin.push(at("1"))
    leader = start().ready()
    standby = start().ready()
    assert [each.status()["role"] for each in (leader, standby)] == ["leader", "standby"]
    assert standby.status()["specs"][0]["name"] == "a"
    origin.push(at("2"))
    standby.webhook()
    eventually(lambda: value("a") == "2")
    leader.kill()
    origin.push(at("3"))
    standby.webhook()
    eventually(lambda: value("a") == "3")


def test_a_new_leader_never_goes_back_to_the_older_revision_that_it_knew(
    origin, start, repo, value, tmp_path
):
    origin.push(at("1"))
    leader = start().ready()
    link = tmp_path / "link.git"
    link.symlink_to(origin.folder)
    standby = start(source=f"file://{link}").ready()
    link.unlink()
    origin.push(at("2"), config_map("b"))
    leader.webhook()
    eventually(lambda: value("b"))
    leader.stop()
    eventually(lambda: standby.status()["role"] == "leader" and standby.status()["revision"] is None)
    assert (value("a"), value("b")) == ("2", "v")
    link.symlink_to(origin.folder)
    eventually(lambda: standby.status()["revision"] == repo.git("rev-parse", "HEAD"))


def test_a_leader_that_loses_the_lease_stops_writing(origin, start, cluster, namespace, value):
    origin.push(at("1"))
    runner = start().ready()
    usurper = {
        "holderIdentity": "run@other",
        "leaseDurationSeconds": 600,
        "renewTime": format_time(cluster.client.transport.now(), "microseconds"),
    }
    cluster.patch(cluster.get("Lease", f"reconciler.{namespace}", namespace), {"spec": usurper})
    eventually(lambda: "lost the Lease" in runner.log)
    cluster.delete("ConfigMap", "a", namespace)
    eventually(lambda: runner.status()["leader"] == "run@other" and runner.status()["outOfStep"] == 1)
    assert value("a") is None
    cluster.delete("Lease", f"reconciler.{namespace}", namespace)
    eventually(lambda: value("a") == "1")


def test_sigterm_in_a_batch_saves_what_was_applied(origin, start, repo, proxy, cluster, namespace):
    origin.push(*(config_map(f"c{number}") for number in range(200)))
    applying, signalled = threading.Event(), threading.Event()

    def stall(request):
        if request.method == "PATCH":
            applying.set()
            signalled.wait(30)

    repo.kubeconfig, proxy.rule = proxy.kubeconfig, stall
    runner = start()
    assert applying.wait(30)
    runner.process.terminate()
    eventually(lambda: "stopping" in runner.log)
    signalled.set()
    assert runner.process.wait(30) == 0
    summary = repo.plan().json["summary"]
    assert 0 < summary["unchanged"] < 200
    assert (summary["create"], summary["update"]) == (200 - summary["unchanged"], 0)
    assert not cluster.get("Lease", f"reconciler.{namespace}", namespace)["spec"]
