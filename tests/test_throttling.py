import re
from types import SimpleNamespace

import pytest

from reconciler.cluster.throttle import Throttle
from reconciler.sandbox import Sandbox
from tests.support.cluster import Cluster
from tests.support.garbage import make_pods
from tests.support.manifests import config_map, spec
from tests.support.repo import Repo


@pytest.mark.cluster
def test_a_sync_and_a_gc_finish_under_real_429s_and_say_so(tmp_path, data):
    flags = [
        "--max-requests-inflight=20",
        "--max-mutating-requests-inflight=20",
        "--disable-admission-plugins=ServiceAccount",
    ]
    with Sandbox.start(tmp_path / "sandbox", 0, controllers=False, apiserver_flags=flags) as sandbox:
        cluster = Cluster(sandbox)
        cluster.kubectl("apply", "-f", data / "throttle.yaml")
        repo = Repo(tmp_path / "repo", "shop", sandbox.user_kubeconfig)
        target = {"apiVersion": "v1", "kind": "Pod", "selector": {"app": "etl"}}
        policy = spec("GCPolicy", "all", target=target, strategy="OnCompletion", method="individual")
        repo.put(policy, *(config_map(f"c{number}") for number in range(500)))
        synced = repo.command("sync", "-o", "json")
        make_pods(cluster, "default", [f"p{number}" for number in range(200)])
        collected = repo.command("gc", "-o", "json")
        assert cluster.list("Pod", "default") == []
    assert (synced.json["summary"]["create"], collected.json["gc"][0]["deleted"]) == (500, 200)
    for result in (synced, collected):
        traffic, notices = result.json["traffic"], result.err.splitlines()[1:]
        assert traffic["throttled"] > 0 and traffic["secondsWaited"] > 0
        assert re.match(r"throttled by the API server \(HTTP 429\) for [\d.]+s so far; ", notices[0])
        assert len(notices) < 2 + traffic["throttled"] / 5


@pytest.mark.cluster
def test_a_cap_of_our_own_is_named_as_such(repo):
    repo.put(*(config_map(f"c{number}") for number in range(15)))
    result = repo.run("sync", "--qps", "15")
    assert re.search(r"throttled by --qps 15 for [\d.]+s so far; ", result.err)
    assert re.search(r"requests, throttled for [\d.]+s \(0 answered 429\)", result.out)


@pytest.mark.cluster
def test_concurrency_falls_on_429_and_recovers(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("reconciler.cluster.throttle.time", SimpleNamespace(monotonic=lambda: clock[0]))
    throttle = Throttle(16)
    for _ in range(3):
        throttle.rejected(1.0)
    limits = []
    for clock[0] in range(1, 7):
        with throttle.slot():
            pass
        limits.append(throttle.limit)
    assert limits == [2, 2, 4, 8, 16, 16]
