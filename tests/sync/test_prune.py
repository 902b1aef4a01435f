"""Only what the inventory records is deleted, and only after a clean pass."""

import re

import pytest

from reconciler.core import wellknown
from tests.support.cluster import eventually
from tests.support.manifests import config_map, manifest, uid
from tests.support.proxy import Answer
from tests.support.repo import Repo
from tests.support.samples import (
    KEEP,
    RBAC,
    autoscaler,
    gadget,
    gadget_definition,
    namespace_object,
    service,
    volume_claim,
)

A, B, C = map(config_map, "abc")
INVALID = manifest("v1", "ServiceAccount", "bad_name")


def digest_in(refusal):
    return re.search(r"prune\.approve: (\w+)", refusal.err)[1]


def test_the_installed_command_prunes_a_removed_file_and_refuses_accidents(repo, names):
    repo.configure(prune={"limit": 1})
    repo.put(A, B, C)
    repo.write("specs/extra.yaml", config_map("extra"))
    repo.command("sync")
    repo.remove("specs/extra.yaml")
    assert repo.command("sync", "-o", "json").actions == {"ConfigMap/extra": "delete"}
    repo.put(A)
    assert "prune.limit is 1" in repo.command("sync", code=1).err
    repo.put("a: [")
    assert "specs/main.yaml:1: not valid YAML" in repo.command("sync", code=1).err
    repo.remove("specs/main.yaml")
    assert "no documents" in repo.command("sync", code=1).err
    assert names() == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("manifests/main.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"),
        ("specs/main.yaml", "# comments only"),
        ("specs/main.yaml.j2", "{% if false %}\nkind: ConfigMap\n{% endif %}"),
        ("specs/main.yaml", "{apiVersion: v1, kind: List, items: []}"),
    ],
)
def test_an_empty_render_deletes_nothing(repo, names, file, text):
    repo.put(A, B)
    repo.sync()
    repo.remove("specs/main.yaml")
    repo.write(file, text)
    assert repo.plan(code=1).json["refused"]
    assert "--allow-mass-delete" in repo.sync(code=1).err
    assert names() == {"a", "b"}


def test_an_approval_permits_exactly_the_refused_deletions(repo, names):
    repo.configure(prune={"limit": 1})
    repo.put(A, B, C, config_map("d"))
    repo.sync()
    repo.put(A, B)
    repo.configure(prune={"limit": 1, "approve": digest_in(repo.plan(code=1))})
    repo.put(A)
    assert "does not match" in repo.sync(code=1).err
    assert len(names()) == 4
    repo.put(A, B)
    repo.sync()
    assert names() == {"a", "b"}
    assert "remove it" in repo.sync().err


def test_an_approved_prune_goes_on_after_an_interruption(proxied, proxy, names):
    proxied.configure(prune={"limit": 0})
    proxied.put(A, B, C)
    proxied.sync()
    proxied.put(A)
    proxied.configure(prune={"limit": 0, "approve": digest_in(proxied.plan(code=1))})
    proxy.rule = lambda request: Answer(403) if request.path.endswith("/configmaps/c") else None
    proxied.sync(code=1)
    proxy.rule = lambda request: None
    assert proxied.sync().actions == {"ConfigMap/c": "delete"}
    assert names() == {"a"}


@pytest.mark.parametrize("way", ["approve", "flag"])
def test_a_project_can_be_emptied_on_purpose(repo, names, way):
    repo.put(A)
    repo.sync()
    repo.put()
    if way == "approve":
        repo.configure(prune={"approve": digest_in(repo.plan(code=1))})
    repo.sync(*["--allow-mass-delete"] * (way == "flag"))
    assert names() == set()


def test_no_prune_postpones_a_deletion(repo, names):
    repo.put(A, B)
    repo.sync()
    repo.put(A)
    assert "--no-prune" in repo.sync("--no-prune").err
    assert names() == {"a", "b"}
    assert repo.sync().actions == {"ConfigMap/b": "delete"}


def test_a_newer_api_version_is_the_same_object(repo, live):
    repo.put(autoscaler(version="v1"))
    repo.sync()
    before = uid(live("HorizontalPodAutoscaler", "web"))
    repo.put(autoscaler(version="v2"))
    assert repo.sync().json["summary"]["delete"] == 0
    assert uid(live("HorizontalPodAutoscaler", "web")) == before
    repo.assert_clean()


def test_an_object_served_by_two_groups_survives_a_move_between_them(repo, cluster, namespace, live):
    about = {"kind": "Pod", "name": "a", "namespace": namespace}
    repo.put(manifest("v1", "Event", "note", involvedObject=about))
    repo.sync()
    before = uid(live("Event", "note"))
    repo.put(manifest("events.k8s.io/v1", "Event", "note", regarding=about))
    assert repo.sync().json["summary"]["delete"] == 0
    assert uid(live("Event", "note")) == before


