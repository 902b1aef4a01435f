"""A ServiceAccount that is confined to two namespaces."""

import pytest

from tests.support.manifests import config_map, deployment, manifest
from tests.support.samples import RBAC, namespace_object, role_binding, secret, service

WRITE = ["get", "list", "create", "update", "patch", "delete"]
RULES = {"": ["configmaps", "serviceaccounts"], "apps": ["deployments"], "coordination.k8s.io": ["leases"]}


@pytest.fixture
def confine(repo, cluster, namespace):
    """Makes `repo` act with these verbs in the test's namespace and a second one, which it returns."""

    def grant(verbs, rules=RULES):
        second = f"{namespace}-2"
        cluster.create(namespace_object(second))
        cluster.create(manifest("v1", "ServiceAccount", "ci", namespace))
        granted = [
            {"apiGroups": [group], "resources": names, "verbs": verbs} for group, names in rules.items()
        ]
        subject = {"kind": "ServiceAccount", "name": "ci", "namespace": namespace}
        for home in (namespace, second):
            cluster.create(manifest(f"{RBAC}/v1", "Role", "ci", home, rules=granted))
            cluster.create(role_binding("ci", "ci", home, [subject]))
        repo.kubeconfig = cluster.kubeconfig_for(namespace, "ci")
        return second

    return grant


def test_a_confined_account_syncs_prunes_and_destroys(repo, cluster, namespace, confine, names):
    second = confine(WRITE)
    maps = [config_map(f"m{index}", home) for index in range(6) for home in (namespace, second)]
    repo.put(deployment(replicas=1), *maps)
    assert repo.plan().json["summary"]["create"] == repo.sync("--wait").json["summary"]["create"] == 13
    repo.assert_clean()
    repo.put(deployment(replicas=2), maps[0])
    assert repo.sync().json["summary"]["delete"] == 11
    assert repo.run("status").err == ""
    repo.run("destroy", "--confirm", repo.name)
    assert names() == set()


def test_a_missing_right_is_named_by_verb_resource_and_namespace(repo, namespace, confine, names):
    confine([verb for verb in WRITE if verb != "delete"])
    repo.put(config_map("a"), config_map("b"), service(), config_map("c", "default"))
    said = repo.sync(code=1).err
    assert f"missing right: list services in namespace {namespace}" in said
    assert "missing right: list configmaps in namespace default" in said
    repo.put(config_map("a"))
    assert f"missing right: delete configmaps in namespace {namespace}" in repo.sync(code=1).err
    assert names() == {"a", "b"}


def test_a_missing_right_to_write_a_secret_is_named_too(repo, namespace, confine):
    confine([verb for verb in WRITE if verb != "patch"], RULES | {"": ["configmaps", "secrets"]})
    repo.put(secret(pw="1"))
    assert f"missing right: patch secrets in namespace {namespace}" in repo.sync(code=1).err


def test_a_reader_gets_a_plan_in_which_secrets_are_undetermined(repo, confine):
    resources = {"requests": {"cpu": 0.5}}
    repo.put(deployment(resources=resources), secret(pw="1"))
    repo.sync()
    confine(["get", "list"])
    repo.put(deployment(image="example.invalid/web:2", resources=resources), secret(pw="2"))
    plan = repo.plan()
    assert plan.actions == {"Secret/token": "undetermined", "Deployment/web": "update"}
    assert [each["after"] for each in plan.change("Deployment/web")["diff"]] == ["example.invalid/web:2"]
    assert plan.json["level"] == "read-only"
