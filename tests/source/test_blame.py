"""A change names the commit that made it."""

import pytest

from reconciler.engine import blame
from reconciler.source.history import History
from tests.support.manifests import config_map, spec

TEMPLATE = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {k: '%s'}}"


def put(repo, **values):
    repo.put(*(config_map(name, data={"k": value}) for name, value in values.items()))


def commit(repo, subject, **values):
    if values:
        put(repo, **values)
    return f"in commit {repo.commit(subject)[:7]} ({subject})"


def reasons(result):
    return {each["name"]: each["reason"] for each in result.json["changes"]}


@pytest.mark.parametrize("source", ["folder", "url"])
def test_each_change_names_its_own_commit(repo, source):
    where = [repo.folder.as_uri()] if source == "url" else []
    repo.configure(vars={"size": "1"})
    repo.write("specs/var.yaml.j2", TEMPLATE % ("var", "{{ vars.size }}"))
    repo.write("templates/note.yaml.j2", TEMPLATE % ("note", "1"))
    repo.write("specs/note.yaml", spec("Note", "note"))
    first = commit(repo, "first", a="1", gone="1")
    base = repo.git("rev-parse", "HEAD")
    commit(repo, "empty")
    assert set(reasons(repo.sync(*where)).values()) == {f"added {first}"}
    expected = {
        "a": "changed " + commit(repo, "edit", a="2", gone="1"),
        "new": "added " + commit(repo, "add", a="2", gone="1", new="1"),
        "gone": "removed " + commit(repo, "remove", a="2", new="2"),
    }
    repo.configure(vars={"size": "2"})
    expected["var"] = "changed " + commit(repo, "var")
    repo.write("templates/note.yaml.j2", TEMPLATE % ("note", "2"))
    expected["note"] = "changed " + commit(repo, "template")
    commit(repo, "newest")
    assert reasons(repo.plan(*where, "--base", base)) == expected
    assert reasons(repo.plan(*where)) == expected
    assert reasons(repo.sync(*where)) == expected


def test_a_dirty_tree_is_blamed_only_for_its_own_edits(offline):
    commit(offline, "first", a="1", b="1")
    edit = commit(offline, "edit", a="2", b="1")
    put(offline, a="2", b="2")
    assert reasons(offline.plan("--base", "main~1")) == {
        "a": f"changed {edit}",
        "b": "changed in the working tree (uncommitted)",
    }


def test_a_merge_names_the_commit_on_its_branch(offline):
    commit(offline, "first", a="1")
    offline.git("checkout", "--quiet", "-b", "topic")
    edit = commit(offline, "edit", a="2")
    commit(offline, "later")
    offline.git("checkout", "--quiet", "main")
    offline.git("merge", "--no-ff", "-m", "merge", "topic")
    assert reasons(offline.plan("--base", "main~1")) == {"a": f"changed {edit}"}


def test_a_commit_that_does_not_load_hides_only_what_it_broke(offline):
    commit(offline, "first", a="1", b="1")
    early = commit(offline, "early", a="2", b="1")
    before = offline.git("rev-parse", "HEAD")
    offline.put("a: [")
    commit(offline, "broken")
    put(offline, a="2", b="2")
    mended = offline.commit()
    assert reasons(offline.plan("--base", "main~3")) == {
        "a": f"changed {early}",
        "b": f"changed between {before[:7]} and {mended[:7]}",
    }


@pytest.mark.parametrize("why", ["force-push", "too many commits", "out of time"])
def test_what_cannot_be_told_is_a_range(repo, monkeypatch, why):
    commit(repo, "first", a="1")
    base = repo.git("rev-parse", "HEAD")
    repo.sync()
    put(repo, a="2")
    repo.git("commit", "--all", "-m", "edit", *["--amend"] * (why == "force-push"))
    head = repo.commit()
    if why != "force-push":
        monkeypatch.setattr(blame, *(("MOST_SECONDS", 0) if why == "out of time" else ("MOST_COMMITS", 1)))
    for where in (".", repo.folder.as_uri()):
        assert reasons(repo.plan(where)) == {"a": f"changed between {base[:7]} and {head[:7]}"}


def test_no_history_is_read_for_one_commit_or_no_change(repo, monkeypatch):
    for method in ("commits", "tree"):
        monkeypatch.delattr(History, method)
    url = repo.folder.as_uri()
    commit(repo, "first", a="1")
    repo.sync(url)
    edit = commit(repo, "edit", a="2")
    assert reasons(repo.sync(url)) == {"a": f"changed {edit}"}
    commit(repo, "one")
    commit(repo, "two")
    assert repo.plan(url).actions == {}
