"""Hooks run once for each change in git, and waves wait for each other."""

import json
import threading
import time

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import at, config_map, uid
from tests.support.proxy import Answer, Drop, ForwardThen
from tests.support.samples import after, job
from tests.support.teams import hook, rollout

HELM = "helm.sh/hook"


def jobs(result):
    return [key.removeprefix("Job/") for key in result.actions if key.startswith("Job/")]


def test_hooks_run_once_for_a_change_and_never_for_drift(teams, repo, cluster, namespace, live):
    hooks = hook(), hook("smoke", "after"), hook("page", "on-failure")
    teams.set("shop", *hooks, rollout())
    assert (
        list(repo.plan().actions)
        == list(teams.sync().actions)
        == ["Job/migrate", "Deployment/web", "Job/smoke"]
    )
    first = uid(live("Job", "migrate"))
    cluster.delete("Deployment", "web", namespace)
    cluster.delete("Job", "smoke", namespace)
    repo.write("apps/shop/README.md", "words")
    assert teams.sync().actions == {"Deployment/web": "create"}
    repo.assert_clean()
    teams.set("shop", *hooks, rollout(version="2"))
    assert jobs(teams.sync()) == ["migrate", "smoke"] and uid(live("Job", "migrate")) != first


def test_a_failed_hook_leaves_the_old_version_and_shows_its_log(teams, proxied, proxy, live, image, value):
    teams.set("shop", rollout(), at("1"))
    teams.sync()
    teams.set(
        "shop", hook(outcome="fail"), hook("smoke", "after"), hook("page", "on-failure"), rollout(version="2")
    )
    proxy.rule = lambda request: Answer(200, body="no such column") if "/log?" in request.path else None
    assert "no such column" in teams.sync(code=1).err
    ran = uid(live("Job", "migrate")), uid(live("Job", "page"))
    teams.sync(code=1)
    assert (image(), value("a"), live("Job", "smoke")) == ("1", "1", None)
    assert (uid(live("Job", "migrate")), uid(live("Job", "page"))) == ran


@pytest.mark.parametrize("landed", [False, True])
def test_a_kill_at_any_write_runs_a_hook_neither_twice_nor_never(
    teams, proxied, proxy, cluster, namespace, value, landed
):
    def writes(request):
        return request.method != "GET" and "/leases" not in request.path

    cleaned = {"helm.sh/hook-delete-policy": "hook-succeeded"}
    hooks = hook(ttlSecondsAfterFinished=0), hook("kept"), hook("cleaned", annotations=cleaned)

    def is_killed_at(point):
        teams.set("shop", hooks[point % 3], at(str(point)))
        teams.repo.commit()
        count, reached = iter(range(1, 1000)), threading.Event()

        def kill(request):
            if reached.is_set():
                return Drop()
            if writes(request) and next(count) == point:
                reached.set()
                process.kill()
                return ForwardThen(Drop()) if landed else Drop()
            return None

        with cluster.requests() as audit:
            proxy.rule = kill
            process = proxied.spawn("sync")
            process.communicate()
            # The write that was under way must land, if it does, before the next sync reads.
            time.sleep(0.5 * landed)
            proxy.rule = lambda request: None
            cluster.delete("Lease", f"reconciler.{namespace}", namespace)
            proxied.sync()
        created = [
            each for each in audit if "/jobs/" in each["requestURI"] and each["responseStatus"]["code"] == 201
        ]
        assert (len(created), value("a")) == (1, str(point)), f"killed at write {point}"
        return reached.is_set()

    assert next(point for point in range(1, 30) if not is_killed_at(point)) > 5


