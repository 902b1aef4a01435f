"""The last words of a hook that failed."""

from contextlib import suppress

from reconciler.cluster.client import Client, path_of
from reconciler.cluster.errors import ApiError, Halted
from reconciler.core.objects import POD, Manifest, ObjectRef, Resource, dig
from reconciler.core.selectors import Selector

_PODS = Resource("v1", "Pod", "pods")
_TAIL = {"tailLines": 10, "limitBytes": 65536}


def last_lines(client: Client, hook: Manifest) -> str:
    """Empty where they cannot be read."""
    ref = ObjectRef.of(hook)
    with suppress(ApiError, Halted):
        of_job = Selector.parse({"batch.kubernetes.io/controller-uid": hook["metadata"]["uid"]})
        pods = [hook] if ref.group_kind == POD else client.list(_PODS, ref.namespace, of_job).items
        if pod := max(pods, key=lambda each: each["metadata"]["creationTimestamp"], default=None):
            statuses = (
                each
                for key in ("initContainerStatuses", "containerStatuses")
                for each in dig(pod, "status", key, default=())
            )
            failed = (each["name"] for each in statuses if dig(each, "state", "terminated", "exitCode"))
            container = next(failed, pod["spec"]["containers"][0]["name"])
            path = path_of(_PODS, ref.namespace, pod["metadata"]["name"], "log")
            answer = client.transport.request(
                "GET", path, {**_TAIL, "container": container}, urgent=True, retry_faults=False, as_text=True
            )
            return str(answer).strip()
    return ""
