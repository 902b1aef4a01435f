"""An administrator's hands and eyes on a sandbox."""

from __future__ import annotations

import builtins
import json
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from reconciler.cluster.client import Client, path_of
from reconciler.cluster.credentials import Access
from reconciler.cluster.discovery import discover
from reconciler.cluster.errors import ApiError
from reconciler.core.objects import Manifest, Resource, dig, parse_time
from reconciler.core.selectors import Selector
from reconciler.sandbox import Sandbox, tool
from reconciler.sandbox.identities import write_kubeconfig
from reconciler.sandbox.layout import Layout

Value = TypeVar("Value")


def eventually(check: Callable[[], Value | None], timeout: float = 30) -> Value:
    """The first truthy value that `check` returns."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {value!r} after {timeout:g}s")
        time.sleep(0.05)
    return value


class Cluster:
    """Acts as `admin`, so its own requests are neither throttled nor audited."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.client = Client(Access(str(sandbox.kubeconfig)))
        self._private = Layout(sandbox.folder).private
        self._served: list[Resource] = []

    def close(self) -> None:
        self.client.transport.close()

    def resource(self, kind: str, api_version: str = "") -> Resource:
        """Where several groups serve the kind, the one that discovery lists first."""
        if not self._find(kind, api_version):
            self._discover()
        if found := self._find(kind, api_version):
            return found
        raise LookupError(f"the cluster does not serve {api_version} {kind}")

    def get(self, kind: str, name: str, namespace: str = "") -> Manifest | None:
        return self.client.get(self._located(kind, namespace), namespace, name)

    def list(self, kind: str, namespace: str = "", selector: str = "") -> builtins.list[Manifest]:
        return self.client.list(self.resource(kind), namespace, Selector.parse(selector)).items

    def create(self, manifest: Manifest, manager: str = "test") -> Manifest:
        resource = self.resource(manifest["kind"], manifest["apiVersion"])
        path = path_of(resource, manifest["metadata"].get("namespace", ""))
        return self.client.transport.request("POST", path, {"fieldManager": manager}, manifest)

    def apply(self, manifest: Manifest, manager: str = "test", subresource: str = "") -> Manifest:
        params = {"fieldManager": manager, "force": "true"}
        return self._patch(manifest, subresource, params, manifest, "apply-patch+yaml")

    def patch(self, obj: Manifest, change: Any, manager: str = "test", subresource: str = "") -> Manifest:
        """A JSON patch where `change` is a list, else a merge patch."""
        flavour = "json-patch+json" if isinstance(change, list) else "merge-patch+json"
        return self._patch(obj, subresource, {"fieldManager": manager}, change, flavour)

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        """Does not wait for the object to go, and does not mind if it is gone already."""
        path = path_of(self._located(kind, namespace), namespace, name)
        try:
            self.client.transport.request("DELETE", path, body={"propagationPolicy": "Background"})
        except ApiError as error:
            if error.status != 404:
                raise

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        ours = [f"--kubeconfig={self.sandbox.kubeconfig}", f"--cache-dir={self._private / 'kubectl'}"]
        done = subprocess.run(
            [tool("kubectl"), *ours, *args], input=input or "", capture_output=True, text=True, timeout=300
        )
        if check and done.returncode:
            raise AssertionError(f"kubectl {' '.join(map(str, args))} failed: {done.stderr}")
        return done

    def install_crds(self, path: Path) -> None:
        """Applies a file or a folder, and returns once every version of every CRD in it is served."""
        done = self.kubectl("apply", "--server-side", "--force-conflicts", "-R", "-f", path, "-o", "json")
        applied = json.loads(done.stdout)
        wanted = {
            (crd["spec"]["names"]["kind"], f"{crd['spec']['group']}/{version['name']}")
            for crd in applied.get("items", [applied])
            if crd["kind"] == "CustomResourceDefinition"
            for version in crd["spec"]["versions"]
            if version["served"]
        }

        def all_served() -> bool:
            self._discover()
            return all(self._find(kind, api_version) for kind, api_version in wanted)

        eventually(all_served)

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """With a token of that ServiceAccount, which must exist."""
        path = path_of(self.resource("ServiceAccount"), namespace, service_account, "token")
        token = self.client.transport.request("POST", path, body={"spec": {}})["status"]["token"]
        kubeconfig = self._private / f"kubeconfig-{namespace}.{service_account}"
        write_kubeconfig(kubeconfig, self.client.transport.host, token, Layout(self.sandbox.folder).authority)
        return kubeconfig

    @contextmanager
    def requests(self) -> Iterator[builtins.list[Manifest]]:
        """On exit the list holds one audit event for each audited request made in the block, in order."""
        events: list[Manifest] = []
        log = self.sandbox.audit_log
        offset, began = log.stat().st_size if log.exists() else 0, time.time()
        yield events
        ended = time.time()
        # An event is written after its answer is sent, so wait until a later request has been logged.
        marker = uuid.uuid4().hex
        with Client(Access(str(self.sandbox.user_kubeconfig))) as user:
            user.transport.request("GET", "/version", {"marker": marker})

        def logged() -> bytes | None:
            with log.open("rb") as file:
                file.seek(offset)
                text = file.read()
            return text if marker.encode() in text else None

        # The first and last lines may be cut, where the server was writing them just then.
        lines = eventually(logged).split(b"\n")[:-1]
        found = (json.loads(line) for line in lines if line.startswith(b'{"kind":"Event"'))
        # A watch is logged when it starts and again when it ends.
        by_id = {event["auditID"]: event for event in found if began <= _received(event) <= ended}
        events.extend(sorted(by_id.values(), key=_received))

    def _discover(self) -> None:
        served = discover(self.client.transport).served
        self._served = [resource for versions in served.values() for resource in versions]

    def _find(self, kind: str, api_version: str) -> Resource | None:
        matches = (r for r in self._served if r.kind == kind and api_version in ("", r.api_version))
        return next(matches, None)

    def _located(self, kind: str, namespace: str) -> Resource:
        resource = self.resource(kind)
        # The server would answer 404, which reads as "absent" and lets a test pass for the wrong reason.
        assert namespace or not resource.namespaced, f"a {kind} needs a namespace"
        return resource

    def _patch(
        self, obj: Manifest, subresource: str, params: dict[str, str], body: Any, flavour: str
    ) -> Manifest:
        resource = self.resource(obj["kind"], obj["apiVersion"])
        namespace = dig(obj, "metadata", "namespace", default="")
        path = path_of(resource, namespace, obj["metadata"]["name"], subresource)
        return self.client.transport.request(
            "PATCH", path, params, body, content_type=f"application/{flavour}"
        )


def _received(event: Manifest) -> float:
    return parse_time(event["requestReceivedTimestamp"])
