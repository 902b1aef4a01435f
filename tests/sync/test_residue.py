"""What git says is what the cluster gets, also where a server-side apply alone would not give it."""

import base64
import json

import pytest

from reconciler.core.objects import dig, with_value
from reconciler.sandbox.layout import Layout
from tests.support.cluster import eventually
from tests.support.manifests import config_map, deployment, manifest, uid
from tests.support.samples import REPLACE, container_of, gadget, gadget_definition, job, service, stateful_set

POD = ("spec", "template", "spec")
TEXT = {"type": "string"}


def change(repo, *documents):
    """Syncs, and gives the changes, which the plan must have foretold."""
    repo.put(*documents)
    planned, done = repo.plan(), repo.sync()
    assert planned.actions == done.actions
    repo.assert_clean()
    return done.actions


def with_pod(workload, **fields):
    return with_value(workload, POD, dig(workload, *POD) | fields)


@pytest.fixture
def one(cluster, namespace):
    """The test's own Gadget, in a version."""

    def read(version="v1"):
        path = f"/apis/{namespace}.example.com/{version}/namespaces/{namespace}/gadgets/one"
        return cluster.client.transport.request("GET", path)

    return read


@pytest.fixture
def operate(cluster, namespace):
    def patch(version, body, manager="operator"):
        path = f"/apis/{namespace}.example.com/{version}/namespaces/{namespace}/gadgets/one"
        cluster.client.transport.request(
            "PATCH", path, {"fieldManager": manager}, body, content_type="application/merge-patch+json"
        )

    return patch


@pytest.mark.parametrize("make", [deployment, stateful_set])
@pytest.mark.parametrize(
    ("before", "after", "account"),
    [
        ({"serviceAccountName": "a"}, {}, None),
        ({"serviceAccount": "a"}, {}, None),
        ({"serviceAccount": "a"}, {"serviceAccount": "b"}, "b"),
        ({"serviceAccountName": "a"}, {"serviceAccount": "b"}, "b"),
    ],
)
def test_an_account_does_not_live_on_through_its_alias(repo, live, make, before, after, account):
    kind, name = make()["kind"], make()["metadata"]["name"]
    change(repo, with_pod(make(), **before))
    assert change(repo, with_pod(make(), **after)) == {f"{kind}/{name}": "update"}
    assert dig(live(kind, name), *POD, "serviceAccountName") == account


def test_an_account_set_by_hand_goes_with_its_alias(repo, cluster, namespace, live):
    change(repo, deployment())
    cluster.kubectl("-n", namespace, "set", "serviceaccount", "deployment/web", "mighty")
    assert change(repo, deployment()) == {"Deployment/web": "update"}
    assert "serviceAccountName" not in dig(live("Deployment", "web"), *POD)


def test_a_null_is_an_absent_key(repo, live):
    web = deployment(resources={"limits": {"cpu": None, "memory": "1Gi"}})
    change(repo, with_pod(web, nodeSelector={"zone": None}), config_map("a", data={"k": None, "l": ""}))
    assert container_of(live("Deployment", "web"))["resources"] == {"limits": {"memory": "1Gi"}}
    assert "nodeSelector" not in dig(live("Deployment", "web"), *POD)
    assert live("ConfigMap", "a")["data"] == {"l": ""}


def test_a_custom_resource_keeps_a_null_only_where_its_schema_allows_one(repo, namespace, one):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    definition = gadget_definition(
        namespace, values=free, tags={"type": "object", "additionalProperties": TEXT}
    )
    change(repo, definition, gadget(namespace, values={"off": None}))
    assert one()["spec"] == {"values": {"off": None}}
    change(repo, definition, gadget(namespace, tags={"a": None, "b": "1"}))
    assert one()["spec"] == {"tags": {"b": "1"}}


@pytest.mark.parametrize(
    ("schema", "full", "empty"),
    [
        ({"type": "object", "properties": {"min": TEXT}}, {"min": "1"}, {}),
        ({"type": "object", "additionalProperties": TEXT}, {"a/b": "1", "c": "2"}, {}),
        ({"type": "object", "x-kubernetes-preserve-unknown-fields": True}, {"a": {"b": 1}}, {"a": {}}),
        ({"type": "array", "x-kubernetes-list-type": "set", "items": TEXT}, ["a", "b"], []),
    ],
)
def test_what_is_emptied_stays_empty_in_a_custom_resource(repo, namespace, one, schema, full, empty):
    definition = gadget_definition(namespace, budget=schema, note=TEXT)
    change(repo, definition, gadget(namespace, budget=full, note="1"))
    assert change(repo, definition, gadget(namespace, budget=empty, note="2")) == {"Gadget/one": "update"}
    assert one()["spec"] == {"budget": empty, "note": "2"}


def test_what_is_emptied_stays_empty_in_a_workload(repo, live):
    change(repo, deployment(securityContext={"runAsUser": 1}, resources={"limits": {"cpu": 1}}))
    assert change(repo, deployment(securityContext={}, resources={})) == {"Deployment/web": "update"}
    container = container_of(live("Deployment", "web"))
    assert (container["securityContext"], container["resources"]) == ({}, {})


