"""`destroy` and `movedFrom`: the end of a project, and its change of name."""

import pytest

from reconciler.core import wellknown
from tests.support.manifests import config_map, uid
from tests.support.proxy import Answer
from tests.support.samples import KEEP, secret, volume_claim

A, B, C = map(config_map, "abc")


@pytest.fixture
def traces(cluster, namespace):
    """The names of the state's ConfigMaps and Leases."""
    return lambda: {
        each["metadata"]["name"]
        for kind in ("ConfigMap", "Lease")
        for each in cluster.list(kind, namespace, wellknown.STATE_OF)
    }


def test_destroy_needs_the_projects_name(repo, names):
    repo.put(A)
    repo.sync()
    assert "--confirm" in repo.run("destroy", code=2).err
    assert f"pass --confirm {repo.name}" in repo.run("destroy", "--confirm", "wrong", code=1).err
    assert repo.run("destroy", "--dry-run", "-o", "json").actions == {"ConfigMap/a": "delete"}
    assert names() == {"a"}


def test_destroy_removes_what_is_recorded_and_then_the_state(repo, cluster, namespace, live, traces):
    repo.configure(prune={"limit": 0})
    repo.put(A, config_map("kept", annotations=KEEP), volume_claim())
    repo.sync()
    cluster.create(config_map("foreign", namespace))
    repo.put("broken: [")
    assert "PersistentVolumeClaim" in repo.run("destroy", "--confirm", repo.name).err
    assert live("ConfigMap", "a") is None and traces() == set()
    for survivor in (
        live("ConfigMap", "kept"),
        live("ConfigMap", "foreign"),
        live("PersistentVolumeClaim", "disk"),
    ):
        assert not {"labels", "deletionTimestamp"} & survivor["metadata"].keys()


def test_orphans_can_be_adopted_by_another_project(repo, other, live, traces):
    repo.put(A)
    repo.sync()
    before = uid(live("ConfigMap", "a"))
    assert repo.run("destroy", "--orphan", "--dry-run", "-o", "json").actions == {"ConfigMap/a": "update"}
    repo.run("destroy", "--confirm", repo.name, "--orphan")
    assert traces() == set()
    other.put(A)
    other.sync()
    assert uid(live("ConfigMap", "a")) == before


def test_a_destroy_that_fails_keeps_the_state_for_the_next(proxied, proxy, names, traces):
    proxied.put(A, B)
    proxied.sync()
    proxy.rule = lambda request: Answer(403) if request.path.endswith("/configmaps/b") else None
    proxied.run("destroy", "--confirm", proxied.name, code=1)
    proxy.rule = lambda request: None
    proxied.run("destroy", "--confirm", proxied.name)
    assert names() == traces() == set()


def test_destroy_keeps_the_state_for_a_secret_that_it_may_not_read(proxied, proxy, live, traces):
    proxied.put(A, secret(pw="1"))
    proxied.sync()
    proxy.rule = lambda request: Answer(403) if "/secrets" in request.path else None
    assert "cannot be pruned" in proxied.run("destroy", "--confirm", proxied.name, code=1).err
    proxy.rule = lambda request: None
    proxied.run("destroy", "--confirm", proxied.name)
    assert (live("Secret", "token"), traces()) == (None, set())


def test_destroying_what_was_never_synced_leaves_nothing_behind(repo, cluster, namespace):
    repo.configure(stateNamespace=f"{namespace}-state")
    assert "no state" in repo.run("destroy", "--confirm", repo.name).err
    assert cluster.get("Namespace", f"{namespace}-state") is None


def test_destroy_with_damaged_state_says_how_to_rebuild_it(repo, cluster, namespace, live, names):
    repo.put(A)
    repo.sync()
    cluster.patch(live("ConfigMap", f"reconciler.{namespace}"), {"binaryData": {"state.gz": "AAAA"}})
    assert "reconciler sync" in repo.run("destroy", "--confirm", repo.name, code=1).err
    repo.sync()
    repo.run("destroy", "--confirm", repo.name)
    assert names() == set()


@pytest.mark.parametrize("what", ["name", "target", "stateNamespace"])
def test_a_moved_project_keeps_every_uid_and_goes_on_pruning(repo, namespace, live, names, traces, what):
    repo.put(A, B, volume_claim())
    repo.sync()
    before = uid(live("ConfigMap", "a"))
    change, former, arguments = {
        "name": ({"name": "renamed"}, namespace, []),
        "target": ({"targets": {"live": {}}}, "", ["--target", "live"]),
        "stateNamespace": ({"stateNamespace": f"{namespace}-state"}, namespace, []),
    }[what]
    repo.configure(**change)
    assert "movedFrom" in repo.sync(*arguments, code=1).err
    repo.configure(movedFrom={what: former})
    repo.put(A)
    expected = {"ConfigMap/a": "update", "ConfigMap/b": "delete"}
    assert repo.plan(*arguments).actions == repo.sync(*arguments).actions == expected
    assert (names(), uid(live("ConfigMap", "a"))) == ({"a"}, before)
    assert f"reconciler.{namespace}" not in traces()
    repo.configure(movedFrom=None)
    repo.put(A, volume_claim())
    repo.sync(*arguments)
    repo.assert_clean(*arguments)


def test_an_interrupted_move_is_finished_by_the_next_sync(proxied, proxy, namespace, names, traces):
    proxied.put(A, B)
    proxied.sync()
    proxied.configure(name="renamed", movedFrom={"name": namespace})
    proxy.rule = lambda request: Answer(400) if "/configmaps/b?" in request.path else None
    proxied.sync(code=1)
    proxy.rule = lambda request: None
    proxied.sync()
    assert (names(), traces()) == ({"a", "b"}, {"reconciler.renamed"})


def test_a_later_project_of_the_old_name_is_not_taken_over(repo, other, namespace, names, traces):
    repo.put(A)
    repo.sync()
    repo.configure(name="renamed", movedFrom={"name": namespace})
    repo.sync()
    other.configure(name=namespace)
    other.put(C)
    other.sync()
    assert repo.sync().actions == {}
    other.assert_clean()
    assert names() == {"a", "c"}


def test_moving_from_a_project_that_does_not_exist_is_reported(repo):
    repo.configure(movedFrom={"name": "misspelt"})
    repo.put(A)
    assert "movedFrom" in repo.plan().err
