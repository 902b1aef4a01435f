"""Credentials over time: plugins, oidc and a pod's own account; and the line that names the cluster."""

import base64
import json
import os
import pty
import signal
import time

import psutil
import pytest
from urllib3.util import parse_url

from reconciler.cluster import plugin as plugins
from reconciler.cluster.connection import Tls, open_pool
from reconciler.cluster.credentials import Access, Credentials
from reconciler.cluster.errors import Halted
from reconciler.core.objects import format_time
from reconciler.sandbox.layout import Layout
from tests.support.cluster import eventually
from tests.support.kubeconfigs import answer, config, plugin, save
from tests.support.manifests import config_map
from tests.support.proxy import Answer
from tests.support.runner import Runner

TOKEN = "PLANTED-token"
HANG = "sleep 600 & echo $! >../pid; wait"


@pytest.fixture
def log_in(repo, proxy, tmp_path):
    repo.put(config_map("a"))

    def log_in(user, **cluster):
        repo.kubeconfig = save(tmp_path / "config", config({"server": proxy.url} | cluster, user))

    return log_in


def sent(proxy):
    return {each.headers["Authorization"] for each in proxy.seen}


def sleeper(tmp_path):
    return int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_command_that_writes_names_the_cluster_and_no_other_does(repo, proxy, log_in, tmp_path):
    log_in({}, server=proxy.url.replace("//", f"//me:{TOKEN}@") + "/")
    saved = tmp_path / "plan.json"
    for command in (["plan", "--out", saved], ["gc", "--dry-run"], ["destroy", "--dry-run"], ["status"]):
        assert "writing to" not in repo.run(*command).text
    for command in (["sync", "--plan", saved], ["sync"], ["gc"], ["destroy", "--confirm", repo.name]):
        assert repo.run(*command).err.splitlines()[0] == f"writing to context here at {proxy.url}"
    assert TOKEN not in saved.read_text()


def test_basic_auth(repo, proxy, log_in):
    log_in({"username": "me", "password": "pw"})
    repo.plan()
    assert sent(proxy) == {"Basic bWU6cHc="}


@pytest.mark.parametrize("lifetime", [600, -600])
def test_an_oidc_id_token_is_used_and_never_refreshed(repo, proxy, log_in, lifetime):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + lifetime}).encode()).decode()
    token = f"e30.{claims.rstrip('=')}.c2ln"
    settings = {"id-token": token, "refresh-token": TOKEN, "idp-issuer-url": proxy.url, "client-id": "c"}
    log_in({"auth-provider": {"name": "oidc", "config": settings}})
    if lifetime > 0:
        repo.plan()
        assert sent(proxy) == {f"Bearer {token}"}
    else:
        assert "oidc auth provider's id-token" in repo.plan(code=1).err and proxy.seen == []


@pytest.mark.parametrize("lifetime", [25, -600])
def test_a_plugin_runs_once_near_expiry_and_is_heard(repo, log_in, tmp_path, lifetime):
    issued = answer(token=TOKEN, expirationTimestamp=format_time(time.time() + lifetime))
    log_in(plugin(f"echo >>../runs; echo issued {TOKEN} to you >&2; {issued}"))
    assert "says: issued *** to you" in repo.plan().err
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (plugin("", command="no-such-plugin", installHint="get it\nfrom us"), "hint: get it from us"),
        (plugin(f"{answer(token=TOKEN)}; echo SSO ended {TOKEN} >&2; exit 3"), "status 3: SSO ended ***"),
        (plugin("echo bad $A_SECRET >&2; exit 1", env=[{"name": "A_SECRET", "value": TOKEN}]), "bad ***"),
        (plugin("echo got eyJhbGc.PLANTED.x >&2; exit 1"), "got ***"),
        (plugin(f"echo {TOKEN}"), "did not print an ExecCredential"),
        (plugin(answer()), "neither a token nor"),
        (plugin(answer(token=TOKEN, expirationTimestamp="soon")), "expirationTimestamp"),
    ],
)
def test_a_plugin_that_fails_says_why_and_leaks_nothing(repo, proxy, log_in, user, words):
    log_in(user)
    said = repo.sync(code=1).text
    assert words in said and "PLANTED" not in said and proxy.seen == []


def test_a_plugin_has_a_deadline(repo, log_in, tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "DEADLINE", 1)
    log_in(plugin(f"echo open the browser >&2; {HANG}"))
    assert "gave no answer within 1s: open the browser" in repo.sync(code=1).err
    eventually(lambda: has_ended(sleeper(tmp_path)))


