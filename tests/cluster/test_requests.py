"""What goes on the wire, and what happens when the answer is no."""

import json
from dataclasses import replace
from itertools import chain, repeat

import pytest

from reconciler.cluster import transport
from reconciler.cluster.client import CONFIG_MAPS, Client
from reconciler.cluster.credentials import Access
from reconciler.cluster.errors import ApiError, Halted
from reconciler.core.problems import Failure
from tests.support.kubeconfigs import config, save
from tests.support.manifests import config_map
from tests.support.proxy import Answer, Drop


@pytest.fixture
def client(proxy):
    with Client(Access(str(proxy.kubeconfig))) as connected:
        yield connected


@pytest.fixture
def pauses(client, monkeypatch):
    """Records the pauses between attempts, in place of waiting them out."""
    asked = []
    monkeypatch.setattr(client.transport._closed, "wait", asked.append)
    return asked


def first(*answers):
    script = chain(answers, repeat(None))
    return lambda request: next(script)


def test_an_unknown_context_is_met_with_the_known_ones(tmp_path):
    kubeconfig = save(tmp_path / "config", config({"server": "http://127.0.0.1:1"}, {}))
    with pytest.raises(Failure, match=r"has no context there .*it has here"):
        Client(Access(str(kubeconfig), "there"))


def test_a_field_that_the_server_does_not_know_is_named_plainly(client, namespace):
    with pytest.raises(ApiError, match=r"^\.datta: field not declared in schema \(hint: .*explain"):
        client.apply(CONFIG_MAPS, config_map("a", namespace) | {"datta": {}})


def test_an_apply_carries_the_bearer_token_and_an_object(client, proxy, namespace):
    client.apply(CONFIG_MAPS, config_map("a", namespace))
    [request] = proxy.seen
    assert request.headers["Authorization"] == "Bearer replaced-by-the-proxy"
    assert request.headers["Content-Type"] == "application/apply-patch+yaml"
    assert json.loads(request.body) == config_map("a", namespace)
    assert "fieldManager=reconciler" in request.path and "fieldValidation=Strict" in request.path


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])
def test_retry_after_is_honoured_for_every_verb(client, proxy, pauses, method):
    proxy.rule = first(*[Answer(429, {"Retry-After": "7"}, "slow down")] * 2, Answer(200, body={"done": 1}))
    assert client.transport.request(method, "/api/v1/things") == {"done": 1}
    assert len(pauses) == 2 and min(pauses) >= 7


@pytest.mark.parametrize(("fault", "error"), [(Answer(503, body="<html>"), ApiError), (Drop(), Halted)])
def test_a_fault_is_retried_a_bounded_number_of_times(client, proxy, pauses, namespace, fault, error):
    proxy.rule = first(fault, fault)
    assert client.apply(CONFIG_MAPS, config_map("a", namespace))["data"] == {"k": "v"}
    proxy.rule = lambda request: fault
    with pytest.raises(error):
        client.get(CONFIG_MAPS, namespace, "a")


def test_a_request_that_is_never_answered_is_sent_again(client, proxy, pauses, namespace, monkeypatch):
    monkeypatch.setattr(transport, "_READ_TIMEOUT", 1)
    # A body that is announced and never sent.
    proxy.rule = first(Answer(200, {"Transfer-Encoding": "chunked"}))
    assert client.get(CONFIG_MAPS, namespace, "absent") is None
    assert pauses


def test_a_rotated_token_file_is_read_again(tmp_path, proxy, namespace):
    token = tmp_path / "token"
    token.write_text("t1\n")
    kubeconfig = save(tmp_path / "config", config({"server": proxy.url}, {"tokenFile": str(token)}))
    proxy.rule = lambda request: None if request.headers["Authorization"] == "Bearer t2" else Answer(401)
    with Client(Access(str(kubeconfig))) as client:
        with pytest.raises(ApiError, match="did not accept the credentials"):
            client.get(CONFIG_MAPS, namespace, "absent")
        token.write_text("t2\n")
        assert client.get(CONFIG_MAPS, namespace, "absent") is None


def test_a_targets_context_is_used_unless_the_flag_names_another(repo, proxy, tmp_path):
    repo.kubeconfig = save(tmp_path / "config", config({"server": proxy.url}, {"token": "t"}))
    repo.configure(context="elsewhere")
    repo.put(config_map("a"))
    assert "elsewhere" in repo.plan(code=1).err
    assert proxy.seen == []
    assert repo.plan("--context", "here").actions == {"ConfigMap/a": "create"}


def test_a_broken_kubeconfig_is_named_and_not_quoted(offline, tmp_path):
    (tmp_path / "config").write_text("users: [{token: 'CANARY")
    offline.put(config_map("a"))
    said = offline.plan("--kubeconfig", tmp_path / "config", code=1).text
    assert str(tmp_path / "config") in said and "CANARY" not in said


def test_a_credential_plugin_is_asked_again_after_a_401(tmp_path, proxy, namespace):
    version, issued = "client.authentication.k8s.io/v1", tmp_path / "credential.json"

    def issue(token):
        issued.write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
        )

    issue("t1")
    plugin = {"apiVersion": version, "command": "cat", "args": [str(issued)]}
    kubeconfig = save(tmp_path / "config", config({"server": proxy.url}, {"exec": plugin}))
    proxy.rule = lambda request: None if request.headers["Authorization"] == "Bearer t2" else Answer(401)
    with Client(Access(str(kubeconfig))) as client:
        issue("t2")
        assert client.get(CONFIG_MAPS, namespace, "absent") is None
    assert [each.headers["Authorization"] for each in proxy.seen] == ["Bearer t1", "Bearer t2"]


def test_a_path_in_the_address_of_the_server_is_kept(sandbox):
    with Client(Access(str(sandbox.user_kubeconfig))) as client:
        session = client.transport._credentials.session()
        below = replace(session, host=f"{session.host}/api")
        answer = below.open("GET", "/v1", headers={"Authorization": session.authorization})
    assert answer.json()["groupVersion"] == "v1"
