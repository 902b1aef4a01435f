"""What the server normalises, defaults or hands to a controller is never a change."""

import base64

import pytest

from tests.support.cluster import eventually
from tests.support.manifests import config_map, deployment, manifest
from tests.support.samples import CLAIM, RBAC, container_of, secret, service, stateful_set


def settle(repo, *documents):
    repo.put(*documents)
    repo.sync()
    repo.assert_clean()


def test_quantities_in_any_spelling_settle(repo, live):
    resources = {"requests": {"cpu": 0.5, "memory": "2048Mi"}, "limits": {"cpu": "2000m"}}
    settle(repo, deployment(resources=resources))
    assert container_of(live("Deployment", "web"))["resources"]["requests"] == {
        "cpu": "500m",
        "memory": "2Gi",
    }


def test_text_that_only_looks_like_the_same_quantity_is_a_change(repo):
    settle(repo, config_map("a", data={"cpu": "0.5"}))
    repo.put(config_map("a", data={"cpu": "500m"}))
    assert repo.plan().change("ConfigMap/a")["diff"] == [
        {"path": "data.cpu", "before": "0.5", "after": "500m"}
    ]


def test_allocated_ports_and_addresses_are_kept(repo, live):
    settle(repo, deployment(), service(type="NodePort"))
    allocated = live("Service", "web")["spec"]
    settle(repo, deployment(), service(type="NodePort", annotations={"note": "x"}))
    assert live("Service", "web")["spec"] == allocated


def test_empty_lists_maps_and_nulls_settle(repo, namespace):
    web = deployment(env=[])
    web["spec"]["template"]["spec"] |= {"nodeSelector": {}, "tolerations": None}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"}
    settle(repo, web, manifest(f"{RBAC}/v1", "ClusterRoleBinding", namespace, roleRef=role, subjects=[]))
    assert repo.sync().json["changes"] == []


def test_an_empty_rule_that_opens_a_network_policy_is_a_change(repo, live):
    def policy(ingress):
        body = {"podSelector": {}, "ingress": ingress}
        return manifest("networking.k8s.io/v1", "NetworkPolicy", "gate", spec=body)

    settle(repo, policy([]))
    repo.put(policy([{}]))
    assert repo.plan().actions == repo.sync().actions == {"NetworkPolicy/gate": "update"}
    assert live("NetworkPolicy", "gate")["spec"]["ingress"] == [{}]


def test_volume_claim_templates_settle(repo):
    settle(repo, stateful_set(volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": CLAIM}]))
    assert repo.sync().json["summary"]["unchanged"] == 1


def test_a_key_dropped_from_string_data_leaves_the_secret(repo, live):
    settle(repo, secret(old="a", keep="b"))
    settle(repo, secret(new="a", keep="b") | {"data": {"keep": "bG9zZXI="}})
    assert live("Secret", "token")["data"] == {"new": "YQ==", "keep": "Yg=="}


def test_aggregated_rules_are_left_to_their_controller(repo, cluster, namespace):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    aggregation = {"clusterRoleSelectors": [{"matchLabels": {"part": namespace}}]}
    cluster.create(
        manifest(f"{RBAC}/v1", "ClusterRole", f"{namespace}-p", labels={"part": namespace}, rules=rules)
    )
    repo.put(manifest(f"{RBAC}/v1", "ClusterRole", namespace, aggregationRule=aggregation, rules=[]))
    repo.sync()
    eventually(lambda: cluster.get("ClusterRole", namespace)["rules"] == rules)
    repo.assert_clean()


@pytest.mark.parametrize("placeholder", ["", "Cg=="])
def test_an_injected_ca_bundle_survives_a_change(repo, cluster, namespace, placeholder):
    kind, authority = "ValidatingWebhookConfiguration", base64.b64encode(b"authority").decode()

    def configuration(**labels):
        client = {"caBundle": placeholder, "service": {"name": "hook", "namespace": namespace}}
        hook = {"name": "a.example.com", "clientConfig": client, "sideEffects": "None"}
        hooks = [hook | {"admissionReviewVersions": ["v1"]}]
        return manifest("admissionregistration.k8s.io/v1", kind, namespace, labels=labels, webhooks=hooks)

    settle(repo, configuration())
    injection = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": authority}]
    cluster.patch(cluster.get(kind, namespace), injection, "cainjector")
    repo.assert_clean()
    settle(repo, configuration(tier="a"))
    assert cluster.get(kind, namespace)["webhooks"][0]["clientConfig"]["caBundle"] == authority
    cluster.delete(kind, namespace)


def test_an_object_exported_with_kubectl_can_be_committed_as_it_is(repo, cluster, namespace):
    cluster.kubectl("create", "deployment", "web", "--image=example.invalid/web:1", "-n", namespace)
    exported = cluster.kubectl("get", "deployment", "web", "-n", namespace, "-o", "yaml").stdout
    repo.write("specs/web.yaml", exported)
    assert repo.sync().actions == {"Deployment/web": "update"}
    repo.assert_clean()


def test_scalars_reach_the_server_as_kubectl_reads_them(repo, live):
    repo.write(
        "specs/web.yaml",
        """
        apiVersion: apps/v1
        kind: Deployment
        metadata:
          name: web
          labels: &labels {app: web}
          annotations: {day: 2025-03-04, at: 2025-03-04T05:06:07Z}
        spec:
          selector: {matchLabels: *labels}
          template:
            metadata: {labels: {<<: *labels, tier: x}}
            spec:
              hostNetwork: yes
              containers: [{name: app, image: a, args: ["on", "no", =]}]
              volumes: [{name: v, configMap: {name: ports, defaultMode: 0400}}]
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: ports}, data: {5432: "demo/db:5432", note: "😀"}}
        """,
    )
    repo.sync()
    repo.assert_clean()
    web = live("Deployment", "web")
    pod = web["spec"]["template"]
    assert web["spec"]["selector"] == {"matchLabels": {"app": "web"}}
    assert pod["metadata"]["labels"] == {"app": "web", "tier": "x"}
    assert web["metadata"]["annotations"].items() >= {("day", "2025-03-04"), ("at", "2025-03-04T05:06:07Z")}
    assert pod["spec"]["hostNetwork"] is True
    assert pod["spec"]["volumes"][0]["configMap"]["defaultMode"] == 0o400
    assert container_of(web)["args"] == ["on", "no", "="]
    assert live("ConfigMap", "ports")["data"] == {"5432": "demo/db:5432", "note": "😀"}


def test_an_object_larger_than_the_annotation_limit_settles(repo, live):
    settle(repo, config_map("big", data={"text": "x" * 300_000}))
    assert "annotations" not in live("ConfigMap", "big")["metadata"]


def test_values_left_empty_settle(repo, cluster):
    empty = {"metadata": {"name": "a", "labels": {"note": None}, "annotations": {"note": None}}}
    settle(repo, config_map("a", data={"k": None}) | empty, secret(pw=None) | empty)
    with cluster.requests() as events:
        repo.sync()
    assert [each["requestURI"] for each in events if each["verb"] == "patch"] == []
