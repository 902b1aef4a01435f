"""What can be said of apps with no cluster."""

import pytest

from tests.support.manifests import at, spec
from tests.support.pools import worker_pool
from tests.support.teams import BROKEN, Teams, app, hook, states


@pytest.fixture
def teams(offline):
    return Teams(offline)


def rendered(repo, *flags, code=0):
    items = repo.run("render", "-o", "json", *flags, code=code).json["items"]
    return {"{namespace}/{name}".format(**each["metadata"]) for each in items}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"path": "apps/absent"}, "spec.path: there is no folder apps/absent"),
        ({"path": "../outside"}, "leaves the repository"),
        ({"path": "/etc"}, "as seen from the project's top"),
        ({"dependsOn": ["othr"]}, "did you mean other?"),
        ({"dependsOn": ["cart"]}, "a cycle: cart needs cart"),
        ({"dependson": []}, "did you mean dependsOn?"),
        ({"rollback": "onfailure"}, "did you mean OnFailure?"),
        ({"serviceAccount": "deployer"}, "must be namespace/name"),
        ({"git": {"url": "https://user:PLANTED@127.0.0.1:9/a.git"}}, "no login"),
        ({"git": {"url": "--upload-pack=x"}}, "must be a git URL"),
        ({"git": {"url": "ext://x"}}, "is not a git URL"),
    ],
)
def test_a_mistake_in_a_declaration_is_that_apps_alone(teams, offline, fields, words):
    teams.set("other", at("1", "other"))
    teams.set("cart", at("1"), **fields)
    said = offline.run("validate", code=1).err
    assert words in said and said.startswith("specs/apps.yaml:") and "PLANTED" not in said
    assert rendered(offline, code=1) == rendered(offline, "--app", "other") == {"default/other"}
    offline.run("validate", "--app", "other")


def test_apps_are_listed_in_their_order_and_printed_as_specs(teams, offline):
    teams.set("a", at("1"), dependsOn=["b"])
    teams.set("b", at("1", "b"))
    listed = offline.run("apps", "-o", "json").json["apps"]
    assert [(each["name"], each["source"], each["dependsOn"], each["error"]) for each in listed] == [
        ("shop", "specs", [], None),
        ("b", "apps/b", [], None),
        ("a", "apps/a", ["b"], None),
    ]
    assert offline.run("apps", "-o", "yaml").out == (offline.folder / "specs/apps.yaml").read_text()


@pytest.mark.parametrize(
    "declared_in", ["specs/apps.yaml", "specs/z/apps.yaml", "specs/cart/app.yaml", "teams/apps.yaml"]
)
def test_a_folder_under_specs_is_the_apps_and_not_the_roots(offline, declared_in):
    offline.put(at("1", "root"), app("teams", path="teams"))
    offline.write("teams/own.yaml", at("1", "teams"))
    offline.write(declared_in, app("cart", path="specs/cart/", namespace="cart", vars={"name": "a"}))
    offline.write("specs/cart/a.yaml", at("1"))
    assert rendered(offline) == {"default/root", "default/teams", "cart/a"}
    if declared_in.startswith("specs/"):
        offline.write("specs/cart/a.yaml", BROKEN)
        assert rendered(offline, code=1) == {"default/root", "default/teams"}


def test_a_template_or_a_kind_can_declare_apps_and_a_kind_can_be_called_app(offline):
    offline.configure(vars={"teams": ["a", "b"], "k": "project"})
    offline.write(
        "templates/app.yaml.j2",
        "{apiVersion: apps.reconciler.dev/v1, kind: App, metadata: {name: {{ metadata.name }} },"
        " spec: {path: team, vars: {name: {{ metadata.name }} } } }",
    )
    offline.write(
        "specs/apps.yaml.j2",
        "{% for name in vars.teams %}---\n"
        "{apiVersion: reconciler.dev/v1, kind: App, metadata: {name: {{ name }} } }\n{% endfor %}",
    )
    offline.write(
        "team/a.yaml.j2",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ vars.name }}-{{ vars.k }}'} }",
    )
    assert rendered(offline) == {"default/a-project", "default/b-project"}


def test_a_folder_may_lie_outside_the_projects_own(offline):
    offline.write("deploy/reconciler.yaml", {"name": "deep"})
    offline.write("deploy/specs/apps.yaml", app("cart", path="../cart"))
    offline.write("cart/a.yaml", at("1"))
    offline.commit()
    assert (
        rendered(offline, "deploy") == rendered(offline, "--path", "deploy", "--ref", "main") == {"default/a"}
    )
    offline.write("cart/a.yaml", at("2"))
    plan = offline.plan("deploy", "--base", "main")
    assert (plan.json["dirty"], plan.change("ConfigMap/a")["source"]) == (True, "../cart/a.yaml:1")


def test_a_preview_knows_moves_hooks_guards_and_commits(teams, offline):
    offline.put(at("1", "moved"), worker_pool())
    teams.set("cart", hook(), at("1"))
    teams.set("quiet", hook("seed"), at("1", "quiet"))
    teams.set("greedy", at("1", "x"), at("1", "y"), prune={"limit": 0})
    offline.commit()
    offline.git("branch", "base")
    offline.put(worker_pool())
    teams.set(
        "cart", hook(), at("2"), at("1", "moved"), spec("ClaimSet", "c", pool="compute", claims=["ranker"])
    )
    teams.set("greedy", at("1", "x"))
    offline.commit("the change")
    offline.commit("a later one")
    plan = offline.plan("--base", "base", code=1)
    assert plan.actions == {
        "Job/migrate": "replace",
        "ConfigMap/a": "update",
        "ConfigMap/compute-pool": "update",
        "ConfigMap/c-workers": "create",
        "Deployment/compute-ranker": "create",
        "ConfigMap/y": "delete",
    }
    assert states(plan) == {"shop": "ok", "cart": "ok", "quiet": "ok", "greedy": "refused"}
    assert plan.change("ConfigMap/a")["reason"].endswith("(the change)")


@pytest.mark.parametrize(
    ("key", "value", "words"), [("hook", "befor", "did you mean before?"), ("wave", "first", "whole number")]
)
def test_a_mistyped_hook_or_wave_is_named(offline, key, value, words):
    offline.put(hook(phase=value, key=f"reconciler.dev/{key}"))
    assert words in offline.run("validate", code=1).err
