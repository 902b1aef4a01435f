"""`run` holding 2,000 objects and 100,000: how soon it acts, what it needs, and whether it stays level."""

import os
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.bench import app, bench, print_table, until, write_teams
from tests.support.runner import Origin, Runner

TRIALS = 21
PASSES = 1000
SIZES = tuple(map(int, os.environ.get("TEAMS", "20 1000").split()))
HOUR = 3600


class Daemon:
    def __init__(self, on, teams):
        self.cluster, self.repo = on.cluster, on.project("apps")
        # The server takes longer over each cluster IP than over the last.
        self.teams = write_teams(self.repo, teams, clusterIP="None")
        on.namespaces(*self.teams)
        self.origin, self.runner = Origin(self.repo), None
        self.origin.push()

    @contextmanager
    def running(self):
        """Gives the seconds until it is ready."""
        self.runner = runner = Runner(self.repo, self.origin.folder)
        try:
            yield until(lambda: runner.request("GET", "/readyz").status == 200, HOUR, every=0.25)
        finally:
            runner.stop()

    def _place(self, number):
        return f"app-{number // len(self.teams) % 25}", self.teams[number % len(self.teams)]

    def push(self, number, tag):
        """Timed from the webhook, since the commit and the push are git's own work."""
        name, team = self._place(number)
        self.repo.write(f"teams/{team}/{name}.yaml", *app(name, team, tag, clusterIP="None"))
        self.origin.push()
        began = time.perf_counter()
        self.runner.webhook()

        def image():
            return self.cluster.get("Deployment", name, team)["spec"]["template"]["spec"]["containers"][0][
                "image"
            ]

        until(lambda: image().endswith(f":{tag}"))
        return time.perf_counter() - began

    def drift(self, number):
        name, team = self._place(number)
        edited = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": team}}
        self.cluster.patch(edited, {"data": {"MODE": "debug"}}, "kubectl-edit")
        return until(lambda: self.cluster.get("ConfigMap", name, team)["data"]["MODE"] == "production")

    def memory(self, field="VmHWM"):
        lines = Path(f"/proc/{self.runner.process.pid}/status").read_text().splitlines()
        return f"{next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024:,.0f} MiB"


def delays(trial):
    found = []
    for number in range(TRIALS):
        time.sleep(2)
        found.append(trial(number))
    return f"{statistics.median(found):.3f} s (worst {max(found):.2f})"


def levels(daemon):
    process, rows = psutil.Process(daemon.runner.process.pid), []
    for number in range(1, PASSES + 1):
        _ = daemon.push(number, number) if number % 10 == 0 else daemon.drift(number)
        if number in (100, 500, PASSES):
            daemon.runner.status()
            time.sleep(1)
            rows.append([number, daemon.memory("VmRSS"), process.num_threads(), process.num_fds()])
    print_table("Level", ["Passes", "Memory", "Threads", "Open files"], rows)


def measure(on, teams):
    daemon = Daemon(on, teams)
    with daemon.running() as seconds:
        found = {"First sync": f"{seconds:.1f} s", "Peak memory of that": daemon.memory()}
    with daemon.running() as seconds:
        found["Restart, to ready"] = f"{seconds:.1f} s"
        found["Webhook for a one-file push, to applied"] = delays(lambda number: daemon.push(number, 2))
        found["Hand edit, to repaired"] = delays(lambda number: daemon.drift(TRIALS + number))
        found["Peak memory since the restart"] = daemon.memory()
        if teams == SIZES[0]:
            levels(daemon)
    return found


if __name__ == "__main__":
    columns = {}
    for teams in SIZES:
        with bench() as on:
            columns[f"{teams * 100:,} objects in {teams:,} apps"] = found = measure(on, teams)
    print_table("run", ["", *columns], [[what, *(each[what] for each in columns.values())] for what in found])
