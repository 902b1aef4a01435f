"""Allocation totals, together with all that was seen to reach them.

It is always stored whole, so a write that is lost, repeated or late leaves a ledger that is right as of
its own resourceVersions. Counting goes on from there.
"""

import base64
import gzip
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field

from reconciler.core.objects import (
    Manifest,
    annotations_of,
    dig,
    digest,
    labels_of,
    parse_time,
    version_number,
)
from reconciler.core.problems import failure
from reconciler.kinds.gamefleet.scaling import SHORTEST_WINDOW, Policy

ROLE = "allocations"
FORMAT = 1
FLEET_LABEL = "agones.dev/fleet"
_LAST_ALLOCATED = "agones.dev/last-allocated"
_PAYLOAD = "ledger.gz"
_BUCKET = 5
_ALLOCATED = "*"


@dataclass
class Count:
    total: int = 0
    recent: dict[int, int] = field(default_factory=dict)
    """Allocations by the second at which their bucket starts."""
    policy: Policy | None = None
    """Stored so that every replica scales by the leader's revision."""
    listed_at: int = 0
    """Of a fleet that joined a watched namespace: the version up to which its servers are counted."""

    @property
    def window(self) -> float:
        return self.policy.window if self.policy else SHORTEST_WINDOW

    def rate(self, now: float) -> float:
        return (
            sum(n for start, n in self.recent.items() if start + _BUCKET / 2 > now - self.window)
            / self.window
        )

    def add(self, at: float | None) -> None:
        self.total += 1
        if at is not None:
            start = int(at // _BUCKET * _BUCKET)
            self.recent = {old: n for old, n in self.recent.items() if old + _BUCKET > at - self.window}
            self.recent[start] = self.recent.get(start, 0) + 1


@dataclass
class Ledger:
    fleets: dict[str, Count] = field(default_factory=dict)
    """By `namespace/name`."""
    seen: dict[str, dict[str, str]] = field(default_factory=dict)
    """By namespace, a mark for each server that has ever been allocated."""
    versions: dict[str, str] = field(default_factory=dict)
    """By namespace, the resourceVersion at which the watch resumes."""
    as_of: float = 0.0
    """When it was stored."""

    def track(self, policies: Mapping[str, Policy | None]) -> list[str]:
        """From now on these are the fleets. Returns the new ones that must `join` a watch."""
        new = sorted(policies.keys() - self.fleets.keys())
        namespaces = {key.partition("/")[0] for key in policies}
        self.fleets = {key: self.fleets.get(key, Count()) for key in policies}
        for key, policy in policies.items():
            self.fleets[key].policy = policy
        self.seen = {namespace: self.seen.get(namespace, {}) for namespace in namespaces}
        self.versions = {name: version for name, version in self.versions.items() if name in namespaces}
        return [key for key in new if key.partition("/")[0] in self.versions]

    def join(self, fleet: str, servers: Iterable[Manifest], version: str, now: float) -> None:
        """Catches up with one fleet alone: a list of the namespace would skip the others' history."""
        for server in servers:
            self._observe(server, now, watched=False)
        self.fleets[fleet].listed_at = int(version)

    def hear(self, server: Manifest, now: float, *, deleted: bool) -> bool:
        """Takes a watch event. Returns whether there is anything new to store."""
        namespace = server["metadata"]["namespace"]
        news = self._observe(server, now, watched=True)
        if deleted:
            news |= self.seen[namespace].pop(_key(server), None) is not None
        self.versions[namespace] = server["metadata"]["resourceVersion"]
        return news

    def catch_up(self, namespace: str, servers: Iterable[Manifest], version: str, now: float) -> None:
        present = set()
        for server in servers:
            self._observe(server, now, watched=False)
            present.add(_key(server))
        self.seen[namespace] = {key: mark for key, mark in self.seen[namespace].items() if key in present}
        self.versions[namespace] = version

    def _observe(self, server: Manifest, now: float, *, watched: bool) -> bool:
        namespace = server["metadata"]["namespace"]
        count = self.fleets.get(f"{namespace}/{labels_of(server).get(FLEET_LABEL)}")
        stamp = annotations_of(server).get(_LAST_ALLOCATED, "")
        allocated = dig(server, "status", "state") == "Allocated"
        mark = (stamp and digest(stamp, 8)) + _ALLOCATED * allocated
        before = self.seen[namespace].get(_key(server), "")
        if count is None or mark == before or (watched and version_number(server) <= count.listed_at):
            return False
        self.seen[namespace][_key(server)] = mark
        moved = bool(stamp) and mark.rstrip(_ALLOCATED) != before.rstrip(_ALLOCATED)
        # In a list, a changed allocation timestamp is the only trace of an allocation that has ended.
        if (moved and (allocated or not watched)) or (allocated and not before.endswith(_ALLOCATED)):
            count.add(self._time_of(stamp, now, watched))
        return True

    def _time_of(self, stamp: str, now: float, watched: bool) -> float | None:
        """What happened while nobody watched is not part of the present rate."""
        try:
            at = parse_time(stamp)
        except ValueError:
            at = -1.0
        if watched and not 0 < self.as_of <= at:
            return now
        return min(at, now) if at > 0 else None


def _key(server: Manifest) -> str:
    return digest(server["metadata"]["uid"], 14)


def encode(ledger: Ledger, now: float) -> Manifest:
    """The fields of its ConfigMap."""
    content = {
        **vars(ledger),
        "as_of": now,
        "fleets": {key: asdict(count) for key, count in ledger.fleets.items()},
    }
    packed = gzip.compress(json.dumps(content, separators=(",", ":")).encode(), compresslevel=4, mtime=0)
    totals = "".join(f"{key}: {count.total}\n" for key, count in sorted(ledger.fleets.items()))
    return {
        "data": {"format": str(FORMAT), "totals": totals},
        "binaryData": {_PAYLOAD: base64.b64encode(packed).decode()},
    }


def decode(stored: Manifest) -> Ledger | None:
    """None if it is damaged."""
    version = dig(stored, "data", "format", default="")
    if version.isdecimal() and int(version) > FORMAT:
        name = stored["metadata"]["name"]
        raise failure(
            f"{name} has format {version}; this release reads up to {FORMAT}", hint="upgrade reconciler"
        )
    try:
        content = json.loads(gzip.decompress(base64.b64decode(stored["binaryData"][_PAYLOAD])))
        fleets = {
            key: Count(
                each["total"],
                {int(at): n for at, n in each["recent"].items()},
                each["policy"] and Policy(*each["policy"]),
                each["listed_at"],
            )
            for key, each in content["fleets"].items()
        }
        return Ledger(fleets, content["seen"], content["versions"], content["as_of"])
    except (ValueError, TypeError, LookupError, OSError, EOFError, zlib.error):
        return None
