import json

import pytest

from tests.support.runner import Origin, Runner


@pytest.fixture
def origin(repo):
    return Origin(repo)


@pytest.fixture
def start(repo, origin):
    runners = []

    def start(*flags, source=None, **options):
        runners.append(Runner(repo, source or origin.folder, *flags, **options))
        return runners[-1]

    yield start
    for runner in runners:
        runner.kill()
        print(runner.log[-6000:])
    for runner in runners:
        assert all("exception" not in json.loads(line) for line in runner.log.splitlines())


@pytest.fixture
def value(cluster, namespace):
    """Of the key `k` in a ConfigMap; None if that is absent."""
    return lambda name: (cluster.get("ConfigMap", name, namespace) or {}).get("data", {}).get("k")
