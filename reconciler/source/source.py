"""What SOURCE, --ref and --path name."""

import posixpath
from functools import cached_property
from pathlib import Path
from typing import Self

from reconciler.core.problems import Failure, failure
from reconciler.core.state import Revision
from reconciler.source.address import is_url, parse_address, without_credentials
from reconciler.source.folder import FolderTree
from reconciler.source.history import History
from reconciler.source.refs import in_words, is_id, meanings, split_ref
from reconciler.source.remote import Remote
from reconciler.source.repository import Repository
from reconciler.source.snapshot import Snapshot, read_files


class Source:
    def __init__(
        self, location: str = ".", ref: str | None = None, path: str = "", credentials: Path | None = None
    ) -> None:
        self._ref = ref
        self._remote = None
        self._last: Snapshot | None = None
        self._meant: dict[str, str] = {}
        folder = Path(location).resolve()
        if is_url(location) or ((folder / "HEAD").is_file() and (folder / "objects").is_dir()):
            self.address = parse_address(location if is_url(location) else str(folder))
            self._remote = Remote(self.address, credentials)
            self._top = folder
        elif folder.is_dir():
            self.address = parse_address(str(folder))
            self._top = next((top for top in (folder, *folder.parents) if (top / ".git").exists()), folder)
        else:
            raise failure(f"{without_credentials(location)} is neither a folder nor a git URL")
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
            commit = self._resolve(self._ref or "HEAD")
            if not (self._last and self._last.revision and self._last.revision.commit == commit):
                self._last = self._snapshot(commit)
            return self._last
        has_submodules = all((self._top / name).exists() for name in (".git", ".gitmodules"))
        tree = FolderTree(self._top, self._repository.submodules() if has_submodules else ())
        files = read_files(tree, self._prefix)
        try:
            revision = self._repository.working_revision(self._prefix, tree.outermost_opened())
        except Failure:
            revision = None
        return Snapshot(files, revision, self._prefix, self._history if revision else None)

    def read_base(self, base: str, head: Snapshot) -> Snapshot:
        """The project where `head` branched off `base`. It has no files if it did not exist then."""
        if self._remote:
            self._remote.fetch_history()
        repository = self._repository
        tip = self._resolve(base)
        fork = repository.merge_base(tip, head.revision.commit) if head.revision else None
        if fork is None:
            raise failure(f"{base} shares no history with this revision", hint="fetch the whole history")
        return Snapshot(self._history.files(fork), repository.revision(fork), self._prefix)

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

    def _resolve(self, ref: str) -> str:
        """A name keeps its first meaning, so that a deleted branch does not give way to a tag."""
        name, ancestor = split_ref(ref)
        place, meant = self._remote or self._repository, self._meant.get(name)
        for meaning in [meant] if meant else meanings(name, local=not self._remote):
            if commit := place.lookup(meaning):
                self._meant[name] = commit if is_id(meaning) else meaning
                break
        if commit and ancestor:
            if self._remote:
                self._remote.fetch_history()
            commit, meant = self._repository.commit_of(commit + ancestor), None
        if commit:
            return commit
        where = self.address.url if self._remote else "the repository"
        if meant:
            raise failure(f"{where} has no {in_words(meant)} any more", hint="restore it, or change --ref")
        hint = "name one with --ref" if self._remote else "fetch it first"
        raise failure(f"{where} has no {in_words(ref)}", hint=hint)

    def _snapshot(self, commit: str) -> Snapshot:
        files = self._repository.files(commit, self._prefix)
        return Snapshot(files, self._repository.revision(commit), self._prefix, self._history)

    @property
    def _history(self) -> History:
        return History(self._repository, self._prefix, self._remote)

    @cached_property
    def _repository(self) -> Repository:
        if self._remote:
            return self._remote.repository
        if not (self._top / ".git").exists():
            raise failure(f"{self._top} is not a git repository, so it has no revisions")
        return Repository(self._top)