def test_the_hooks_of_helm_template_are_not_ordinary_objects(teams, repo, live):
    phases = (
        "pre-install",
        "post-install,post-upgrade",
        "pre-upgrade",
        "pre-delete",
        "post-delete",
        "test",
        "pre-rollback",
    )
    hooks = [hook(phase.partition(",")[0], phase, key=HELM) for phase in phases]
    repo.put(at("1", "root"))
    teams.set("shop", *hooks, at("1"))
    assert jobs(teams.sync()) == ["pre-install", "post-install"]
    teams.set("shop", *hooks, at("2"))
    assert jobs(teams.sync()) == ["pre-upgrade", "post-install"]
    assert jobs(repo.run("rollback", "--app", "shop", "-o", "json")) == ["pre-rollback"]
    teams.drop("shop")
    removed = teams.sync()
    assert (
        removed.actions["Job/pre-delete"],
        removed.actions["Job/post-delete"],
        removed.actions["ConfigMap/a"],
    ) == ("create", "create", "delete")
    assert teams.sync().actions == {} and live("Job", "pre-install") is None


def test_a_failed_on_delete_hook_stops_the_deletion_and_destroy_runs_them_too(teams, repo, value):
    repo.put(at("1", "root"), hook("last", "on-delete"))
    teams.set("shop", hook("drain", "on-delete", outcome="fail"), at("1"))
    teams.sync()
    teams.drop("shop")
    teams.sync(code=1)
    assert value("a") == "1"
    teams.set("shop", hook("drain", "on-delete"), at("1"))
    teams.sync()
    assert {"last", "drain"} == {*jobs(repo.run("destroy", "--confirm", repo.name, "-o", "json"))}
    assert (value("a"), value("root")) == (None, None)


def test_an_object_that_was_applied_as_an_ordinary_one_stays_so(repo, live):
    repo.put(config_map("a"))
    repo.sync()
    repo.put(config_map("a", annotations={HELM: "test"}))
    assert "to opt in" in repo.sync().err and live("ConfigMap", "a")["metadata"]["annotations"]


@pytest.mark.parametrize("key", ["reconciler.dev/wave", "argocd.argoproj.io/sync-wave"])
def test_a_wave_waits_for_the_health_of_the_one_before(repo, value, key):
    def first(outcome):
        workload = rollout(outcome=outcome)
        return workload | {"metadata": workload["metadata"] | {"annotations": {key: "-1"}}}

    repo.put(first("hang"), at("1"))
    repo.sync("--timeout", "2s", code=1)
    assert value("a") is None
    repo.put(first(None), at("1"))
    assert list(repo.sync().actions) == ["Deployment/web", "ConfigMap/a"]


def test_depends_on_a_job_waits_for_it_without_wait(repo, value):
    repo.put(job(outcome="fail", backoffLimit=0), config_map("a", annotations=after("Job/migrate")))
    repo.sync(code=1)
    assert value("a") is None


def test_run_takes_hooks_across_its_passes(teams, origin, start, live, image):
    both = hook("twice", "before, after")
    teams.set("shop", both, rollout())
    origin.push()
    runner = start().ready()

    def release(version):
        teams.set("shop", both, rollout(version=version))
        origin.push()
        runner.webhook()
        eventually(
            lambda: (
                [
                    each["result"]
                    for each in teams.repo.run("history", "--app", "shop", "-o", "json").json["history"]
                ][:1]
                in (["applied"], ["healthy"])
                and image() == version
            )
        )
        eventually(lambda: not runner.status()["lastPass"]["waiting"])
        lines = (json.loads(line) for line in runner.log.splitlines())
        return sum(each.get("kind") == "Job" and each["action"] in ("create", "replace") for each in lines)

    assert [release("1"), release("2")] == [2, 4]


def test_run_keeps_the_old_version_behind_a_failed_hook_also_after_a_kill(
    teams, origin, start, cluster, namespace, live, image, value
):
    teams.set("shop", rollout(), at("1"))
    origin.push()
    runner = start().ready()
    teams.set("shop", hook(outcome="fail"), rollout(version="2"), at("1"))
    origin.push()
    runner.webhook()
    ran = uid(eventually(lambda: live("Job", "migrate")))
    runner.kill()
    cluster.delete("Lease", f"reconciler.{namespace}", namespace)
    runner = start().ready()
    eventually(lambda: "Job/" in str(runner.status()["lastPass"]["errors"]))
    cluster.delete("ConfigMap", "a", namespace)
    eventually(lambda: value("a"))
    assert (image(), uid(live("Job", "migrate"))) == ("1", ran)
