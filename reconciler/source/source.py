"""What SOURCE, --ref and --path name."""

import posixpath
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from reconciler.core.problems import Failure, Problem, failure
from reconciler.core.state import Revision
from reconciler.source.address import is_url, origin_of, parse_address, same_repository, without_credentials
from reconciler.source.charts import Wanted
from reconciler.source.checkout import Checkout
from reconciler.source.commit import CommitTree
from reconciler.source.elsewhere import Elsewhere
from reconciler.source.folder import FolderTree
from reconciler.source.history import History
from reconciler.source.login import Login
from reconciler.source.refs import in_words, is_id, meanings, split_ref
from reconciler.source.remote import Remote
from reconciler.source.repository import Repository
from reconciler.source.signed import TAGS, Signatures, Untrusted
from reconciler.source.signers import Signers, folders_holding
from reconciler.source.snapshot import GitSource, Snapshot

_SEARCHED_FOR_SIGNED = 100
_SEARCH_SECONDS = 20.0


@dataclass(frozen=True)
class Terms:
    """What a command lets the source use beyond its own files."""

    mirrors: Mapping[str, str] = field(default_factory=dict)
    """Before those of reconciler.yaml."""
    offline: bool = False
    entrance: tuple[str, str] | None = None
    """`flux` or `argocd` with its path, in place of that setting."""
    secrets: bool = True
    """Whether files are decrypted, and Secrets read, for a rendering."""
    reads_only: bool = False
    """Then stand-ins do for secret values that cannot be had. Otherwise their app does not load."""
    shows_secrets: bool = False
    """A rendering's error is given in full, though it may quote a secret value."""
    base: Snapshot | None = None
    """Of a pull request, which may then trust no mirror, host or local repository that this does not."""
    relocks: Callable[[str], bool] | None = None
    """For `lock`: of which apps the sources are resolved afresh."""
    signers: Signers | None = None
    """With them, no revision is read that none of them has signed."""


