import re

import pytest

from reconciler.core.problems import Failure
from reconciler.forge.status import set_commit_status
from tests.support.forges import TOKEN, GitHub
from tests.support.manifests import config_map, spec
from tests.support.repo import Repo


def chatter(forge, number):
    for _ in range(number):
        forge.comment("someone", "looks good")


@pytest.mark.slow
def test_one_comment_is_kept_up_to_date_across_pages(forge, pull_request):
    repo = pull_request(forge)
    chatter(forge, 150)
    repo.put(config_map("a"))
    repo.command("preview")
    assert "1 to create" in forge.ours[0] and "Level `offline`" in forge.ours[0]
    chatter(forge, 150)
    repo.put(config_map("a"), config_map("b"))
    assert "updated" in repo.command("preview").err
    assert len(forge.ours) == 1 and "2 to create" in forge.ours[0]
    assert "up to date" in repo.run("preview").err
    repo.remove("specs/main.yaml")
    repo.run("preview")
    assert len(forge.ours) == 1 and "No changes" in forge.ours[0]


def test_a_comment_that_only_carries_the_marker_is_left_alone(forge, pull_request):
    repo = pull_request(forge)
    repo.run("preview")
    copy = forge.comments.pop()["body"]
    forge.comment("someone", copy)
    forge.comment(forge.bot, f"Another workflow quotes it:\n> {copy}")
    repo.put(config_map("a"))
    repo.run("preview")
    bodies = [each["body"] for each in forge.comments]
    assert bodies[:2] == [copy, f"Another workflow quotes it:\n> {copy}"] and "1 to create" in bodies[2]


def test_each_project_and_target_has_its_own_comment(forge, pull_request, offline):
    offline.configure(targets={"staging": {}, "production": {}})
    Repo(offline.folder / "other", "other").put(config_map("a"))
    repo = pull_request(forge)
    for arguments in 2 * (["-t", "staging"], ["-t", "production"], ["other"]):
        repo.run("preview", *arguments)
    titles = [re.search("Plan for (.*) at", each)[1] for each in forge.ours]
    assert titles == ["shop (staging)", "shop (production)", "other"]


@pytest.mark.parametrize("file", ["reconciler.yaml", "specs/kept.yaml"])
def test_a_broken_commit_and_its_repair_use_the_same_comment(forge, pull_request, file):
    repo = pull_request(forge)
    repo.run("preview")
    repo.write(file, "a: [")
    repo.run("preview", code=1)
    assert len(forge.ours) == 1 and "No plan could be made" in forge.ours[0] and file in forge.ours[0]
    repo.git("checkout", "--", file)
    repo.run("preview")
    assert len(forge.ours) == 1 and "No changes" in forge.ours[0]


def test_what_the_base_branch_gained_meanwhile_is_not_shown_as_deleted(forge, pull_request):
    repo = pull_request(forge)
    repo.git("checkout", "--quiet", "main")
    repo.write("specs/later.yaml", config_map("later"))
    repo.commit()
    repo.git("checkout", "--quiet", "feature")
    repo.put(config_map("a"))
    assert repo.run("preview", "-o", "json", "--exit-code", code=3).actions == {"ConfigMap/a": "create"}


@pytest.mark.parametrize("token", [TOKEN, "", "expired"])
def test_a_token_that_may_not_comment_is_a_warning(forge, pull_request, token):
    repo = pull_request(forge)
    forge.read_only, repo.env[forge.token_variable] = True, token
    repo.put(config_map("a"))
    result = repo.run("preview")
    assert "warning: no comment was written" in result.err and forge.token_variable in result.err
    assert "1 to create" in result.out and forge.comments == []
    assert forge.name == "gitlab" or "1 to create" in forge.summary


@pytest.mark.parametrize("fault", [(500, {}, {"message": TOKEN}), (200, {}, b"<html>" + TOKEN.encode())])
def test_a_forge_that_is_down_fails_the_job_since_the_comment_is_stale(forge, pull_request, fault):
    forge.fault = fault
    result = pull_request(forge).run("preview", code=1)
    assert "No changes" in result.out and "error: " in result.err and TOKEN not in result.text


