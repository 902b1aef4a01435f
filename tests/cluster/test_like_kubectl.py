"""A table of kubeconfigs: the audit log shows the same identity for us as for the real kubectl."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from reconciler.sandbox import Sandbox, tool
from reconciler.sandbox.layout import Layout
from tests.support.cluster import Cluster
from tests.support.kubeconfigs import answer, config, plugin, save
from tests.support.manifests import config_map, encoded
from tests.support.proxy import Answer, FaultProxy
from tests.support.repo import Repo
from tests.support.runner import Runner
from tests.support.tunnel import Tunnel

MASTERS = "system:masters"
AS = {"as": "zoë", "as-uid": "7", "as-groups": [MASTERS, "a, b"], "as-user-extra": {"x.io/a%b": ["1", "2"]}}


def issue(subject, extension, issuer=None):
    """As an older cluster's: with no key identifiers and no key usage."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(subject)
    now, day = datetime.now(UTC), timedelta(days=1)
    unsigned = x509.CertificateBuilder(
        issuer.name if issuer else name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - day,
        now + day,
    ).add_extension(extension, critical=False)
    return SimpleNamespace(
        name=name,
        signer=key,
        crt=unsigned.sign(issuer.signer if issuer else key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
        .decode(),
        key=key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    )


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identities")
    old = issue("CN=old", x509.BasicConstraints(True, None))
    serving = issue("CN=server", x509.SubjectAlternativeName([x509.DNSName("old.test")]), old)
    carol = issue(f"CN=carol,O={MASTERS}", x509.BasicConstraints(False, None), old)
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}
    flags = [
        f"--client-ca-file={save(folder / 'ca', old.crt)}",
        f"--tls-sni-cert-key={save(folder / 'crt', serving.crt)},{save(folder / 'key', serving.key)}",
        f"--audit-policy-file={save(folder / 'policy', policy)}",
    ]
    with Sandbox.start(folder / "sandbox", 0, controllers=False, apiserver_flags=flags) as sandbox:
        admin, ci = (json.loads(each.read_text()) for each in (sandbox.kubeconfig, sandbox.user_kubeconfig))
        cluster, here = Cluster(sandbox), admin["clusters"][0]["cluster"]
        port = int(here["server"].rpartition(":")[2])
        with Tunnel(port) as tunnel, FaultProxy(sandbox) as other:
            other.rule = lambda request: Answer(418)
            yield SimpleNamespace(
                cluster=cluster,
                tunnel=tunnel,
                other=other,
                old=old,
                carol=carol,
                here=here,
                by_name=here | {"server": f"https://localhost:{port}"},
                bare={"server": here["server"]},
                elsewhere={"server": other.url},
                ca=Layout(sandbox.folder).authority.read_text(),
                admin=admin["users"][0]["user"],
                ci=ci["users"][0]["user"],
            )
        cluster.close()


def pair(w):
    return {"client-certificate-data": encoded(w.carol.crt), "client-key-data": encoded(w.carol.key)}


