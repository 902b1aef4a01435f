import json
import re
from pathlib import Path

import pytest

from reconciler.core.objects import ObjectRef, digest
from reconciler.engine.saved import decode_plan
from tests.support.cluster import eventually
from tests.support.garbage import make_pod
from tests.support.manifests import config_map, deployment, manifest, spec

SAMPLE = Path(__file__).parent.parent / "fixtures/formats/plan-1.json"
CHANGED = {"k": "changed"}


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "plan.json"


@pytest.fixture
def planned(repo, saved):
    """A saved plan that creates `new`, updates `edited`, deletes `gone` and leaves `same`."""
    repo.put(config_map("same"), config_map("edited"), config_map("gone"))
    repo.commit()
    repo.sync()
    repo.put(config_map("same"), config_map("edited", data=CHANGED), config_map("new"))
    repo.commit()
    return repo.plan("--out", saved)


@pytest.fixture
def refusal(repo, saved, cluster):
    """What a sync of the saved plan says, having written nothing but its Lease."""

    def attempt(*flags):
        with cluster.requests() as requests:
            result = repo.sync("--plan", saved, *flags, code=1)
        writes = [each["requestURI"] for each in requests if each["verb"] not in ("get", "list")]
        assert [uri for uri in writes if "/leases" not in uri and "dryRun" not in uri] == []
        return result.err

    return attempt


def secret(value):
    return manifest("v1", "Secret", "login", stringData={"password": value})


def rewrite(saved, **fields):
    content = json.loads(saved.read_text()) | fields
    del content["checksum"]
    saved.write_text(json.dumps(content | {"checksum": digest(content)}))


def test_a_saved_plan_is_applied_once(repo, saved, planned, refusal):
    assert json.loads(saved.read_text())["review"]["changes"] == planned.json["changes"]
    assert repo.command("sync", "--plan", saved, "-o", "json").actions == planned.actions
    repo.assert_clean()
    assert "in the cluster since the plan" in refusal()


def test_a_changed_source_is_refused_but_another_commit_of_the_same_is_not(repo, saved, planned, refusal):
    repo.write("specs/more.yaml", config_map("more"))
    assert "the source has changed" in refusal()
    repo.remove("specs/more.yaml")
    repo.configure(prune={"protect": []})
    assert "the source has changed" in refusal()
    repo.configure(prune=None)
    repo.commit("merge")
    assert repo.sync("--plan", saved).actions == planned.actions


@pytest.mark.parametrize(
    ("name", "act", "said"),
    [
        ("edited", "patch", "edited has changed in the cluster"),
        ("gone", "patch", "gone has changed in the cluster"),
        ("edited", "delete", "edited was deleted in the cluster"),
        ("gone", "delete create", "gone has changed in the cluster"),
        ("new", "create", "new was created in the cluster"),
        ("same", "patch", "same, which was not reviewed (drift by kubectl-edit)"),
        ("same", "delete", "would now create ConfigMap"),
    ],
)
def test_a_change_in_the_cluster_is_refused_by_name(planned, refusal, cluster, namespace, name, act, said):
    if "patch" in act:
        cluster.patch(config_map(name, namespace), {"data": {"k": "by hand"}}, "kubectl-edit")
    if "delete" in act:
        cluster.delete("ConfigMap", name, namespace)
    if "create" in act:
        cluster.create(config_map(name, namespace))
    assert said in refusal()


def test_another_project_target_or_cluster_is_refused(repo, saved, planned, refusal, proxy):
    repo.configure(name="other")
    assert "another project or target" in refusal()
    repo.configure(name=repo.name, targets={"staging": {}})
    assert "another project or target" in refusal("--target", "staging")
    repo.configure(targets=None)
    original = json.loads(saved.read_text())["cluster"]
    rewrite(saved, cluster=original | {"uid": "of-an-earlier-cluster-at-this-address"})
    assert "another cluster" in refusal()
    rewrite(saved, cluster=original | {"uid": None})
    assert "another cluster" in refusal("--kubeconfig", proxy.kubeconfig)
    rewrite(saved, cluster=original)
    assert repo.sync("--plan", saved, "--kubeconfig", proxy.kubeconfig).actions == planned.actions


def test_writes_of_status_and_to_ignored_fields_do_not_void_a_plan(repo, saved, cluster, namespace):
    repo.configure(ignore=[{"kind": "Deployment", "paths": ["/spec/replicas"]}])
    repo.put(deployment(replicas=1))
    repo.sync("--wait")
    repo.put(deployment(replicas=1, image="web:2"))
    repo.plan("--out", saved)
    web = cluster.patch(deployment(namespace=namespace), {"spec": {"replicas": 3}}, "autoscaler")
    cluster.patch(web, {"metadata": {"annotations": {"example.com/seen": "1"}}}, subresource="status")
    eventually(lambda: cluster.get("Deployment", "web", namespace)["status"].get("readyReplicas") == 3)
    assert repo.sync("--plan", saved).actions == {"Deployment/web": "update"}


