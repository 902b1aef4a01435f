"""Rate limits, commit statuses that do not land at once, and backticks."""

import time

import pytest
from markdown_it import MarkdownIt

from reconciler.core.problems import failure
from reconciler.forge.sender import StatusSender
from reconciler.forge.status import set_commit_status
from reconciler.report.markup import prose
from tests.support.cluster import eventually
from tests.support.forges import TOKEN
from tests.support.manifests import config_map
from tests.support.runner import Origin, Runner

SPENT = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 86400)}


@pytest.mark.parametrize(
    "fault",
    [
        (403, SPENT, {}),
        (403, {}, {"message": "You have exceeded a secondary rate limit."}),
        (403, {"Retry-After": "0"}, {}),
        (429, {"Retry-After": "600"}, b"Retry later"),
    ],
)
def test_a_rate_limit_is_no_missing_right(forge, pull_request, fault):
    forge.fault = fault
    said = pull_request(forge).run("preview", code=1).err
    assert "rate limit" in said and forge.token_variable not in said


def test_a_short_limit_is_waited_out_also_in_graphql(github, pull_request):
    repo = pull_request(github)
    repo.run("preview")
    repo.put(config_map("a"))
    github.faults = [None, (200, {"Retry-After": "0"}, {"errors": [{"type": "RATE_LIMITED"}]})]
    assert "updated" in repo.run("preview").err and not github.faults


def test_run_sends_a_status_again_until_it_lands(repo, github):
    origin = Origin(repo)
    commit = origin.push(config_map("a"))
    github.faults = [(502, {}, {}), (403, {"Retry-After": "1"}, {})]
    repo.env["RECONCILER_STATUS_TOKEN"] = TOKEN
    flags = ("--commit-status", "github", "--status-api", github.url, "--status-repository", "acme/shop")
    runner = Runner(repo, origin.folder, *flags)
    try:
        eventually(lambda: github.statuses)
    finally:
        runner.kill()
    assert github.statuses == [(commit, f"reconciler/{repo.name}", "success", "1 created")]


def test_a_new_verdict_supersedes_one_that_has_not_landed():
    landed, warnings = [], []

    def send(commit, succeeded, words):
        if not succeeded:
            raise failure("down")
        landed.append((commit, words))

    sender = StatusSender(send, warnings.append)
    sender.report("a", False, "failed")
    eventually(lambda: warnings)
    for commit, words in (("a", "first"), ("a", "again"), ("b", "next")):
        sender.report(commit, True, words)
    eventually(lambda: len(landed) == 2)
    sender.close()
    assert landed == [("a", "first"), ("b", "next")]


def test_an_emoji_in_a_status(github):
    details = {"context": "c", "succeeded": False, "description": "é 🚀 \udcff"}
    set_commit_status("github", github.url, "acme/shop", TOKEN, "abc", **details)
    assert github.statuses[0][3] == "é \ufffd \ufffd"


@pytest.mark.parametrize(
    ("text", "page"),
    [
        ("did you mean `a b`?", "did you mean <code>a b</code>?"),
        ("(Use `a`/`b` for `c`'s sake)", "(Use <code>a</code>/<code>b</code> for <code>c</code>'s sake)"),
        ('said "`a b`"', "said &quot;<code>a b</code>&quot;"),
        ("k=`a b`, [`c`]", "<code>k=a b</code>, <code>[c]</code>"),
        ("``a ` b``", "<code>a ` b</code>"),
        ('value: "a b c": no', "value: <code>&quot;a b c&quot;</code>: no"),
    ],
)
def test_backticks_come_out_as_code(text, page):
    assert MarkdownIt().renderInline(prose(text)) == page