# KUBECONFIG lists a, missing, sub/b and a again. A case gives the files, or a cluster and a user for a.
ACCEPTED = {
    "the first current-context wins": lambda w: {
        "a": config(w.here, w.ci),
        "sub/b": config(w.elsewhere, w.admin, "there"),
    },
    "a later file may set it": lambda w: {
        "a": config(w.elsewhere, w.admin, "there", current=False),
        "sub/b": config(w.here, w.ci),
    },
    "the first entry wins whole": lambda w: {
        "a": config(w.here, w.ci),
        "sub/b": config(w.elsewhere | {"proxy-url": w.other.url}, w.admin | AS),
    },
    "an empty file": lambda w: {"a": "", "sub/b": config(w.here, w.ci)},
    "a file of comments": lambda w: {"a": "# none\n", "sub/b": config(w.here, w.ci)},
    "paths start at the entry's file": lambda w: {
        "a": config(),
        "sub/b": config(w.bare | {"certificate-authority": "ca"}, {"tokenFile": "token"}),
        "sub/ca": w.ca,
        "sub/token": w.ci["token"] + "\n",
        "token": w.admin["token"],
    },
    "tokenFile beats token": lambda w: {
        "a": config(w.here, w.admin | {"tokenFile": "token"}),
        "token": w.ci["token"],
    },
    "token stands in for a missing tokenFile": lambda w: (w.here, w.ci | {"tokenFile": "absent"}),
    "impersonation": lambda w: (w.here, w.ci | AS),
    "a client certificate": lambda w: (w.here, pair(w)),
    "a client certificate in files": lambda w: {
        "a": config(w.here, {"client-certificate": "sub/crt", "client-key": "sub/key"}),
        "sub/crt": w.carol.crt,
        "sub/key": w.carol.key,
    },
    "an older CA, by tls-server-name": lambda w: (
        w.bare | {"certificate-authority-data": encoded(w.old.crt), "tls-server-name": "old.test"},
        w.ci,
    ),
    "insecure-skip-tls-verify": lambda w: (w.bare | {"insecure-skip-tls-verify": True}, w.ci),
    "socks5": lambda w: (w.by_name | {"proxy-url": f"socks5://{w.tunnel.address}"}, w.ci | AS),
    "socks5 with a login": lambda w: (w.by_name | {"proxy-url": f"socks5://u:p%40@{w.tunnel.address}"}, w.ci),
    "an HTTP proxy": lambda w: (w.by_name | {"proxy-url": f"http://u:p%40@{w.tunnel.address}"}, w.ci | AS),
    "a plugin with env": lambda w: (
        w.here,
        plugin('eval "$SAY"', env=[{"name": "SAY", "value": answer(**w.ci)}]) | AS,
    ),
    "a plugin's relative command": lambda w: {
        "sub/b": config(w.here, plugin("", command="./login.sh", args=None, env=None)),
        "sub/login.sh": f"#!/bin/sh\n{answer(**w.ci)}",
    },
    "a plugin's certificate": lambda w: (
        w.here,
        plugin(answer(clientCertificateData=w.carol.crt, clientKeyData=w.carol.key)),
    ),
    "a token beats a plugin": lambda w: (w.here, w.ci | plugin(answer(**w.admin))),
    "a certificate beats a plugin": lambda w: (w.here, pair(w) | plugin("exit 1")),
    "unknown fields": lambda w: (w.here | {"colour": 1, "disable-compression": True}, w.ci | {"size": []}),
}

REFUSED = {
    "a:8: bad kubeconfig: clusters[0].cluster.insecure-skip-tls-verify": lambda w: (
        w.bare | {"certificate-authority-data": encoded(w.ca), "insecure-skip-tls-verify": True},
        w.ci,
    ),
    "certificate-authority-data is set too": lambda w: (
        w.here | {"certificate-authority-data": "eA=="},
        w.ci,
    ),
    "certificate-authority: cannot read": lambda w: (w.bare | {"certificate-authority": "absent"}, w.ci),
    "holds no PEM certificate": lambda w: (w.bare | {"certificate-authority-data": "eA=="}, w.ci),
    "not base64": lambda w: (w.bare | {"certificate-authority-data": "?"}, w.ci),
    "CERTIFICATE_VERIFY_FAILED": lambda w: (w.bare, w.ci),
    "mismatch": lambda w: (w.here | {"tls-server-name": "wrong.test"}, w.ci),
    "proxy-url is not a URL": lambda w: (w.here | {"proxy-url": f"socks4://{w.tunnel.address}"}, w.ci),
    "need `as`": lambda w: (w.here, w.ci | {"as-groups": [MASTERS]}),
    "users[0].user.as-groups": lambda w: (w.here, w.ci | {"as": "x", "as-groups": MASTERS}),
    "missing right": lambda w: (w.here, w.admin | {"as": "nobody"}),
    "both a token and a username": lambda w: (w.here, w.ci | {"username": "u", "password": "p"}),
    "needs client-key": lambda w: (w.here, {"client-certificate-data": encoded(w.carol.crt)}),
    "they must be a pair": lambda w: (w.here, pair(w) | {"client-key-data": encoded(w.old.key)}),
    "cannot read the tokenFile": lambda w: (w.here, {"tokenFile": "absent"}),
    "auth provider gcp": lambda w: (w.here, {"auth-provider": {"name": "gcp"}}),
    "exec.apiVersion": lambda w: (w.here, plugin("", apiVersion="client.authentication.k8s.io/v1alpha1")),
    "interactiveMode: Always": lambda w: (w.here, plugin(answer(**w.ci), interactiveMode="Always")),
    "has no user here": lambda w: (w.here, None),
    "stands twice": lambda w: {"a": config(w.here, w.ci) | {"users": [{"name": "here", "user": w.ci}] * 2}},
    "not valid YAML": lambda w: {"a": config(w.here, w.ci), "sub/b": "{"},
}


