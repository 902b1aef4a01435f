import pytest

from tests.support.manifests import spec


def put(repo, **fields):
    worker = {"image": "example.invalid/{type}:1"}
    claims = spec("ClaimSet", "a", pool="p", claims=[{"type": "x", "replicas": 3}])
    repo.put(spec("WorkerPool", "p", worker=worker, **fields), claims)


@pytest.mark.parametrize(
    ("fields", "setting"),
    [
        ({"replicas": {"max": 2}}, "replicas.max"),
        ({"types": {"x": {"autoscale": {"max": 2}}}}, "autoscale.max"),
    ],
)
def test_a_cap_is_told_for_as_long_as_it_cuts(repo, fields, setting):
    put(repo, **fields)
    for command in ("plan", "sync", "plan", "status"):
        assert f"worker x: claims ask for 3 replicas, capped at 2 by {setting}" in repo.run(command).text
    for name in ("WorkerPool/p", "ClaimSet/a"):
        assert f"x capped at 2 of 3 by {setting}" in repo.status(name)["summary"]
    put(repo, replicas={"max": 3})
    assert "capped" not in repo.sync().text + repo.run("status").text


def test_replicas_max_does_not_cap_an_autoscaled_worker(repo):
    put(repo, replicas={"max": 2}, types={"x": {"autoscale": {"max": 4}}})
    said = repo.run("plan").text
    assert "capped" not in said
    assert "its autoscaler decides, and may run only 1" in said
