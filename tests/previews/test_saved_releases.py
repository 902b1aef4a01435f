"""A sync that gives up GPUs surveys the cluster several times, and a saved plan holds for each."""

import pytest

from tests.support.manifests import config_map
from tests.support.pools import Fabric


@pytest.fixture
def shrinking(data, repo, cluster, tmp_path):
    cluster.install_crds(data / "crds/composable-resource-operator.yaml")
    fabric = Fabric(repo, cluster)
    fabric.sync(fabric.ask("train", 6), config_map("same"))
    fabric.settle()
    repo.put(fabric.pool(), fabric.ask("train", 2), config_map("same"), config_map("new"))
    text = repo.run("plan", "-o", "markdown", "--out", tmp_path / "plan.json").out
    assert "**Destructive:** gives up devices" in text and "train releases 4 on" in text
    return fabric


def test_a_reviewed_release_is_carried_out(shrinking, repo, tmp_path):
    repo.sync("--plan", tmp_path / "plan.json")
    assert shrinking.grants() == {"train": 2}


def test_what_turns_up_between_rounds_is_not_applied(shrinking, repo, tmp_path, proxy, cluster, namespace):
    def delete_another_during_the_first_write(request):
        if request.method == "PATCH" and "/configmaps/new" in request.path and "dryRun" not in request.path:
            cluster.delete("ConfigMap", "same", namespace)

    proxy.rule = delete_another_during_the_first_write
    said = repo.sync("--plan", tmp_path / "plan.json", "--kubeconfig", proxy.kubeconfig, code=1).err
    assert "stopped part of the way" in said and "same, which was not reviewed" in said
    assert shrinking.grants() == {"train": 6}
