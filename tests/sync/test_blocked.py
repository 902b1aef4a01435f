"""Deletions wait for finalizers, and a dropped object that blocks its commit goes first."""

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import at, config_map, deployment, manifest
from tests.support.samples import after, service

KEPT = config_map("kept")
OPERATOR = [deployment("operator", replicas=0), manifest("v1", "ServiceAccount", "operator")]


@pytest.fixture
def finalize(cluster, live):
    return lambda *names: cluster.patch(live("ConfigMap", "a"), {"metadata": {"finalizers": list(names)}})


@pytest.mark.parametrize("annotations", [None, after("Deployment/operator")])
def test_an_operator_outlives_what_it_must_finalize(repo, live, finalize, annotations):
    repo.put(KEPT, *OPERATOR, config_map("a", annotations=annotations))
    repo.sync()
    finalize("example.com/cleanup")
    repo.put(KEPT)
    assert "is not pruned yet: it may be needed by ConfigMap/" in repo.sync().err
    assert "remove its finalizers" in repo.sync("--wait", "--timeout", "1s", code=1).err
    assert "not pruned" in repo.run("destroy", "--confirm", repo.name, "--timeout", "0", code=1).err
    assert live("Deployment", "operator") and live("ServiceAccount", "operator")
    finalize()
    assert repo.sync().actions.items() >= {
        ("Deployment/operator", "delete"),
        ("ServiceAccount/operator", "delete"),
    }


def test_a_waiting_sync_goes_on_once_the_finalizer_is_removed(repo, live, finalize):
    repo.put(KEPT, *OPERATOR, config_map("a"))
    repo.sync()
    finalize("example.com/cleanup")
    repo.put(KEPT)
    with repo.spawn("sync", "--wait") as process:
        assert any("waiting for ConfigMap/" in line for line in process.stderr)
        finalize()
        assert process.wait(60) == 0
    assert live("Deployment", "operator") is None


def test_a_dead_webhook_that_git_drops_does_not_block_the_commit(repo, cluster, namespace, value):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}
    hook = {
        "name": "guard.example.com",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "rules": [rule],
    }
    hook["clientConfig"] = {"service": {"name": "absent", "namespace": namespace}}
    hook["objectSelector"] = {"matchLabels": {"guarded": namespace}}
    kind, labels = "ValidatingWebhookConfiguration", {"guarded": namespace}
    repo.put(
        config_map("a", labels=labels),
        manifest("admissionregistration.k8s.io/v1", kind, namespace, webhooks=[hook]),
    )
    try:
        repo.sync()
        touch = ("-n", namespace, "annotate", "configmap/a", "x=1", "--dry-run=server")
        eventually(lambda: cluster.kubectl(*touch, check=False).returncode)
        repo.put(config_map("a", data={"k": "2"}, labels=labels))
        assert "it goes first, as it blocks ConfigMap/" in repo.sync().change(f"{kind}/{namespace}")["reason"]
        assert value("a") == "2"
    finally:
        cluster.delete(kind, namespace)


def test_a_renamed_service_gets_the_node_port_of_the_old_one(repo, live):
    def exposed(name, port=81):
        return service(name, type="NodePort", ports=[{"port": port, "nodePort": 30066}])

    repo.put(exposed("old"))
    repo.sync()
    repo.put(exposed("new", port=99999))
    repo.sync(code=1)
    repo.put(exposed("new"))
    assert "/old is in its way" in repo.sync("--no-prune", code=1).err
    assert live("Service", "old")
    assert repo.plan().actions == repo.sync().actions == {"Service/old": "delete", "Service/new": "create"}


@pytest.mark.parametrize(("name", "method"), [("a", "PATCH"), ("gone", "DELETE"), ("new", "PATCH")])
def test_an_edit_after_a_saved_plans_check_is_not_overwritten(
    proxied, proxy, cluster, namespace, value, tmp_path, name, method
):
    def edit(request):
        if (
            request.method == method
            and f"/configmaps/{name}" in request.path
            and "dryRun" not in request.path
        ):
            proxy.rule = lambda request: None
            cluster.apply(config_map(name, namespace, {"k": "by hand"}), "kubectl")

    proxied.put(at("1"), config_map("gone"))
    proxied.sync()
    proxied.put(at("2"), config_map("new"))
    proxied.plan("--out", tmp_path / "plan.json")
    proxy.rule = edit
    result = proxied.sync("--plan", tmp_path / "plan.json", code=1)
    assert (value(name), result.change(f"ConfigMap/{name}")["action"]) == ("by hand", "failed")