@pytest.fixture
def project(tmp_path):
    repo = Repo(tmp_path / "repo", "shop")
    repo.put(config_map("a"))
    return repo


def arrange(project, case):
    folder = project.folder.parent
    for name, content in ({"a": config(*case)} if isinstance(case, tuple) else case).items():
        save(folder / name, content)
    project.kubeconfig = os.pathsep.join(["../a", "", str(folder / "missing"), str(folder / "sub/b"), "../a"])


def kubectl(project, *arguments):
    return subprocess.run(
        [tool("kubectl"), "get", "--raw=/api/v1/namespaces/default/configmaps", *arguments],
        cwd=project.folder,
        env=os.environ | {"KUBECONFIG": project.kubeconfig},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
    )


def identities(events, program):
    # The helper's own marker may be among them.
    ours = (
        each
        for each in events
        if each["userAgent"].startswith(program) and "marker" not in each["requestURI"]
    )
    return {json.dumps([each["user"], each.get("impersonatedUser")], sort_keys=True) for each in ours}


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_server_and_the_identity_are_kubectls(world, project, name):
    arrange(project, ACCEPTED[name](world))
    world.tunnel.seen.clear()
    with world.cluster.requests() as events:
        assert kubectl(project).returncode == 0
        tunnelled, world.tunnel.seen = world.tunnel.seen, set()
        said = project.sync().err
    assert identities(events, "reconciler") == identities(events, "kubectl") != set()
    assert world.tunnel.seen == tunnelled and world.other.seen == []
    assert said.startswith("writing to context here at https://")


@pytest.mark.parametrize("words", REFUSED)
def test_what_kubectl_refuses_is_refused_by_name(world, project, words):
    arrange(project, REFUSED[words](world))
    assert kubectl(project).returncode == 1
    said = project.sync(code=1).text
    assert words in said and world.ci["token"] not in said


def test_the_flag_takes_one_file_and_sets_the_list_aside(world, project):
    arrange(project, {"a": config(world.elsewhere, world.ci), "sub/b": config(world.here, world.ci)})
    assert kubectl(project, "--kubeconfig=../sub/b:../a").returncode == 1
    assert "takes one file" in project.sync("--kubeconfig=../sub/b:../a", code=1).err
    project.sync("--kubeconfig=../sub/b")
    assert world.other.seen == []


def test_watches_are_impersonated_too_and_the_log_stays_json(world, project):
    arrange(project, (world.bare | {"insecure-skip-tls-verify": True}, world.ci | AS))
    project.commit()
    with world.cluster.requests() as events:
        kubectl(project)
        runner = Runner(project, ".")
        try:
            assert runner.ready().stop() == 0
        finally:
            runner.kill()
    assert any(each["verb"] == "watch" and each["userAgent"].startswith("reconciler") for each in events)
    assert identities(events, "reconciler") == identities(events, "kubectl")
    [line] = [each for each in map(json.loads, runner.log.splitlines()) if "server" in each]
    assert (line["context"], line["server"]) == ("here", world.here["server"])


def test_a_plugin_is_told_what_kubectl_tells_it(world, project, tmp_path):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": ["a"]}}]
    script = f'echo "$KUBERNETES_EXEC_INFO" | grep . >>../told; {answer(**world.ci)}'
    for wanted in (True, False):
        arrange(project, (world.here | {"extensions": extensions}, plugin(script, provideClusterInfo=wanted)))
        kubectl(project)
        project.plan()
    told = [json.loads(line) for line in (tmp_path / "told").read_text().splitlines()]
    assert told[0] == told[1] != told[2] == told[3]


def test_a_login_in_the_servers_url_takes_the_tokens_place(world, project):
    arrange(project, (world.here | {"server": world.here["server"].replace("//", "//me:PLANTED@")}, world.ci))
    with world.cluster.requests() as events:
        kubectl(project)
        said = project.sync(code=1).text
    assert identities(events, "reconciler") == identities(events, "kubectl") != set()
    assert "writing to context here" in said and "PLANTED" not in said