def test_the_token_follows_no_redirect(forge, pull_request, tmp_path):
    with GitHub(tmp_path) as elsewhere:
        forge.fault = 307, {"Location": elsewhere.url}, {}
        assert "redirects are not followed" in pull_request(forge).run("preview", code=1).err
        assert elsewhere.seen == []


def test_a_comment_fits_with_its_marker_and_the_summary_holds_more(github, pull_request):
    repo = pull_request(github)
    repo.put(*(config_map(f"new-{n}", data={"k": "x" * 300}) for n in range(400)))
    repo.run("preview")
    assert "left out for size" in github.ours[0]
    assert github.summary.count("<details>") == 400


def test_errors_are_annotated_at_their_lines_from_the_top_of_the_repository(github, pull_request):
    repo = pull_request(github)
    Repo(repo.folder / "deploy", "inner").write(
        "specs/a,b.yaml", spec("GlobalService", "logs", image="x", **{"comand%": ["sh"]})
    )
    line = (repo.folder / "deploy/specs/a,b.yaml").read_text().partition("comand")[0].count("\n") + 1
    (annotation,) = re.findall("^::error.*", repo.command("preview", "deploy", code=1).out, re.MULTILINE)
    assert annotation.startswith(f"::error file=deploy/specs/a%2Cb.yaml,line={line}::")
    assert "comand%25" in annotation and annotation.endswith("%0Ahint: did you mean command?")
    as_json = repo.run("preview", "deploy", "-o", "json", code=1)
    assert as_json.json["project"] == "inner" and annotation in as_json.err


def test_a_manifest_cannot_command_the_runner(github, pull_request):
    repo = pull_request(github)
    repo.put(config_map("a", data={"k": "##[error]forged"}))
    first, *middle, last = repo.run("preview").out.splitlines()
    assert "##[error]forged" in "".join(middle) and last == f"::{first.removeprefix('::stop-commands::')}::"


def test_pull_request_target_is_refused(github, pull_request):
    repo = pull_request(github)
    repo.env["GITHUB_EVENT_NAME"] = "pull_request_target"
    assert "secrets in reach" in repo.run("preview", code=1).err and github.seen == []


def test_a_push_gets_a_summary_and_no_comment(github, pull_request):
    repo = pull_request(github)
    (github.folder / "event.json").write_text('{"ref": "refs/heads/feature"}')
    repo.env |= {"GITHUB_EVENT_NAME": "push", "GITHUB_BASE_REF": ""}
    repo.run("preview", "--base", "main")
    assert "No changes" in github.summary and github.seen == []


def test_outside_ci_it_only_prints(offline):
    offline.commit()
    offline.put(config_map("a"))
    result = offline.run("preview", "--base", "main")
    assert result.out == offline.run("plan", "--base", "main", "-o", "markdown").out and result.err == ""
    assert "pass --base" in offline.run("preview", code=1).err


def test_a_kubeconfig_that_is_missing_is_not_taken_for_no_cluster(forge, pull_request, tmp_path):
    repo = pull_request(forge)
    repo.kubeconfig = tmp_path / "missing"
    repo.run("preview", code=1)
    assert "there is no kubeconfig" in forge.ours[0]


def test_commit_statuses(forge):
    def report(succeeded, description, token=f"{TOKEN}\n"):
        details = {"context": "reconciler/shop", "succeeded": succeeded, "description": description}
        set_commit_status(forge.name, forge.url, "acme/shop", token, "abc123", **details)

    report(True, "synced")
    report(False, "x" * 500)
    assert forge.statuses == [
        ("abc123", "reconciler/shop", "success", "synced"),
        ("abc123", "reconciler/shop", {"github": "failure", "gitlab": "failed"}[forge.name], "x" * 139 + "…"),
    ]
    for token in ("expired-PLANTED", "two\nlines-PLANTED"):
        with pytest.raises(Failure) as raised:
            report(True, "synced", token)
        assert "PLANTED" not in str(raised.value)
