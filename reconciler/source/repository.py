"""A git repository on this machine. Only text and bytes leave it, and no child process outlives a call."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reconciler.core.problems import Failure, failure
from reconciler.core.state import Revision
from reconciler.source.snapshot import ROOTS, Node, Snapshot, read_files

# Without this, a machine with no git could not even read a folder.
os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
from git import Git, GitCommandError, GitCommandNotFound

_TIMEOUT = 120
_ANCESTORS = 100
_NODE_TYPES = {"040000": Node("folder"), "120000": Node("link"), "160000": Node("other")}


def checked_ref(ref: str) -> str:
    if not re.fullmatch(r"[^-+\s:*\x00-\x1f][^\s:*\x00-\x1f]*", ref):
        raise failure(f"{ref!r} is not a branch, tag or commit")
    return ref


class Repository:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def run(self, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        try:
            output = Git(self._folder).execute(
                ["git", *arguments], env=quiet | dict(env or {}), kill_after_timeout=_TIMEOUT
            )
        except GitCommandNotFound:
            raise failure("git is not installed") from None
        except GitCommandError as error:
            said = " ".join(str(error.stderr).strip().removeprefix("stderr: ").strip("'").split())
            raise failure(f"git {arguments[0]} failed: {said or error.status}") from None
        return str(output)

    def commit_of(self, ref: str) -> str | None:
        name = f"{checked_ref(ref)}^{{commit}}"
        try:
            return self.run("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        except Failure as error:
            if str(error).endswith("failed: 1"):
                return None
            raise

    def resolve(self, ref: str) -> str:
        commit = self.commit_of(ref)
        if commit is None:
            raise failure(f"the repository has no branch, tag or commit {ref}", hint="fetch it first")
        return commit

    def merge_base(self, first: str, second: str) -> str | None:
        try:
            return self.run("merge-base", first, second)
        except Failure:
            return None

    def revision(self, commit: str) -> Revision:
        lines = self.run(
            "rev-list", "--no-commit-header", f"-{_ANCESTORS}", "--format=%H %ct %s", commit, "--"
        )
        (commit, time, subject), *older = (line.split(" ", 2) for line in lines.split("\n"))
        return Revision(commit, subject, int(time), tuple(fields[0][:12] for fields in older))

    def working_revision(self, prefix: str, read: Iterable[str] = ()) -> Revision | None:
        """Dirty if the project differs from HEAD, or any of the paths that were `read` for it does."""
        commit = self.commit_of("HEAD")
        if commit is None:
            return None
        paths = {f":(literal){path}" for path in (*(posixpath.join(prefix, root) for root in ROOTS), *read)}
        changed = self.run("status", "--porcelain", "--ignored", "--untracked-files=all", "--", *paths)
        # Hidden files are never read.
        dirty = any(not line.startswith(("!!", "??")) or "/." not in line for line in changed.splitlines())
        return replace(self.revision(commit), dirty=dirty)

    def submodules(self) -> set[str]:
        entries = self.run("ls-files", "--stage", "-z").split("\0")
        return {entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")}

    def snapshot(self, commit: str, prefix: str) -> Snapshot:
        with self._objects() as git:
            listing = self.run("ls-tree", "-r", "-t", "-z", "--long", "--full-tree", commit)
            return Snapshot(read_files(_CommitTree(git, listing), prefix), self.revision(commit), prefix)

    @contextmanager
    def _objects(self) -> Iterator[Git]:
        git = Git(self._folder)
        try:
            yield git
        finally:
            git.clear_cache()


class _CommitTree:
    def __init__(self, git: Git, listing: str) -> None:
        self._git = git
        self._nodes = {"": (Node("folder"), "")}
        self._children: dict[str, list[str]] = {}
        for line in filter(None, listing.split("\0")):
            details, _, path = line.partition("\t")
            mode, _, blob, size = details.split()
            self._nodes[path] = (_NODE_TYPES.get(mode) or Node("file", int(size)), blob)
            folder, _, name = path.rpartition("/")
            self._children.setdefault(folder, []).append(name)

    def node(self, path: str) -> Node | None:
        return self._nodes[path][0] if path in self._nodes else None

    def names(self, path: str) -> list[str]:
        return self._children.get(path, [])

    def read(self, path: str) -> bytes:
        return self._git.get_object_data(self._nodes[path][1])[3]

    def link_target(self, path: str) -> str:
        return os.fsdecode(self.read(path))
