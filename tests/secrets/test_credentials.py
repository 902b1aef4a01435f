"""Mounted git credentials and the tokens of `run`: they work, and they show nowhere."""

import os
from pathlib import Path

import pytest

from reconciler.sandbox.identities import write_kubeconfig
from tests.secrets.conftest import MARKER, PASSWORD, assert_hidden
from tests.support.cluster import eventually
from tests.support.forges import TOKEN, GitHub, GitLab
from tests.support.git_hosts import SSHD, new_key, over_ssh
from tests.support.manifests import config_map
from tests.support.runner import Origin, Runner
from tests.support.samples import secret

WEBHOOK_SECRET, PAGE_TOKEN = f"webhook-{MARKER}", f"page-{MARKER}"


@pytest.mark.parametrize("kind", [GitHub, GitLab], ids=lambda kind: kind.name)
def test_run_follows_a_rotated_password_sets_statuses_and_shows_nothing(
    repo, https, mount, proxy, cluster, namespace, stored, tmp_path, kind
):
    mounted = mount(
        {"username": "deploy", "password": f"{PASSWORD}\n", "ca.crt": https.authority.read_text()}
    )
    repo.kubeconfig = tmp_path / "kubeconfig"
    write_kubeconfig(repo.kubeconfig, proxy.url, f"cluster-{MARKER}-token")
    repo.env |= {
        "RECONCILER_WEBHOOK_SECRET": WEBHOOK_SECRET,
        "RECONCILER_PAGE_TOKEN": PAGE_TOKEN,
        "RECONCILER_STATUS_TOKEN": TOKEN,
    }
    shown = []

    def look():
        page = runner.request("GET", "/api/status", headers={"Authorization": f"Bearer {PAGE_TOKEN}"})
        wrong = runner.request("GET", "/api/status", headers={"Authorization": f"Bearer wrong-{MARKER}"})
        assert (page.status, wrong.status) == (200, 401)
        shown.extend(each.data.decode() for each in (page, wrong, runner.request("GET", "/metrics")))

    def push(*documents):
        commit = https.push(*documents)
        assert runner.webhook(WEBHOOK_SECRET) == 202
        return commit

    def status_of(commit):
        status = eventually(lambda: next((each for each in forge.statuses if each[0] == commit), None))
        look()
        return status[1:3]

    first = https.push(secret(pw=f"first-{MARKER}"))
    with kind(tmp_path) as forge:
        reporting = (
            "--commit-status",
            kind.name,
            "--status-api",
            forge.url,
            "--status-repository",
            "acme/shop",
        )
        runner = Runner(repo, https.url, "--git-credentials", mounted, *reporting)
        try:
            assert status_of(first) == (f"reconciler/{repo.name}", "success")
            https.login = f"deploy:rotated-{MARKER}"
            second = push(secret(pw=f"second-{MARKER}"), config_map("a"))
            eventually(lambda: "the source cannot be read" in runner.log)
            look()
            assert cluster.get("ConfigMap", "a", namespace) is None
            mount({"password": f"rotated-{MARKER}"})
            runner.webhook(WEBHOOK_SECRET)
            assert status_of(second)[1] == "success"

            refused = secret(pw=f"third-{MARKER}") | {"type": "kubernetes.io/tls"}
            for broken in (refused, secret(pw=[f"fourth-{MARKER}"])):
                assert status_of(push(broken))[1] in ("failure", "failed")
            forge.fault = 401, {}, {"message": f"bad token {TOKEN}"}
            push(secret(pw=f"fifth-{MARKER}"))
            eventually(lambda: "cannot set the commit's status" in runner.log)
            look()
            assert runner.stop() == 0
        finally:
            runner.kill()
            print(runner.log)
    reasons = {each["reason"] for each in cluster.list("Event", namespace)}
    assert reasons >= {"Synced", "SyncFailed", "SourceUnreachable"}
    assert_hidden(runner.log, str(forge.statuses), *shown, *stored())


def test_a_mounted_token_needs_no_user_name_and_the_certificate_is_checked(repo, https, mount):
    https.push(config_map("a"))
    https.login = f"git:token-{MARKER}"
    flags = (https.url, "--git-credentials", mount({"token": f"token-{MARKER}"}))
    refusal = repo.sync(*flags, code=1).text
    assert "certificate" in refusal
    mount({"ca.crt": https.authority.read_text()})
    assert repo.sync(*flags).actions == {"ConfigMap/a": "create"}
    assert_hidden(refusal)


@pytest.mark.skipif(not SSHD.exists(), reason="needs OpenSSH's server")
@pytest.mark.skipif(
    os.geteuid() == 0 and not Path("/run/sshd").exists(), reason="as root, sshd needs /run/sshd"
)
def test_ssh_takes_the_mounted_key_and_checks_the_host(repo, mount, tmp_path):
    origin = Origin(repo)
    origin.push(config_map("a"))
    (key, public), (wrong_key, wrong_public) = new_key(tmp_path / "deploy"), new_key(tmp_path / "stranger")
    # ssh finds the developer's settings without HOME.
    repo.env["GIT_SSH_COMMAND"] = f"ssh -F {os.devnull}"
    with over_ssh(origin.folder, tmp_path / "sshd", public) as server:

        def sync(key, host_key, code):
            mounted = mount({"ssh-privatekey": key, "known_hosts": f"{server.host} {host_key}"})
            result = repo.sync(server.url, "--git-credentials", mounted, code=code)
            assert not any(line in result.text for line in key.splitlines()[1:-1])
            return result

        assert "Permission denied" in sync(wrong_key, server.host_key, 1).err
        assert "Host key verification failed" in sync(key, wrong_public, 1).err
        assert sync(key, server.host_key, 0).actions == {"ConfigMap/a": "create"}