def test_protected_kinds_stay_when_git_drops_them(repo, cluster, namespace, live):
    home, definition = f"{namespace}-home", gadget_definition(namespace)
    repo.put(A, namespace_object(home), definition, volume_claim())
    repo.sync()
    repo.put(A)
    result = repo.sync()
    assert result.actions == {}
    assert sum("prune.protect" in warning for warning in result.json["warnings"]) == 3
    assert "deletionTimestamp" not in cluster.get("Namespace", home)["metadata"]


def test_an_unprotected_namespace_or_crd_goes_only_once_nothing_of_ours_is_in_it(repo, cluster, namespace):
    home, definition = f"{namespace}-home", gadget_definition(namespace)
    repo.configure(prune={"protect": []})
    repo.put(A, namespace_object(home), config_map("in", home), definition, gadget(namespace))
    repo.sync()
    repo.put(A, config_map("in", home), gadget(namespace))
    assert repo.sync().actions == {}
    repo.put(A)
    assert repo.sync().json["summary"]["delete"] == 4


def test_a_namespace_stays_for_an_object_in_it_that_is_kept(repo, cluster, namespace):
    home = f"{namespace}-home"
    repo.configure(prune={"protect": []})
    repo.put(A, namespace_object(home), config_map("kept", home, annotations=KEEP))
    repo.sync()
    repo.put(A)
    for _ in range(2):
        repo.sync()
        assert "deletionTimestamp" not in cluster.get("Namespace", home)["metadata"]


def test_a_mark_to_keep_counts_even_if_its_apply_failed(repo, live):
    repo.put(A, service())
    repo.sync()
    repo.put(A, service(port=99999, annotations=KEEP))
    repo.sync(code=1)
    repo.put(A)
    assert repo.sync().change("Service/web")["reason"].startswith("released")
    assert live("Service", "web")


def test_objects_that_only_copy_our_label_are_not_pruned(repo, cluster, namespace, live):
    repo.put(A, service())
    repo.sync()
    labels = live("Service", "web")["metadata"]["labels"]
    cluster.create(config_map("copy", namespace, labels=labels), "operator")
    cluster.create(manifest("v1", "Service", "twin", namespace, labels=labels, spec=service()["spec"]))
    repo.put(A)
    assert repo.sync().actions == {"Service/web": "delete"}
    assert live("ConfigMap", "copy") and live("Service", "twin")


@pytest.mark.parametrize("moment", ["before the sync", "just before the delete"])
def test_a_strangers_object_under_a_recorded_name_is_not_pruned(
    proxied, proxy, cluster, namespace, live, moment
):
    def swap():
        cluster.delete("ConfigMap", "b", namespace)
        cluster.create(config_map("b", namespace, {"k": "theirs"}))

    proxied.put(A, B)
    proxied.sync()
    proxied.put(A)
    if moment == "before the sync":
        swap()
    proxy.rule = lambda request: swap() if request.method == "DELETE" else None
    proxied.sync()
    assert live("ConfigMap", "b")["data"] == {"k": "theirs"}
    proxied.assert_clean()


def test_an_object_that_lost_our_label_is_still_pruned(repo, cluster, live):
    repo.put(A, B)
    repo.sync()
    cluster.patch(live("ConfigMap", "b"), {"metadata": {"labels": None}})
    repo.put(A)
    repo.sync()
    assert live("ConfigMap", "b") is None


def test_an_object_moves_between_files_and_projects_with_its_uid(repo, other, live):
    repo.put(A, B)
    repo.sync()
    before = live("ConfigMap", "a")
    repo.put(B)
    repo.write("specs/deeper/a.yml", A)
    assert repo.sync().actions == {}

    other.put(config_map("a", data={"k": "theirs"}))
    assert "belongs to another project" in other.sync(code=1).err
    assert live("ConfigMap", "a") == before

    repo.write("specs/deeper/a.yml", config_map("a", annotations=KEEP))
    repo.sync()
    repo.remove("specs/deeper/a.yml")
    assert repo.sync().change("ConfigMap/a")["reason"].startswith("released")
    other.sync()
    assert uid(live("ConfigMap", "a")) == uid(before)
    repo.assert_clean()


def test_an_object_that_another_project_labelled_is_not_deleted(repo, cluster, live):
    repo.put(A, B)
    repo.sync()
    cluster.patch(live("ConfigMap", "b"), {"metadata": {"labels": {wellknown.PART_OF: "applyset-theirs-v1"}}})
    repo.put(A)
    assert "another project" in repo.sync(code=1).err
    assert live("ConfigMap", "b")


