"""A restricted app gets outside neither `allow` nor its account."""

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import at, config_map, deployment, manifest, spec
from tests.support.pools import dra_pool, worker_pool
from tests.support.samples import RBAC, gadget, gadget_definition, role_binding
from tests.support.teams import Teams, app, hook, states

ALLOW = {"namespaces": ["shop", "shop-*"]}
ROLE = manifest(f"{RBAC}/v1", "ClusterRole", "mine", "shop")
OUTSIDE = config_map("a", "ops")
LYING_CRD = manifest(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    f"clusterroles.{RBAC}",
    spec={
        "group": RBAC,
        "scope": "Namespaced",
        "names": {"kind": "ClusterRole", "plural": "clusterroles"},
        "versions": [{"name": "v1"}],
    },
)


def garbage(kind="Pod", api_version="v1", **target):
    return spec(
        "GCPolicy",
        "gc",
        target={"apiVersion": api_version, "kind": kind, "selector": {"a": "b"}, **target},
        strategy="OnAge",
        after="1h",
    )


def child(**fields):
    return app("child", **{"path": "apps/store/child"} | fields)


ROUTES = {
    "another namespace": ([OUTSIDE], "outside allow.namespaces"),
    "a cluster-wide kind with a namespace": ([ROLE], "cluster-wide"),
    "a CRD that calls it namespaced": ([LYING_CRD, ROLE], "ClusterRole is cluster-wide"),
    "a List": ([{"apiVersion": "v1", "kind": "List", "items": [OUTSIDE]}], "outside allow.namespaces"),
    "a kind of the project's own": ([spec("Note", "a", home="ops")], "outside allow.namespaces"),
    "a hook": (
        [hook() | {"metadata": hook()["metadata"] | {"namespace": "ops"}}],
        "outside allow.namespaces",
    ),
    "restart-on": ([deployment(annotations={"reconciler.dev/restart-on": "Secret/ops/token"})], "outside"),
    "a GCPolicy's namespaces": ([garbage(namespaces=["ops"])], "outside allow.namespaces"),
    "a GCPolicy of a cluster-wide kind": ([garbage("ClusterRole", f"{RBAC}/v1")], "cluster-wide"),
    "live claims from anywhere": (
        [worker_pool(liveClaims=[{"apiVersion": "v1", "kind": "Secret", "groupBy": "a"}])],
        "outside",
    ),
    "a GPUPool": ([dra_pool("mine")], "cluster-wide"),
    "a child's namespace": ([child(namespace="ops")], "outside allow.namespaces"),
    "a child's createNamespace": (
        [child(namespace="ops", createNamespace=True)],
        "Namespace/ops is not allowed",
    ),
    "a child's allow": ([child(allow={"namespaces": ["shop*"]})], "more than its parent"),
    "a child's kinds": ([child(allow={"clusterKinds": ["ClusterRole"]})], "more than its parent"),
    "a child's sources": ([child(allow={"sources": ["specs"]})], "outside its parent"),
    "a child's folder": ([child(path="apps/store/../../specs")], "outside its parent"),
    "a child's repository": ([child(git={"url": "file:///absent"})], "outside its parent"),
    "a child's account": ([child(serviceAccount="kube-system/admin")], "outside the namespaces"),
    "a child's limit": ([child(prune={"limit": 1000})], "cannot be above"),
    "a child's approval": ([child(prune={"approve": "d1"})], "only be set in the root"),
    "another app's name": ([app("other", path="apps/store/child")], "is called other"),
}


@pytest.fixture
def tenant(offline):
    teams = Teams(offline)
    teams.set("other", at("private", "b"))
    offline.write(
        "templates/note.yaml.j2",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: {{ spec.home }} } }",
    )
    offline.put(at("private"))
    return lambda *documents, **allow: teams.set("store", *documents, namespace="shop", allow=ALLOW | allow)


def refusal(repo):
    listed = repo.run("apps", "-o", "json", code=1).json["apps"]
    assert [each["error"] for each in listed if each["name"] in ("shop", "other")] == [None, None]
    return repo.run("validate", code=1).err


@pytest.mark.parametrize("route", ROUTES)
def test_no_document_gets_outside_allow(offline, tenant, route):
    documents, words = ROUTES[route]
    tenant(*documents)
    if documents[0]["kind"] == "App":
        offline.write("apps/store/child/main.yaml", at("1"))
    assert words in refusal(offline)


def test_what_allow_names_is_allowed(offline, tenant):
    tenant(
        ROLE,
        config_map("a", "shop-test"),
        spec("Note", "a", home="shop"),
        child(namespace="shop-b", createNamespace=True, allow={"namespaces": ["shop-*"]}),
        clusterKinds=["ClusterRole"],
    )
    offline.write("apps/store/child/main.yaml", at("1"))
    offline.run("validate")


