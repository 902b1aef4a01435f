"""`plan --base` compares two revisions with no cluster."""

from tests.support.manifests import config_map, deployment, spec
from tests.support.samples import KEEP, namespace_object, secret

A, B, C = map(config_map, "abc")


def test_a_branch_is_compared_with_where_it_left_its_base(offline):
    offline.put(A, B, deployment(), config_map("kept", annotations=KEEP), namespace_object("home"))
    offline.commit()
    offline.git("branch", "topic")
    offline.write("specs/later.yaml", config_map("later"))
    offline.commit()
    offline.git("checkout", "--quiet", "topic")
    offline.put(A, C, deployment(image="example.invalid/web:2"))
    offline.commit()
    plan = offline.plan("--base", "main", "--exit-code", code=3)
    assert plan.actions == {
        "ConfigMap/b": "delete",
        "ConfigMap/c": "create",
        "ConfigMap/kept": "update",
        "Deployment/web": "update",
    }
    assert [each["after"] for each in plan.change("Deployment/web")["diff"]] == ["example.invalid/web:2"]
    assert "Namespace/home is no longer wanted but is protected" in plan.err
    assert offline.plan(offline.folder.as_uri(), "--ref", "topic", "--base", "main").actions == plan.actions


def test_the_digest_of_a_refusal_with_no_cluster_is_good_for_the_sync(repo):
    repo.configure(prune={"limit": 1})
    repo.put(A, B, C)
    repo.commit()
    repo.sync()
    repo.put(A)
    assert repo.plan("--base", "main", code=1).json["errors"] == repo.plan(code=1).json["errors"]


def test_allowing_mass_deletion_lifts_the_refusal(offline):
    offline.put(A)
    offline.commit()
    offline.put()
    assert offline.plan("--base", "main", code=1).json["refused"]
    assert offline.plan("--base", "main", "--allow-mass-delete").actions == {"ConfigMap/a": "delete"}
    offline.put(B)
    assert offline.plan("--base", "main", "--no-prune").actions == {"ConfigMap/b": "create"}


def test_a_changed_secret_shows_its_key_alone(offline):
    offline.put(secret(pw="CANARY-1"))
    offline.commit()
    offline.put(secret(pw="CANARY-2"))
    [field] = offline.plan("--base", "main").change("Secret/token")["diff"]
    assert field == {"path": "data.pw", "before": "*** (before)", "after": "*** (after)"}


def test_what_hangs_on_live_facts_is_undetermined(offline):
    offline.put(spec("GlobalService", "once", image="a", mode="job"))
    offline.commit()
    offline.put(spec("GlobalService", "once", image="b", mode="job"))
    assert offline.plan("--base", "main").actions == {"GlobalService/once": "undetermined"}


def test_a_change_that_mends_a_broken_base_gets_a_plan(offline):
    offline.put("a: [")
    offline.commit()
    offline.put(A)
    plan = offline.plan("--base", "main")
    assert plan.actions == {"ConfigMap/a": "create"} and "the base does not load" in plan.err
