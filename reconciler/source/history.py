"""The commits behind a snapshot."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from reconciler.core.state import Revision
from reconciler.source.commit import CommitTree

if TYPE_CHECKING:
    from reconciler.source.remote import Remote
    from reconciler.source.repository import Repository


@dataclass(frozen=True)
class History:
    repository: "Repository"
    prefix: str
    remote: "Remote | None" = None

    def within(self, seconds: float) -> "History":
        """The same history, every question to which raises Failure once that time has passed."""
        return replace(self, repository=self.repository.until(time.monotonic() + seconds))

    def parents(self, commit: str) -> list[str]:
        return self.repository.parents(commit)

    def commits(self, base: str | None, head: str, most: int) -> Mapping[str, list[str]]:
        """The newest commits after `base`, with their parents. None at all if `head` is not from `base`."""
        if self.remote is None:
            return self.repository.commits(base, head, most)
        with self.remote.deepened(head, most + 1, self.repository):
            return self.repository.commits(base, head, most)

    def revision(self, commit: str) -> Revision:
        return self.repository.revision(commit)

    def tree(self, commit: str) -> CommitTree | None:
        """None if the project did not exist then."""
        return CommitTree.of(self.repository, commit) if self.repository.has(commit, self.prefix) else None
