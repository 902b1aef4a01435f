"""The files of a repository at one moment, read the same way from a folder and from a commit."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from reconciler.core import limits
from reconciler.core.problems import Failure, Location, Problem, failure
from reconciler.core.state import Revision

if TYPE_CHECKING:
    from reconciler.source.history import History

ROOTS = ("reconciler.yaml", "reconciler.yml", "specs", "templates", "schemas")
_MOST_LINKS = 40


@dataclass(frozen=True)
class Snapshot:
    files: Mapping[str, bytes]
    revision: Revision | None = None
    prefix: str = ""
    """Where the project lies inside its git repository."""
    history: "History | None" = field(default=None, compare=False, repr=False)
    """Answers for as long as the source is open."""


class Unreadable(Failure):
    """Some of the project's files cannot be read. `files` are those that could."""

    files: Mapping[str, bytes]


class Node(NamedTuple):
    type: Literal["file", "folder", "link", "other"]
    size: int = 0


class Tree(Protocol):
    """Paths are relative to the repository's top and never pass through a link."""

    def node(self, path: str) -> Node | None: ...
    def names(self, path: str) -> list[str]: ...
    def read(self, path: str) -> bytes: ...
    def link_target(self, path: str) -> str: ...


def read_files(tree: Tree, prefix: str) -> dict[str, bytes]:
    """Every file of the project under `prefix`. What cannot be read is an error, never a gap."""
    reader = _Reader(tree)
    root = reader.follow("", prefix)
    if root is None or root[1].type != "folder":
        raise failure(f"there is no folder {prefix} in the source")
    try:
        for name in ROOTS:
            reader.visit(root[0], name, name, ())
    except Failure as error:
        reader.problems = list(error.problems)
    if reader.problems:
        unreadable = Unreadable(*reader.problems)
        unreadable.files = reader.files
        raise unreadable
    return reader.files


class _Reader:
    def __init__(self, tree: Tree) -> None:
        self.files: dict[str, bytes] = {}
        self.problems: list[Problem] = []
        self._tree = tree
        self._bytes = self._visited = 0

    def follow(self, folder: str, relative: str) -> tuple[str, Node] | None:
        """The real path of `relative` as seen from `folder`, and what is there."""
        path, steps, links = folder, relative.split("/"), 0
        node: Node | None = Node("folder")
        while steps and node:
            parent = path
            path = posixpath.normpath(posixpath.join(path, steps.pop(0))).removesuffix("/.")
            path = "" if path == "." else path
            if path.split("/")[0] in ("..", ".git"):
                raise failure("the path leaves the repository", hint="copy the file in")
            node = self._tree.node(path)
            if node and node.type == "link":
                target, links = self._tree.link_target(path), links + 1
                if target.startswith("/") or links > _MOST_LINKS:
                    raise failure(
                        "the link leaves the repository or loops", hint="use a relative link inside it"
                    )
                path, steps = parent, target.split("/") + steps
        if node is None and links:
            raise failure("the link points at nothing")
        return (path, node) if node else None

    def visit(self, folder: str, name: str, shown: str, parents: tuple[str, ...]) -> None:
        self._visited += 1
        if self._visited > limits.FILES or self._bytes > limits.REPOSITORY_BYTES:
            size = f"{limits.FILES:,} files or {limits.REPOSITORY_BYTES // limits.MIB} MiB"
            raise failure(f"the project is larger than {size}", Location(shown), "split it into several")
        try:
            path, children = self._open(folder, name, shown, parents)
        except Failure as error:
            self.problems += [Problem(p.message, Location(shown), p.hint) for p in error.problems]
        except OSError as error:
            self.problems.append(Problem(f"cannot be read: {error.strerror}", Location(shown)))
        else:
            for child in children:
                self.visit(path, child, f"{shown}/{child}", (*parents, path))

    def _open(self, folder: str, name: str, shown: str, parents: tuple[str, ...]) -> tuple[str, list[str]]:
        found = self.follow(folder, name)
        if found is None:
            return "", []
        path, node = found
        if node.type == "folder":
            if path in parents or len(parents) > limits.NESTING:
                raise failure(f"the folder holds itself, or lies more than {limits.NESTING} deep")
            return path, sorted(child for child in self._tree.names(path) if not child.startswith("."))
        if node.type != "file":
            raise failure("submodules and special files are not read", hint="commit the files themselves")
        if node.size > limits.FILE_BYTES:
            raise failure(f"the file is larger than {limits.FILE_BYTES // limits.MIB} MiB", hint="split it")
        self._bytes += node.size
        self.files[shown] = self._tree.read(path)
        return path, []
