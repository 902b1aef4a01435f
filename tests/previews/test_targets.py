"""Without --target, a preview covers every target."""

import pytest

from tests.support.manifests import config_map
from tests.support.samples import secret

BOTH = {"staging": {}, "production": {}}


@pytest.fixture
def change(github, pull_request, offline):
    offline.configure(targets=BOTH)
    offline.put(config_map("a"))
    return pull_request(github)


def test_emptying_one_target_is_seen(change, github):
    change.configure(targets=BOTH | {"production": {"exclude": ["*.yaml"]}})
    document = change.run("preview", "-o", "json", code=1).json
    (comment,) = github.ours
    assert "**2 to delete, 2 unchanged in 2 targets.**" in comment and "A sync would be refused" in comment
    assert "- `production`: 2 to delete" in comment and "- `staging`: no changes" in comment
    assert document["refused"] and document["summary"]["delete"] == 2
    assert {each["target"] for each in document["changes"]} == {"production"}
    assert document["targets"][0].items() >= change.plan("--base", "main", "-t", "staging").json.items()
    assert "Plan for shop (production)" in change.run("plan", "--base", "main", code=1).out
    change.run("plan", "--base", "main", "--allow-mass-delete", "--exit-code", code=3)


def test_what_is_the_same_everywhere_shows_once(change, github):
    change.run("preview", "--exit-code")
    assert "No changes" in github.ours[0]
    change.put(config_map("a", data={"k": "new"}))
    change.run("preview", "--exit-code", code=3)
    assert github.ours[0].count("**update**") == github.ours[0].count("<details>") == 1
    assert "every target" in github.ours[0]
    assert change.run("plan", "--base", "main").out.count("~ update") == 1


def test_a_target_that_does_not_load_leaves_the_others(change, github):
    change.write("specs/b.yaml.j2", "{% if target == 'production' %}{{ vars.gone }}{% endif %}")
    document = change.run("preview", "-o", "json", code=1).json
    assert "**No plan could be made for 1 target.**" in github.ours[0]
    assert "- `staging`: no changes" in github.ours[0]
    assert document["problems"][0]["file"] == "specs/b.yaml.j2" and "production" in document["errors"][0]


@pytest.mark.parametrize(
    ("targets", "headline", "code"),
    [
        ({"staging": {}}, "**1 target removed.**", 3),
        (BOTH | {"qa": {}}, "- `qa`: added; 2 to create", 3),
        (None, "2 targets removed.**", 3),
        ({"staging": {}, "live": {"movedFrom": {"target": "production"}}}, "**No changes, 4 unchanged", 0),
    ],
)
def test_the_change_edits_the_targets(change, github, targets, headline, code):
    change.configure(targets=targets)
    change.run("preview", "--exit-code", code=code)
    assert headline in github.ours[0] and "does not load" not in github.ours[0]


def test_one_targets_secret_is_masked_in_another(change):
    change.configure(targets=BOTH | {"staging": {"exclude": ["secret.yaml"]}})
    change.write("specs/secret.yaml", secret(pw="value-PLANTED"))
    change.put(config_map("a", data={"k": "value-PLANTED"}))
    assert "PLANTED" not in change.run("preview").text


def test_many_targets_fit_one_comment(change, github):
    change.configure(targets={f"t{n}": {"namespace": f"n{n}"} for n in range(12)})
    change.put(*(config_map(f"{'x' * 100}-{n}") for n in range(60)))
    change.run("preview")
    assert "left out for size" in github.ours[0] and "- `t11`: added" in github.ours[0]


def test_live_targets(repo, github, tmp_path):
    repo.configure(targets={"near": {}, "far": {"context": "missing"}, "old": {}})
    repo.put(config_map("a"))
    repo.env |= github.variables(repo.commit())
    repo.configure(targets={"near": {}, "far": {"context": "missing"}})
    repo.run("preview", code=1)
    for words in ("`near`: 1 to create", "`far`: no plan could be made", "`old`: removed", "Level `dry-run`"):
        assert words in github.ours[0]
    assert "--out saves the plan of one" in repo.run("preview", "--out", tmp_path / "plan", code=1).err
    assert "different contexts" in repo.run("preview", "--context", "sandbox", code=1).err
    assert not (tmp_path / "plan").exists()
