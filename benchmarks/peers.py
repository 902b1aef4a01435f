"""The same 2,000 objects through reconciler, kubectl and Helm, taking turns on one API server."""

import json
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot

from benchmarks.bench import APP_KINDS, RUNS, bench, median, print_table, write_apps
from reconciler.sandbox import tool
from tests.support.repo import COMMAND

FIRST, IDLE, PLAN = "First sync", "Sync with nothing to do", "Plan with 20 objects changed"
CHART = Path(__file__).parent.parent / "docs/images/performance.svg"


def measure(on):
    repo, chart = on.project("apps", namespace="apps", stateNamespace="apps"), on.project("chart")
    chart.write("Chart.yaml", {"apiVersion": "v2", "name": "apps", "version": "1.0.0"})
    write_apps(chart, ["apps"], 500, folder="templates")
    on.namespaces("apps")
    files = ("--server-side", "--recursive", "--filename", repo.folder / "specs")
    helm = (
        tool("helm"),
        "upgrade",
        "--install",
        "apps",
        chart.folder,
        "-n",
        "apps",
        "--qps=10000",
        "--burst-limit=10000",
    )
    tools = {
        "reconciler": ((COMMAND, "sync", repo.folder), (COMMAND, "plan", repo.folder, "-o", "json")),
        "kubectl": ((tool("kubectl"), "apply", *files), (tool("kubectl"), "diff", "--concurrency=8", *files)),
        "helm": (helm, None),
    }
    runs = defaultdict(list)
    for _ in range(RUNS):
        for name, (sync, plan) in tools.items():
            write_apps(repo, ["apps"], 500)
            repo.commit()
            runs[FIRST, name].append(on.measure(*sync))
            assert len(on.cluster.list("Deployment", "apps")) == 500
            runs[IDLE, name].append(on.measure(*sync))
            write_apps(repo, ["apps"], 500, changed=20)
            repo.commit()
            if plan:
                runs[PLAN, name].append(on.measure(*plan, codes=(0, 1)))
                assert on.output.count(':2"' if name == "reconciler" else ":2\n") == 20
            if name == "reconciler":
                fast = json.loads(on.output)["changes"]
                on.measure(*plan, "--deep")
                assert fast == json.loads(on.output)["changes"], "the fast plan differs from the deep one"
            on.empty(["apps"], (*APP_KINDS, "Secret"))
    return runs


def draw(results):
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "same", "font.size": 9}
    figure, panels = pyplot.subplots(1, 3, figsize=(9, 1.9), sharex=True, layout="constrained")
    for panel, work in zip(panels, (FIRST, IDLE, PLAN), strict=True):
        own = {name: figures for (each, name), figures in results.items() if each == work}
        colours = ["#0b5fc4" if name == "reconciler" else "#a9b1bb" for name in own]
        bars = panel.barh(list(own), [each.seconds for each in own.values()], color=colours)
        panel.bar_label(bars, fmt="%.1f s", padding=3)
        panel.set(
            title=work, ylim=(2.5, -0.5), xticks=[], xlim=(0, 1.25 * max(r.seconds for r in results.values()))
        )
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(CHART, facecolor="white", metadata={"Date": None, "Creator": None})


def report(runs):
    results = {key: median(each) for key, each in runs.items()}

    def row(work, name):
        own, times = results[work, name], sorted(each.seconds for each in runs[work, name])
        speed = results[work, "kubectl"].seconds / own.seconds
        cpu = f"{own.cpu_seconds:.1f} + {max(0, own.all_cpu_seconds - own.cpu_seconds):.1f} s"
        return [work, name, *own.cells(), cpu, f"{times[0]:.2f} to {times[-1]:.2f} s", f"{speed:.1f}×"]  # noqa: RUF001

    header = [
        "Work",
        "Tool",
        "Time",
        "Requests",
        "Peak memory",
        "CPU, client + server",
        "Range of times",
        "Speed against kubectl",
    ]
    keys = sorted(runs, key=lambda key: (FIRST, IDLE, PLAN).index(key[0]))
    print_table("2,000 objects", header, [row(*key) for key in keys])
    draw(results)


if __name__ == "__main__":
    with bench() as on:
        report(measure(on))
