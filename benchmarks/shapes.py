"""Repositories of other shapes: ten times the size, all specs, few huge objects, and a distant cluster."""

import asyncio
import compileall
import os
import shutil
import sys
import threading
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.bench import RUNS, bench, in_turns, median, print_table, write_apps
from reconciler.sandbox import tool
from tests.support.manifests import spec
from tests.support.release import unpack_release

HEADER = ["Repository", "Work", "Time", "Requests", "Peak memory", "Time per object", "Client CPU per object"]
LATER = {"sync with nothing to do": ["sync"], "sync --deep": ["sync", "--deep"]}


def rows_for(on, title, repo, objects, later=LATER):
    """A first sync can be had once for each state, so it is one run."""
    repo.commit()
    works = {"first sync": on.ours("sync", repo)}
    assert f"{objects:,} created" in on.output, on.output[-300:]
    for work, (command, *flags) in later.items():
        works[work] = median([on.ours(command, repo, *flags) for _ in range(RUNS)])
        assert f"no changes, {objects:,} unchanged" in on.output
    return [row(title, work, each, objects) for work, each in works.items()]


def row(title, work, figures, objects):
    each = (f"{seconds / objects * 1000:.2f} ms" for seconds in (figures.seconds, figures.cpu_seconds))
    return [title, work, *figures.cells(), *each]


def apps(namespaces, *, headless=False):
    """Headless Services are a control: the server takes longer over each cluster IP than over the last."""
    with bench() as on:
        names, objects = [f"team-{number}" for number in range(namespaces)], namespaces * 100
        repo = on.project("apps")
        on.namespaces(*names)
        if headless:
            write_apps(repo, names, 25, clusterIP="None")
            return rows_for(on, f"{objects:,} objects, headless Services", repo, objects, later={})
        write_apps(repo, names, 25)
        rows = rows_for(on, f"{objects:,} objects in {namespaces} namespaces", repo, objects)
        shards = on.cluster.list("ConfigMap", "reconciler-system")
        size = sum(len(each["binaryData"]["state.gz"]) for each in shards) * 3 // 4
        print(f"state of {objects:,} objects: {size / 1000:,.0f} kB in {len(shards)} ConfigMaps")
        return rows


def write_claims(repo, claim_sets, pools):
    for pool in range(pools):
        worker = {"image": "example.invalid/{type}:1", "ports": [8080]}
        members = [
            spec(
                "ClaimSet",
                f"graph-{number}",
                pool=f"pool-{pool}",
                claims=[f"t{(number // pools + n) % 5}" for n in range(5)],
            )
            for number in range(pool, claim_sets, pools)
        ]
        repo.write(f"specs/pool-{pool}.yaml", spec("WorkerPool", f"pool-{pool}", worker=worker), *members)


def claims():
    with bench() as on:
        for number in (200, 2000, 20000):
            repo = on.project(f"claims-{number}")
            write_claims(repo, number, 1)
            figures = median([on.ours("validate", repo) for _ in range(RUNS)])
            print(f"validate, {number * 5:,} claims on one pool: {figures.seconds:.2f} s")
        repo = on.project("claims")
        write_claims(repo, 2000, 200)
        return rows_for(on, "2,000 claim sets, 200 pools", repo, 2000 + 200 * 11)


def bundle():
    if not (data := os.environ.get("DATA")):
        print("kube-prometheus is left out: set DATA to the folder of upstream bundles")
        return []
    with bench() as on, bench() as beside:
        repo, former = on.project("monitoring"), beside.project("monitoring")
        for each in (repo, former):
            shutil.copytree(Path(data) / "bundles/kube-prometheus", each.folder / "specs")
            each.commit()
        rows = rows_for(on, "kube-prometheus", repo, 131, later={})
        # It cannot read today's state, so it has a control plane of its own.
        compileall.compile_dir(release := unpack_release(beside.folder / "release"), quiet=1)
        env = {"PYTHONPATH": str(release)}
        old = partial(
            beside.measure, sys.executable, "-P", "-m", "reconciler", "sync", former.folder, env=env
        )
        old()
        runs = in_turns(now=partial(on.ours, "sync", repo), then=old)
        assert all("no changes, 131 unchanged" in each.output for each in (on, beside))
        works = {"now": "sync with nothing to do", "then": "the same, by the first release"}
        return rows + [row("kube-prometheus", works[key], median(each), 131) for key, each in runs.items()]


def delaying(port, one_way):
    """Starts a relay to that loopback port which delays every byte, and returns its own port."""

    async def pump(reader, writer):
        queue = asyncio.Queue()

        async def deliver():
            while (item := await queue.get())[1]:
                await asyncio.sleep(item[0] - time.monotonic())
                writer.write(item[1])
            writer.close()

        delivery = asyncio.create_task(deliver())
        try:
            while chunk := await reader.read(1 << 18):
                queue.put_nowait((time.monotonic() + one_way, chunk))
        except OSError:
            pass
        queue.put_nowait((0, b""))
        await delivery

    async def relay(reader, writer):
        # TCP's own handshake.
        await asyncio.sleep(2 * one_way)
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, upstream_writer), pump(upstream_reader, writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


def distant():
    with bench() as on:
        port = urlsplit(on.cluster.client.transport.host).port
        near, on.kubeconfig = on.kubeconfig, on.folder / "distant"
        on.kubeconfig.write_text(
            near.read_text().replace(f"127.0.0.1:{port}", f"127.0.0.1:{delaying(port, 0.025)}")
        )
        repo, title = on.project("apps"), "2,000 objects, 50 ms away"
        on.namespaces("apps")
        write_apps(repo, ["apps"], 500)
        rows = rows_for(on, title, repo, 2000)
        theirs = on.measure(tool("kubectl"), "apply", "--server-side", "-R", "-f", repo.folder / "specs")
        return [*rows, [title, "kubectl, nothing to do", *theirs.cells(), "", ""]]


if __name__ == "__main__":
    sizes = [row for headless in (False, True) for size in (20, 200) for row in apps(size, headless=headless)]
    print_table("Other shapes", HEADER, [*sizes, *claims(), *bundle(), *distant()])
