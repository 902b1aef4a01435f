"""Upstream bundles and a large project, each through the installed command on an empty cluster."""

import shutil

import pytest

from reconciler.core import wellknown
from reconciler.sandbox import Sandbox
from tests.support.cluster import Cluster
from tests.support.manifests import config_map, deployment, manifest
from tests.support.repo import Repo
from tests.support.samples import secret


@pytest.fixture
def empty_cluster(tmp_path, request):
    with Sandbox.start(tmp_path / "sandbox", controllers=getattr(request, "param", True)) as sandbox:
        cluster = Cluster(sandbox)
        yield cluster
        cluster.close()


@pytest.mark.parametrize(("bundle", "size"), [("kube-prometheus", 131), ("microservices-demo", 35)])
def test_an_upstream_bundle_arrives_in_one_sync_and_settles(data, tmp_path, empty_cluster, bundle, size):
    repo = Repo(tmp_path / "repo", "bundle", empty_cluster.sandbox.user_kubeconfig)
    shutil.copytree(data / "bundles" / bundle, repo.folder / "specs")
    for command in ("plan", "sync"):
        assert repo.command(command, "-o", "json").json["summary"]["create"] == size
    for flags in ([], ["--deep"]):
        assert repo.command("plan", "-o", "json", *flags).json["changes"] == []

    arguments = [
        "--server-side",
        "--field-manager",
        wellknown.FIELD_MANAGER,
        "-R",
        "-f",
        repo.folder / "specs",
    ]
    compared = empty_cluster.kubectl("diff", *arguments, check=False)
    assert compared.returncode == 1, compared.stderr
    differing = {line[1:].strip() for line in compared.stdout.splitlines() if line.startswith(("+ ", "- "))}
    assert {line.partition(":")[0] for line in differing} - {"labels"} == {wellknown.PART_OF}


@pytest.mark.parametrize("empty_cluster", [False], indirect=True, ids=["no controllers"])
def test_a_second_sync_of_two_thousand_objects_makes_few_requests(tmp_path, empty_cluster):
    repo = Repo(tmp_path / "repo", "large", empty_cluster.sandbox.user_kubeconfig)
    makers = (
        config_map,
        lambda name: secret(name, pw=name),
        lambda name: deployment(name, replicas=1),
        lambda name: manifest("v1", "ServiceAccount", name),
    )
    repo.put(*(make(f"item-{index}") for make in makers for index in range(500)))
    assert repo.command("sync", "-o", "json").json["summary"]["create"] == 2000
    with empty_cluster.requests() as events:
        second = repo.command("sync", "-o", "json").json
    assert second["summary"]["unchanged"] == 2000
    assert len(events) <= 30
