"""What `plan` and `status` say, and that they write nothing."""

import base64
import json

import pytest

from tests.support.manifests import config_map, deployment, manifest, spec
from tests.support.proxy import Answer
from tests.support.samples import (
    RBAC,
    gadget,
    gadget_definition,
    namespace_object,
    role_binding,
    secret,
)


def test_a_plan_gives_each_change_with_diff_line_and_reason(repo, cluster, namespace):
    repo.put(config_map("changed"), config_map("same"), config_map("dropped"))
    repo.commit()
    repo.sync()
    repo.put(config_map("changed", data={"k": "new"}), config_map("same"), config_map("added"))
    commit = repo.commit("Tune the shop")
    with cluster.requests() as events:
        plan = repo.plan("--exit-code", code=3)
    assert all(event["verb"] in ("get", "list") or "dryRun=All" in event["requestURI"] for event in events)
    assert not any("/same" in event["requestURI"] for event in events)
    assert plan.json.items() >= {"version": 1, "project": namespace, "revision": commit, "errors": []}.items()
    counts = {"create": 1, "update": 1, "delete": 1, "unchanged": 1}
    assert plan.json["summary"] == counts | {"replace": 0, "undetermined": 0, "failed": 0}
    expected = {
        "action": "update",
        "apiVersion": "v1",
        "namespace": namespace,
        "source": "specs/main.yaml:1",
        "reason": f"changed in commit {commit[:7]} (Tune the shop)",
        "diff": [{"path": "data.k", "before": "v", "after": "new"}],
    }
    assert plan.change("ConfigMap/changed").items() >= expected.items()
    assert plan.change("ConfigMap/dropped")["reason"].startswith(f"removed in commit {commit[:7]}")
    shown = repo.run("plan").out
    assert f"~ update ConfigMap/{namespace}/changed" in shown
    assert '- data.k: "v"\n    + data.k: "new"' in shown
    repo.sync()
    repo.plan("--exit-code", code=0)


def test_a_new_namespace_is_planned_with_its_contents_and_not_made(repo, cluster, namespace):
    fresh = f"{namespace}-fresh"
    repo.configure(stateNamespace=f"{namespace}-state")
    repo.put(config_map("a", fresh), namespace_object(fresh))
    planned = repo.plan().actions
    assert planned == {f"Namespace/{fresh}": "create", "ConfigMap/a": "create"}
    assert cluster.get("Namespace", fresh) is cluster.get("Namespace", f"{namespace}-state") is None
    assert repo.sync().actions == planned


@pytest.mark.parametrize("name", ["a", "typo"])
def test_a_namespace_that_is_nowhere_is_an_error(repo, name):
    repo.put(config_map(name, "typo"))
    for result in (repo.plan(code=1), repo.sync(code=1)):
        assert "namespace typo is neither in the cluster nor in the project" in result.err


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
def test_a_crd_and_its_instances_arrive_and_grow_in_one_change(repo, namespace, scope):
    repo.write("specs/a.yaml", gadget(namespace, size=1))
    repo.write("specs/z.yaml", gadget_definition(namespace, scope))
    assert repo.plan().change("Gadget/one")["namespace"] == (namespace if scope == "Namespaced" else None)
    assert repo.sync().json["summary"]["create"] == 2
    repo.write("specs/a.yaml", gadget(namespace, size=1, colour="red"))
    fields = {"size": {"type": "integer"}, "colour": {"type": "string"}}
    repo.write("specs/z.yaml", gadget_definition(namespace, scope, **fields))
    added = [{"path": "spec.colour", "before": None, "after": "red"}]
    assert repo.plan().change("Gadget/one")["diff"] == repo.sync().change("Gadget/one")["diff"] == added
    repo.assert_clean()


@pytest.mark.parametrize(
    ("status", "message"),
    [(500, ".spec.colour: field not declared in schema"), (422, "spec.colour: Unsupported value")],
)
def test_an_instance_waits_for_the_server_to_take_up_its_changed_crd(repo, namespace, proxy, status, message):
    repo.put(gadget(namespace, size=1), gadget_definition(namespace))
    repo.sync()
    fields = {"size": {"type": "integer"}, "colour": {"type": "string"}}
    repo.put(gadget(namespace, size=1, colour="red"), gadget_definition(namespace, **fields))
    old_schema = [Answer(status, body={"message": message})] * 3
    proxy.rule = lambda request: (
        old_schema.pop()
        if old_schema
        and "/gadgets/" in request.path
        and request.method == "PATCH"
        and "dryRun" not in request.path
        else None
    )
    assert repo.sync("--kubeconfig", proxy.kubeconfig).actions["Gadget/one"] == "update"
    assert not old_schema


