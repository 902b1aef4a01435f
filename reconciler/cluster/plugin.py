"""Runs a kubeconfig's credential plugin (`exec`), and keeps its answer for as long as it is good."""

import base64
import json
import logging
import math
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from reconciler import process
from reconciler.cluster.kubeconfig import Cluster, Exec
from reconciler.core.objects import dig, parse_time
from reconciler.core.problems import Failure, failure

log = logging.getLogger(__name__)

DEADLINE = 60.0
_DEADLINE_AT_A_TERMINAL = 300.0
# The requests that waited for a run share its failure, or each would wait out a deadline of its own.
_FAILURE_LIFETIME = 2.0
# For a credential that has expired on arrival, as it does where our clock is ahead.
_GRACE = 10.0
_LONGEST_STDERR = 2000
_SHORTEST_SECRET = 6
_EXTENSION = "client.authentication.k8s.io/exec"
_SECRET_NAME = r"(?:token|secret|password|key|keydata)"
_NAMED_SECRET = re.compile(
    rf"""{_SECRET_NAME}(?:\\?["']\s*:\s*|=)\\?["']?([^\s"'\\&]+)|bearer ([\w.~+/=-]{{16,}})""", re.IGNORECASE
)
_EVIDENT_SECRET = re.compile(
    r"(?:eyJ[\w-]+\.|k8s-aws-v1\.|ya29\.)[\w.-]+|-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:END [A-Z ]*KEY-----|\Z)",
    re.DOTALL,
)


@dataclass(frozen=True, repr=False)
class Credential:
    token: str = ""
    certificate: bytes = b""
    key: bytes = b""
    expires: float = math.inf


class Plugin:
    """Not for several threads at once. Unless `attended`, it never gets the terminal."""

    def __init__(self, config: Exec, cluster: Cluster, *, attended: bool) -> None:
        self.settings = config, cluster
        self._attended = attended
        self._name = f"the credential plugin {config.command}"
        self._credential = Credential(expires=0)
        self._failure: Failure | None = None
        self._failed_at = 0.0

    def credential(self, *, rejected: bool) -> Credential:
        if rejected or time.time() >= self._credential.expires:
            if self._failure and time.monotonic() < self._failed_at + _FAILURE_LIFETIME:
                raise Failure(*self._failure.problems)
            try:
                self._credential = self._run()
            except Failure as error:
                self._failure, self._failed_at = error, time.monotonic()
                raise
        return self._credential

    def _run(self) -> Credential:
        config, cluster = self.settings
        terminal = self._attended and sys.stderr.isatty()
        interactive = (
            terminal and config.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
        )
        if config.interactive_mode == "Always" and not interactive:
            raise failure(f"{self._name} has interactiveMode: Always, and there is no terminal for it")
        spec: dict[str, Any] = {"interactive": interactive}
        if config.provide_cluster_info:
            spec["cluster"] = _cluster_info(cluster)
        request = {"kind": "ExecCredential", "apiVersion": config.api_version, "spec": spec}
        try:
            done = process.run(
                [config.command, *config.args],
                timeout=_DEADLINE_AT_A_TERMINAL if terminal else DEADLINE,
                env={each.name: each.value for each in config.env}
                | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=None if interactive else b"",
                terminal=terminal,
            )
        except OSError as error:
            hint = " ".join(config.install_hint.split())
            raise failure(f"cannot start {self._name}: {error.strerror}", hint=hint) from None
        except ValueError:
            raise failure(f"cannot start {self._name}: its args or env hold a stray character") from None
        except subprocess.TimeoutExpired as late:
            raise self._failed(f"gave no answer within {late.timeout:g}s", late) from None
        if done.returncode:
            how = f"failed with exit status {done.returncode}" if done.returncode > 0 else "was stopped"
            raise self._failed(how, done)
        try:
            credential = _parse(done.stdout, config.api_version)
        except Failure as error:
            raise self._failed(str(error), done) from None
        if said := self._said(done):
            log.warning("%s says: %s", self._name, said)
        return credential

    def _failed(
        self, how: str, done: subprocess.CompletedProcess[bytes] | subprocess.TimeoutExpired
    ) -> Failure:
        said = self._said(done)
        return failure(f"{self._name} {how}{said and ': '}{said}", hint="check that kubectl can log in")

    def _said(self, done: subprocess.CompletedProcess[bytes] | subprocess.TimeoutExpired) -> str:
        config = self.settings[0]
        out, err = ((each or b"").decode(errors="replace") for each in (done.stdout, done.stderr))
        given = [f"{each.name}={each.value}" for each in config.env]
        given += [f"{flag}={value}" for flag, value in zip(config.args, [*config.args[1:], ""], strict=False)]
        named = [*_secrets_in([out, err, *given, *config.args]), out.strip(), self._credential.token]
        said = " ".join(_masked(err, named).split())
        return said if len(said) <= _LONGEST_STDERR else "…" + said[-_LONGEST_STDERR:]


def _secrets_in(texts: Iterable[str]) -> list[str]:
    return [found[1] or found[2] for text in texts for found in _NAMED_SECRET.finditer(text)]


def _masked(text: str, secrets: Iterable[str]) -> str:
    text = _EVIDENT_SECRET.sub("***", text)
    for secret in sorted(set(secrets), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.certificate_authority_data).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
    return {key: value for key, value in info.items() if value} | {"config": config}


def _parse(output: bytes, api_version: str) -> Credential:
    try:
        answer = json.loads(output)
    except ValueError:
        answer = None
    if dig(answer, "apiVersion") != api_version or dig(answer, "kind") not in (None, "ExecCredential"):
        raise failure(f"did not print an ExecCredential of {api_version}")
    token, certificate, key, expiry = (
        str(dig(answer, "status", name) or "")
        for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
    )
    if bool(certificate) != bool(key) or not (token or key):
        raise failure("gave neither a token nor a certificate with its key")
    try:
        expires = parse_time(expiry) if expiry else math.inf
    except ValueError:
        raise failure("gave an expirationTimestamp that is no time") from None
    now = time.time()
    return Credential(token, certificate.encode(), key.encode(), expires if expires > now else now + _GRACE)
