"""`run` enforces the revision that is meant, and nothing while it is suspended."""

import socket
import sys

import pytest

from tests.source.test_blame import commit
from tests.support.cluster import eventually
from tests.support.manifests import at, config_map, spec
from tests.support.repo import git

A = at("1")


def two_more_passes(runner):
    def passes():
        return runner.metric("reconciler_pass_duration_seconds_count")

    before = passes()
    eventually(lambda: passes() >= before + 2)


def test_a_tag_never_takes_the_place_of_the_branch(origin, start, value):
    old = origin.push(A)
    origin.push(at("2"))
    git(origin.folder, "tag", "main", old)
    runner = start("--ref", "main", interval="200ms").ready()
    assert value("a") == "2"
    git(origin.folder, "update-ref", "-d", "refs/heads/main")
    assert "has no branch main any more" in eventually(lambda: runner.status()["sourceErrors"])[0]
    assert (value("a"), runner.metric("reconciler_source_errors")) == ("2", 1)
    origin.push(at("3"))
    runner.webhook()
    eventually(lambda: value("a") == "3")


def test_a_fetch_that_hangs_shows_before_it_is_given_up(repo, start):
    impatient = "from reconciler.controller import fetcher; fetcher.OVERDUE_SECONDS = 0.1"
    repo.program = [sys.executable, "-c", f"{impatient}; from reconciler.cli import main; main()"]
    with socket.create_server(("127.0.0.1", 0)) as host:
        runner = start(source=f"http://127.0.0.1:{host.getsockname()[1]}/shop.git?private_token=PLANTED")
        assert "has taken more than" in eventually(lambda: runner.status().get("sourceErrors"))[0]
        assert runner.metric("reconciler_source_errors") == 1
    eventually(lambda: "git fetch failed" in runner.log)
    assert "PLANTED" not in runner.log + str(runner.status())


def test_changes_made_under_suspend_name_their_own_commits(origin, start, repo, value):
    origin.push(A)
    runner = start(interval="200ms").ready()
    repo.configure(suspend=True)
    edit = commit(repo, "edit", a="2")
    held = origin.push()
    eventually(lambda: runner.status()["revision"] == held)
    repo.configure(suspend=None)
    origin.push()
    eventually(lambda: f"changed {edit}" in runner.log)
    assert value("a") == "2"


@pytest.mark.parametrize("broken", ["spec", "settings", "link"])
def test_suspend_holds_whatever_else_is_wrong(origin, start, repo, cluster, namespace, value, broken):
    target = {"apiVersion": "v1", "kind": "ConfigMap", "selector": {"old": "true"}}
    origin.push(A, spec("GCPolicy", "old", target=target, strategy="OnAge", after="0s"))
    runner = start(interval="200ms").ready()
    repo.configure(suspend=True, unknown=1 if broken == "settings" else None)
    if broken == "spec":
        repo.write("specs/bad.yaml", "a: [")
    if broken == "link":
        (repo.folder / "specs/bad.yaml").symlink_to("nowhere")
    origin.push()
    eventually(lambda: runner.status()["suspended"])
    cluster.patch(cluster.get("ConfigMap", "a", namespace), {"data": {"k": "by hand"}})
    cluster.create(config_map("junk", namespace, labels={"old": "true"}))
    two_more_passes(runner)
    assert "the project is suspended" in repo.sync(code=1).err
    runner.stop()
    runner = start(interval="200ms")
    eventually(lambda: runner.status().get("suspended"))
    if broken == "spec":
        two_more_passes(runner)
    assert (value("a"), value("junk")) == ("by hand", "v")
    repo.configure(suspend=None, unknown=None)
    if broken == "link":
        repo.remove("specs/bad.yaml")
    origin.push()
    eventually(lambda: (value("a"), value("junk")) == ("1", None))
