"""What one app's change draws a dormant one back in for, and what it does not."""

import shutil

import pytest

from reconciler.programs import confined
from tests.dormancy.conftest import assert_exact
from tests.support import sops
from tests.support.charts import chart, declare
from tests.support.manifests import at, deployment, manifest, spec
from tests.support.pools import worker_pool
from tests.support.teams import hook, rollout, states

NEEDS, RESTARTS = "reconciler.dev/depends-on", "reconciler.dev/restart-on"
LOOKS_UP = """
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: copy}
    data: {k: {{ dig "data" "k" "none" (lookup "v1" "ConfigMap" .Release.Namespace "found") | quote }}}
"""


@pytest.fixture
def teams(teams):
    teams.set("bystander", at("1", "bystander"), deployment("bystander", replicas=1))
    return teams


def needing(name):
    return manifest("v1", "ConfigMap", "needy", annotations={NEEDS: name})


def autoscaler(name):
    body = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 3}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=body)


def claims(*types):
    return spec("ClaimSet", "graph", pool="compute", claims=list(types))


FILLER = at("1", "filler")
# What the dormant app has, and what the other has before and after.
TIES = {
    "a rival copy": ([at("1")], [], [at("2")]),
    "an identical copy": ([at("1")], [], [at("1")]),
    "the owner drops a shared object": ([at("1")], [at("1")], []),
    "the owner changes a shared object": ([at("1")], [at("1")], [at("2")]),
    "a new need": ([at("1")], [], [needing("ConfigMap/a")]),
    "a need of a hook": ([hook(phase="on-delete"), at("1")], [], [needing("Job/migrate")]),
    "what it needs is dropped": ([needing("ConfigMap/a")], [at("1")], []),
    "what it restarts on changes": (
        [deployment(annotations={RESTARTS: "ConfigMap/a"})],
        [at("1")],
        [at("2")],
    ),
    "a new autoscaler": ([deployment(replicas=2)], [], [autoscaler("web")]),
    "its autoscaler is dropped": ([deployment(replicas=2)], [autoscaler("web")], []),
    "a new claim on its pool": ([worker_pool()], [claims("a")], [claims("a", "b")]),
    "its pool is dropped": ([claims("a")], [worker_pool()], []),
}


@pytest.mark.parametrize(("own", "before", "after"), TIES.values(), ids=TIES)
def test_a_tie_rouses_that_app_and_no_other(teams, repo, read_by, own, before, after):
    teams.set("changing", FILLER, *before)
    if own == before:
        # The first to have it owns it.
        teams.sync()
    teams.set("tied", *own)
    teams.sync()
    teams.set("changing", FILLER, *after)
    repo.commit()
    assert read_by(repo.plan, code=None) >= {"tied", "changing"}
    assert "bystander" not in read_by(repo.plan, code=None)
    assert_exact(repo)
    # What the change has broken stays so once the change itself has settled.
    for flags in (("--app", "changing"), ()):
        repo.sync(*flags, code=None)
        assert_exact(repo)


def test_a_cycle_that_is_closed_past_an_app_that_is_left_out_shows_later(teams, repo):
    teams.set("one", needing("ConfigMap/a"))
    teams.set("two", at("1"))
    teams.sync()
    teams.set("two", manifest("v1", "ConfigMap", "a", annotations={NEEDS: "ConfigMap/needy"}))
    teams.sync("--app", "two")
    assert "cycle" in assert_exact(repo)["errors"][0]


def test_no_receipt_rests_on_a_version_that_was_never_applied(teams, repo):
    teams.set("owner", at("1"))
    teams.sync()
    teams.set("owner", at("2"))
    teams.set("sharer", FILLER, at("2"))
    teams.sync("--app", "sharer")
    teams.set("owner", at("1"))
    assert states(assert_exact(repo))["sharer"] == "broken"


def test_the_repair_of_a_source_restarts_a_dormant_app_in_the_same_sync(teams, repo, cluster, live):
    teams.set("source", at("1"))
    teams.set("follower", deployment(annotations={RESTARTS: "ConfigMap/a"}))
    teams.sync()
    cluster.patch(live("ConfigMap", "a"), {"data": {"k": "hotfix"}}, "kubectl-edit")
    repo.sync("--app", "follower")
    assert repo.sync().actions == {"ConfigMap/a": "update", "Deployment/web": "update"}