def test_a_refused_change_empties_nothing(repo, namespace, one):
    budget = {"type": "object", "properties": {"min": TEXT}}
    definition = gadget_definition(namespace, budget=budget, size={"type": "integer", "maximum": 5})
    change(repo, definition, gadget(namespace, budget={"min": "1"}))
    repo.put(definition, gadget(namespace, budget={}, size=9))
    assert "less than or equal to 5" in repo.sync(code=1).err
    assert one()["spec"] == {"budget": {"min": "1"}}


def test_a_service_stops_being_headless_only_by_replacement(repo, live):
    change(repo, service(clusterIP="None"))
    repo.put(service())
    for result in (repo.run("plan", code=1), repo.run("sync", code=1), repo.run("plan", code=1)):
        assert "headless" in result.err and "reconciler.dev/replace" in result.err
    assert change(repo, service(annotations=REPLACE)) == {"Service/web": "replace"}
    assert live("Service", "web")["spec"]["clusterIP"] != "None"


@pytest.mark.parametrize("original", [deployment(), deployment() | {"kind": "DaemonSet"}, job("web")])
def test_an_export_of_a_deleted_object_is_created_and_settles(repo, cluster, namespace, live, original):
    kind = original["kind"]
    cluster.create(with_value(original, ("metadata", "namespace"), namespace))
    exported = eventually(lambda: (found := live(kind, "web"))["status"] and found)
    cluster.delete(kind, "web", namespace)
    eventually(lambda: not live(kind, "web"))
    gone = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": uid(exported)}
    exported["metadata"]["ownerReferences"] = [gone]
    assert change(repo, exported) == {f"{kind}/web": "create"}
    assert "ownerReferences" not in live(kind, "web")["metadata"]
    if kind != "Job":
        container_of(exported)["image"] = "example.invalid/web:2"
        repo.put(exported)
        repo.sync("--wait")
        repo.assert_clean()


