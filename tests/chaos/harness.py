"""Rounds of commits, hand edits and faulted syncs, each followed by one clean sync and the checks."""

import random
import signal
import uuid
from collections import Counter
from contextlib import ExitStack

from tests.chaos import invariants
from tests.chaos.faults import MIGRATING, WEIGHTS, Fault
from tests.chaos.format_1 import downgrade
from tests.chaos.layout import HOOK
from tests.chaos.world import World, is_ours, key_of
from tests.support.cluster import eventually
from tests.support.manifests import manifest
from tests.support.proxy import FaultProxy
from tests.support.repo import Repo, Result


class Harness:
    """Needs a sandbox to itself, since it restarts the API server."""

    def __init__(self, cluster, folder, seed, data=None):
        name = f"chaos-{uuid.uuid4().hex[:6]}"
        cluster.create(manifest("v1", "Namespace", name))
        if data:
            cluster.install_crds(data / "crds/composable-resource-operator.yaml")
        settings = {"namespace": name, "stateNamespace": name, "prune": {"limit": 100}}
        self.repo = Repo(folder / name, name, cluster.sandbox.user_kubeconfig, **settings)
        self._cluster, self._dice = cluster, random.Random(seed)
        self._world = World(self.repo, cluster, self._dice, composable=bool(data))
        self.struck, self.tally = Counter(), self._world.layout.tally
        self._forgotten = set()

    def run(self, syncs, choose=None):
        """Goes on until that many syncs were struck. `choose` names the next fault."""
        self._world.impersonate("bystander")
        self._world.commit(edits=20)
        while self.struck.total() < syncs:
            for _ in range(self._dice.randint(1, 6)):
                if self.struck.total() < syncs:
                    fault = choose() if choose else self._any_fault()
                    if fault == MIGRATING:
                        self._go_back_to_format_1()
                    self._world.commit(edits=self._dice.randint(3, 7), reorganise=True)
                    self._world.meddle()
                    self._faulted_sync(fault)
            self._clean_sync()

    def _go_back_to_format_1(self):
        self._world.layout.flatten()
        self._world.commit()
        self._clean_sync()
        downgrade(self._cluster, self._world.identity)

    def _any_fault(self):
        return self._dice.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]

    def _faulted_sync(self, name):
        world, before, overdrawn = self._world, self._world.live(), []
        with FaultProxy(self._cluster.sandbox) as proxy, ExitStack() as running:
            fault = Fault(name, world, proxy, self._dice)

            def rule(request):
                # An excess that a deletion is about to hide must count too.
                if request.method == "DELETE" and name != "server restarted":
                    try:
                        invariants.no_gpu_is_granted_twice(world)
                    except invariants.Broken as broken:
                        overdrawn.append(broken)
                return fault(request)

            proxy.rule = rule
            for _ in range(2 if name == "two at once" else 1):
                process = running.enter_context(self.repo.spawn("sync", "--kubeconfig", proxy.kubeconfig))
                running.callback(process.kill)
                fault.processes.append(process)
            said = [process.communicate(timeout=300) for process in fault.processes]
            fault.end()
            eventually(lambda: proxy.is_idle)
        codes = [process.returncode for process in fault.processes]
        print(
            f"{self.struck.total():4} {name}{'' if fault.struck else ' (missed)'}: exit {codes}", flush=True
        )
        for code, (out, err) in zip(codes, said, strict=True):
            is_whole = name == "two at once" or not fault.struck
            Result(code, out, err).expecting(int(bool(world.layout.broken)) if is_whole else None)
            assert code in (0, 1, -signal.SIGKILL), err
        # Nothing of the process is under way any more, so there is no need to wait for its Lease to run out.
        self._cluster.delete("Lease", world.identity.object_name(), world.namespace)
        after = self._judge(before)
        if overdrawn:
            raise overdrawn[0]
        if fault.struck and name.startswith("state"):
            self._forgotten |= after.keys()
        if fault.foreign_object:
            world.delete(fault.foreign_object)
        self.struck[name] += fault.struck
        self.tally["syncs that ended before their fault"] += not fault.struck
        self.tally["syncs with a broken app"] += bool(world.layout.broken)
        self.tally["syncs ended by SIGKILL"] += -signal.SIGKILL in codes

    def _clean_sync(self):
        world, before = self._world, self._world.live()
        if world.layout.broken:
            world.layout.broken = None
            world.commit()
        said = self.repo.sync().err
        after = self._judge(before)
        invariants.cluster_equals_render(world, after)
        left = invariants.nothing_is_leaked(world, after, self._forgotten, said)
        invariants.fast_plan_equals_deep(world)
        for each in left:
            world.delete(each)
        self._forgotten.clear()
        world.settle()
        self.tally["clean syncs with all checks"] += 1
        self.tally["objects left by a lost state"] += len(left)

    def _judge(self, before):
        after = self._world.live()
        invariants.nothing_wrong_was_deleted(self._world, before, after)
        invariants.no_gpu_is_granted_twice(self._world)
        created = [after[key] for key in after.keys() - before.keys()]
        self.tally["objects created"] += sum(map(is_ours, created))
        self.tally["hooks run"] += HOOK in map(key_of, created)
        self.tally["objects deleted"] += len(before.keys() - after.keys() - self._world.deleted_by_hand)
        return after
