"""What a project remembers in the cluster between passes."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.core.names import derived_name
from reconciler.core.objects import ObjectRef, Resource


@dataclass(frozen=True)
class Revision:
    commit: str
    subject: str
    time: int
    ancestors: tuple[str, ...] = ()
    """The nearest ones, as far as the clone knows them."""
    dirty: bool = False


@dataclass(frozen=True)
class Identity:
    """Names one inventory. Names and targets hold no dot, so no two identities share an object name."""

    name: str
    target: str | None
    state_namespace: str

    def __str__(self) -> str:
        return f"{self.name} ({self.target})" if self.target else self.name

    def object_name(self, role: str = "") -> str:
        return ".".join(filter(None, (f"reconciler-{role}".rstrip("-"), self.name, self.target)))

    @property
    def runner(self) -> str:
        """Of the Deployment or CronJob, the Service and the account that `install` makes."""
        return derived_name(*filter(None, ("reconciler", self.name, self.target)), limit=52)

    @cached_property
    def applyset(self) -> str:
        parent = f"{self.object_name()}.{self.state_namespace}.ConfigMap."
        encoded = base64.urlsafe_b64encode(hashlib.sha256(parent.encode()).digest())
        return f"applyset-{encoded.decode().rstrip('=')}-v1"


class Entry(NamedTuple):
    """One managed object. Nothing here is derived from a Secret's values."""

    api_version: str
    plural: str
    uid: str = ""
    """Empty from the moment we intend to create or adopt the object until the server has answered."""
    version: str = ""
    """The resourceVersion that our last write got."""
    sent: str = ""
    answered: str = ""
    source: str = ""
    owner: str = ""
    """The spec that rendered it, if any."""
    part: str = ""
    keep: bool = False
    """Git said `reconciler.dev/prune: "false"`."""
    approved: str = ""
    """The `prune.approve` that covers its deletion, so that an interrupted prune can go on."""

    def resource(self, ref: ObjectRef) -> Resource:
        return Resource(self.api_version, ref.kind, self.plural, bool(ref.namespace))


@dataclass(frozen=True)
class State:
    entries: Mapping[ObjectRef, Entry] = field(default_factory=dict)
    memory: Mapping[str, Any] = field(default_factory=dict)
    """What each kind asked to remember."""
    revision: Revision | None = None

    def same_as(self, other: "State") -> bool:
        """A new commit, or a document that moved, is alone no reason to write."""
        return (
            self.memory == other.memory
            and self.entries.keys() == other.entries.keys()
            and all(
                entry == (theirs := other.entries[ref]) or entry._replace(source=theirs.source) == theirs
                for ref, entry in self.entries.items()
            )
        )