@pytest.mark.parametrize(
    "name", ["specs/main.yaml", "templates/note.yaml.j2", "reconciler.yaml", "../other/main.yaml"]
)
def test_a_template_includes_only_its_own_folder_and_its_sources(offline, tenant, name):
    tenant("", sources=["lib"])
    offline.write("lib/one.txt", at("1"))
    offline.write("apps/store/a.yaml.j2", '{% include "lib/one.txt" %}')
    offline.run("validate")
    offline.write("apps/store/a.yaml.j2", f'{{% include "{name}" %}}')
    assert "private" not in refusal(offline)


@pytest.mark.parametrize(("link", "target"), [("a.yaml", "../../specs/main.yaml"), ("child", "../other")])
def test_a_link_does_not_leave_its_folder(offline, tenant, link, target):
    tenant(at("1", "own"))
    (offline.folder / "apps/store" / link).symlink_to(target)
    assert "leaves what the app may read" in refusal(offline)


def test_a_folder_under_specs_cannot_claim_the_declaration_that_restricts_it(offline):
    offline.write("specs/platform/apps/store.yaml", app("store", path="specs/store", allow=ALLOW))
    offline.write("specs/store/main.yaml", app("free", path="specs/platform"), OUTSIDE)
    assert "holds the declaration" in offline.run("render", code=1).err


def test_a_tenant_cannot_take_or_share_the_object_of_another_app(teams, namespace, value):
    teams.set("other", at("1"))
    teams.sync()
    for version in "12":
        teams.set("store", at(version), allow={"namespaces": [namespace]})
        assert states(teams.sync(code=1)).items() >= {("other", "ok"), ("store", "broken")}
    teams.set("other", "kind: [")
    assert "belongs to the app other" in teams.sync(code=1).err and value("a") == "1"


def test_a_custom_kind_that_turns_out_cluster_wide_is_refused(teams, cluster, namespace):
    definition = gadget_definition(namespace, "Cluster")
    teams.set("platform", definition)
    teams.sync()
    try:
        teams.set("store", gadget(namespace), allow={})
        assert "cluster-wide" in teams.sync(code=1).err
    finally:
        cluster.delete("CustomResourceDefinition", definition["metadata"]["name"])


def rights(namespace):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]
    subjects = [{"kind": "ServiceAccount", "name": "deployer", "namespace": namespace}]
    return manifest(f"{RBAC}/v1", "Role", "deployer", rules=rules), role_binding(
        "deployer", "deployer", subjects=subjects
    )


def test_an_app_acts_as_its_account_from_the_sync_that_grants_its_rights(
    teams, repo, cluster, namespace, value, live
):
    repo.put(*rights(namespace))
    teams.set("store", at("1"), serviceAccount=f"{namespace}/deployer")
    assert "account's rights" in repo.plan().err
    with cluster.requests() as audit:
        assert teams.sync().json["warnings"] == []
    [write] = (each for each in audit if "/configmaps/a?" in each["requestURI"])
    assert write["impersonatedUser"]["username"] == f"system:serviceaccount:{namespace}:deployer"
    teams.set("store", at("2"), deployment(), garbage())
    assert "missing right" in teams.sync(code=1).err and live("Deployment", "web") is None
    teams.set("store", at("2"), garbage())
    assert "missing right: list pods" in teams.sync(code=1).err


def test_run_acts_as_the_account_too(teams, origin, start, cluster, namespace, value, live):

    teams.set("store", at("1"), deployment(), serviceAccount=f"{namespace}/deployer")
    origin.push(*rights(namespace))
    runner = start().ready()
    eventually(lambda: value("a"))
    cluster.delete("ConfigMap", "a", namespace)
    eventually(lambda: value("a"))
    assert "missing right" in runner.log and live("Deployment", "web") is None


def test_the_present_allow_governs_a_rollback(teams, repo, namespace):
    teams.set(
        "store",
        at("1"),
        config_map("a", "default") | {"metadata": {"name": namespace, "namespace": "default"}},
    )
    teams.sync()
    teams.set("store", at("2"), allow={})
    teams.sync()
    assert "outside allow.namespaces" in repo.run("rollback", "--app", "store", code=1).err


def test_a_tenant_cannot_hold_back_a_deletion_outside_its_allow(teams, value):
    teams.set("platform", at("1"), at("1", "b"), at("1", "stays"))
    teams.sync()
    teams.set("platform", at("1", "b"), at("1", "stays"))
    teams.set("store", at("1"), allow={"namespaces": ["shop"]})
    teams.sync(code=1)
    teams.set("platform", at("1", "stays"))
    teams.set("store", "kind: [")
    teams.sync(code=1)
    assert (value("a"), value("b")) == (None, None)


def test_the_name_of_a_child_stays_with_its_parent(teams, repo):
    teams.set("z-owner", app("web"))
    repo.write("apps/web/main.yaml", at("1"))
    teams.sync()
    teams.set("a-thief", app("web", path="apps/a-thief/web"))
    assert states(teams.sync(code=1)).items() >= {("z-owner", "ok"), ("web", "ok"), ("a-thief", "broken")}