def test_a_namespace_is_not_pruned_over_a_dormant_apps_objects(teams, repo, cluster, namespace):
    inner = f"{namespace}-inner"
    teams.set("platform", FILLER, manifest("v1", "Namespace", inner))
    teams.set("tenant", at("1"), namespace=inner)
    teams.sync()
    teams.set("platform", FILLER)
    assert_exact(repo, "--allow-mass-delete")
    teams.sync("--allow-mass-delete", code=None)
    assert "deletionTimestamp" not in cluster.get("Namespace", inner)["metadata"]


def test_an_app_that_is_left_out_or_suspended_is_not_read_and_keeps_its_objects(teams, repo, read_by, names):
    teams.set("shop", at("1"))
    teams.sync()
    teams.set("shop", at("2"))
    assert read_by(teams.sync, "--app", "shop") == {"", "shop"}
    repo.run("suspend", "--app", "bystander")
    teams.set("shop", at("3"))
    assert read_by(teams.sync) == {"", "shop"}
    repo.run("resume", "--app", "bystander")
    assert read_by(repo.sync) == {""}
    teams.drop("bystander")
    assert teams.sync("--allow-mass-delete").actions["ConfigMap/bystander"] == "delete"


def test_a_dormant_app_that_is_unhealthy_fails_a_wait_and_holds_its_dependants(teams, repo, read_by, live):
    teams.set("base", rollout(outcome="hang"))
    teams.set("shop", at("1"))
    teams.sync()
    assert read_by(repo.sync) == {""}
    assert states(repo.sync("--wait", "--timeout", "2s", code=1))["base"] == "failed"
    teams.set("shop", at("2"), dependsOn=["base"])
    teams.sync("--timeout", "2s", code=1)
    assert live("ConfigMap", "a")["data"] == {"k": "1"}


def test_what_controllers_write_rouses_nothing_and_a_sync_then_writes_no_state(teams, repo, cluster, read_by):
    teams.sync("--wait")
    before = cluster.list("ConfigMap", repo.name)
    assert read_by(repo.sync) == {""}
    assert cluster.list("ConfigMap", repo.name) == before


def test_a_chart_starts_no_helm_until_deep_asks_what_it_looks_up(repo, cluster, live):
    chart(repo, copy=LOOKS_UP)
    declare(repo)
    repo.sync()
    cluster.apply(at("there", "found") | {"metadata": {"name": "found", "namespace": repo.name}})
    with confined.recording(started := set()):
        assert repo.sync().actions == {}
    assert not started
    assert repo.sync("--deep").actions == {"ConfigMap/copy": "update"}
    assert live("ConfigMap", "copy")["data"] == {"k": "there"}


def test_a_sync_without_the_key_fails_although_nothing_has_changed(teams, repo):
    key = sops.age_key()
    text = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {k: some-password}\n"
    teams.set("shop", at("1"))
    repo.write(
        "apps/shop/db.yaml", sops.encrypt("db.yaml", text, key, options=("--encrypted-regex", "^stringData$"))
    )
    repo.env["SOPS_AGE_KEY"] = key.secret
    teams.sync()
    del repo.env["SOPS_AGE_KEY"]
    assert states(repo.sync(code=1))["shop"] == "broken"


def test_another_checkout_with_other_line_numbers_reads_no_more(teams, repo, read_by, tmp_path):
    teams.sync()
    repo.folder = shutil.copytree(repo.folder, tmp_path / "elsewhere", ignore=shutil.ignore_patterns(".git"))
    repo.write("specs/apps.yaml", "# moved\n" + (repo.folder / "specs/apps.yaml").read_text())
    assert read_by(repo.plan) == {""}


def test_an_idle_sync_sends_no_more_requests_for_more_pools(repo):
    def requests(pools):
        repo.put(*(worker_pool(f"pool-{number}") for number in range(pools)))
        repo.sync()
        return repo.sync().json["traffic"]["requests"]

    assert requests(2) == requests(8)
