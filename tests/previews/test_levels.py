"""Previews against a real API server."""

import base64

import pytest

from tests.support.forges import TOKEN
from tests.support.manifests import config_map, deployment, manifest

OLD, NEW = "old-PLANTED-value", "new-PLANTED-value"


def secret(value, **metadata):
    return manifest("v1", "Secret", "login", stringData={"password": value}, **metadata)


def test_with_a_cluster_a_preview_uses_dry_runs_and_sees_drift(repo, forge, cluster, namespace):
    repo.put(config_map("a"))
    base = repo.commit()
    repo.sync()
    cluster.patch(cluster.get("ConfigMap", "a", namespace), {"data": {"k": "by hand"}}, "kubectl-edit")
    repo.env |= forge.variables(base)
    repo.command("preview")
    assert "Level `dry-run`" in forge.ours[0] and "drift by kubectl-edit" in forge.ours[0]
    repo.run("preview", "--base", "main")
    assert "Level `offline`" in forge.ours[0] and "No changes" in forge.ours[0]


def test_read_only_credentials_give_an_approximate_plan(repo, viewer, github):
    repo.put(deployment(), config_map("same"), config_map("gone"), secret(OLD))
    repo.env |= github.variables(repo.commit())
    repo.sync()
    repo.put(deployment(image="web:2"), config_map("same"), config_map("new"), secret(NEW))
    result = repo.command("preview", "--kubeconfig", viewer, "-o", "json")
    assert result.json["level"] == "read-only"
    assert result.actions == {
        "Deployment/web": "update",
        "ConfigMap/new": "create",
        "ConfigMap/gone": "delete",
        "Secret/login": "undetermined",
    }
    assert result.change("Deployment/web")["diff"] == repo.plan().change("Deployment/web")["diff"]
    assert "approximate" in github.ours[0] and "**undetermined** `Secret/" in github.ours[0]


def test_a_plan_that_could_not_read_a_secret_does_not_claim_dry_runs(repo, viewer):
    repo.put(config_map("a"), secret(OLD))
    repo.sync()
    assert repo.plan("--kubeconfig", viewer).json["level"] == "read-only"


@pytest.mark.parametrize("level", ["offline", "read-only", "dry-run", "invalid", "unloadable"])
def test_no_secret_value_or_token_is_published(repo, viewer, github, tmp_path, level):
    repo.put(secret(OLD), config_map("copy", data={"k": OLD}))
    repo.env |= github.variables(repo.commit())
    repo.sync()
    repo.git("checkout", "--quiet", "-b", "feature")
    changed = secret(NEW, annotations={"copy": NEW}) | (
        {"type": "kubernetes.io/tls"} if level == "invalid" else {}
    )
    repo.put(changed, config_map("copy", data={"k": OLD, "new": NEW, "token": TOKEN}))
    if level == "unloadable":
        repo.write("specs/a.yaml", f"apiVersion: v1\nkind: Secret\nstringData: {{a: {NEW}, a: '{NEW}")
        repo.write("specs/b.yaml", manifest("v1", "Secret", "b", data={"a": NEW}))
    repo.commit()
    saved = tmp_path / "plan.json"
    flags = {"offline": ["--base", "main"], "read-only": ["--kubeconfig", viewer, "--out", saved]}
    fails = level in ("invalid", "unloadable")
    result = repo.run("preview", *flags.get(level, ["--out", saved]), code=int(fails))
    assert ("::error" in result.out) == fails and saved.exists() == (not fails and level != "offline")
    published = result.text + github.ours[0] + github.summary + (saved.read_text() if saved.exists() else "")
    assert "PLANTED" not in published
    assert not any(base64.b64encode(value.encode()).decode() in published for value in (OLD, NEW))
