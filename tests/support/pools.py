"""Specs of the built-in pools and fleets."""

import json

from tests.support.manifests import manifest, spec
from tests.support.operators import play_cohdi


def fleet(**fields):
    return spec("GameFleet", "arena", **{"image": "example.invalid/arena:3", "ports": [7654]} | fields)


def worker_pool(name="compute", image="example.invalid/{type}:1", ports=(), **fields):
    worker = {"image": image} | ({"ports": list(ports)} if ports else {})
    return spec("WorkerPool", name, **{"worker": worker} | fields)


def dra_pool(name, capacity=2, **fields):
    return spec("GPUPool", name, model="A100", backend="dra", capacity=capacity, **fields)


class Fabric:
    """A pool and a model named after the test's namespace, so that tests do not meet."""

    def __init__(self, repo, cluster):
        self.repo, self.cluster, self.model = repo, cluster, repo.name
        self.pool_fields = {"capacity": 10}

    def pool(self):
        return spec("GPUPool", self.model, model=self.model, **self.pool_fields)

    def ask(self, name, size, **fields):
        return spec("GPUComposition", name, model=self.model, size=size, **fields)

    def sync(self, *documents, flags=(), code=0):
        self.repo.put(self.pool(), *documents)
        return self.repo.sync(*flags, code=code)

    def settle(self):
        play_cohdi(self.cluster, self.model)

    def requests(self):
        return [
            r
            for r in self.cluster.list("ComposabilityRequest")
            if r["spec"]["resource"]["model"] == self.model
        ]

    def sizes(self):
        return {r["spec"]["resource"]["target_node"]: r["spec"]["resource"]["size"] for r in self.requests()}

    def grants(self):
        found = {}
        for request in self.requests():
            for key, nodes in json.loads(
                request["metadata"]["annotations"]["gpu.reconciler.dev/grants"]
            ).items():
                found[key.split("/")[1]] = found.get(key.split("/")[1], 0) + sum(nodes.values())
        return found

    def publish(self, free, generation, slices=1):
        devices = [
            {"name": f"d{n}", "attributes": {"productName": {"string": self.model}}} for n in range(free)
        ]
        pool = {"name": self.model, "generation": generation, "resourceSliceCount": slices}
        body = {"driver": "gpu.example.com", "allNodes": True, "pool": pool, "devices": devices}
        self.cluster.apply(manifest("resource.k8s.io/v1", "ResourceSlice", self.model, spec=body))
