"""A git repository on this machine. Only text and bytes leave it, and no child process outlives a call."""

import os
import posixpath
import subprocess
import time
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import accumulate
from pathlib import Path

from reconciler import process
from reconciler.core.problems import Failure, failure
from reconciler.core.state import Revision
from reconciler.source.refs import is_id
from reconciler.source.snapshot import ROOTS

TIMEOUT = 120.0
_ANCESTORS = 100
_MOST_PATHSPECS = 32
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    # Some of git's messages are recognised, so they must not be translated.
    "LC_ALL": "C",
    "LANGUAGE": "C",
    # An id means what was signed under it, whatever refs/replace says.
    "GIT_NO_REPLACE_OBJECTS": "1",
}
FOLDER, _ABSENT = "040000", "000000"

Entry = tuple[str, str, bytes, int | None]
"""A path with its mode, its id and the size of its blob, if the repository has one."""


class GitFailed(Failure):
    status: int


@dataclass(frozen=True)
class Repository:
    folder: Path
    deadline: float = float("inf")
    """For all calls together, by the monotonic clock. Each has TIMEOUT at most."""

    def until(self, deadline: float) -> "Repository":
        return replace(self, deadline=deadline)

    def seconds_left(self) -> float:
        return max(0.0, min(TIMEOUT, self.deadline - time.monotonic()))

    def run(self, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self._run(*arguments, env=env)).removesuffix("\n")

    def _run(self, *arguments: str, env: Mapping[str, str] | None = None, stdin: bytes = b"") -> bytes:
        seconds, environment = self.seconds_left(), _ENVIRONMENT | dict(env or {})
        if not seconds:
            raise failure(f"there is no time left for git {arguments[0]}")
        try:
            done = process.run(
                ["git", *arguments], timeout=seconds, cwd=self.folder, env=environment, stdin=stdin
            )
        except subprocess.TimeoutExpired:
            raise failure(f"git {arguments[0]} failed: it did not finish in {seconds:.0f}s") from None
        except OSError as error:
            absent = isinstance(error, FileNotFoundError) and error.filename == "git"
            raise failure("git is not installed" if absent else f"git cannot start: {error}") from None
        if status := done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            ending = f"exit status {status}" if status > 0 else f"ended by signal {-status}"
            failed = GitFailed(*failure(f"git {arguments[0]} failed: {said or ending}").problems)
            failed.status = status
            raise failed
        return done.stdout

    def _found(self, *arguments: str) -> str | None:
        """For commands that say "there is none" with exit status 1."""
        try:
            return self.run(*arguments)
        except GitFailed as error:
            if error.status == 1:
                return None
            raise

    def commit_of(self, expression: str) -> str | None:
        """By git's own rules, so `expression` must start with a full id or with a name that exists."""
        return self._found("rev-parse", "--verify", "--quiet", "--end-of-options", f"{expression}^{{commit}}")

    def lookup(self, meaning: str) -> str | None:
        """The commit of just that ref or id, never of a ref that is named like it."""
        if is_id(meaning):
            objects = self.run("rev-parse", f"--disambiguate={meaning.lower()}").split()
            commits = set(filter(None, map(self.commit_of, objects)))
            if len(commits) > 1:
                raise failure(f"several commits begin with {meaning}", hint="give more of the id")
            return next(iter(commits), None)
        is_ref = meaning == "HEAD" or meaning.startswith("refs/")
        if is_ref and self._found("show-ref", "--verify", "--quiet", meaning) is None:
            return None
        return self.commit_of(meaning)

    def parents(self, commit: str) -> list[str]:
        """Also where a shallow clone hides them."""
        header = self.run("cat-file", "commit", commit).partition("\n\n")[0]
        return [line.split()[1] for line in header.split("\n") if line.startswith("parent ")]

    def object(self, type: str, id: str) -> bytes:
        return self._run("cat-file", type, id)

    def tags_at(self, commit: str) -> list[str]:
        """The ids of its annotated tags."""
        listed = self.run("for-each-ref", f"--points-at={commit}", "--format=%(objectname)")
        return sorted({*listed.split()} - {commit})

    def commits(self, base: str | None, head: str, most: int) -> dict[str, list[str]]:
        if base and not (is_id(base) and self.merge_base(base, head) == base):
            return {}
        lines = self.run("rev-list", "--parents", f"-{most}", f"{base}..{head}" if base else head, "--")
        listed = (line.split() for line in lines.splitlines())
        return {commit: parents for commit, *parents in listed if parents or not self.parents(commit)}

    def merge_base(self, first: str, second: str) -> str | None:
        try:
            return self.run("merge-base", first, second)
        except Failure:
            return None

    def revision(self, commit: str) -> Revision:
        lines = self._run(
            "rev-list",
            "--no-commit-header",
            f"-{_ANCESTORS}",
            "--format=%H%x00%ct%x00%an%x00%s",
            commit,
            "--",
        ).decode(errors="replace")
        (commit, date, author, subject), *older = (line.split("\0", 3) for line in lines.split("\n")[:-1])
        return Revision(commit, subject, int(date), tuple(fields[0][:12] for fields in older), author=author)

    def working_revision(self, prefix: str, read: Iterable[str] = ()) -> Revision | None:
        """Dirty if the project differs from HEAD, or any of the paths that were `read` for it does."""
        commit = self.lookup("HEAD")
        if commit is None:
            return None
        paths = {*(posixpath.join(prefix, root) for root in ROOTS), *read}
        if len(paths) > _MOST_PATHSPECS:
            # Git would hold each file against each path.
            listed = self._status(_covering(paths), "-z", "--no-renames").split("\0")
            paths = _near(paths, [each[3:].rstrip("/") for each in listed if each])
        # A hidden file counts only where it was read by its name.
        dirty = any(
            not line.startswith(("!!", "??")) or "/." not in line or line[3:] in paths
            for line in (self._status(paths).splitlines() if paths else ())
        )
        return replace(self.revision(commit), dirty=dirty)

    def _status(self, paths: Iterable[str], *options: str) -> str:
        pathspecs = (f":(literal){path}" for path in paths)
        return self.run(
            "status", "--porcelain", "--ignored", "--untracked-files=all", *options, "--", *pathspecs
        )

    def uncommitted(self) -> tuple[list[str], list[str]]:
        """The files that differ from HEAD, and those that git neither tracks nor ignores."""
        listed = self.run("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        entries = [(each.startswith("??"), each[3:]) for each in listed.split("\0") if each]
        return [path for is_new, path in entries if not is_new], [path for is_new, path in entries if is_new]

    def changed(self, base: str, head: str | None) -> list[str]:
        """Without a `head`, up to the working tree."""
        listed = self.run("diff", "--name-only", "--no-renames", "-z", base, *filter(None, [head]), "--")
        listed += "" if head else self.run("ls-files", "--others", "--exclude-standard", "-z")
        return [*filter(None, listed.split("\0"))]

    def submodules(self) -> set[str]:
        entries = self.run("ls-files", "--stage", "-z").split("\0")
        return {entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")}

    def has(self, commit: str, folder: str) -> bool:
        return not folder or bool(self.run("ls-tree", commit, "--", folder))

    def entries(self, commit: str) -> Iterator[Entry]:
        listed = self.run("ls-tree", "-r", "-t", "-z", "--long", "--full-tree", commit)
        for line in filter(None, listed.split("\0")):
            details, _, path = line.partition("\t")
            mode, _, blob, size = details.split()
            yield path, mode, blob.encode(), int(size) if size.isdigit() else None

    def difference(self, old: str, new: str) -> tuple[set[str], list[Entry]]:
        """What goes and what comes. A changed file does both, and a folder that stays does neither."""
        options = ("-r", "-t", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
        fields = self.run("diff-tree", *options, old, new, "--").split("\0")[:-1]
        gone, come = set(), []
        for details, path in zip(fields[::2], fields[1::2], strict=True):
            was, mode, _, blob, _ = details[1:].split()
            if was == mode == FOLDER:
                continue
            if was != _ABSENT:
                gone.add(path)
            if mode != _ABSENT:
                come.append((path, mode, blob.encode()))
        asked = b"".join(blob + b"\n" for *_, blob in come)
        answers = self._run("cat-file", "--batch-check", "--buffer", stdin=asked) if come else b""
        sizes = (line.split()[-1] for line in answers.splitlines())
        return gone, [
            (*each, int(size) if size.isdigit() else None) for each, size in zip(come, sizes, strict=True)
        ]

    def contents(self, ids: Mapping[str, bytes]) -> dict[str, bytes]:
        asked = b"".join(blob + b"\n" for blob in ids.values())
        answers = BytesIO(self._run("cat-file", "--batch", "--buffer", stdin=asked))
        contents = {}
        for path in ids:
            size = answers.readline().split()[-1]
            if not size.isdigit():
                raise failure(f"the repository lacks the contents of {path}", hint="fetch it again")
            contents[path] = answers.read(int(size))
            answers.read(1)
        return contents


def _covering(paths: Collection[str]) -> Collection[str]:
    """A few folders that hold them all. None at all stand for the whole repository."""
    steps = [path.split("/") for path in paths]
    for depth in range(max(map(len, steps)) - 1, 0, -1):
        if len(folders := {"/".join(each[:depth]) for each in steps}) <= _MOST_PATHSPECS:
            return folders
    return ()


def _near(paths: Iterable[str], others: Iterable[str]) -> set[str]:
    """Those that are, hold or lie in one of the `others`."""

    def way_to(path: str) -> list[str]:
        # Git on macOS reports names composed.
        return [*accumulate(unicodedata.normalize("NFC", path).split("/"), "{}/{}".format)]

    ways = [*map(way_to, others)]
    ends, passed = {way[-1] for way in ways}, {step for way in ways for step in way}
    return {path for path in paths if (way := way_to(path))[-1] in passed or not ends.isdisjoint(way)}
