"""A folder, a commit of it, and a git URL."""

import pytest

from reconciler.source.source import Source
from tests.support.manifests import at, config_map


def value(repo, *arguments):
    return repo.run("render", "-o", "json", *arguments).json["items"][0]["data"]["k"]


def commit_value(repo, text):
    repo.put(at(text))
    return repo.commit(text)


def test_a_ref_is_read_in_place_of_the_working_tree(offline):
    commit_value(offline, "committed")
    offline.put(at("edited"))
    assert (value(offline), value(offline, "--ref", "HEAD")) == ("edited", "committed")
    assert offline.run("validate", "-o", "json").json["dirty"]


@pytest.mark.parametrize("link, target", [("specs/a.yaml", "../common/a.yaml"), ("specs/more", "../common")])
def test_an_edit_behind_a_link_is_an_uncommitted_change(offline, link, target):
    offline.write("common/a.yaml", config_map("a"))
    offline.put(config_map("b"))
    (offline.folder / link).symlink_to(target)
    offline.commit()
    offline.write("notes.txt", "not part of the project")
    assert not offline.run("validate", "-o", "json").json["dirty"]
    offline.write("common/a.yaml", at("edited"))
    assert offline.run("validate", "-o", "json").json["dirty"]


def test_any_commit_behind_the_tip_of_a_url_can_be_pinned(offline):
    first = commit_value(offline, "first")
    offline.git("tag", "-a", "v1", "-m", "v1")
    commit_value(offline, "second")
    commit_value(offline, "third")
    url = offline.folder.as_uri()
    assert value(offline, url) == "third"
    assert {value(offline, url, "--ref", ref) for ref in (first, first[:8], "v1", "main~2")} == {"first"}


@pytest.mark.parametrize("ref", ["main", "prod"])
def test_rewritten_history_and_a_moved_tag_are_followed(offline, ref):
    commit_value(offline, "first")
    offline.git("tag", "prod")
    with Source(offline.folder.as_uri(), ref) as source:
        assert b"first" in source.read().files["specs/main.yaml"]
        offline.put(at("rewritten"))
        offline.git("commit", "--all", "--amend", "-m", "rewritten")
        offline.git("tag", "--force", "prod")
        assert b"rewritten" in source.read().files["specs/main.yaml"]


def test_a_sync_does_not_need_the_commit_of_the_last_one(repo):
    commit_value(repo, "first")
    repo.sync(repo.folder.as_uri())
    repo.put(at("rewritten"))
    repo.git("commit", "--all", "--amend", "-m", "rewritten")
    assert repo.sync(repo.folder.as_uri()).actions == {"ConfigMap/a": "update"}


def test_a_path_names_a_subfolder_in_every_kind_of_source(offline):
    offline.write("deploy/specs/a.yaml", at("inner"))
    commit_value(offline, "outer")
    sources = [["deploy"], ["deploy", "--ref", "main"], [offline.folder.as_uri(), "--path", "deploy/"]]
    assert {value(offline, *arguments) for arguments in sources} == {"inner"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["{url}", "--ref", "absent"], "has no branch, tag or commit absent"),
        (["{url}-absent"], "git fetch failed"),
        (["{url}", "--path", "absent"], "there is no folder absent"),
        (["--ref", "absent"], "has no branch, tag or commit absent"),
        (["--ref=--all"], "is not a branch"),
        (["--path", "../.."], "leaves the repository"),
        (["absent"], "neither a folder nor a git URL"),
    ],
)
def test_a_source_that_cannot_be_read_is_an_error_and_never_empty(offline, arguments, said):
    commit_value(offline, "first")
    filled = [each.format(url=offline.folder.as_uri()) for each in arguments]
    assert said in offline.run("render", *filled, code=1).err


@pytest.mark.parametrize("arguments", [[], ["--ref", "HEAD"]], ids=["folder", "commit"])
class TestLinks:
    def test_a_link_inside_the_repository_is_followed(self, offline, arguments):
        offline.write("common/a.yaml", config_map("a"))
        (offline.folder / "specs").symlink_to("common")
        offline.commit()
        assert value(offline, *arguments) == "v"

    @pytest.mark.parametrize(
        "target", ["{outside}", "../../outside.yaml", "../.git/config", "b.yaml", ".", "gone"]
    )
    def test_any_other_link_is_refused(self, offline, tmp_path, arguments, target):
        outside = tmp_path / "outside.yaml"
        outside.write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: outside}}")
        offline.put(config_map("a"))
        (offline.folder / "specs/b.yaml").symlink_to(target.format(outside=outside))
        offline.commit()
        result = offline.run("render", *arguments, code=1)
        assert result.out == "" and result.err.startswith("specs/b.yaml:1: the ")


@pytest.mark.parametrize("arguments", [[], ["--ref", "HEAD"]], ids=["folder", "commit"])
def test_a_submodule_that_is_not_checked_out_is_an_error_and_never_empty(offline, arguments):
    commit = commit_value(offline, "first")
    (offline.folder / "specs/vendor").mkdir()
    offline.write(".gitmodules", '[submodule "vendor"]\npath = specs/vendor\nurl = ../vendor\n')
    offline.git("update-index", "--add", "--cacheinfo", f"160000,{commit},specs/vendor")
    offline.git("commit", "-m", "Add a submodule")
    assert offline.run("render", *arguments, code=1).err.startswith("specs/vendor:1: submodules")
