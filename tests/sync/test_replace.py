"""An immutable change is refused, unless `replace` is set and the replacement is valid."""

import pytest

from reconciler.core.objects import with_value
from tests.support.cluster import eventually
from tests.support.manifests import config_map, deployment, manifest, pod_template, uid
from tests.support.samples import (
    REPLACE,
    gadget,
    gadget_definition,
    job,
    role_binding,
    secret,
    service,
    stateful_set,
    volume_claim,
)

FROZEN = {"immutable": True}
RESELECTED = deployment() | {"spec": deployment("other")["spec"]}
IMMUTABLE_CHANGES = {
    "job template": (job(), job(image="example.invalid/job:2")),
    "job completions": (job(completions=1), job(completions=2)),
    "service address": (service(), service(clusterIP="None")),
    "config map": (config_map("a") | FROZEN, config_map("a", data={"k": "2"}) | FROZEN),
    "secret": (secret(pw="1") | FROZEN, secret(pw="2") | FROZEN),
    "secret type": (secret(pw="1"), secret(pw="1") | {"type": "example.com/other"}),
    "role reference": (role_binding("a", "one"), role_binding("a", "two")),
    "stateful set": (stateful_set(serviceName="a"), stateful_set(serviceName="b")),
    "deployment selector": (deployment(), RESELECTED),
    "pod": tuple(manifest("v1", "Pod", "a", spec=pod_template("a", args=[a])["spec"]) for a in "12"),
    "priority": tuple(manifest("scheduling.k8s.io/v1", "PriorityClass", "swap", value=v) for v in (1, 2)),
    "storage class": tuple(
        manifest("storage.k8s.io/v1", "StorageClass", "swap", provisioner="a.b/c", parameters={"a": v})
        for v in "12"
    ),
}


def marked(document):
    return with_value(document, ("metadata", "annotations"), REPLACE)


@pytest.mark.parametrize(("old", "new"), IMMUTABLE_CHANGES.values(), ids=IMMUTABLE_CHANGES)
def test_an_immutable_change_is_refused_and_then_replaced_on_request(repo, live, old, new):
    kind, name = old["kind"], old["metadata"]["name"]
    repo.put(old)
    repo.sync()
    before = uid(live(kind, name))
    repo.put(new)
    for refused in (repo.plan(code=1), repo.sync(code=1)):
        assert "reconciler.dev/replace" in refused.err
    assert uid(live(kind, name)) == before
    repo.put(marked(new))
    assert repo.plan().actions == repo.sync().actions == {f"{kind}/{name}": "replace"}
    assert uid(live(kind, name)) != before
    repo.assert_clean()


@pytest.mark.parametrize("message", [None, "Value is immutable", "size cannot be changed"])
def test_a_field_that_its_crd_freezes_is_replaced(repo, namespace, message):
    rule = {"rule": "self == oldSelf"} | ({"message": message} if message else {})
    definition = gadget_definition(namespace, size={"type": "integer", "x-kubernetes-validations": [rule]})
    repo.put(definition, gadget(namespace, size=1))
    repo.sync()
    repo.put(definition, gadget(namespace, annotations=REPLACE, size=2))
    assert repo.plan().actions == repo.sync().actions == {"Gadget/one": "replace"}


def test_a_replaced_job_takes_its_pods_along(repo, cluster, namespace):
    repo.put(job(annotations=REPLACE))
    repo.sync("--wait")
    [old] = cluster.list("Pod", namespace)
    repo.put(job(image="example.invalid/job:2", annotations=REPLACE))
    repo.sync()
    eventually(lambda: uid(old) not in map(uid, cluster.list("Pod", namespace)))


@pytest.mark.parametrize(
    ("old", "new"),
    [(service(), service(port=99999)), (job(), job(image="example.invalid/job:2", backoffLimit=-1))],
    ids=["merely invalid", "immutable and invalid"],
)
def test_an_invalid_edit_never_deletes(repo, live, old, new):
    key = old["kind"], old["metadata"]["name"]
    repo.put(marked(old))
    repo.sync()
    before = uid(live(*key))
    repo.put(marked(new))
    assert repo.plan(code=1).actions == repo.sync(code=1).actions == {"/".join(key): "failed"}
    assert uid(live(*key)) == before


def test_a_service_that_keeps_its_node_port_is_replaced(repo, live):
    def exposed(family):
        ports = [{"port": 81, "nodePort": 30077}]
        return service(annotations=REPLACE, type="LoadBalancer", ports=ports, loadBalancerClass=family)

    repo.put(exposed("example.com/a"))
    repo.sync()
    repo.put(exposed("example.com/b"))
    assert repo.sync().actions == {"Service/web": "replace"}


def test_a_mutable_change_is_an_update_even_with_replace_set(repo):
    repo.put(service(annotations=REPLACE))
    repo.sync()
    repo.put(service(port=82, annotations=REPLACE))
    assert repo.sync().actions == {"Service/web": "update"}


def test_a_protected_kind_is_not_replaced(repo, live):
    repo.put(volume_claim(annotations=REPLACE, storageClassName="a"))
    repo.sync()
    repo.put(volume_claim(annotations=REPLACE, storageClassName="b"))
    assert "prune.protect" in repo.sync(code=1).err
    assert "deletionTimestamp" not in live("PersistentVolumeClaim", "disk")["metadata"]


def test_replacements_count_against_the_prune_limit(repo, live):
    repo.configure(prune={"limit": 0})
    repo.put(job(annotations=REPLACE))
    repo.sync()
    before = uid(live("Job", "migrate"))
    repo.put(job(image="example.invalid/job:2", annotations=REPLACE))
    assert repo.sync(code=1).json["refused"]
    assert uid(live("Job", "migrate")) == before