def test_a_dead_aggregated_api_stops_nothing_and_can_be_pruned(repo, cluster, namespace):
    group = f"{namespace}.example.com"
    body = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    body |= {"service": {"name": "absent", "namespace": namespace}}
    dead = manifest("apiregistration.k8s.io/v1", "APIService", f"v1.{group}", spec=body)
    try:
        repo.put(dead)
        repo.sync()
        eventually(lambda: cluster.get("APIService", f"v1.{group}")["status"].get("conditions"))
        repo.put(dead, A)
        assert repo.plan().actions == repo.sync().actions == {"ConfigMap/a": "create"}
        repo.put(A)
        assert repo.sync().actions == {f"APIService/v1.{group}": "delete"}
    finally:
        cluster.delete("APIService", f"v1.{group}")


def test_an_object_that_cannot_be_read_is_remembered_until_it_can(proxied, proxy, live):
    proxied.put(A, service())
    proxied.sync()
    proxied.put(A)
    proxy.rule = lambda request: Answer(403, body="no") if "/services" in request.path else None
    assert "cannot be pruned" in proxied.sync(code=1).err
    proxy.rule = lambda request: None
    assert proxied.sync().actions == {"Service/web": "delete"}


def test_nothing_is_orphaned_around_a_broken_commit(repo, cluster, namespace, names):
    second = f"{namespace}-2"
    cluster.create(namespace_object(second))
    repo.put(A, config_map("b", second))
    repo.sync()
    repo.put(A, C, INVALID)
    assert "not pruned" in repo.sync(code=1).err
    assert cluster.get("ConfigMap", "b", second)
    repo.put(A)
    assert repo.sync().actions == {"ConfigMap/b": "delete", "ConfigMap/c": "delete"}
    assert names() == {"a"}


def test_an_object_under_a_finalizer_is_reported_until_it_is_gone(repo, cluster, live):
    repo.put(A, B)
    repo.sync()
    cluster.patch(live("ConfigMap", "b"), {"metadata": {"finalizers": ["example.com/hold"]}})
    repo.put(A)
    repo.sync()
    assert "still terminating; it waits for example.com/hold" in repo.sync().err
    repo.put(A, B)
    assert "is being deleted" in repo.sync(code=1).err
    cluster.patch(live("ConfigMap", "b"), {"metadata": {"finalizers": None}})
    assert repo.sync().actions == {"ConfigMap/b": "create"}


def test_custom_resources_whose_crd_was_deleted_are_forgotten(repo, cluster, namespace):
    definition = gadget_definition(namespace)
    repo.put(A, definition, gadget(namespace))
    repo.sync()
    cluster.kubectl("delete", "crd", definition["metadata"]["name"])
    repo.put(A)
    assert repo.sync().json["warnings"] == []


def test_an_object_is_pruned_by_the_commit_that_retires_its_version(proxied, proxy, cluster, namespace):
    group, definition = f"{namespace}.example.com", gadget_definition(namespace)
    proxied.put(definition, gadget(namespace))
    proxied.sync()
    [old] = definition["spec"]["versions"]
    definition["spec"]["versions"] = [old | {"served": False}, old | {"name": "v2", "storage": False}]
    proxied.put(definition)

    def once_it_is_retired(request):
        if request.method == "DELETE":
            eventually(
                lambda: cluster.kubectl("get", f"--raw=/apis/{group}/v1/gadgets", check=False).returncode
            )

    proxy.rule = once_it_is_retired
    assert proxied.sync().actions["Gadget/one"] == "delete"
    assert cluster.client.transport.request("GET", f"/apis/{group}/v2/gadgets")["items"] == []


def test_the_longest_project_names_stay_distinct(tmp_path, sandbox, namespace, names):
    settings = {"namespace": namespace, "stateNamespace": namespace, "targets": {"t" * 63: {}}}
    for end in ("one", "two"):
        project = Repo(tmp_path / end, f"{'a' * 59}-{end}", sandbox.user_kubeconfig, **settings)
        project.put(config_map(end), config_map(end.rjust(253, "x")))
        project.sync("--target", "t" * 63)
        project.put(config_map(end))
        project.sync("--target", "t" * 63)
    assert names() == {"one", "two"}


@pytest.mark.parametrize("name", ["{}:read_only:v1", "{} a,b=c?d#e"])
def test_rbac_names_with_any_punctuation_are_created_and_pruned(repo, cluster, namespace, name):
    name = name.format(namespace)
    repo.put(A, manifest(f"{RBAC}/v1", "ClusterRole", name), INVALID)
    repo.sync(code=1)
    assert cluster.get("ClusterRole", name)
    repo.put(A)
    assert repo.sync().actions == {f"ClusterRole/{name}": "delete"}
