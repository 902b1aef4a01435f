"""A Fleet is not deleted while its GameServers cannot be read."""

import pytest

from tests.support.manifests import config_map
from tests.support.pools import fleet
from tests.support.proxy import Answer


@pytest.mark.parametrize("ending", ["sync", "orphan"])
def test_unreadable_servers_hold_the_deletion(data, repo, cluster, namespace, proxy, ending):
    cluster.install_crds(data / "crds/agones.yaml")
    repo.put(fleet(replicas=2), config_map("stays"))
    repo.sync()
    denied = Answer(403, body={"kind": "Status", "reason": "Forbidden", "message": "forbidden"})
    proxy.rule = lambda request: denied if "/gameservers" in request.path else None
    blind = ("--kubeconfig", proxy.kubeconfig)
    destroy = ("destroy", "--confirm", repo.name, *blind)
    assert "GameServers cannot be read" in repo.run(*destroy, code=1).text
    repo.put(config_map("stays"))
    assert "GameServers cannot be read" in repo.sync(*blind).change("Fleet/arena")["reason"]
    if ending == "sync":
        assert repo.sync().actions == {"Fleet/arena": "delete"}
    else:
        repo.run(*destroy, "--orphan")
        assert cluster.get("Fleet", "arena", namespace)
