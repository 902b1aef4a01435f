import pytest

from reconciler.engine.loading import Loader
from tests.support.teams import Teams


@pytest.fixture
def teams(repo):
    return Teams(repo)


@pytest.fixture
def read_by(monkeypatch):
    """Runs a command, and gives the apps that it parsed or rendered. The root is the empty name."""
    names, load = set(), Loader._loaded

    def noted(self, app, pins):
        names.add(app.name)
        return load(self, app, pins)

    def run(command, *arguments, **options):
        names.clear()
        command(*arguments, **options)
        return {*names}

    monkeypatch.setattr(Loader, "_loaded", noted)
    return run


def said(result):
    """All of a result but what it cost."""
    return {key: value for key, value in result.json.items() if key != "traffic"}


def assert_exact(repo, *flags):
    fast, deep = (said(repo.plan(*flags, *depth, code=None)) for depth in ((), ("--deep",)))
    assert fast == deep
    return fast
