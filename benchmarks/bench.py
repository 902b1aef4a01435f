"""A control plane to measure on, and whole processes measured on it."""

import compileall
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

import reconciler
from reconciler.cluster.client import path_of
from reconciler.cluster.parallel import side_by_side
from reconciler.sandbox import Sandbox, tool
from tests.support.cluster import Cluster
from tests.support.manifests import config_map, deployment, manifest, spec
from tests.support.repo import COMMAND, Repo

RUNS = int(os.environ.get("RUNS") or 5)
APP_KINDS = ("ServiceAccount", "ConfigMap", "Service", "Deployment")
# Linux starts a child's peak memory at its parent's, so a small process does the starting.
_LAUNCHER = (
    "import os, sys, time; began = time.perf_counter(); "
    "_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0); "
    "print(time.perf_counter() - began, usage.ru_maxrss, sum(usage[:2]), file=open(sys.argv[1], 'w')); "
    "sys.exit(os.waitstatus_to_exitcode(status))"
)


class Figures(NamedTuple):
    seconds: float
    requests: float
    megabytes: float
    cpu_seconds: float
    all_cpu_seconds: float
    """Of the whole machine, so with the server's."""

    def cells(self):
        return [f"{self.seconds:.2f} s", f"{self.requests:,.0f}", f"{self.megabytes:.0f} MB"]


def _busy():
    times = psutil.cpu_times()
    return times.user + times.system


def median(runs):
    return Figures(*map(statistics.median, zip(*runs, strict=True)))


class Bench:
    def __init__(self, folder, sandbox):
        self.folder, self.sandbox, self.cluster = folder, sandbox, Cluster(sandbox)
        self.kubeconfig = sandbox.user_kubeconfig
        self.output = ""

    def measure(self, *command, codes=(0,), env=()):
        """With an empty cache, as on a fresh CI runner."""
        result, home = self.folder / "measured", self.folder / "home"
        shutil.rmtree(home, ignore_errors=True)
        env = (
            os.environ
            | dict(env)
            | {
                "KUBECONFIG": str(self.kubeconfig),
                "HOME": str(home),
                "XDG_CACHE_HOME": str(home),
            }
        )
        launcher = [COMMAND.with_name("python"), "-S", "-c", _LAUNCHER, result]
        with self.cluster.requests() as requests:
            before = _busy()
            done = subprocess.run([*launcher, *map(str, command)], env=env, capture_output=True, text=True)
            busy = _busy() - before
        assert done.returncode in codes, f"{command} ended with {done.returncode}:\n{done.stderr[-2000:]}"
        seconds, kilobytes, cpu_seconds = map(float, result.read_text().split())
        self.output = done.stdout
        return Figures(seconds, len(requests), kilobytes / 1024, cpu_seconds, busy)

    def ours(self, command, repo, *flags):
        return self.measure(COMMAND, command, repo.folder, *flags)

    def project(self, name, **settings):
        return Repo(self.folder / name, name, self.kubeconfig, **settings)

    def namespaces(self, *names):
        for name in names:
            self.cluster.apply(manifest("v1", "Namespace", name))

    def empty(self, namespaces, kinds=APP_KINDS):
        """No controller runs, so deleting a namespace would not do it."""
        client = self.cluster.client
        paths = [path_of(self.cluster.resource(kind), name) for name in namespaces for kind in kinds]
        for _ in side_by_side(client, lambda path: client.transport.request("DELETE", path), paths):
            pass


@contextmanager
def bench(*, controllers=False):
    """As a rule only etcd and the API server run, so that nothing competes with what is measured."""
    # As an installed wheel is.
    compileall.compile_dir(Path(reconciler.__file__).parent, quiet=1)
    # Or a process with an empty cache would fetch it.
    os.environ["PATH"] = f"{tool('helm').parent}{os.pathsep}{os.environ['PATH']}"
    flags = ["--disable-admission-plugins=ServiceAccount"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox.start(
            Path(folder) / "sandbox", int(controllers) * 20, controllers=controllers, apiserver_flags=flags
        ) as sandbox,
    ):
        yield Bench(Path(folder), sandbox)


def app(name, namespace, tag=1, **addressing):
    resources = {"requests": {"cpu": "100m", "memory": "128Mi"}}
    web = deployment(
        name,
        namespace,
        replicas=1,
        image=f"example.invalid/{name}:{tag}",
        resources=resources,
        envFrom=[{"configMapRef": {"name": name}}],
    )
    service = {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}], **addressing}
    return [
        manifest("v1", "ServiceAccount", name, namespace),
        config_map(name, namespace, {"MODE": "production", "NAME": name}),
        manifest("v1", "Service", name, namespace, spec=service),
        web,
    ]


def write_apps(repo, namespaces, each, changed=0, folder="specs", **addressing):
    """One file for each app. The first `changed` have a new image."""
    places = [(namespace, f"app-{number}") for namespace in namespaces for number in range(each)]
    for index, (namespace, name) in enumerate(places):
        tag = 2 if index < changed else 1
        repo.write(f"{folder}/{namespace}/{name}.yaml", *app(name, namespace, tag, **addressing))


def write_teams(repo, teams, **addressing):
    """Each is an App with a namespace of its own, and has 100 objects in 25 files."""
    names = [f"team-{number}" for number in range(teams)]
    write_apps(repo, names, 25, folder="teams", **addressing)
    repo.put(*(spec("App", name, path=f"teams/{name}") for name in names))
    return names


def in_turns(**works):
    """The runs of each."""
    runs = {name: [] for name in works}
    for _ in range(RUNS):
        for name, work in works.items():
            runs[name].append(work())
    return runs


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def until(check, patience=120, every=0.005):
    """Seconds until it holds."""
    began = time.perf_counter()
    while not check():
        assert time.perf_counter() - began < patience, "it never happened"
        time.sleep(every)
    return time.perf_counter() - began
