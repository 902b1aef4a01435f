"""`run` holding 2,000 objects: how soon it acts, and whether it stays level."""

import statistics
import time

import psutil

from benchmarks.bench import app, bench, print_table, until, write_apps
from tests.support.runner import Origin, Runner

TRIALS = 21
PASSES = 1000


def main(on):
    cluster, repo = on.cluster, on.project("apps")
    on.namespaces("apps")
    write_apps(repo, ["apps"], 500)
    origin = Origin(repo)
    origin.push()
    runner = Runner(repo, origin.folder)

    def image_is(name, tag):
        containers = cluster.get("Deployment", name, "apps")["spec"]["template"]["spec"]["containers"]
        return containers[0]["image"].endswith(f":{tag}")

    def push(number, tag):
        began, name = time.perf_counter(), f"app-{number}"
        repo.write(f"specs/apps/{name}.yaml", *app(name, "apps", tag))
        origin.push()
        runner.webhook()
        until(lambda: image_is(name, tag))
        return time.perf_counter() - began

    def drift(number):
        name = f"app-{number % 500}"
        cluster.patch(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "apps"}},
            {"data": {"MODE": "debug"}},
            "kubectl-edit",
        )
        return until(lambda: cluster.get("ConfigMap", name, "apps")["data"]["MODE"] == "production")

    def apart(trial):
        time.sleep(1)
        return trial()

    try:
        until(lambda: runner.request("GET", "/readyz").status == 200)
        delays = {
            "Commit, push and webhook, to applied": [apart(lambda n=n: push(n, 2)) for n in range(TRIALS)],
            "Hand edit, to repaired": [apart(lambda n=n: drift(n)) for n in range(TRIALS)],
        }
        rows = [
            [what, f"{statistics.median(each):.2f} s", f"{max(each):.2f} s"] for what, each in delays.items()
        ]
        print_table("Delay", ["From", "Median", "Worst"], rows)

        process, levels = psutil.Process(runner.process.pid), []
        for number in range(1, PASSES + 1):
            _ = push(number % 500, number) if number % 10 == 0 else drift(number)
            if number in (100, 250, 500, 750, PASSES):
                runner.status()
                time.sleep(1)
                levels.append(
                    [
                        number,
                        f"{process.memory_info().rss / 2**20:.0f} MB",
                        process.num_threads(),
                        process.num_fds(),
                    ]
                )
        print_table("Level", ["Passes", "Memory", "Threads", "Open files"], levels)
    finally:
        runner.kill()


if __name__ == "__main__":
    with bench() as on:
        main(on)
