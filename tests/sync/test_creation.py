"""A name that is taken between the observation and the request that creates the object."""

import pytest

from reconciler.core import wellknown
from tests.support.manifests import config_map, spec, uid
from tests.support.proxy import Drop, ForwardThen
from tests.support.samples import service


@pytest.fixture
def forestall(proxy, cluster):
    """Creates the object just before our first apply of that name. Gives a list that then holds it."""

    def arrange(theirs):
        made = []

        def rule(request):
            if request.method == "PATCH" and f"/{theirs['metadata']['name']}?" in request.path and not made:
                made.append(cluster.create(theirs))

        proxy.rule = rule
        return made

    return arrange


def test_another_projects_object_is_neither_taken_nor_pruned(proxied, forestall, namespace, live):
    made = forestall(
        config_map("a", namespace, {"k": "theirs"}, labels={wellknown.PART_OF: "applyset-other-v1"})
    )
    proxied.put(config_map("a"), config_map("b"))
    assert "belongs to another project" in proxied.sync(code=1).err
    proxied.put(config_map("b"))
    proxied.sync()
    assert [live("ConfigMap", "a")] == made


def test_an_object_of_no_project_is_adopted(proxied, forestall, namespace, live):
    made = forestall(config_map("a", namespace, {"k": "theirs"}))
    proxied.put(config_map("a"))
    proxied.sync()
    assert (uid(live("ConfigMap", "a")), live("ConfigMap", "a")["data"]) == (uid(made[0]), {"k": "v"})
    proxied.assert_clean()


def test_a_live_claim_adopts_nothing(proxied, forestall, cluster, namespace, live):
    theirs = service("compute-ranker")
    theirs["metadata"]["namespace"] = namespace
    made = forestall(theirs)
    cluster.create(config_map("graph", namespace, labels={"app": "graph", "worker": "ranker"}))
    claims = [{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"app": "graph"}, "groupBy": "worker"}]
    worker = {"image": "example.invalid/{type}:1", "ports": [8080]}
    proxied.put(
        spec("WorkerPool", "compute", worker=worker, liveClaims=claims, allowedNamespaces=[namespace])
    )
    assert "exists already and is not ours" in proxied.sync().err
    assert [live("Service", "compute-ranker")] == made


def test_a_create_whose_answer_was_lost_is_still_our_create(proxied, proxy):
    faults = [ForwardThen(Drop())]
    proxy.rule = lambda request: faults.pop() if request.method == "PATCH" and faults else None
    proxied.put(config_map("a"))
    assert (proxied.sync().actions, faults) == ({"ConfigMap/a": "create"}, [])
    proxied.assert_clean()


def test_a_create_is_one_request(proxied, proxy):
    proxied.put(service())
    proxied.sync()
    assert sum(each.method != "GET" and "/services" in each.path for each in proxy.seen) == 1
