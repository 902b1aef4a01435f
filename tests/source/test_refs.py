"""A ref means what the user meant, and git's failures are told."""

import os
import socket
import sys

import pytest

from reconciler.build import renderer
from reconciler.source import repository
from tests.source.test_sources import commit_value, value


@pytest.fixture(params=["folder", "url"])
def source(request, offline):
    return "." if request.param == "folder" else offline.folder.as_uri()


def test_no_tag_displaces_a_branch_a_commit_or_head(offline, source):
    old = commit_value(offline, "old")
    new = commit_value(offline, "new")
    refs = ["main", "HEAD", "heads/main", "refs/heads/main", new, new[:12]]
    for name in [*refs, "refs/heads/gone"]:
        offline.git("update-ref", f"refs/tags/{name}", old)
    assert {ref: value(offline, source, "--ref", ref) for ref in refs} == dict.fromkeys(refs, "new")
    assert {value(offline, source, "--ref", ref) for ref in ("refs/tags/main", "main~1")} == {"old"}
    assert "has no branch gone" in offline.run("render", source, "--ref", "refs/heads/gone", code=1).err


def test_a_tag_of_digits_is_still_found(offline, source):
    commit_value(offline, "old")
    offline.git("tag", "20240101")
    commit_value(offline, "new")
    assert value(offline, source, "--ref", "20240101") == "old"


def test_no_tag_displaces_the_base(offline):
    old = commit_value(offline, "old")
    new = commit_value(offline, "new")
    offline.git("update-ref", "refs/remotes/origin/trunk", new)
    for name in ("main", "trunk", "origin/trunk"):
        offline.git("tag", name, old)
        assert offline.plan("--base", name).actions == {}
    assert offline.plan(offline.folder.as_uri(), "--base", "main").actions == {}
    assert offline.plan("--base", "refs/tags/main").actions == {"ConfigMap/a": "update"}


def test_a_deleted_default_branch_is_named_in_any_language(offline):
    commit_value(offline, "old")
    offline.git("update-ref", "refs/tags/HEAD", "HEAD")
    offline.git("update-ref", "-d", "refs/heads/main")
    offline.env |= {"LANGUAGE": "de", "LC_ALL": "C.UTF-8"}
    assert "has no default branch" in offline.run("render", offline.folder.as_uri(), code=1).err
    absent = offline.run("render", f"{offline.folder.as_uri()}-absent", code=1).err
    assert "does not appear to be a git repository" in absent


@pytest.mark.parametrize("limit", ["deadline", "stall"])
@pytest.mark.slow
def test_a_fetch_that_gets_no_answer_is_given_up_with_its_children(offline, monkeypatch, limit):
    if limit == "deadline":
        monkeypatch.setattr(repository, "TIMEOUT", 3.0)
    else:
        monkeypatch.setattr("reconciler.source.remote._STALL_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as host:
        said = offline.run("render", f"http://127.0.0.1:{host.getsockname()[1]}/shop.git", code=1).err
        assert ("did not finish in 3s" if limit == "deadline" else "too slow") in said
        with host.accept()[0] as connection:
            connection.settimeout(30)
            # This ends only once git's helper, which holds the connection, has.
            assert connection.makefile("rb").read().startswith(b"GET /shop.git/info/refs")


def test_a_template_worker_that_never_reads_is_given_up(offline, monkeypatch, tmp_path):
    stuck, pid = tmp_path / "stuck", tmp_path / "pid"
    stuck.write_text(f"#!/bin/sh\necho $$ > {pid}\nexec /bin/sleep 600\n")
    stuck.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(stuck))
    monkeypatch.setattr(renderer, "_START_SECONDS", 1.0)
    offline.write("specs/a.yaml.j2", "# more than a socket's buffer holds\n" * 100_000)
    assert "did not start" in offline.run("render", code=1).err
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)
