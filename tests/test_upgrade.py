"""An upgrade from the last release without apps, which is taken from git and really run."""

import copy
import itertools
import signal
import subprocess
import sys
import threading

import pytest

from reconciler.core import wellknown
from reconciler.core.state import Identity
from reconciler.inventory.store import Store
from tests.support.cluster import eventually
from tests.support.manifests import at, config_map, spec, uid
from tests.support.operators import allocate, game_server
from tests.support.pools import fleet, worker_pool
from tests.support.proxy import Drop, ForwardThen
from tests.support.release import RELEASE, unpack_release
from tests.support.runner import Runner
from tests.support.samples import KEEP, secret, service
from tests.support.teams import BROKEN, Teams, hook, rollout, states
from tests.test_formats import unpacked

_KINDS = ("ConfigMap", "Secret", "Service", "Deployment", "Job", "ResourceClaimTemplate")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    try:
        return unpack_release(tmp_path_factory.mktemp("release"))
    except subprocess.CalledProcessError:
        pytest.skip(f"needs the commit {RELEASE}, which this clone lacks: try `git fetch --unshallow`")


@pytest.fixture
def old(release, repo):
    """The same repository under that release. Only `command` and `spawn` run it."""
    old = copy.copy(repo)
    old.program, old.env = [sys.executable, "-m", "reconciler"], repo.env | {"PYTHONPATH": str(release)}
    return old


class Project:
    """As the old release leaves it: with a timer that runs, a grant, and two requests that wait for it."""

    def __init__(self, old, repo, cluster):
        self.repo, self.cluster, self.teams = repo, cluster, Teams(repo)
        self.identity = Identity(repo.name, None, repo.name)
        self.platform = [
            worker_pool(releaseAfter="1h"),
            spec("GPUPool", repo.name, model=repo.name, backend="dra", capacity=2),
            config_map("settings", annotations=KEEP),
        ]
        helm = hook("migrate", "pre-install,pre-upgrade", key="helm.sh/hook")
        self.shop = [rollout(), service(), secret(pw="sample"), helm, at("1")]
        self.learning = [_claims("ranker"), self._ask("holder"), self._ask("waiting"), self._ask("late")]
        repo.put(*self.platform, *self.shop, _claims("ranker", "embedder"), *self.learning[1:3])
        repo.commit()
        old.command("sync")
        self.commit()
        old.command("sync")
        self.parent, self.before = self.live_parent(), self.objects()
        self.written = unpacked(self.parent)
        [workers], [pool] = (self.written["memory"][kind].values() for kind in ("claims", "gpu"))
        assert self.parent["data"]["format"] == "1" and workers["embedder"]["releasedAt"]
        assert [bool(each["grant"]) for _, each in sorted(pool["requests"].items())] == [True, False, False]

    def _ask(self, name):
        workload = {"image": "example.invalid/train:1", "gpusPerPod": 2}
        return spec("GPUComposition", name, model=self.repo.name, size=2, workload=workload)

    def commit(self, *more):
        self.repo.put(*self.platform, *self.shop, *self.learning, *more)
        self.repo.commit()

    def split(self, *, broken=False):
        self.repo.put(*self.platform)
        self.teams.set("shop", *self.shop, hook("seed"))
        self.teams.set("learning", *[BROKEN] if broken else self.learning)
        self.repo.commit()

    def live_parent(self):
        return self.cluster.get("ConfigMap", self.identity.object_name(), self.repo.name)

    def stored(self):
        return Store(self.cluster.client, self.identity).load()

    def objects(self):
        """The UID and the generation of each; the version, for a kind without generations."""
        return {
            (kind, (meta := each["metadata"])["name"]): (
                uid(each),
                meta.get("generation", meta["resourceVersion"]),
            )
            for kind in _KINDS
            for each in self.cluster.list(kind, self.repo.name, wellknown.PART_OF)
        }

    def assert_whole(self):
        state = self.stored().state
        assert self.objects() == self.before
        assert state.memory == self.written["memory"]
        rows = [dict(zip(self.written["columns"], row, strict=True)) for row in self.written["objects"]]
        assert {
            (ref.kind, ref.name, each.uid, each.owner, each.keep) for ref, each in state.entries.items()
        } == {(row["kind"], row["name"], row["uid"], row["owner"], row["keep"]) for row in rows}


def _claims(*types):
    return spec("ClaimSet", "fraud", pool="compute", claims=list(types))


@pytest.fixture
def project(old, repo, cluster):
    return Project(old, repo, cluster)