def test_a_helper_that_a_plugin_leaves_behind_is_not_waited_for(repo, log_in, tmp_path):
    log_in(plugin(f"sleep 600 >/dev/null & echo $! >../pid; {answer(token=TOKEN)}"))
    try:
        assert repo.plan().actions == {"ConfigMap/a": "create"}
    finally:
        os.kill(sleeper(tmp_path), signal.SIGKILL)


def test_a_plugin_may_ask_at_the_terminal(repo, proxy, log_in):
    script = f'read code </dev/stdin; [ "$code" = 1234 ] && {answer(token=TOKEN)}'
    log_in(plugin(script, interactiveMode="Always"))
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "wb", buffering=0) as keyboard, os.fdopen(theirs, "rb") as terminal:
        keyboard.write(b"1234\n")
        with repo.spawn("plan", stdin=terminal, stderr=terminal) as process:
            assert "1 to create" in process.communicate(timeout=60)[0]
    assert sent(proxy) == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("command", "number", "later"),
    [
        ("plan", signal.SIGINT, True),
        ("sync", signal.SIGTERM, False),
        ("sync", signal.SIGTERM, True),
        ("run", signal.SIGTERM, False),
        ("run", signal.SIGTERM, True),
    ],
)
def test_a_signal_ends_a_hung_plugin(repo, proxy, log_in, tmp_path, command, number, later):
    first = f"[ -e ../once ] || {{ touch ../once; {answer(token=TOKEN)}; exit; }}; "
    log_in(plugin(first * later + HANG))
    proxy.rule = lambda request: Answer(401) if "configmaps" in request.path else None
    repo.commit()
    process = Runner(repo, ".").process if command == "run" else repo.spawn(command)
    with process:
        try:
            pid = sleeper(tmp_path)
            process.send_signal(number)
            assert (process.wait(plugins.DEADLINE / 2) == 0) == (command == "run")
        finally:
            process.kill()
    eventually(lambda: has_ended(pid) and has_ended(sleeper(tmp_path)))


@pytest.mark.parametrize("fault", ["plugin", "token", "kubeconfig", "server"])
def test_a_later_failure_to_get_credentials_is_transient(tmp_path, fault):
    token, cluster = save(tmp_path / "token", "t"), {"server": "https://127.0.0.1:1"}
    user = plugin(f"cat {token} >&2 && {answer(token='t')}") if fault == "plugin" else {"tokenFile": "token"}
    file = save(tmp_path / "config", config(cluster, user))
    credentials = Credentials(Access(str(file)))
    if fault == "server":
        save(file, config({"server": "https://127.0.0.1:2"}, user))
    else:
        (file if fault == "kubeconfig" else token).unlink()
    with pytest.raises(Halted):
        credentials.session(rejected=credentials.session())


def test_no_credentials_are_sent_in_the_clear_to_another_machine(tmp_path):
    file = save(tmp_path / "config", config({"server": "http://cluster.invalid"}, {"token": TOKEN}))
    assert Credentials(Access(str(file))).session().authorization is None


@pytest.mark.parametrize(
    ("host", "exempt", "is_proxied"),
    [
        ("a.invalid", "", True),
        ("a.invalid", "*.invalid", False),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("[::1]", "", False),
    ],
)
def test_the_environments_proxy_is_chosen_as_by_kubectl(monkeypatch, host, exempt, is_proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", exempt)
    pool = open_pool(parse_url(f"https://{host}"), "", Tls(b"", "", False, b"", b""))
    assert bool(pool.proxy) == is_proxied


def test_inside_a_cluster_a_targets_context_is_ignored(repo, sandbox, tmp_path, monkeypatch):
    given = json.loads(sandbox.user_kubeconfig.read_text())
    server = parse_url(given["clusters"][0]["cluster"]["server"])
    token = save(tmp_path / "token", given["users"][0]["user"]["token"])
    for name, file in (("TOKEN", token), ("CERT", Layout(sandbox.folder).authority)):
        monkeypatch.setattr(f"kubernetes.config.incluster_config.SERVICE_{name}_FILENAME", str(file))
    repo.kubeconfig = None
    repo.env |= {"KUBERNETES_SERVICE_HOST": server.host, "KUBERNETES_SERVICE_PORT": str(server.port)}
    repo.configure(context="production")
    repo.put(config_map("a"))
    assert "no context staging" in repo.sync("--context", "staging", code=1).err
    assert repo.sync().err.startswith(f"writing to this pod's cluster at {server}")