class Source:
    def __init__(
        self,
        location: str = ".",
        ref: str | None = None,
        path: str = "",
        credentials: Path | Login | None = None,
        terms: Terms | None = None,
    ) -> None:
        self.terms, self._credentials = terms or Terms(), credentials
        self.elsewhere = Elsewhere(self._other, offline=self.terms.offline)
        self._ref = ref
        self._remote = None
        self._last: Snapshot | None = None
        self._meant: dict[str, str] = {}
        self._resolving = threading.RLock()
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

    @property
    def last(self) -> Snapshot | None:
        """What `read` last gave."""
        return self._last

    @property
    def whereabouts(self) -> tuple[object, ...]:
        """The same for each sync of one project from one branch, in whichever clone."""
        return max(self.identity[0]), self._prefix, self._ref

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._remote:
            self._remote.close()
        self.elsewhere.close()

    def read(self) -> Snapshot:
        """The source as it is now.

        Where nothing that was asked of the last one has changed, that very snapshot. Otherwise each
        folder that is as it was is that very folder.
        """
        is_committed = self._remote or self._ref or self.terms.signers
        last, commit = self._last, self._resolve(self._ref or "HEAD") if is_committed else None
        if commit and self.terms.signers:
            self._admit(commit)
        before = last.checkout if last else None
        if commit:
            checkout = Checkout(
                self, CommitTree.of(self._repository, commit, before.commit_tree if before else None), before
            )
            known = last.revision if last else None
            revision = known if known and known.commit == commit else self._repository.revision(commit)
            fresh = Snapshot(checkout.files(), revision, self._prefix, self._history, checkout)
        else:
            checkout = Checkout(self, self._working_tree(), before)
            fresh = Snapshot(checkout.files(), None, self._prefix, None, checkout)
        asked = dict(before.asked) if before else {}
        self.elsewhere.refetch(
            {origin for origin in {place.origin for place in asked} if isinstance(origin, GitSource | Wanted)}
        )
        # This also takes the reading off whoever loads the snapshot.
        changed = [place for place, folder in asked.items() if checkout.read(place) is not folder]
        fresh = checkout.with_revision(fresh)
        if last and before and not changed and fresh == before.with_revision(last):
            return last
        self._last = fresh
        return fresh

    def read_commit(self, commit: str) -> Snapshot:
        commit = self._resolve(commit)
        self._find_tags(commit)
        return self.snapshot_of(self._history, commit)

    def snapshot_of(self, history: History, commit: str) -> Snapshot:
        """It has no files if the project did not exist then."""
        if problem := self.distrust(commit):
            raise Failure(problem)
        tree = history.tree(commit)
        checkout = Checkout(self, tree) if tree else None
        files = checkout.files() if checkout else {}
        return Snapshot(files, history.revision(commit), self._prefix, checkout=checkout)

    def tip(self, known: tuple[CommitTree, Revision] | None) -> tuple[CommitTree, Revision]:
        """That very one, if its ref has not moved."""
        commit = self._resolve(self._ref or "HEAD")
        if known and known[1].commit == commit:
            return known
        return CommitTree.of(
            self._repository, commit, known[0] if known else None
        ), self._repository.revision(commit)

    def check_tip(self, commit: str) -> None:
        """Raises unless the commit that the ref has led to is signed, or the ref is a tag that is."""
        if not (signatures := self._signatures):
            return
        meant = self._meant[split_ref(self._ref or "HEAD")[0]]
        if is_id(meant):
            self._find_tags(commit)
        if problem := signatures.problem(commit, None if is_id(meant) else meant):
            raise Failure(problem)

    def distrust(self, commit: str) -> Problem | None:
        """Of a commit that is named by its id."""
        try:
            return self._signatures.problem(commit) if self._signatures else None
        except Failure as error:
            return error.problems[0]

    def refuse_own_lists(self, signers: Signers) -> None:
        """In any clone, a commit could change such a file, or a link on the way to it."""
        for flag, file in signers.files.items():
            for top in sorted(folder for folder in {*folders_holding(file)} if (folder / ".git").exists()):
                with Source(str(top)) as clone:
                    is_ours = clone.identity[0] & self.identity[0]
                if is_ours:
                    raise failure(
                        f"{flag} {file} lies in the repository that it is to vouch for",
                        hint=f"a commit could change it; keep it outside {top}",
                    )

    def _admit(self, commit: str) -> None:
        """A working tree is read from its commit, so that nothing which `git status` misses gets in."""
        signatures, signers = self._signatures, self.terms.signers
        assert signatures and signers
        self.refuse_own_lists(signers)
        try:
            self.check_tip(commit)
            if not (self._remote or self._ref) and (dirty := signatures.uncommitted(self._prefix)):
                raise Failure(dirty)
        except Failure as error:
            self._last, refusal = None, Untrusted(*error.problems)
            refusal.revision = self._repository.revision(commit)
            refusal.last_signed = partial(self._last_signed, commit)
            raise refusal from None

    def _last_signed(self, head: str) -> Snapshot | None:
        with suppress(Failure):
            by_tags = any(each.startswith(TAGS) for each in [*self._meant.values()])
            if by_tags and self._remote:
                self._remote.fetch_history()
            for commit in self._history.within(_SEARCH_SECONDS).commits(None, head, _SEARCHED_FOR_SIGNED):
                if by_tags and self._signatures:
                    self._signatures.note_tags(commit)
                if not self.distrust(commit):
                    return self.snapshot_of(self._history, commit)
        return None

    def _find_tags(self, commit: str) -> None:
        """Only for a commit that needs one, since they come with the whole history."""
        if self._signatures and self._remote and self.distrust(commit):
            with suppress(Failure):
                self._remote.fetch_history()
            self._signatures.note_tags(commit)

    def folder_at(self, path: str) -> Path | None:
        """Where a path from the project's top lies on this machine."""
        return None if self._remote else (self._top / self._prefix / path).resolve()

    @cached_property
    def identity(self) -> tuple[frozenset[tuple[str, str]], frozenset[str]]:
        """The hosts and paths under which the repository is known, and the names of its main branch."""
        urls, branches = [self.address.url], {self._ref} if self._remote and self._ref else {"main", "master"}
        with suppress(Failure):
            urls += (each.split()[1] for each in self._repository.run("remote", "-v").splitlines())
            heads = self._repository.run("for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/*/HEAD")
            branches = {*heads.split()} or branches
        return frozenset(map(same_repository, urls)), frozenset(branches)

    def _other(self, origin: GitSource) -> "Source":
        """The project's own credentials serve its other repositories on the same host."""
        is_ours = origin_of(origin.url) == origin_of(self.address.url)
        credentials = origin.login or (self._credentials if is_ours else None)
        return Source(origin.url, origin.ref, "", credentials, Terms(signers=self.terms.signers))

    def _working_tree(self) -> FolderTree:
        has_submodules = all((self._top / name).exists() for name in (".git", ".gitmodules"))
        return FolderTree(self._top, self._repository.submodules() if has_submodules else ())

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

    def changed_files(self, base: Revision, head: Snapshot) -> list[str]:
        """From the project's top."""
        commit = head.revision.commit if head.revision and (self._remote or self._ref) else None
        paths = self._repository.changed(base.commit, commit)
        return [posixpath.relpath(f"/{each}", f"/{self._prefix}") for each in paths]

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
        with self._resolving:
            commit = self._look_up(ref)
            if self._signatures:
                self._signatures.note_tags(commit)
        return commit

    def _look_up(self, ref: str) -> str:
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

    @property
    def _history(self) -> History:
        return History(self._repository, self._prefix, self._remote)

    @cached_property
    def _signatures(self) -> Signatures | None:
        return Signatures(self.terms.signers, self._repository) if self.terms.signers else None

    @cached_property
    def _repository(self) -> Repository:
        if self._remote:
            return self._remote.repository
        if not (self._top / ".git").exists():
            raise failure(f"{self._top} is not a git repository, so it has no revisions")
        return Repository(self._top)
