"""Adoption, and drift that is only detected, lose no value."""

import base64

import pytest

from tests.support.manifests import config_map, deployment, manifest
from tests.support.proxy import Answer
from tests.support.samples import REPLACE, secret


@pytest.fixture
def values(live):
    return lambda: {
        key: base64.b64decode(text).decode() for key, text in live("Secret", "token")["data"].items()
    }


@pytest.fixture
def generated(cluster, namespace):
    cluster.create(
        manifest("v1", "Secret", "token", namespace, stringData={"pw": "live", "key": "k"}), "helm"
    )


def test_a_generated_value_is_not_overwritten_unasked(repo, generated, values):
    repo.put(secret(pw="fresh"))
    for result in (repo.plan(code=1), repo.sync(code=1)):
        assert "generated value of pw" in result.err and "/data/pw" in result.err
    assert values() == {"pw": "live", "key": "k"}
    repo.put(secret(annotations=REPLACE, pw="fresh"))
    assert repo.sync().actions == {"Secret/token": "update"}
    assert values() == {"pw": "fresh", "key": "k"}


@pytest.mark.parametrize("stated", [{}, {"pw": "live"}, {"pw": "fresh"}])
def test_generated_values_survive_an_adoption(repo, generated, values, stated):
    if stated.get("pw") == "fresh":
        repo.configure(ignore=[{"kind": "Secret", "paths": ["/data/pw"]}])
    for annotations in (None, {"step": "2"}):
        repo.put(secret(annotations=annotations, **stated))
        repo.sync()
        repo.assert_clean()
        assert values() == {"pw": "live", "key": "k"}


@pytest.mark.parametrize("where", ["git", "cluster"])
@pytest.mark.parametrize(
    "mark",
    [
        {"helm.sh/resource-policy": "keep"},
        {"kustomize.toolkit.fluxcd.io/prune": "disabled"},
        {"argocd.argoproj.io/sync-options": "Validate=false,Prune=false"},
    ],
)
def test_another_tools_mark_to_keep_holds(repo, cluster, namespace, live, names, where, mark):
    cluster.create(config_map("a", namespace, annotations=mark), "helm")
    repo.put(config_map("a", annotations=mark if where == "git" else None), config_map("b"))
    repo.sync()
    repo.put(config_map("b"))
    assert "released" in repo.sync().change("ConfigMap/a")["reason"]
    assert live("ConfigMap", "a") and names() == {"b"}


def test_a_rotation_reaches_a_secret_whose_drift_is_only_detected(repo, cluster, live, values):
    repo.put(secret(pw="one"))
    repo.sync()
    repo.configure(drift="detect")
    cluster.patch(live("Secret", "token"), {"stringData": {"pw": "hand"}}, "kubectl-edit")
    repo.put(secret(pw="one"), config_map("beside"))
    assert [each["name"] for each in repo.sync().json["driftLeft"]] == ["token"]
    assert values() == {"pw": "hand"}
    repo.put(secret(pw="two"), config_map("beside"))
    assert repo.plan().actions == repo.sync().actions == {"Secret/token": "update"}
    assert values() == {"pw": "two"}
    repo.assert_clean()


def test_repairing_what_a_workload_restarts_on_leaves_it_unchanged(repo, cluster, live):
    repo.put(config_map("a"), deployment(annotations={"reconciler.dev/restart-on": "ConfigMap/a"}))
    repo.sync()
    cluster.patch(live("ConfigMap", "a"), {"data": {"k": "hand"}}, "kubectl-edit")
    assert repo.plan().actions == repo.sync().actions == {"ConfigMap/a": "update"}


@pytest.mark.parametrize(
    "said", ['User "ci" cannot create resource "pods" in API group ""', "nothing is let into {namespace}"]
)
def test_a_webhooks_refusal_fails_the_plan(proxied, proxy, namespace, said):
    message = f'admission webhook "a.example.com" denied the request: {said.format(namespace=namespace)}'
    refusal = Answer(403, body={"kind": "Status", "reason": "Forbidden", "message": message})
    proxy.rule = lambda request: refusal if "dryRun" in request.path else None
    proxied.put(config_map("a"))
    result = proxied.plan(code=1)
    assert "denied the request" in result.err and result.json["level"] == "dry-run"
