"""The order of a sync, what a failure stops, and what `--wait` holds back."""

import os
import pty
from contextlib import suppress

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import config_map, deployment, manifest, uid
from tests.support.samples import after, job, namespace_object, secret, service

RESTART_ON = "reconciler.dev/restart-on"


def is_apply(request):
    return request.method == "PATCH" and "dryRun" not in request.path


def applied(proxy):
    return [request.path.partition("?")[0].rpartition("/")[2] for request in proxy.seen if is_apply(request)]


def test_objects_go_in_stages_refined_by_depends_on(proxied, proxy, namespace):
    home = f"{namespace}-home"
    late = config_map("late", annotations=after("Deployment/web"))
    proxied.put(late, deployment(), service("front"), config_map("early"), namespace_object(home))
    proxied.sync()
    assert applied(proxy) == [home, "early", "front", "web", "late"]


def test_a_bad_object_stops_its_dependants_and_the_prune_and_nothing_else(repo, names):
    repo.put(config_map("old"))
    repo.sync()
    repo.put(
        service(port=99999),
        config_map("child", annotations=after("Service/web")),
        config_map("grandchild", annotations=after("ConfigMap/child")),
        config_map("unrelated"),
    )
    result = repo.sync(code=1)
    assert result.json["summary"]["failed"] == 3
    assert "it needs Service/" in result.change("ConfigMap/child")["reason"]
    assert names() == {"old", "unrelated"}


def test_wait_holds_a_dependant_until_its_job_has_completed(proxied, proxy, live):
    seen = []
    proxy.rule = lambda request: seen.append(live("Job", "migrate")) if "/next?" in request.path else None
    proxied.put(job(), config_map("next", annotations=after("Job/migrate")))
    proxied.sync("--wait")
    assert seen[-1]["status"]["succeeded"] == 1


@pytest.mark.parametrize(
    ("outcome", "timeout", "said"),
    [("fail", "1m", "backoff limit"), ("hang", "1s", "waiting for Job/")],
)
def test_an_unhealthy_job_holds_back_its_dependants_in_every_sync(repo, names, outcome, timeout, said):
    repo.put(job(outcome=outcome, backoffLimit=0), config_map("next", annotations=after("Job/migrate")))
    for _ in range(2):
        assert said in repo.sync("--wait", "--timeout", timeout, code=1).err
        assert names() == set()


def test_wait_holds_each_batch_until_it_is_healthy(proxied, proxy, live):
    seen = []
    proxy.rule = lambda request: seen.append(live("Deployment", "a")) if "/b?" in request.path else None
    proxied.put(deployment("a"), deployment("b"))
    proxied.sync("--wait", "--batch-size", 1)
    assert seen[-1]["status"]["availableReplicas"] == 1


def test_a_job_that_its_ttl_removed_runs_again_only_when_it_changes(repo, live):
    repo.put(job(ttlSecondsAfterFinished=0))
    repo.sync("--wait")
    eventually(lambda: live("Job", "migrate") is None)
    repo.assert_clean()
    assert repo.sync().actions == {}
    repo.put(job(image="example.invalid/job:2", ttlSecondsAfterFinished=0))
    assert repo.sync().actions == {"Job/migrate": "create"}


@pytest.mark.parametrize("recreated", [False, True], ids=["deleted", "recreated"])
@pytest.mark.parametrize("command", ["plan", "sync"])
def test_an_update_never_lands_on_a_successor(proxied, proxy, cluster, namespace, live, command, recreated):
    def swap(request):
        if request.method == "PATCH":
            proxy.rule = lambda request: None
            cluster.delete("ConfigMap", "a", namespace)
            if recreated:
                cluster.create(config_map("a", namespace, {"k": "theirs"}))

    proxied.put(config_map("a"))
    proxied.sync()
    proxied.put(config_map("a", data={"k": "2"}))
    proxy.rule = swap
    if command == "sync":
        assert "was deleted during the sync" in proxied.sync(code=1).err
    else:
        assert proxied.plan().actions == {"ConfigMap/a": "update" if recreated else "create"}
    assert (live("ConfigMap", "a") or {}).get("data") == ({"k": "theirs"} if recreated else None)
    proxied.sync()
    assert live("ConfigMap", "a")["data"] == {"k": "2"}


@pytest.mark.parametrize("make", [lambda v: config_map("token", data={"k": v}), lambda v: secret(k=v)])
def test_pods_roll_in_the_sync_that_changes_what_they_restart_on(repo, live, make):
    kind = make("1")["kind"]
    web = deployment(annotations={RESTART_ON: f"{kind}/token"})
    repo.put(make("1"), web)
    repo.sync()
    repo.assert_clean()
    before = live("Deployment", "web")
    repo.put(make("2"), web)
    assert (
        repo.plan().actions == repo.sync().actions == {f"{kind}/token": "update", "Deployment/web": "update"}
    )
    now = live("Deployment", "web")
    assert uid(now) == uid(before) and now["spec"]["template"] != before["spec"]["template"]
    repo.assert_clean()


def test_pods_roll_when_an_unmanaged_secret_appears_or_changes(repo, cluster, namespace):
    repo.put(deployment(annotations={RESTART_ON: f"Secret/{namespace}/token"}))
    repo.sync()
    for value in "12":
        cluster.apply(manifest("v1", "Secret", "token", namespace, stringData={"k": value}))
        assert repo.sync().change("Deployment/web")["reason"] == f"Secret/{namespace}/token changed"
        repo.assert_clean()


def test_a_terminal_gets_a_progress_bar_and_stdout_only_the_result(repo):
    repo.put(config_map("a"), config_map("b"))
    repo.env["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    shown = b""
    with repo.spawn("sync", "-o", "json", stderr=theirs) as process, os.fdopen(ours, "rb", 0) as terminal:
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert process.stdout.read().startswith("{")
    assert b"applying" in shown and b"2/2" in shown
