"""40 podinfo apps through reconciler and through a loop of Helm, taking turns on one API server."""

import os
import shutil
from collections import defaultdict
from pathlib import Path

from benchmarks.bench import RUNS, bench, median, print_table
from reconciler.sandbox import tool
from tests.support.manifests import spec
from tests.support.repo import COMMAND

APPS = [f"podinfo-{number}" for number in range(40)]
FIRST, IDLE = "First sync", "Sync with nothing to do"
LOOP = 'for name; do helm upgrade --install "$name" "$CHART" -n apps --set "ui.message=$name" || exit; done'


def counting_helm(folder):
    """The environment in which each start of helm adds a line to a file; and that file."""
    folder.mkdir()
    program, starts = folder / "helm", folder / "starts"
    program.write_text(f'#!/bin/sh\necho >> {starts}\nexec {tool("helm")} "$@"\n')
    program.chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}, starts


def measure(on, podinfo):
    repo = on.project("apps", namespace="apps", stateNamespace="apps")
    shutil.copytree(podinfo, chart := repo.folder / "charts/podinfo", copy_function=shutil.copyfile)
    repo.put(
        *(
            spec("App", name, path="charts/podinfo", helm={"values": {"ui": {"message": name}}})
            for name in APPS
        )
    )
    repo.commit()
    on.namespaces("apps")
    env, starts = counting_helm(on.folder / "programs")
    tools = {"reconciler": (COMMAND, "sync", repo.folder), "helm": ("/bin/sh", "-c", LOOP, "loop", *APPS)}
    runs, started = defaultdict(list), {}
    for _ in range(RUNS):
        for name, command in tools.items():
            for work in (FIRST, IDLE):
                starts.write_text("")
                runs[work, name].append(on.measure(*command, env=env | {"CHART": str(chart)}))
                started[work, name] = starts.read_text().count("\n")
                assert len(on.cluster.list("Deployment", "apps")) == len(APPS)
            on.empty(["apps"], ("ConfigMap", "Service", "Deployment", "Secret"))
    return runs, started


def report(runs, started):
    def row(work, name):
        own = median(runs[work, name])
        speed = median(runs[work, "helm"]).seconds / own.seconds
        return [work, name, *own.cells()[:2], started[work, name], f"{speed:.1f}×"]  # noqa: RUF001

    header = ["Work", "Tool", "Time", "Requests", "Starts of helm", "Speed against Helm"]
    print_table("40 podinfo apps", header, [row(*key) for key in sorted(runs, key=lambda key: key[0])])


if __name__ == "__main__":
    if data := os.environ.get("DATA"):
        with bench() as on:
            report(*measure(on, Path(data) / "charts/podinfo"))
    else:
        print("The charts are left out: set DATA to the folder of upstream charts")
