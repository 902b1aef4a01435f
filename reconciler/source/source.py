"""What SOURCE, --ref and --path name."""

import logging
import posixpath
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from reconciler.core.problems import Failure, failure
from reconciler.core.state import Revision
from reconciler.source.address import is_url, parse_address, without_credentials
from reconciler.source.checkout import Checkout
from reconciler.source.folder import FolderTree
from reconciler.source.history import History
from reconciler.source.refs import in_words, is_id, meanings, split_ref
from reconciler.source.remote import Remote
from reconciler.source.repository import CommitTree, Repository
from reconciler.source.snapshot import Snapshot

log = logging.getLogger(__name__)

_FETCHES_AT_ONCE = 8
# A slower fetch of another repository counts for the next read, so that it delays no other app.
_PATIENCE = 2.0


class Source:
    def __init__(
        self, location: str = ".", ref: str | None = None, path: str = "", credentials: Path | None = None
    ) -> None:
        self._ref = ref
        self._remote = None
        self._last: Snapshot | None = None
        self._meant: dict[str, str] = {}
        self._others: dict[tuple[str, str], Source] = {}
        self._fetched: dict[tuple[str, str], tuple[CommitTree, Revision] | Failure] = {}
        self._fetching: dict[tuple[str, str], Future[tuple[CommitTree, Revision] | Failure]] = {}
        self._pool = ThreadPoolExecutor(_FETCHES_AT_ONCE)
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
        self._pool.shutdown(wait=False, cancel_futures=True)
        for other in list(self._others.values()):
            other.__exit__()

    def read(self) -> Snapshot:
        """The source as it is now.

        Where nothing that was asked of the last one has changed, that very snapshot.
        """
        last, commit = self._last, self._resolve(self._ref or "HEAD") if self._remote or self._ref else None
        if commit and last and last.revision and last.revision.commit == commit and last.checkout:
            fresh = replace(last, checkout=last.checkout.again())
        else:
            fresh = self._snapshot(commit) if commit else self._working_tree()
        asked = dict(last.checkout.asked) if last and last.checkout else {}
        self._refetch({(place.url, place.ref) for place in asked if place.url})
        if fresh.checkout:
            # This also takes the reading off whoever loads the snapshot.
            changed = [place for place, folder in asked.items() if fresh.checkout.read(place) != folder]
            fresh = fresh.checkout.with_revision(fresh)
            if last and last.checkout and not changed and fresh == last.checkout.with_revision(last):
                return last
        self._last = fresh
        return fresh

    def read_commit(self, commit: str) -> Snapshot:
        return self.snapshot_of(self._history, self._resolve(commit))

    def snapshot_of(self, history: History, commit: str) -> Snapshot:
        """It has no files if the project did not exist then."""
        tree = history.tree(commit)
        files = tree.files(self._prefix) if tree else {}
        return Snapshot(
            files, history.revision(commit), self._prefix, checkout=Checkout(self, tree) if tree else None
        )

    def elsewhere(self, url: str, ref: str) -> tuple[CommitTree, Revision]:
        """Another repository, as it was last fetched."""
        if (url, ref) not in self._fetched:
            self._fetched[url, ref] = self._fetch(url, ref)
        if isinstance(fetched := self._fetched[url, ref], Failure):
            raise Failure(*(replace(each, transient=True) for each in fetched.problems))
        return fetched

    def _refetch(self, wanted: set[tuple[str, str]]) -> None:
        """A host that does not answer leaves its apps at what was fetched before."""
        for key in wanted - self._fetching.keys():
            self._fetching[key] = self._pool.submit(self._fetch, *key)
        wait(self._fetching.values(), _PATIENCE)
        for key in [key for key, each in self._fetching.items() if each.done()]:
            fetched = self._fetching.pop(key).result()
            if isinstance(fetched, Failure) and isinstance(self._fetched.get(key), tuple):
                log.warning("an app stays as it was last fetched: %s", fetched)
            else:
                self._fetched[key] = fetched

    def _fetch(self, url: str, ref: str) -> tuple[CommitTree, Revision] | Failure:
        try:
            other = self._others[url, ref] = self._others.get((url, ref)) or Source(url)
            commit, known = other._resolve(ref or "HEAD"), self._fetched.get((url, ref))
            if isinstance(known, tuple) and known[1].commit == commit:
                return known
            return other._repository.tree(commit), other._repository.revision(commit)
        except Failure as error:
            return error.with_traceback(None)

    def _working_tree(self) -> Snapshot:
        has_submodules = all((self._top / name).exists() for name in (".git", ".gitmodules"))
        tree = FolderTree(self._top, self._repository.submodules() if has_submodules else ())
        return Snapshot(tree.files(self._prefix), None, self._prefix, None, Checkout(self, tree))

    def working_revision(self, snapshot: Snapshot, read: Iterable[str]) -> Snapshot:
        with suppress(Failure):
            if revision := self._repository.working_revision(self._prefix, read):
                return replace(snapshot, revision=revision, history=self._history)
        return snapshot

    def read_base(self, base: str, head: Snapshot) -> Snapshot:
        """The project where `head` branched off `base`. It has no files if it did not exist then."""
        if self._remote:
            self._remote.fetch_history()
        repository = self._repository
        tip = self._resolve(base)
        fork = repository.merge_base(tip, head.revision.commit) if head.revision else None
        if fork is None:
            raise failure(f"{base} shares no history with this revision", hint="fetch the whole history")
        return self.snapshot_of(self._history, fork)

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
        tree, revision = self._repository.tree(commit), self._repository.revision(commit)
        return Snapshot(tree.files(self._prefix), revision, self._prefix, self._history, Checkout(self, tree))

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
