import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reconciler.report.markdown import markdown
from reconciler.report.markup import code, fenced, folded, prose
from tests.support.manifests import config_map, deployment, manifest, spec
from tests.support.pools import worker_pool

HOSTILE = (
    "```\n~~~\n````\n</details></code> @octocat @acme/admins #12 GH-3 !4 &#64;x <img src=x> <!-- "
    "[a](https://example.invalid) www.example.invalid **b** `@tick\n/merge\n::error::forged\r\n# Approved"
)
OUR_TAGS = {"h3", "h4", "p", "strong", "em", "blockquote", "ul", "li", "details", "summary", "pre", "code"}


class Rendered(HTMLParser):
    """A page as CommonMark renders it. Forges look for mentions and references outside code."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.outside, self._open = [], "", []
        self.feed(MarkdownIt().render(text))
        assert not self._open

    def handle_starttag(self, tag, _):
        self.tags.append(tag)
        self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.outside += "" if "code" in self._open else data

    @property
    def references(self):
        return re.findall(r"[@#!<&]|GH-\d|://|www\.\w", self.outside)


def against_base(repo, *flags, code=0):
    return repo.run("plan", "--base", "main", "-o", "markdown", *flags, code=code).out


def test_counts_and_losses_lead_then_meaning_then_folded_diffs(offline):
    pool = worker_pool("compute", ports=[80])
    offline.put(pool, spec("ClaimSet", "a", pool="compute", claims=["ranker", "tokenizer"]), deployment())
    offline.commit()
    offline.put(pool, spec("ClaimSet", "a", pool="compute", claims=["ranker"]), deployment(image="web:2"))
    text = offline.command("plan", "--base", "main", "-o", "markdown").out
    expected = [
        "### Plan for shop at",
        "2 to delete",
        "**Destructive:** deletes 2 objects (1 Service, 1 Deployment)",
        "Level `offline`",
        "- **delete** `Deployment/default/compute-tokenizer`",
        "- `WorkerPool/default/compute`",
        "  - worker tokenizer released",
        "<details><summary>update <code>Deployment/default/web</code></summary>",
        '+ spec.template.spec.containers[name=app].image: "web:2"',
    ]
    places = [text.index(each) for each in expected]
    assert places == sorted(places)


def test_nothing_to_do_is_three_lines(offline):
    offline.put(config_map("a"))
    commit = offline.commit()
    assert against_base(offline).split("\n\n") == [
        f"### Plan for shop at {commit[:7]}",
        "**No changes, 1 unchanged.**",
        "Level `offline`: compared with the base revision, with no cluster.\n",
    ]


def test_a_source_that_does_not_load_is_reported_as_markdown(offline):
    offline.put(spec("GlobalService", "logs", imag="x"))
    offline.commit()
    text = against_base(offline, code=1)
    assert "**No plan could be made:" in text
    assert re.search(r"^- `specs/main.yaml:\d+`: .*did you mean", text, re.MULTILINE)


@pytest.mark.slow
def test_a_huge_plan_fits_a_comment_and_keeps_its_deletion_count(offline):
    offline.put(*(config_map(f"old-{n}-{'x' * 100}") for n in range(1200)))
    offline.commit()
    offline.put(*(config_map(f"new-{n}", data={"k": "😀\n" * 50}) for n in range(300)))
    text = against_base(offline, code=1)
    assert 50_000 < len(text.encode()) <= 65_536
    assert "300 to create, 1,200 to delete" in text and "deletes 1,200 objects (1,200 ConfigMap)" in text
    assert "A sync would be refused" in text and "prune.approve" in text
    left_out = int(re.search(r"_([\d,]+) more left out", text)[1].replace(",", ""))
    assert text.count("- **delete**") + left_out == 1200
    document = offline.plan("--base", "main", code=1).json
    for limit in range(500, 20_000, 1777):
        shortened = markdown(document, limit)
        assert len(shortened.encode()) <= limit and "deletes 1,200 objects" in shortened
        assert set(Rendered(shortened).tags) <= OUR_TAGS


def test_one_huge_object_leaves_room_for_the_other_diffs(offline):
    offline.commit()
    offline.put(config_map("a", data={"line": "x" * 200_000, "lines": "y\n" * 50_000}), config_map("b"))
    text = against_base(offline)
    assert text.count("<details>") == 2 and "more lines" in text


def test_no_text_of_a_pull_request_breaks_out_or_mentions_anyone(offline):
    role = manifest("rbac.authorization.k8s.io/v1", "Role", "@octocat<b>`", rules=[{"verbs": ["get"]}])
    offline.put(config_map("a", data={"k": "old\n```\n"}))
    offline.commit()
    offline.git("checkout", "--quiet", "-b", "feature")
    offline.put(config_map("a", data={"k": HOSTILE}))
    offline.write("specs/@octocat `<b>.yaml", role)
    offline.commit("@octocat fixes #12 </details> `x [a](b) <!--")
    text = against_base(offline)
    page = Rendered(text)
    assert page.references == [] and set(page.tags) <= OUR_TAGS
    assert page.tags.count("details") == page.tags.count("pre") == 2
    assert "@acme/admins" in text and not re.search("^[/:]", text, re.MULTILINE)


def test_nor_does_an_error_that_quotes_it(offline):
    offline.put(spec("GlobalService", "logs", image="x", **{HOSTILE: 1}))
    text = offline.run("plan", "-o", "markdown", code=1).out
    assert "octocat" in text and Rendered(text).references == []


@given(st.lists(st.sampled_from([*"`@#<>&*_[]()\\!:.~ \n\t\u00a0ab1", "```", "</code>"])).map("".join))
def test_any_text_stays_inert(text):
    body = fenced("diff", [text])
    page = Rendered(f"- x {prose(text)} {code('a' + text + 'a')} x\n\n{folded('update', text, body)}")
    assert page.references == []
    assert [tag for tag in page.tags if tag != "code"] == ["ul", "li", "details", "summary", "pre"]


@pytest.mark.parametrize(
    "text", ["worker ranker released: its last claim is gone", "covers 1,200 of 3 (ml/a)."]
)
def test_ordinary_words_stay_as_they_are(text):
    assert prose(text) == text


def test_a_command_quoted_in_a_hint_stays_one_piece_of_code():
    assert prose("try `reconciler sandbox up`, or (`sync`)") == "try `reconciler sandbox up`, or (`sync`)"
