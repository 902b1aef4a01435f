"""One changed app in a large project; and nothing to do while controllers keep writing statuses."""

import itertools
import threading
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import app, bench, in_turns, median, print_table, until, write_apps, write_teams
from reconciler.sandbox import tool

HEADER = ["Project", "Work", "Time", "Requests", "Peak memory"]
WORKLOADS = 500


def one_changed(teams):
    with bench() as on:
        repo, tags = on.project("apps"), itertools.count(2)
        on.namespaces(*write_teams(repo, teams, clusterIP="None"))
        repo.commit()
        on.ours("sync", repo)

        def changed(*flags):
            repo.write("teams/team-0/app-0.yaml", *app("app-0", "team-0", next(tags), clusterIP="None"))
            repo.commit()
            figures = on.ours("sync", repo, *flags)
            assert "1 updated" in on.output
            return figures

        works = {
            "sync with nothing to do": partial(on.ours, "sync", repo),
            "sync of one changed app": changed,
            "the same with --deep": partial(changed, "--deep"),
        }
        title = f"{teams * 100:,} objects in {teams} apps"
        return [[title, work, *median(each).cells()] for work, each in in_turns(**works).items()]


@contextmanager
def churning(cluster):
    """Five pods are deleted each second, so their Deployments' statuses keep changing."""
    stopped = threading.Event()

    def churn():
        while True:
            for pod in cluster.list("Pod", "apps"):
                if stopped.wait(0.2):
                    return
                cluster.delete("Pod", pod["metadata"]["name"], "apps")

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def with_controllers():
    with bench(controllers=True) as on:
        repo, cluster = on.project("apps"), on.cluster
        on.namespaces("apps")
        write_apps(repo, ["apps"], WORKLOADS)
        repo.commit()
        on.ours("sync", repo)

        def ready():
            return sum(each["status"].get("readyReplicas", 0) for each in cluster.list("Deployment", "apps"))

        until(lambda: ready() == WORKLOADS, 900, every=2)

        def ours():
            figures = on.ours("sync", repo)
            assert "no changes, 2,000 unchanged" in on.output
            return figures

        # Under its usual name, its fields would count as edits by hand.
        apply = ("apply", "--server-side", "--field-manager=peer", "-R", "-f", repo.folder / "specs")
        with churning(cluster):
            runs = in_turns(ours=ours, kubectl=partial(on.measure, tool("kubectl"), *apply))
        works = {"ours": "sync with nothing to do", "kubectl": "kubectl apply --server-side"}
        # The audit log also has the controllers' requests.
        cells = {key: median(each).cells() for key, each in runs.items()}
        return [
            ["2,000 objects, statuses changing", works[key], time, "", memory]
            for key, (time, _, memory) in cells.items()
        ]


if __name__ == "__main__":
    print_table("Changes", HEADER, [*one_changed(20), *one_changed(200), *with_controllers()])
