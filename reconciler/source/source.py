"""What SOURCE, --ref and --path name."""

import posixpath
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from reconciler.core.problems import Failure, failure
from reconciler.core.state import Revision
from reconciler.source.address import is_url, parse_address
from reconciler.source.folder import FolderTree
from reconciler.source.snapshot import Snapshot, read_files

if TYPE_CHECKING:
    from reconciler.source.repository import Repository


class Source:
    """GitPython is imported only once there is a repository to ask."""

    def __init__(
        self, location: str = ".", ref: str | None = None, path: str = "", credentials: Path | None = None
    ) -> None:
        self._ref = ref
        self._remote = None
        self._last: Snapshot | None = None
        folder = Path(location).resolve()
        if is_url(location) or ((folder / "HEAD").is_file() and (folder / "objects").is_dir()):
            from reconciler.source.remote import Remote

            self.address = parse_address(location if is_url(location) else str(folder))
            self._remote = Remote(self.address, credentials)
            self._top = folder
        elif folder.is_dir():
            self.address = parse_address(str(folder))
            self._top = next((top for top in (folder, *folder.parents) if (top / ".git").exists()), folder)
        else:
            raise failure(f"{location.rpartition('@')[2]} is neither a folder nor a git URL")
        prefix = posixpath.normpath(posixpath.join(folder.relative_to(self._top).as_posix(), path))
        if prefix.startswith("/"):
            raise failure("--path names a folder inside the source, so it cannot start with /")
        self._prefix = "" if prefix == "." else prefix

    @property
    def prefix(self) -> str:
        """Where the project lies inside its git repository, known even if it cannot be read."""
        return self._prefix

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._remote:
            self._remote.close()

    def read(self) -> Snapshot:
        """The source as it is now. An unchanged commit gives the very same snapshot again."""
        if self._remote or self._ref:
            ref = self._ref or "HEAD"
            commit = self._remote.fetch(ref) if self._remote else self._repository.resolve(ref)
            if not (self._last and self._last.revision and self._last.revision.commit == commit):
                self._last = self._repository.snapshot(commit, self._prefix)
            return self._last
        has_submodules = all((self._top / name).exists() for name in (".git", ".gitmodules"))
        tree = FolderTree(self._top, self._repository.submodules() if has_submodules else ())
        files = read_files(tree, self._prefix)
        try:
            revision = self._repository.working_revision(self._prefix, tree.outermost_opened())
        except Failure:
            revision = None
        return Snapshot(files, revision, self._prefix)

    def read_base(self, base: str, head: Snapshot) -> Snapshot:
        """The project where `head` branched off `base`. It has no files if it did not exist then."""
        if self._remote:
            self._remote.fetch_history()
        repository = self._repository
        tip = repository.commit_of(base) or repository.commit_of(f"origin/{base}") or repository.resolve(base)
        fork = repository.merge_base(tip, head.revision.commit) if head.revision else None
        if fork is None:
            raise failure(f"{base} shares no history with this revision", hint="fetch the whole history")
        if self._prefix and not repository.run("ls-tree", fork, "--", self._prefix):
            return Snapshot({}, repository.revision(fork), self._prefix)
        return repository.snapshot(fork, self._prefix)

    def is_behind(self, own: Revision, synced: Revision) -> bool:
        """Whether this checkout lacks `synced`. A --ref or a remote is never behind: it was asked for."""
        if self._remote or self._ref or own.commit == synced.commit:
            return False
        if own.commit[:12] in synced.ancestors:
            return True
        if self._repository.commit_of(synced.commit):
            fork = self._repository.merge_base(own.commit, synced.commit)
            if fork in (own.commit, synced.commit):
                return fork == own.commit
        return own.time < synced.time

    @cached_property
    def _repository(self) -> "Repository":
        if self._remote:
            return self._remote.repository
        if not (self._top / ".git").exists():
            raise failure(f"{self._top} is not a git repository, so it has no revisions")
        from reconciler.source.repository import Repository

        return Repository(self._top)
