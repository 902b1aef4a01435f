import pytest

from tests.support.teams import Teams


@pytest.fixture
def teams(repo):
    return Teams(repo)


@pytest.fixture
def image(live):
    """The tag that a Deployment has in the cluster."""
    return lambda name="web": live("Deployment", name)["spec"]["template"]["spec"]["containers"][0][
        "image"
    ].rpartition(":")[2]
