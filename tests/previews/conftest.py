import pytest

from tests.support.forges import GitHub, GitLab
from tests.support.manifests import config_map, manifest


@pytest.fixture(params=[GitHub, GitLab], ids=lambda kind: kind.name)
def forge(request, tmp_path):
    with request.param(tmp_path) as started:
        yield started


@pytest.fixture
def github(tmp_path):
    with GitHub(tmp_path) as started:
        yield started


@pytest.fixture
def pull_request(offline):
    """Commits the project as it is, then goes on in a branch whose CI is that forge's."""

    def open_on(forge):
        offline.write("specs/kept.yaml", config_map("kept"))
        offline.env |= forge.variables(offline.commit("base"))
        offline.git("checkout", "--quiet", "-b", "feature")
        return offline

    return open_on


@pytest.fixture
def viewer(cluster, namespace):
    """The kubeconfig of a ServiceAccount that may read its namespace, but no Secret."""
    rbac = "rbac.authorization.k8s.io"
    readable = ["configmaps", "deployments", "horizontalpodautoscalers"]
    rules = [{"apiGroups": ["", "apps", "autoscaling"], "resources": readable, "verbs": ["get", "list"]}]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "viewer"},
        "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": namespace}],
    }
    cluster.create(manifest("v1", "ServiceAccount", "viewer", namespace))
    cluster.create(manifest(f"{rbac}/v1", "Role", "viewer", namespace, rules=rules))
    cluster.create(manifest(f"{rbac}/v1", "RoleBinding", "viewer", namespace, **binding))
    return cluster.kubeconfig_for(namespace, "viewer")
