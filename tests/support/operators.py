"""Stand-ins for operators that no test can run. The real CRDs judge all that they write."""

import time
import uuid

from reconciler.core.objects import format_time
from tests.support.manifests import manifest

COHDI = "cro.hpsys.ibm.ie.com/v1alpha1"
_REQUEST_OF = "app.kubernetes.io/managed-by"


def play_cohdi(cluster, model):
    """Attaches and detaches until every request of that model has its size."""
    requests = [r for r in cluster.list("ComposabilityRequest") if r["spec"]["resource"]["model"] == model]
    places = [request["spec"]["resource"]["target_node"] for request in requests]
    assert len(set(places)) == len(places), "upstream's webhook refuses two requests for a node and model"
    devices = [each for each in cluster.list("ComposableResource") if each["spec"]["model"] == model]
    for request in requests:
        name, wanted = request["metadata"]["name"], request["spec"]["resource"]
        own = [each for each in devices if each["metadata"]["labels"][_REQUEST_OF] == name][: wanted["size"]]
        devices = [each for each in devices if each not in own]
        while len(own) < wanted["size"]:
            spec = {key: wanted[key] for key in ("type", "model", "target_node")}
            device = manifest(
                COHDI, "ComposableResource", f"gpu-{uuid.uuid4()}", labels={_REQUEST_OF: name}, spec=spec
            )
            own.append(
                cluster.patch(cluster.create(device), {"status": {"state": "Online"}}, subresource="status")
            )
        online = {
            each["metadata"]["name"]: {"state": "Online", "node_name": wanted["target_node"]} for each in own
        }
        status = {"state": "Running", "scalarResource": wanted, "resources": online}
        cluster.patch(request, [{"op": "add", "path": "/status", "value": status}], subresource="status")
    for device in devices:
        cluster.delete("ComposableResource", device["metadata"]["name"])


def game_server(cluster, namespace, fleet, name, state="Ready"):
    pod = {"spec": {"containers": [{"name": "main", "image": "example.invalid/arena:3"}]}}
    labels = {"agones.dev/fleet": fleet}
    server = manifest("agones.dev/v1", "GameServer", name, namespace, labels=labels, spec={"template": pod})
    return cluster.create(server | {"status": {"state": state}})


def allocate(cluster, server):
    """As Agones' allocator does, whether or not the server is Allocated already."""
    stamp = {"agones.dev/last-allocated": format_time(time.time(), "microseconds")}
    return cluster.patch(server, {"metadata": {"annotations": stamp}, "status": {"state": "Allocated"}})
