import pytest

from reconciler.core import wellknown
from tests.support.repo import Repo


@pytest.fixture
def live(cluster, namespace):
    """Fetches an object of the test's namespace."""
    return lambda kind, name: cluster.get(kind, name, namespace)


@pytest.fixture
def names(cluster, namespace):
    """The names of the ConfigMaps that some project manages in the test's namespace."""
    return lambda: {
        each["metadata"]["name"] for each in cluster.list("ConfigMap", namespace, wellknown.PART_OF)
    }


@pytest.fixture
def other(tmp_path, repo, namespace):
    """A second project in the same namespace."""
    return Repo(tmp_path / "other", "other", repo.kubeconfig, namespace=namespace, stateNamespace=namespace)


@pytest.fixture
def proxied(repo, proxy):
    repo.kubeconfig = proxy.kubeconfig
    return repo
