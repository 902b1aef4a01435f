"""An app fails alone, and holds back only what depends on it."""

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import at, config_map, manifest
from tests.support.samples import after, gadget, gadget_definition
from tests.support.teams import BROKEN, app, hook, rollout, states

SOUND = [f"team-{number}" for number in range(16)]
TROUBLED = {"typo": "broken", "invalid": "failed", "greedy": "refused", "sick": "failed"}


def twenty(teams):
    for name in SOUND:
        teams.set(name, at("1", name), at("1", f"{name}-old"), at("1", f"{name}-kept"))
    teams.set("typo", at("1", "typo"))
    teams.set("invalid", at("1", "invalid"))
    teams.set("greedy", at("1", "greedy"), at("1", "x"), at("1", "y"), prune={"limit": 1})
    teams.set("sick", rollout(), timeout="3s")


def troubles(teams):
    for name in SOUND:
        teams.set(name, at("2", name), at("1", f"{name}-kept"))
    teams.set("invalid", at("1", "invalid") | {"nonsense": 1})
    teams.set("greedy", at("2", "greedy"))
    teams.set("sick", rollout(outcome="hang"))


def test_sixteen_apps_go_on_beside_four_that_fail(teams, repo, cluster, namespace, value):
    twenty(teams)
    teams.sync()
    teams.set("typo", BROKEN)
    teams.sync(code=1)
    troubles(teams)
    cluster.delete("ConfigMap", "team-3-kept", namespace)
    synced = teams.sync("--wait", code=1)
    assert states(synced) == dict.fromkeys([repo.name, *SOUND], "ok") | TROUBLED
    assert {each["name"] for each in synced.json["apps"] if each["errors"]} == TROUBLED.keys()
    assert {(value(name), value(f"{name}-old"), value(f"{name}-kept")) for name in SOUND} == {
        ("2", None, "1")
    }
    assert [value(name) for name in ("typo", "greedy", "x")] == ["1"] * 3
    assert synced.change("ConfigMap/team-3-old")["app"] == "team-3"


def test_run_goes_on_too_and_repairs_those_that_fail(teams, origin, start, cluster, namespace, value):
    twenty(teams)
    teams.set("sick", rollout(), timeout="1h")
    origin.push()
    runner = start("--wait").ready()
    teams.set("typo", BROKEN)
    origin.push()
    runner.webhook()
    eventually(lambda: states(runner.status()["lastPass"])["typo"] == "broken")
    troubles(teams)
    origin.push()
    runner.webhook()
    eventually(lambda: all((value(name), value(f"{name}-old")) == ("2", None) for name in SOUND))
    for restart in (False, True):
        if restart:
            assert runner.stop() == 0
            runner = start("--wait").ready()
        for name in ("team-3-kept", "typo", "x"):
            cluster.delete("ConfigMap", name, namespace)
            assert eventually(lambda name=name: value(name)) == "1"
        assert states(runner.status()["lastPass"]).items() >= (TROUBLED | {"sick": "progressing"}).items()
    assert value("greedy") == "1"


def test_a_broken_root_stops_sync_and_not_the_apps_of_run(
    teams, repo, origin, start, cluster, namespace, value
):
    teams.set("shop", at("1"))
    origin.push(at("1", "root"))
    runner = start().ready()
    repo.write("specs/apps.yaml", BROKEN)
    for version in "23":
        repo.write("apps/shop/main.yaml", at(version))
        origin.push()
        runner.webhook()
        eventually(lambda version=version: value("a") == version)
        cluster.delete("ConfigMap", "root", namespace)
        eventually(lambda: value("root"))
        assert "specs/apps.yaml" in runner.status()["sourceErrors"][0]
        assert runner.stop() == 0
        assert repo.sync(code=1).json["changes"] == []
        runner = start().ready()