def test_live_facts_that_change_a_planned_object_void_the_plan(repo, saved, refusal, cluster, namespace):
    claims = [{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"app": "graph"}, "groupBy": "worker"}]
    worker = {"image": "example.invalid/{type}:1"}
    repo.put(spec("WorkerPool", "compute", worker=worker, liveClaims=claims, allowedNamespaces=[namespace]))
    repo.plan("--out", saved)
    cluster.create(config_map("claim", namespace, labels={"app": "graph", "worker": "ranker"}))
    said = refusal()
    assert "compute-pool would not be written as it was reviewed" in said
    assert "compute-ranker, which was not reviewed" in said
    planned = repo.plan("--out", saved)
    assert repo.sync("--plan", saved).actions == planned.actions


def test_a_first_plan_may_create_the_namespace_of_its_own_state(repo, saved, cluster, namespace):
    home = f"{namespace}-state"
    repo.configure(stateNamespace=home)
    repo.put(manifest("v1", "Namespace", home), config_map("a", home))
    repo.plan("--out", saved)
    repo.sync("--plan", saved)
    repo.assert_clean()
    cluster.delete("Namespace", home)


def test_the_flags_of_the_plan_hold_at_the_sync(repo, saved, planned, refusal, cluster, namespace):
    assert "made without --no-prune" in refusal("--no-prune")
    assert "made without --allow-mass-delete" in refusal("--allow-mass-delete")
    repo.plan("--out", saved, "--no-prune")
    repo.sync("--plan", saved)
    assert cluster.get("ConfigMap", "gone", namespace)
    repo.configure(prune={"limit": 0})
    saved.unlink()
    assert "was not written" in repo.plan("--out", saved, code=1).err and not saved.exists()
    repo.plan("--out", saved, "--allow-mass-delete")
    assert repo.sync("--plan", saved).actions == {"ConfigMap/gone": "delete"}


def test_a_saved_plan_runs_no_gc_policy(repo, saved, cluster, namespace):
    target = {"apiVersion": "v1", "kind": "Pod", "selector": {"app": "etl"}}
    repo.put(spec("GCPolicy", "finished", target=target, strategy="OnCompletion"))
    make_pod(cluster, namespace, "done")
    assert "GC policies delete 1 object" in repo.run("plan", "-o", "markdown").out
    assert repo.plan("--out", saved).json["gc"] == []
    assert "runs no GC policy" in repo.sync("--plan", saved).err
    assert cluster.get("Pod", "done", namespace)


def test_a_plan_with_secrets_is_bound_to_a_clean_commit(repo, saved, refusal):
    repo.put(secret("one"))
    assert "clean commit" in repo.plan("--out", saved, code=1).err and not saved.exists()
    commit = repo.commit()
    repo.plan("--out", saved)
    repo.put(secret("two"))
    assert commit in refusal()
    assert "clean commit" in repo.plan("--out", saved, code=1).err
    repo.commit()
    assert commit in refusal()
    assert repo.sync("--plan", saved, "--ref", commit).actions == {"Secret/login": "create"}


def test_nothing_in_the_file_depends_on_a_secret_value(repo, saved):
    def plan_with(value, *flags):
        repo.write("specs/secret.yaml", secret(value), config_map("copy", data={"k": value}))
        commit = repo.commit()
        repo.plan("--out", saved, *flags)
        content = json.loads(re.sub(r"commit \w{7}", "", saved.read_text().replace(commit, "")))
        del content["checksum"], content["review"]["traffic"]
        return content

    repo.put(config_map("a"))
    assert plan_with("first-value") == plan_with("other-value")
    repo.configure(targets={"staging": {"exclude": ["secret.yaml"]}})
    assert plan_with("first-value", "-t", "staging") == plan_with("other-value", "-t", "staging")


def test_a_read_only_plan_is_applied_unless_a_secret_changes_unseen(repo, saved, viewer, refusal):
    repo.put(secret("one"), deployment())
    repo.commit()
    repo.sync()
    repo.put(secret("one"), deployment(image="web:2"))
    repo.commit()
    repo.plan("--out", saved, "--kubeconfig", viewer)
    assert repo.sync("--plan", saved).actions == {"Deployment/web": "update"}
    repo.put(secret("two"), deployment(image="web:2"))
    repo.commit()
    repo.plan("--out", saved, "--kubeconfig", viewer)
    assert "login, which was not reviewed" in refusal()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: '{"version": 1, "changes": []}', "not a saved plan"),
        (lambda text: text.replace('"update"', '"delete"'), "checksum does not match"),
        (lambda text: json.dumps({"format": 1, "checksum": digest({"format": 1})}), "a field is missing"),
        (lambda text: '{"format": 2}', "has format 2; this release reads up to 1"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_before_any_cluster_is_sought(offline, saved, spoil, said):
    saved.write_text(spoilt := spoil(SAMPLE.read_text()))
    assert said in offline.sync("--plan", saved, code=1).err and saved.read_text() == spoilt


def test_wrong_usage(offline, saved):
    assert "cannot read" in offline.sync("--plan", saved, code=1).err
    assert "cannot go with --out" in offline.plan("--base", "main", "--out", saved, code=2).err


def test_a_plan_of_format_1_still_opens():
    plan = decode_plan("sample", SAMPLE.read_bytes())
    assert (plan.project, plan.prune, plan.allow_mass_delete) == ("shop", True, False)
    assert {step.ref: step.action for step in plan.steps} == {
        ObjectRef("", "ConfigMap", "default", name): action
        for name, action in {"edited": "update", "new": "create", "gone": "delete"}.items()
    }
