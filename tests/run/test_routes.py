import base64
import hmac

import urllib3

from reconciler.server.signatures import is_signed
from tests.support.manifests import config_map
from tests.support.runner import SECRET


def test_the_webhook_takes_gitlabs_token_and_caps_the_body(origin, start):
    origin.push(config_map("a"))
    runner = start().ready()

    def post(body, **headers):
        return runner.request("POST", "/webhook", body=body, headers=headers).status

    assert post(b"not even JSON", **{"X-Gitlab-Token": SECRET}) == 202
    assert post(b"{}", **{"X-Gitlab-Token": "\xe9"}) == 401
    assert post(b"{}") == 401
    assert post(b"x" * (4 << 20), **{"X-Gitlab-Token": SECRET}) == 413
    assert post(iter([b"x" * (1 << 20)] * 4), **{"X-Gitlab-Token": SECRET}) == 413
    assert runner.request("POST", "/autoscale", body=b"[" * 100_000).status == 400


def test_gitlabs_signature_covers_id_time_and_body():
    key = bytes(range(32))
    signature = base64.b64encode(hmac.digest(key, b"7.1700000000.{}", "sha256")).decode()
    headers = {
        "webhook-id": "7",
        "webhook-timestamp": "1700000000",
        "webhook-signature": f"v1,old v1,{signature}",
    }
    secret = "whsec_" + base64.b64encode(key).decode()
    assert is_signed(headers, b"{}", secret)
    assert not is_signed(headers, b"{ }", secret)


def test_without_a_secret_there_is_no_webhook_and_no_page_for_another_host(origin, start, repo):
    origin.push(config_map("a"))
    repo.env["RECONCILER_WEBHOOK_SECRET"] = ""
    runner = start().ready()
    assert runner.webhook("") == 404
    assert runner.request("GET", "/").status == 200
    assert runner.request("GET", "/api/status", headers={"Host": "rebound.example"}).status == 403
    assert start("--private-page").request("GET", "/").status == 403


def test_the_page_and_its_data_can_be_put_behind_a_token(origin, start, repo):
    origin.push(config_map("a"))
    repo.env["RECONCILER_PAGE_TOKEN"] = "page-token"
    runner = start("--private-page").ready()
    for path in ("/", "/page.js", "/api/status"):
        given = [
            {},
            {"Authorization": "Bearer no"},
            {"Authorization": "Bearer page-token"},
            urllib3.make_headers(basic_auth="me:page-token"),
        ]
        assert [runner.request("GET", path, headers=each).status for each in given] == [401, 401, 200, 200]
    assert (runner.request("GET", "/healthz").status, runner.webhook()) == (200, 202)


def test_a_port_in_use_and_a_missing_kubeconfig_end_the_process_clearly(origin, start, repo):
    origin.push(config_map("a"))
    taken = start().url.removeprefix("http://")
    assert "cannot listen on" in repo.command("run", origin.folder, "--listen", taken, code=1).err
    repo.kubeconfig = repo.folder / "nowhere"
    assert "no kubeconfig" in repo.command("run", origin.folder, "--listen", "127.0.0.1:0", code=1).err
