"""Every command but `render`, on its good and its bad days, shows no Secret and no token."""

import json

import pytest

from reconciler.sandbox.identities import write_kubeconfig
from tests.secrets.conftest import MARKER, PASSWORD, assert_hidden
from tests.support.forges import GitHub
from tests.support.manifests import config_map, deployment, encoded, manifest
from tests.support.proxy import Answer
from tests.support.samples import REPLACE, secret

VALUE = f"value-{MARKER}-1"
HEAD = "apiVersion: v1\nkind: Secret\nmetadata: {name: token}\n"


def documents(value):
    """The value also stands where people copy one by mistake."""
    return [
        secret(pw=value, annotations={"copy": value}),
        manifest(
            "v1", "Secret", "coded", annotations=REPLACE, immutable=True, data={"pw": encoded(value * 2)}
        ),
        config_map("copy", data={"k": f"password={value}"}),
        deployment(replicas=0, annotations={"reconciler.dev/restart-on": "Secret/token"}),
    ]


def reports(repo, *flags, code=0):
    commands = [("plan", "-o", form) for form in ("text", "json", "markdown")]
    commands += [("plan", "--deep", "--verbose"), ("preview",), ("sync", "--verbose")]
    return [repo.run(*command, *flags, code=code).text for command in commands]


@pytest.mark.parametrize("shift", range(3))
def test_the_search_finds_what_render_prints(offline, shift):
    offline.put(secret(pw="x" * shift + VALUE))
    with pytest.raises(AssertionError):
        assert_hidden(offline.run("render").out)


def test_the_life_of_a_secret_shows_no_value(repo, cluster, namespace, stored, tmp_path):
    adopted = json.dumps(secret(pw=f"old-{MARKER}", other=f"other-{MARKER}"))
    cluster.kubectl("apply", "--namespace", namespace, "-f", "-", input=adopted)
    repo.put(*documents(VALUE))
    base, saved = repo.commit(), tmp_path / "plan.json"
    said = reports(repo)
    repo.put(*documents(f"value-{MARKER}-2"))
    repo.commit()
    with GitHub(tmp_path) as forge:
        repo.env |= forge.variables(base)
        said += [repo.run("preview", *flags).text for flags in ((), ("--base", base))]
        said += [*forge.ours, forge.summary]
        assert forge.ours
    repo.env = {"RECONCILER_DEBUG": "1"}
    said += [repo.run("plan", "--out", saved).text, saved.read_text(), repo.sync("--plan", saved).text]
    edit = {"data": {"pw": encoded(f"edited-{MARKER}"), "added": encoded(f"added-{MARKER}")}}
    cluster.patch(cluster.get("Secret", "token", namespace), edit, manager="kubectl-edit")
    said += [repo.sync("--plan", saved, code=1).text, *reports(repo), *stored()]
    for command in (
        ["validate"],
        ["status", "-o", "json"],
        ["status", "--spec", "Secret/token"],
        ["gc"],
        ["install", "https://git.invalid/shop.git", "--image", "example.invalid/reconciler:1"],
        ["install", "https://git.invalid/shop.git", "--preview"],
        ["destroy", "--confirm", repo.name, "--dry-run"],
    ):
        said.append(repo.run(*command).text)
    repo.put(documents(VALUE)[0])
    said += [*reports(repo), *stored(), repo.run("destroy", "--confirm", repo.name).text]
    assert_hidden(*said)


@pytest.mark.parametrize(
    "body",
    [
        f"stringData: {{pw: '{VALUE}}}",
        f"stringData:\n  pw: {VALUE}: x",
        f"stringData:\n\tpw: {VALUE}",
        f"stringData: {{pw: {VALUE}, pw: {VALUE}}}",
        f"stringData:\n  pw: *{VALUE}",
        f"stringData:\n  pw: !{VALUE}",
        f'stringData:\n  pw: "{VALUE}\\q"',
        f"stringData: {{pw: [{VALUE}]}}",
        f"stringData: {VALUE}",
        f"data: {{pw: {VALUE}}}",
        f"data: [{VALUE}]",
        f"stringData: {{pw: {VALUE}}}\n---\n{VALUE}",
    ],
)
@pytest.mark.parametrize("name", ["token.yaml", "token.yaml.j2"])
def test_a_mistake_in_a_secret_is_not_quoted(offline, name, body):
    offline.write(f"specs/{name}", HEAD + body)
    said = offline.run("validate", "-o", "json", code=1).text
    assert f"specs/{name}" in said
    assert_hidden(said)


@pytest.mark.parametrize(
    "fields",
    [{"type": "kubernetes.io/dockerconfigjson"}, {"immutable": VALUE}, {"strngData": {"pw": VALUE}}],
    ids=["invalid", "wrong type", "unknown field"],
)
def test_the_servers_refusal_of_a_secret_is_not_quoted(repo, fields):
    repo.put(secret(**{".dockerconfigjson": VALUE}) | fields)
    assert_hidden(*reports(repo, code=1))


@pytest.mark.parametrize("status", [401, 403, 422])
@pytest.mark.parametrize("where", ["/", "/secrets", "/configmaps/copy"])
def test_an_answer_that_quotes_the_request_is_not_shown(repo, proxy, tmp_path, status, where):
    def quote(request):
        if where in request.path and (where == "/" or request.method == "PATCH"):
            return Answer(status, body=f"refused {request.headers['Authorization']}: {request.body.decode()}")
        return None

    proxy.rule, repo.kubeconfig = quote, tmp_path / "kubeconfig"
    write_kubeconfig(repo.kubeconfig, proxy.url, f"cluster-{MARKER}-token")
    repo.put(*documents(VALUE))
    assert_hidden(repo.plan(code=None).text, repo.sync(code=1).text)


@pytest.mark.parametrize(
    "harm",
    [('-token"', "-token"), ('-token"', '\\n-token"'), ('"token": ', '"token" '), ('"user": {', '"user": [')],
)
def test_a_broken_kubeconfig_is_not_quoted(repo, proxy, tmp_path, harm):
    repo.kubeconfig = tmp_path / "kubeconfig"
    write_kubeconfig(repo.kubeconfig, proxy.url, f"cluster-{MARKER}-token")
    repo.kubeconfig.write_text(repo.kubeconfig.read_text().replace(*harm))
    repo.put(config_map("a"))
    assert_hidden(repo.plan(code=1).text)


def test_a_password_in_a_url_is_used_and_never_shown(repo, https, stored):
    https.push(config_map("a"))
    repo.env["GIT_SSL_CAINFO"] = str(https.authority)
    url = https.url.replace("://", f"://deploy:{PASSWORD}@")
    said = [*reports(repo, url), repo.run("status", url).text, *stored()]
    for mistake in (
        ["plan", url, "--ref", "missing"],
        ["plan", url, "--path", "missing"],
        ["plan", url.replace("deploy", "stranger")],
        ["plan", url.replace("deploy:", "")],
        ["plan", url.replace("https", "htps")],
        ["plan", url.replace("https://", "")],
        ["plan", url.replace("-password", "/password")],
        ["plan", ".", "--ref", url],
        ["install", url, "--image", "example.invalid/reconciler:1"],
    ):
        said.append(repo.run(*mistake, code=1).text)
    said += [repo.run(*misuse, code=2).text for misuse in (["plan", ".", url], [url], ["plan", "-o", url])]
    del repo.env["GIT_SSL_CAINFO"]
    assert_hidden(*said, repo.plan(url, code=1).text)