@pytest.mark.parametrize(
    "database", [(BROKEN,), (rollout("db", outcome="hang"),), (hook(outcome="fail"), at("1", "db"))]
)
def test_a_dependant_keeps_its_version_until_its_dependency_is_healthy(teams, value, database):
    teams.set("database", rollout("db"), timeout="4s")
    teams.set("shop", at("1"), at("1", "old"), dependsOn=["database"])
    teams.set("database", rollout("db"), timeout="30s")
    teams.sync()
    teams.set("database", *database, timeout="4s")
    teams.set("shop", at("2"))
    assert "depends on" in teams.sync(code=1).err
    assert (value("a"), value("old")) == ("1", "1")
    teams.set("database", rollout("db"), timeout="30s")
    teams.sync()
    assert (value("a"), value("old")) == ("2", None)


def test_an_app_comes_after_the_namespace_and_the_crd_of_another(teams, repo, cluster, namespace):
    definition, home = gadget_definition(namespace), f"{namespace}-x"
    teams.set("a-user", gadget(namespace), at("1"), namespace=home)
    teams.set("z-platform", definition, manifest("v1", "Namespace", home))
    try:
        assert [each["name"] for each in repo.run("apps", "-o", "json").json["apps"]][-1] == "a-user"
        assert set(repo.plan().actions.values()) == {"create"}
        teams.sync()
        repo.assert_clean()
    finally:
        cluster.delete("CustomResourceDefinition", definition["metadata"]["name"])
        cluster.delete("Namespace", home)


def test_apps_that_wait_for_each_other_fail_and_do_not_hang(teams):
    teams.set("a", config_map("one"), dependsOn=["b"])
    teams.set("b", config_map("two", annotations=after("ConfigMap/one")))
    assert "wait for each other" in teams.sync(code=1).err


def test_the_guards_count_for_each_app_and_for_all_removed_ones_together(teams, repo, names):
    repo.configure(prune={"limit": 2})
    for name in "abc":
        teams.set(name, *(config_map(f"{name}{number}") for number in range(4)))
    teams.sync()
    for name in "abc":
        teams.set(name, config_map(f"{name}0"), config_map(f"{name}1"))
    assert teams.sync().json["summary"]["delete"] == 6
    teams.set("a", "# nothing")
    assert "renders nothing" in teams.sync(code=1).err
    teams.drop("a")
    teams.drop("b")
    assert repo.plan(code=1).json["summary"]["delete"] == 4
    refused = teams.sync(code=1)
    assert (states(refused)["c"], len(names())) == ("ok", 6)
    repo.configure(prune={"limit": 2, "approve": refused.err.split("prune.approve: ")[1][:16]})
    assert teams.sync().json["warnings"] == [] and names() == {"c0", "c1"}


def test_the_children_of_an_app_that_does_not_load_stay_and_keep_their_names(teams, repo, value):
    teams.set("parent", app("child"))
    teams.set("thief", at("1", "own"))
    repo.write("apps/child/main.yaml", at("1"))
    teams.sync()
    teams.set("parent", BROKEN)
    teams.sync(code=1)
    teams.set("thief", app("child", path="elsewhere"))
    repo.write("elsewhere/main.yaml", at("1", "other"))
    assert "is a child of parent" in teams.sync(code=1).err
    assert (value("a"), value("other")) == ("1", None)


def test_only_the_chosen_apps_are_planned_and_synced(teams, repo, value, tmp_path):
    for name in "ab":
        teams.set(name, at("1", name))
    teams.set("c", BROKEN)
    assert repo.plan("--app", "a", "--out", tmp_path / "plan.json").actions == {"ConfigMap/a": "create"}
    repo.sync("--plan", tmp_path / "plan.json")
    assert (value("a"), value("b")) == ("1", None)
    assert [row["name"] for row in repo.run("status", "--app", "b", "-o", "json").json["specs"]] == ["b"]
    assert "did you mean" in repo.sync("--app", "aa", code=1).err
