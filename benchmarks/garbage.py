"""Finished pods, deleted by a GC policy and by kubectl."""

from benchmarks.bench import RUNS, bench, median, print_table
from reconciler.sandbox import tool
from tests.support.garbage import make_pods
from tests.support.manifests import spec

RUNNING = 20


def clearing(on, finished, command, runs=RUNS):
    results = []
    for _ in range(runs):
        make_pods(on.cluster, "etl", [f"step-{number}" for number in range(finished)])
        results.append(command())
        assert len(on.cluster.list("Pod", "etl")) == RUNNING
    return median(results)


def main(on):
    on.namespaces("etl")
    make_pods(on.cluster, "etl", [f"step-{number * 499}-running" for number in range(RUNNING)], "Running")
    repo = on.project("etl", namespace="etl")

    def policy(method, *flags):
        target = {"apiVersion": "v1", "kind": "Pod", "selector": {"app": "etl"}}
        repo.put(spec("GCPolicy", "finished", target=target, strategy="OnCompletion", method=method))
        return lambda: on.ours("gc", repo, *flags)

    def kubectl(*flags):
        selectors = ("--selector=app=etl", "--field-selector=status.phase=Succeeded")
        return lambda: on.measure(tool("kubectl"), "delete", "pods", "-n", "etl", *selectors, *flags)

    rows = [
        ["1,000", "gc", clearing(on, 1000, policy("auto"))],
        ["10,000", "gc", clearing(on, 10_000, policy("auto"))],
        ["10,000", "kubectl delete --wait=false (one run)", clearing(on, 10_000, kubectl("--wait=false"), 1)],
        ["200", "gc --qps 5", clearing(on, 200, policy("auto", "--qps=5"), 1)],
        ["200", "gc --qps 5, method: individual", clearing(on, 200, policy("individual", "--qps=5"), 1)],
    ]
    header = ["Finished pods", "Command", "Time", "Requests", "Peak memory"]
    print_table("Garbage collection", header, [[*row[:2], *row[2].cells()] for row in rows])


if __name__ == "__main__":
    with bench() as on:
        main(on)