def test_the_first_sync_migrates_and_touches_nothing(project, repo, live):
    repo.assert_clean()
    assert project.live_parent() == project.parent
    synced = repo.sync()
    assert synced.actions == {} and "was applied as an ordinary object" in synced.err
    assert project.live_parent()["data"]["format"] == "2"
    project.assert_whole()

    # The inventory prunes, the queue keeps its order against that of the names, and the Job is still no hook.
    del project.shop[-1], project.learning[1]
    project.commit()
    eventually(lambda: repo.sync() and live("Deployment", "waiting"))
    assert (live("ConfigMap", "a"), live("Deployment", "late")) == (None, None)
    for key in (("Job", "migrate"), ("Deployment", "compute-embedder")):
        assert project.objects()[key] == project.before[key]

    project.platform[0] = worker_pool(releaseAfter="1s")
    project.commit()
    assert eventually(lambda: repo.sync().actions.get("Deployment/compute-embedder")) == "delete"


@pytest.mark.parametrize("with_secret", [True, False], ids=["bound to its commit", "bound to its content"])
def test_a_plan_that_the_old_release_saved_applies(project, old, repo, tmp_path, value, with_secret):
    if not with_secret:
        project.shop.remove(secret(pw="sample"))
        project.commit()
        old.command("sync")
    project.shop[0], project.shop[-1] = rollout(version="2"), at("1", "b")
    project.learning[0] = _claims("ranker", "speller")
    project.commit()
    reviewed = old.command("plan", "-o", "json", "--out", tmp_path / "plan.json").actions
    assert {*reviewed.values()} == {"create", "update", "delete"}
    assert repo.sync("--plan", tmp_path / "plan.json").actions == reviewed
    assert (value("a"), value("b")) == (None, "1")
    repo.assert_clean()


def test_the_first_commit_may_split_the_project_with_one_app_broken(project, repo):
    project.split(broken=True)
    for _ in range(2):
        synced = repo.sync(code=1)
        assert states(synced) == {repo.name: "ok", "shop": "ok", "learning": "broken"}
        project.assert_whole()
    project.split()
    assert repo.sync().actions == {}
    project.assert_whole()
    repo.assert_clean()


@pytest.mark.parametrize("landed", [False, True])
def test_a_kill_at_any_write_of_the_migration_loses_nothing(project, repo, proxy, cluster, namespace, landed):
    project.split()

    def is_killed_at(point):
        count, reached = itertools.count(1), threading.Event()

        def kill(request):
            if reached.is_set():
                return Drop()
            if request.method != "GET" and "/leases" not in request.path and next(count) == point:
                reached.set()
                process.kill()
                return ForwardThen(Drop()) if landed else Drop()
            return None

        proxy.rule = kill
        with repo.spawn("sync", "--kubeconfig", proxy.kubeconfig) as process:
            _, said = process.communicate(timeout=300)
        assert process.returncode == (-signal.SIGKILL if reached.is_set() else 0), said
        eventually(lambda: proxy.is_idle)
        cluster.delete("Lease", project.identity.object_name(), namespace)
        formats.add(project.live_parent()["data"]["format"])
        project.assert_whole()
        assert repo.sync().actions == {}
        project.assert_whole()
        stored = project.stored()
        # No object has changed, so this is where the old release left off.
        cluster.patch(stored.parent, {key: project.parent[key] for key in ("data", "binaryData")})
        for name in stored.others:
            cluster.delete("ConfigMap", name, namespace)
        return reached.is_set()

    formats = set()
    assert next(point for point in range(1, 30) if not is_killed_at(point)) > 3
    assert formats == {"1", "2"}


def test_the_old_release_refuses_format_2_and_changes_nothing(project, old, repo):
    repo.sync()
    migrated = project.stored()
    project.shop[-1] = at("1", "b")
    project.commit()
    for arguments in (["sync"], ["destroy", "--confirm", repo.name]):
        assert "has format 2" in old.command(*arguments, code=1).err
    assert (project.stored(), project.objects()) == (migrated, project.before)


def test_allocations_are_counted_on(agones_crds, old, repo, origin, start, cluster, namespace):
    series = f'reconciler_fleet_allocations_total{{fleet="arena",namespace="{namespace}"}}'
    origin.push(fleet(autoscale={"min": 2, "max": 100, "buffer": 2}))
    ended, *others = (game_server(cluster, namespace, "arena", f"gs-{number}") for number in range(3))
    runner = Runner(old, origin.folder)
    try:
        runner.ready()
        for _ in range(2):
            allocate(cluster, ended)
        eventually(lambda: runner.metric(series) == 2)
        assert runner.stop() == 0
    finally:
        runner.kill()
    cluster.delete("GameServer", "gs-0", namespace)
    allocate(cluster, others[0])
    runner = start().ready()
    allocate(cluster, others[1])
    eventually(lambda: runner.metric(series) == 4)
    assert cluster.get("ConfigMap", f"reconciler.{repo.name}", namespace)["data"]["format"] == "2"
