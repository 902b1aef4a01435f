"""The rest of the repository behind a snapshot: an app's folder is read when it is first asked for."""

import posixpath
import threading
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from reconciler.core import limits
from reconciler.core.problems import Failure, Problem, failure
from reconciler.source.artifact import ArtifactTree
from reconciler.source.charts import Wanted, chart_in_folder
from reconciler.source.commit import CommitTree, Walk
from reconciler.source.folder import FolderTree
from reconciler.source.snapshot import Folder, GitSource, Place, Snapshot, kind_at, names_at, paths_at

if TYPE_CHECKING:
    from reconciler.source.source import Source

_Tree = Walk | FolderTree | ArtifactTree


class _Read(NamedTuple):
    folder: Folder
    size: int = 0
    seen: tuple[str, ...] | None = None
    """All that it hangs on in its commit. None: only reading it again can tell whether it still holds."""

    def outlasts(self, changed: frozenset[str] | None) -> bool:
        return self.seen is not None and changed is not None and changed.isdisjoint(self.seen)


def _read_from(tree: _Tree, folder: Folder) -> _Read:
    return _Read(
        folder, sum(map(len, folder.files.values())), (*tree.seen,) if isinstance(tree, Walk) else None
    )


class Checkout:
    def __init__(
        self, source: "Source", tree: CommitTree | FolderTree, last: "Checkout | None" = None
    ) -> None:
        """A folder that is as it was in the `last` one is that very folder."""
        self.source, self._tree = source, tree
        self.commit_tree = tree if isinstance(tree, CommitTree) else None
        self.asked: dict[Place, Folder] = {}
        self._read: dict[Place, _Read] = {}
        self._inherited: dict[Place, _Read] = {}
        """Until they are read. Those of this repository have nothing `seen` unless they still hold."""
        self._root: _Read | None = None
        self._unpacked: dict[Wanted, ArtifactTree] = {}
        self._mirrors: dict[Hashable, tuple[Mapping[str, bool], tuple[str, ...]]] = {}
        self._bytes = 0
        self._locks: dict[object, threading.RLock] = {None: threading.RLock()}
        """By origin. Several targets may load one snapshot at once."""
        self._dated: tuple[int, list[str], Snapshot] | None = None
        self._vouched: set[tuple[Source, str]] = set()
        """The other commits that were read because they were signed."""
        if last:
            self._inherit(last)

    def _inherit(self, last: "Checkout") -> None:
        now, was = self.commit_tree, last.commit_tree
        changed = now.changed_since(was.commit) if now and was else None
        # What a whole load did not ask for is forgotten.
        self._inherited = last._read.copy() if last.asked else last._inherited | last._read
        if changed is None or changed:
            self._inherited |= {
                place: _Read(each.folder)
                for place, each in self._inherited.items()
                if not (each.outlasts(changed) or place.origin)
            }
        self._root = last._root if last._root and last._root.outlasts(changed) else None

    def files(self) -> Mapping[str, bytes]:
        """The project's own."""
        if self._root is None:
            tree = self._own_tree()
            self._root = _read_from(tree, Folder(tree.files(self.source.prefix)))
        return self._root.folder.files

    def _own_tree(self) -> _Tree:
        return Walk(self._tree) if isinstance(self._tree, CommitTree) else self._tree

    def at(self, commit: str) -> Snapshot:
        earlier = self.source.read_commit(commit)
        if earlier.checkout and earlier.revision:
            self._vouched.add((self.source, earlier.revision.commit))
            earlier.checkout._vouched = self._vouched
        return earlier

    def lost_trust(self) -> Problem | None:
        lost = {each: why for each in list(self._vouched) if (why := each[0].distrust(each[1]))}
        self._vouched -= lost.keys()
        return next(iter(lost.values()), None)

    def folder(self, place: Place) -> Folder:
        self.asked[place] = folder = self.read(place)
        return folder

    def read(self, place: Place) -> Folder:
        if not (read := self._read.get(place)):
            with self._locks.get(place.origin) or self._locks.setdefault(place.origin, threading.RLock()):
                if not (read := self._read.get(place)):
                    read = self._read[place] = self._tried(place, self._inherited.pop(place, None))
                    self._bytes += read.size
        return read.folder

    def _tried(self, place: Place, earlier: _Read | None) -> _Read:
        try:
            if self._bytes > limits.FOLDERS_BYTES:
                raise failure(f"the apps' folders hold more than {limits.FOLDERS_BYTES // limits.MIB} MiB")
            if earlier and earlier.seen is not None and not place.origin:
                return earlier
            read = self._open(place, earlier)
        except Failure as error:
            read = _Read(Folder(problems=error.problems))
        return read._replace(folder=earlier.folder) if earlier and earlier.folder == read.folder else read

    def with_revision(self, snapshot: Snapshot) -> Snapshot:
        """A working tree is dirty if anything that has been read of it so far differs from HEAD."""
        if isinstance(self._tree, CommitTree):
            return snapshot
        if not self._dated or self._dated[0] != len(self._read):
            with self._locks[None]:
                read, opened = len(self._read), self._tree.outermost_opened()
                known = self._dated[2] if self._dated and self._dated[1] == opened else None
                self._dated = read, opened, known or self.source.working_revision(snapshot, opened)
        dated = self._dated[2]
        return (
            snapshot
            if dated.revision == snapshot.revision
            else replace(snapshot, revision=dated.revision, history=dated.history)
        )

    def _open(self, place: Place, earlier: _Read | None) -> _Read:
        tree, prefix, revision, origin = self._own_tree(), self.source.prefix, None, place.origin
        chart = None
        if isinstance(origin, Wanted):
            chart = self.source.elsewhere.chart(origin)
            if chart.stale and self.source.terms.relocks:
                raise failure(
                    f"cannot ask for the newest {origin.name}: {chart.stale}",
                    hint="--offline locks what is cached",
                )
            if origin.layer is None:
                return _Read(Folder(chart=chart))
            tree = self._unpacked[origin] = self._unpacked.get(origin) or ArtifactTree(chart.files)
            prefix = ""
        elif isinstance(origin, GitSource):
            (commit, revision), prefix = self.source.elsewhere.repository(origin), ""
            if place.read == "signature":
                other = self.source.elsewhere.source(origin)
                other.check_tip(revision.commit)
                self._vouched.add((other, revision.commit))
                return _Read(Folder(revision=revision))
            if (
                earlier
                and (was := earlier.folder.revision)
                and earlier.outlasts(commit.changed_since(was.commit))
            ):
                return earlier._replace(folder=replace(earlier.folder, revision=revision))
            tree = Walk(commit)
        elif origin:
            tree, prefix = FolderTree(Path(origin)), ""
        if isinstance(place.read, Wanted):
            folder = _mirrored_chart(tree, prefix, place, place.read, self._mirror(tree, prefix, place))
        elif place.read == "kind":
            folder = Folder(revision=revision, kind=kind_at(tree, prefix, place), chart=chart)
        elif place.read == "names":
            folder = Folder(dict.fromkeys(names_at(tree, prefix, place), b""), revision)
        elif place.read == "paths":
            folder = Folder(dict.fromkeys(paths_at(tree, prefix, place), b""), revision)
        else:
            folder = Folder(tree.files(prefix, place), revision)
        return _read_from(tree, folder)

    def _mirror(self, tree: _Tree, prefix: str, place: Place) -> Mapping[str, bool]:
        """Listed once for all its charts, each of which hangs on that."""
        seen = tree.seen if isinstance(tree, Walk) else []
        if (key := (place.origin, place.path)) in self._mirrors:
            seen += self._mirrors[key][1]
        else:
            self._mirrors[key] = _entries(tree, prefix, place), (*seen,)
        return self._mirrors[key][0]


def _inside(place: Place, path: str) -> Place:
    return Place(posixpath.normpath(posixpath.join(place.path, path)), read="all")


def _entries(tree: _Tree, prefix: str, place: Place) -> dict[str, bool]:
    """Whether each is a folder."""
    return {
        name: kind_at(tree, prefix, _inside(place, name)) == "folder"
        for name in names_at(tree, prefix, place)
    }


def _mirrored_chart(
    tree: _Tree, prefix: str, place: Place, wanted: Wanted, entries: Mapping[str, bool]
) -> Folder:
    def read(path: str) -> bytes:
        return tree.files(prefix, _inside(place, path)._replace(read="file"))[""]

    def files(path: str) -> Mapping[str, bytes]:
        return tree.files(prefix, _inside(place, path))

    return Folder(chart=chart_in_folder(wanted, entries, read, files))
