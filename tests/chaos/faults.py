"""What goes wrong during one sync. Each fault strikes at a request that the dice have chosen."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from tests.chaos.world import PLAIN
from tests.support.proxy import Answer, Drop, ForwardThen

_REFUSALS = {
    "dropped before": Drop(),
    "dropped after": ForwardThen(Drop()),
    "429": Answer(429, {"Retry-After": "1"}),
    "500 before": Answer(500),
    "500 after": ForwardThen(Answer(500)),
    "410": Answer(410, body={"kind": "Status", "reason": "Expired"}),
}
_DAMAGE = [{"binaryData": {"state.gz": "AAAA"}}, {"data": None, "binaryData": None}]
MIGRATING = "killed migrating"
WEIGHTS = {
    MIGRATING: 10,
    "killed before": 20,
    "killed after": 26,
    **dict.fromkeys(_REFUSALS, 5),
    "429": 3,
    "outage": 0.5,
    "server restarted": 1.5,
    "state deleted": 3,
    "state damaged": 3,
    "two at once": 4,
    "name taken": 5,
    "object swapped": 5,
}


def _name_in(request):
    return urlsplit(request.path).path.rpartition("/")[2]


class Fault:
    def __init__(self, name, world, proxy, dice):
        self.name, self.struck, self.processes = name, False, []
        self.foreign_object = None
        """Another project's object, under a name that git wants."""
        self._world, self._proxy = world, proxy
        # Its own dice, since the number of requests varies between runs of one seed.
        self._dice = random.Random(dice.random())
        self._at_any_request = name == "410" or self._dice.random() < 0.15
        self._countdown = self._dice.randrange(25 if self._at_any_request else 8)
        self._lock, self._over = threading.Lock(), False
        self._background, self._restart = ThreadPoolExecutor(1), None

    def __call__(self, request):
        with self._lock:
            if self._over:
                return Drop()
            if self.name in ("name taken", "object swapped"):
                return self._race(request)
            if self.struck:
                return self._linger()
            if self.name == MIGRATING:
                return self._strike(request) if self._is_in_migration(request) else None
            if self._at_any_request or request.method != "GET":
                self._countdown -= 1
            return self._strike(request) if self._countdown < 0 else None

    def end(self):
        """From here on no request reaches the server."""
        with self._lock:
            self._over = True
        if self._restart:
            self._restart.result()
        self._background.shutdown()

    def _is_in_migration(self, request):
        """At one of the first shards, or at the latest at the write that switches the format."""
        name, identity = _name_in(request), self._world.identity
        if request.method == "GET" or "/configmaps/" not in request.path:
            return False
        is_shard = name.startswith(identity.object_name("shard"))
        return name == identity.object_name() or (is_shard and self._dice.random() < 0.25)

    def _strike(self, request):
        self.struck = True
        if self.name.startswith("killed"):
            if self.name == "killed after" or (self.name == MIGRATING and self._dice.random() < 0.5):
                self._proxy.forward(request).close()
            self.processes[0].kill()
            return Drop()
        if self.name.startswith("state"):
            harm = self._dice.choice(_DAMAGE) if self.name == "state damaged" else None
            self.struck = self._world.harm_state(harm)
        if self.name == "server restarted":
            self._restart = self._background.submit(self._world.cluster.sandbox.restart_api_server)
        return _REFUSALS.get(self.name)

    def _linger(self):
        if self.name == "outage":
            return Answer(503)
        return (
            _REFUSALS.get(self.name) if self._dice.random() < (0.03 if self.name == "429" else 0.2) else None
        )

    def _race(self, request):
        """Someone else gets in between the observation and the write."""
        world, name = self._world, _name_in(request)
        if self.struck or name not in PLAIN:
            return
        if self.name == "object swapped" and request.method == "DELETE":
            self.struck = bool(world.impersonate(name))
        creates = request.method == "PATCH" and not world.cluster.get("ConfigMap", name, world.namespace)
        if self.name == "name taken" and creates:
            self.struck, self.foreign_object = True, world.impersonate(name, "applyset-of-another-project-v1")