def test_a_selector_that_the_platform_extends_is_no_drift(repo, cluster, namespace):
    kind = "ValidatingWebhookConfiguration"
    added = {"key": "control-plane", "operator": "NotIn", "values": ["true"]}

    def configuration(tier):
        hook = {"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
        hook["clientConfig"] = {"service": {"name": "hook", "namespace": namespace}}
        hook["namespaceSelector"] = {"matchLabels": {"tier": tier}}
        return manifest("admissionregistration.k8s.io/v1", kind, namespace, webhooks=[hook])

    change(repo, configuration("a"))
    extension = [{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions", "value": [added]}]
    cluster.patch(cluster.get(kind, namespace), extension, "admissionsenforcer")
    assert change(repo, configuration("a")) == {}
    change(repo, configuration("b"))
    selector = cluster.get(kind, namespace)["webhooks"][0]["namespaceSelector"]
    assert selector == {"matchLabels": {"tier": "b"}, "matchExpressions": [added]}
    cluster.delete(kind, namespace)


@pytest.mark.parametrize(
    ("manager", "stays"), [("openshift-controller-manager", True), ("kubectl-edit", False)]
)
def test_a_pull_secret_stays_if_the_platform_added_it(repo, cluster, live, manager, stays):
    def account(*names):
        return manifest("v1", "ServiceAccount", "app", imagePullSecrets=[{"name": name} for name in names])

    change(repo, account("a", "b"))
    extended = account("a", "b", "app-dockercfg-x")["imagePullSecrets"]
    cluster.patch(live("ServiceAccount", "app"), {"imagePullSecrets": extended}, manager)
    assert change(repo, account("a", "b")) == ({} if stays else {"ServiceAccount/app": "update"})
    change(repo, account("a"))
    names = [each["name"] for each in live("ServiceAccount", "app")["imagePullSecrets"]]
    assert names == ["a", "app-dockercfg-x"][: 1 + stays]


def test_a_list_that_a_controller_respells_is_no_drift_but_one_that_it_changes_is(
    repo, namespace, one, operate
):
    items = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    definition = gadget_definition(namespace, containers={"type": "array", "items": items})
    stated = [{"name": "a"}, {"name": "b", "resources": {"limits": {"cpu": "0.5"}}}]
    documents = definition, gadget(namespace, containers=stated)
    change(repo, *documents)
    respelt = [{"name": "a", "resources": {}}, {"name": "b", "resources": {"limits": {"cpu": "500m"}}}]
    operate("v1", {"spec": {"containers": respelt}})
    assert change(repo, *documents) == {}
    assert one()["spec"]["containers"] == respelt
    operate("v1", {"spec": {"containers": [*respelt, {"name": "c"}]}})
    assert change(repo, *documents) == {"Gadget/one": "update"}


@pytest.mark.parametrize(
    "rule",
    [
        {"rule": "self == oldSelf", "message": "set once"},
        {"rule": "oldSelf == self"},
        {"rule": "self >= oldSelf", "message": "only grows", "reason": "FieldValueForbidden"},
    ],
)
def test_a_rule_about_the_old_value_is_found_in_any_wording(repo, namespace, one, rule):
    size = {"type": "integer", "minimum": 1, "x-kubernetes-validations": [rule]}
    definition = gadget_definition(namespace, size=size)
    change(repo, definition, gadget(namespace, size=5))
    before = uid(one())
    repo.put(definition, gadget(namespace, size=2))
    assert all("reconciler.dev/replace" in each.err for each in (repo.plan(code=1), repo.sync(code=1)))
    repo.put(definition, gadget(namespace, annotations=REPLACE, size=0))
    repo.sync(code=1)
    assert uid(one()) == before
    assert change(repo, definition, gadget(namespace, annotations=REPLACE, size=2)) == {
        "Gadget/one": "replace"
    }


def versioned(namespace, storage, **fields_by_version):
    definition = gadget_definition(namespace)
    definition["spec"]["versions"] = [
        gadget_definition(namespace, **fields)["spec"]["versions"][0]
        | {"name": name, "storage": name == storage}
        for name, fields in fields_by_version.items()
    ]
    return definition


def in_v2(namespace, **spec):
    return gadget(namespace, **spec) | {"apiVersion": f"{namespace}.example.com/v2"}


@pytest.mark.parametrize("shared", [False, True])
def test_a_resource_moves_to_a_version_with_a_new_default(repo, namespace, one, operate, shared):
    newer = {"a": TEXT, "policy": TEXT | {"default": "deny"}}
    definition = versioned(namespace, "v2", v1={"a": TEXT}, v2=newer)
    change(repo, definition, gadget(namespace, a="x"))
    if shared:
        operate("v1", {"metadata": {"annotations": {"seen": "1"}}})
    change(repo, definition, in_v2(namespace, a="x"))
    assert change(repo, definition, in_v2(namespace, a="z")) == {"Gadget/one": "update"}
    assert one("v2")["spec"] == {"a": "z", "policy": "deny"}


def test_a_version_that_a_field_manager_names_can_be_retired(repo, cluster, namespace, one, operate):
    fields = {"a": TEXT, "b": TEXT}
    change(repo, versioned(namespace, "v1", v1=fields), gadget(namespace, a="x", b="x"))
    operate("v1", {"metadata": {"annotations": {"seen": "1"}}})
    change(repo, versioned(namespace, "v2", v1=fields, v2=fields), in_v2(namespace, a="w", b="x"))
    stored = cluster.get("CustomResourceDefinition", f"gadgets.{namespace}.example.com")
    cluster.patch(stored, {"status": {"storedVersions": ["v2"]}}, subresource="status")
    last = versioned(namespace, "v2", v2=fields)
    change(repo, last, in_v2(namespace, a="w", b="x"))
    assert change(repo, last, in_v2(namespace, a="z")) == {"Gadget/one": "update"}
    assert (one("v2")["spec"], one("v2")["metadata"]["annotations"]) == ({"a": "z"}, {"seen": "1"})
    assert "operator" in json.dumps(one("v2")["metadata"]["managedFields"])


@pytest.mark.parametrize("conversion", [{"conversion": {"strategy": "None"}}, {}])
def test_a_conversion_webhook_goes_with_its_injected_bundle(repo, cluster, sandbox, namespace, conversion):
    plain, name = gadget_definition(namespace), f"gadgets.{namespace}.example.com"
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/"}}
    change(repo, with_value(plain, ("spec", "conversion"), {"strategy": "Webhook", "webhook": webhook}))
    bundle = base64.b64encode(Layout(sandbox.folder).authority.read_bytes()).decode()
    injection = {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}
    cluster.patch(cluster.get("CustomResourceDefinition", name), injection, "cainjector")
    change(repo, plain | {"spec": plain["spec"] | conversion})
    assert cluster.get("CustomResourceDefinition", name)["spec"]["conversion"] == {"strategy": "None"}


def test_an_exclusive_setting_goes_with_what_its_operator_added(repo, namespace, one, operate):
    block = {"type": "object", "properties": {"name": TEXT, "token": TEXT}}
    definition = gadget_definition(namespace, vault=block, file=block, seen=TEXT)
    schema = dig(definition, "spec", "versions", 0, "schema", "openAPIV3Schema", "properties", "spec")
    schema["x-kubernetes-validations"] = [
        {"rule": "has(self.vault) != has(self.file)", "message": "only one"}
    ]
    change(repo, definition, gadget(namespace, vault={"name": "a"}))
    operate("v1", {"spec": {"vault": {"token": "t"}, "seen": "yes"}})
    before = uid(one())
    change(repo, definition, gadget(namespace, annotations=REPLACE, file={"name": "b"}))
    assert (one()["spec"], uid(one())) == ({"file": {"name": "b"}, "seen": "yes"}, before)