def test_a_role_and_its_binding_are_planned_together(repo):
    repo.put(manifest(f"{RBAC}/v1", "Role", "reader"), role_binding("reader", "reader"))
    assert repo.plan().json["summary"]["create"] == 2


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (deployment(imagePullPolicyy="Always"), "imagePullPolicyy"),
        (deployment() | {"apiVersion": "extensions/v1beta1"}, "use apps/v1"),
        (deployment() | {"kind": "Deploymnet"}, "did you mean Deployment?"),
        (gadget("nobody"), "CustomResourceDefinition"),
    ],
)
def test_what_the_server_would_refuse_fails_the_plan_at_its_source(repo, document, said):
    repo.put(document)
    [error] = repo.plan(code=1).json["errors"]
    assert error.startswith("specs/main.yaml:") and said in error


def test_a_secret_shows_which_keys_changed_and_no_value(repo, cluster, namespace, live):
    values = ["CANARY-1", "CANARY-2", "CANARY-3", "CANARY-4"]
    old = secret(pw=values[0], same="x", annotations={"copy": values[2]})
    cluster.kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(old))
    repo.put(secret(pw=values[1], same="x", annotations={"copy": values[3]}))
    results = [repo.plan(), repo.run("plan", "-v"), repo.run("status"), repo.sync()]
    paths = {each["path"] for each in results[0].change("Secret/token")["diff"]}
    assert "data.pw" in paths and "data.same" not in paths
    repo.put(secret(pw=values[1], **{"bad key": values[0]}))
    results += [repo.plan(code=1), repo.sync(code=1)]
    shown = "".join(result.text for result in results)
    assert not any(
        form in shown for each in values for form in (each, base64.b64encode(each.encode()).decode())
    )
    assert list(live("Secret", "token")["metadata"]["annotations"]) == ["copy"]


def test_a_change_to_a_secrets_value_or_annotation_alone_is_seen(repo, live):
    repo.put(secret(pw="1", annotations={"note": "a"}))
    repo.sync()
    for value, note in (("2", "a"), ("2", "b")):
        repo.put(secret(pw=value, annotations={"note": note}))
        assert repo.plan().change("Secret/token")["reason"].startswith("changed in")
        assert repo.sync().actions == {"Secret/token": "update"}
        repo.assert_clean()
    assert live("Secret", "token")["metadata"]["annotations"] == {"note": "b"}


def test_status_has_a_row_for_each_spec_and_manifest(repo, namespace):
    def rows():
        found = repo.run("status", "-o", "json").json["specs"]
        return {row["name"]: (row["synced"], row["health"]) for row in found}

    logs = spec("GlobalService", "logs", image="example.invalid/logs:1")
    repo.put(logs, config_map("a"))
    repo.sync("--wait")
    repo.put(logs, config_map("a", data={"k": "2"}), config_map("b"))
    assert rows() == {"logs": (True, "Ready"), "a": (False, "Ready"), "b": (False, "Missing")}
    assert "did you mean" in repo.run("status", "--spec", f"GlobalService/{namespace}/log", code=1).err


def test_an_instance_moves_to_a_version_that_arrives_with_it(repo, namespace):
    definition = gadget_definition(namespace)
    repo.put(definition, gadget(namespace, size=1))
    repo.sync()
    versions = definition["spec"]["versions"]
    versions.append(versions[0] | {"name": "v2", "storage": False})
    repo.put(definition, gadget(namespace, size=2) | {"apiVersion": f"{namespace}.example.com/v2"})
    for result in (repo.plan(), repo.sync()):
        assert [field["path"] for field in result.change("Gadget/one")["diff"]] == ["apiVersion", "spec.size"]
    repo.assert_clean()


def test_a_new_version_that_is_not_served_yet_is_waited_for(proxied, proxy, namespace):
    definition = gadget_definition(namespace)
    proxied.put(definition, gadget(namespace, size=1))
    proxied.sync()
    versions = definition["spec"]["versions"]
    versions.append(versions[0] | {"name": "v2", "storage": False})
    proxied.put(definition, gadget(namespace, size=2) | {"apiVersion": f"{namespace}.example.com/v2"})
    lagging = [Answer(404, body="404 page not found")] * 2
    proxy.rule = lambda request: lagging.pop() if lagging and "example.com/v2/" in request.path else None
    assert proxied.sync().actions["Gadget/one"] == "update" and not lagging


def test_the_state_namespace_can_be_committed_too(repo, namespace):
    repo.configure(stateNamespace=f"{namespace}-state", prune={"protect": []})
    repo.put(config_map("a"), namespace_object(f"{namespace}-state"))
    repo.sync()
    repo.assert_clean()
    repo.put(config_map("a"))
    assert "would delete the project's state" in repo.sync().err
