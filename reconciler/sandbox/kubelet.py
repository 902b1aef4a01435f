"""One process that stands in for the kubelets of all nodes. It reports on pods and runs nothing."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reconciler.cluster.client import Client
from reconciler.cluster.credentials import Access
from reconciler.cluster.errors import ApiError
from reconciler.cluster.informer import Informer
from reconciler.core.objects import Manifest, ObjectRef, Resource, dig, format_time
from reconciler.core.problems import Failure
from reconciler.sandbox.layout import Layout
from reconciler.sandbox.nodes import NODES, if_unchanged, is_new, make_ready
from reconciler.sandbox.pods import next_status

log = logging.getLogger(__name__)

_PODS = Resource("v1", "Pod", "pods")
_WORKERS = 4
_RETRY_PAUSE = 1.0

Step = Callable[[Manifest], None]


class Kubelet:
    """Every write is conditional, so one made from a stale copy fails and the newer copy's event follows."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._workers = ThreadPoolExecutor(_WORKERS)
        self._node_names: set[str] = set()
        self._nodes = Informer(client, NODES, self._node_changed)
        self._pods = Informer(client, _PODS, self._pod_changed)

    def start(self) -> None:
        self._nodes.start()
        self._pods.start()

    def _node_changed(self, before: Manifest | None, node: Manifest | None) -> None:
        if node is None:
            self._node_names.discard(dig(before, "metadata", "name"))
            return
        name = node["metadata"]["name"]
        self._node_names.add(name)
        if is_new(node):
            self._schedule(self._register, node)
        if before is None:
            for pod in self._pods.items():
                if pod["spec"].get("nodeName") == name:
                    self._schedule(self._advance, pod)

    def _pod_changed(self, _: Manifest | None, pod: Manifest | None) -> None:
        if pod and pod["spec"].get("nodeName") in self._node_names:
            self._schedule(self._advance, pod)

    def _register(self, node: Manifest) -> None:
        make_ready(self._client, node)

    def _advance(self, pod: Manifest) -> None:
        if status := next_status(pod, format_time(time.time())):
            self._client.patch(_PODS, pod, if_unchanged(pod, status=status), subresource="status")
        elif pod["metadata"].get("deletionGracePeriodSeconds"):
            self._client.delete(_PODS, pod, grace=0)

    def _schedule(self, step: Step, subject: Manifest) -> None:
        self._workers.submit(self._attempt, step, subject)

    def _attempt(self, step: Step, subject: Manifest) -> None:
        try:
            step(subject)
        except Failure as error:
            if not (isinstance(error, ApiError) and error.status in (404, 409)):
                log.warning("%s: %s", ObjectRef.of(subject), error)
                threading.Timer(_RETRY_PAUSE, self._schedule, (step, subject)).start()
        except Exception:
            # The thread pool would hide the exception.
            log.exception("%s", ObjectRef.of(subject))


if __name__ == "__main__":
    Kubelet(Client(Access(str(Layout(Path(sys.argv[1])).kubeconfig)))).start()
    threading.Event().wait()
