"""The files of a repository at one moment, read the same way from a folder and from a commit."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from reconciler.core import limits
from reconciler.core.objects import digest, git_id
from reconciler.core.paths import is_inside
from reconciler.core.problems import Failure, Location, Problem, failure
from reconciler.core.state import Revision
from reconciler.source.charts import Chart, Wanted
from reconciler.source.login import Login

if TYPE_CHECKING:
    from reconciler.source.checkout import Checkout
    from reconciler.source.history import History

ROOTS = ("reconciler.yaml", "reconciler.yml", "reconciler.lock", "specs", "templates", "schemas")
_MOST_LINKS = 40
_NEVER_READ = (".git", ".DS_Store")

Kind = Literal["file", "folder"] | None


class GitSource(NamedTuple):
    url: str
    ref: str = ""
    login: Login | None = None


class Place(NamedTuple):
    """Something that an app reads."""

    path: str
    """From the project's top; or from that of the `origin`."""
    origin: GitSource | Wanted | str | None = None
    """Another repository, a chart, an artifact, or a folder of this machine."""
    within: tuple[str, ...] | None = None
    """The folders to which its links may lead. None: anywhere in the repository."""
    read: Literal["folder", "all", "file", "kind", "names", "paths", "signature"] | Wanted = "folder"
    """`all` has a folder's hidden files too, and `names` no contents. A chart is looked for in the folder.

    The `signature` of another repository has a problem, or nothing.
    """


@dataclass(frozen=True)
class Folder:
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By their paths inside it. That of a file itself is empty."""
    revision: Revision | None = None
    """Of the other repository."""
    problems: tuple[Problem, ...] = ()
    kind: Kind = None
    chart: Chart | None = None

    @cached_property
    def id(self) -> str:
        """Of what it holds, at whichever revision. Each file counts by its id in git."""
        chart = self.chart and (self.chart.version, self.chart.digest)
        files = {name: git_id(content) for name, content in self.files.items()}
        return digest([files, self.kind, chart, [each.message for each in self.problems]])


@dataclass(frozen=True)
class Snapshot:
    files: Mapping[str, bytes]
    revision: Revision | None = None
    prefix: str = ""
    """Where the project lies inside its git repository."""
    history: "History | None" = field(default=None, compare=False, repr=False)
    """Answers for as long as the source is open."""
    checkout: "Checkout | None" = field(default=None, compare=False, repr=False)

    def folder(self, place: Place) -> Folder:
        if self.checkout is None:
            return Folder(problems=(Problem(f"there is no folder {place.path} in the source"),))
        return self.checkout.folder(place)

    def at(self, commit: str) -> "Snapshot":
        """The same project at another commit. Where there are signers, one of today's must have signed it."""
        if self.checkout is None:
            raise failure("the source has no history")
        return self.checkout.at(commit)

    def lost_trust(self) -> Problem | None:
        """Why it no longer counts as signed; or, once, why a commit that was read through it does not."""
        if not (self.checkout and self.revision):
            return None
        return self.checkout.source.distrust(self.revision.commit) or self.checkout.lost_trust()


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


def read_files(tree: Tree, prefix: str, place: Place | None = None) -> dict[str, bytes]:
    """Every file of the project under `prefix`, or of an app's `place`.

    What cannot be read is an error, never a gap.
    """
    reader, is_file = (
        _Reader(tree, hidden=bool(place and place.read == "all")),
        place and place.read == "file",
    )
    root = reader.find(prefix, place)
    if root is None or (root[1].type == "folder") == bool(is_file):
        raise failure(
            f"there is no {'file' if is_file else 'folder'} {place.path if place else prefix} in the source"
        )
    try:
        if is_file:
            reader.visit(*posixpath.split(root[0]), "", ())
        for name in () if is_file else reader.children(root[0]) if place else ROOTS:
            reader.visit(root[0], name, name, ())
    except Failure as error:
        reader.problems = list(error.problems)
    if reader.problems:
        unreadable = Unreadable(*reader.problems)
        unreadable.files = reader.files
        raise unreadable
    return reader.files


def kind_at(tree: Tree, prefix: str, place: Place) -> Kind:
    found = _Reader(tree).find(prefix, place)
    return found and ("folder" if found[1].type == "folder" else "file")


def names_at(tree: Tree, prefix: str, place: Place) -> list[str]:
    reader = _Reader(tree)
    if not (found := reader.find(prefix, place)) or found[1].type != "folder":
        raise failure(f"there is no folder {place.origin or place.path}, which is named as a mirror")
    return reader.children(found[0])


def paths_at(tree: Tree, prefix: str, place: Place) -> list[str]:
    """All files below a folder as git lists them: hidden ones too, and links not followed.

    A submodule ends in a slash.
    """
    found = _Reader(tree).find(prefix, place)
    paths, pending = [], [(found[0], "")] if found and found[1].type == "folder" else []
    while pending:
        folder, shown = pending.pop()
        for name in tree.names(folder):
            if name in _NEVER_READ or not (node := tree.node(path := posixpath.join(folder, name))):
                continue
            if node.type == "folder":
                pending.append((path, f"{shown}{name}/"))
            else:
                paths.append(shown + name + "/" * (node.type == "other"))
        if len(paths) + len(pending) > limits.FILES:
            raise failure(f"{place.path} has more than {limits.FILES:,} files")
    return sorted(paths)


class _Reader:
    def __init__(self, tree: Tree, *, hidden: bool = False) -> None:
        self.files: dict[str, bytes] = {}
        self.problems: list[Problem] = []
        self.within: list[str] | None = None
        self._tree, self._hidden = tree, hidden
        self._bytes = self._visited = 0

    def find(self, prefix: str, place: Place | None) -> tuple[str, Node] | None:
        root = self.follow("", prefix)
        if not (root and place):
            return root
        if place.within is not None:
            self.within = [posixpath.normpath(posixpath.join(root[0], each)) for each in place.within]
        return self.follow(root[0], place.path)

    def follow(self, folder: str, relative: str) -> tuple[str, Node] | None:
        """The real path of `relative` as seen from `folder`, and what is there."""
        path, steps, links = folder, relative.split("/"), 0
        node: Node | None = Node("folder")
        while steps and node:
            parent, step = path, steps.pop(0)
            if (step == ".." and not path) or step.casefold() == ".git":
                raise failure("the path leaves the repository", hint="copy the file in")
            if step not in ("", "."):
                path = path.rpartition("/")[0] if step == ".." else f"{path}/{step}" if path else step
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
        if links and self.within is not None and not any(is_inside(path, each) for each in self.within):
            raise failure("the link leaves what the app may read", hint="name its target in allow.sources")
        return (path, node) if node else None

    def children(self, folder: str) -> list[str]:
        return sorted(
            child
            for child in self._tree.names(folder)
            if not child.startswith(".") or (self._hidden and self._is_hidden_file(folder, child))
        )

    def _is_hidden_file(self, folder: str, name: str) -> bool:
        node = self._tree.node(posixpath.join(folder, name))
        return name not in _NEVER_READ and node is not None and node.type == "file"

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
            return path, self.children(path)
        if node.type != "file":
            raise failure("submodules and special files are not read", hint="commit the files themselves")
        if node.size > limits.FILE_BYTES:
            raise failure(f"the file is larger than {limits.FILE_BYTES // limits.MIB} MiB", hint="split it")
        self._bytes += node.size
        self.files[shown] = self._tree.read(path)
        return path, []
