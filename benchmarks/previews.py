"""The offline preview of one changed app among 200 charts, taking turns with that app alone."""

import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

from benchmarks.bench import RUNS, bench, median, print_table
from reconciler.core.wellknown import API_VERSION
from tests.support.repo import COMMAND

APPS = 200
SHARED, COPIES = "One chart; an App's values change", "A chart each; a template changes"


def declare(repo, name, chart, message):
    spec = {"path": chart, "namespace": name, "helm": {"values": {"ui": {"message": message}}}}
    app = {"apiVersion": API_VERSION, "kind": "App", "metadata": {"name": name}, "spec": spec}
    repo.write(f"specs/{name}.yaml", app)


def write_project(repo, podinfo, shape, apps):
    """`main` has the apps, and the branch that is checked out changes the first."""
    for name in (f"app-{number}" for number in range(apps)):
        chart = "charts/podinfo" if shape == SHARED else f"charts/{name}"
        if not (repo.folder / chart).exists():
            shutil.copytree(podinfo, repo.folder / chart, copy_function=shutil.copyfile)
        declare(repo, name, chart, name)
    repo.commit()
    repo.git("switch", "--quiet", "--create", "change")
    if shape == SHARED:
        declare(repo, "app-0", "charts/podinfo", "changed")
    else:
        template = repo.folder / "charts/app-0/templates/deployment.yaml"
        template.write_text(template.read_text().replace("GracePeriodSeconds: 30", "GracePeriodSeconds: 31"))
    repo.commit()
    # As a clone is.
    repo.git("gc", "--quiet")


def measure(on, podinfo):
    repos = {}
    for number, shape in enumerate((SHARED, COPIES)):
        for apps in (1, APPS):
            repos[shape, apps] = on.project(f"previews-{number}-{apps}")
            write_project(repos[shape, apps], podinfo, shape, apps)
    runs = defaultdict(list)
    for _ in range(RUNS):
        for key, repo in repos.items():
            runs[key].append(on.measure(COMMAND, "plan", repo.folder, "--base", "main", "-o", "json"))
            changes = [each for each in json.loads(on.output)["changes"] if each["app"]]
            assert [(each["app"], each["action"]) for each in changes] == [("app-0", "update")]
    return runs


def report(runs):
    def row(shape, apps):
        own, times = median(runs[shape, apps]), sorted(each.seconds for each in runs[shape, apps])
        ratio = own.seconds / median(runs[shape, 1]).seconds
        spread = f"{times[0]:.2f} to {times[-1]:.2f} s"
        return [shape, str(apps), f"{own.seconds:.2f} s", f"{own.cpu_seconds:.2f} s", spread, f"{ratio:.2f}×"]  # noqa: RUF001

    header = ["Project", "Apps", "Time", "Processor time", "Range of times", "Against the app alone"]
    print_table("Offline preview of one changed app", header, [row(*key) for key in runs])


if __name__ == "__main__":
    if data := os.environ.get("DATA"):
        with bench() as on:
            report(measure(on, Path(data) / "charts/podinfo"))
    else:
        print("The previews are left out: set DATA to the folder of upstream charts")
