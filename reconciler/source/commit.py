"""The files of a commit."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile

from reconciler.core.limits import MIB
from reconciler.core.problems import Failure, failure
from reconciler.source.repository import FOLDER, Entry, Repository
from reconciler.source.snapshot import Node, Place, Unreadable, read_files

_LONGEST_LINK = 4096
_READS_ALONE = 4
_FILE_AHEAD, _STEP_AHEAD, _MOST_AHEAD = MIB // 4, 4 * MIB, 32 * MIB
_NODE_TYPES = {FOLDER: Node("folder"), "120000": Node("link"), "160000": Node("other")}


class CommitTree:
    def __init__(self, repository: Repository, commit: str) -> None:
        self.commit, self.repository = commit, repository
        self.nodes = {"": (Node("folder"), b"")}
        self.children: dict[str, list[str]] = {}
        self._links: dict[str, bytes] = {}
        self._is_sound = True
        """Each path is listed once, inside a folder, and the repository has its contents."""
        self._changes: dict[str, frozenset[str]] = {commit: frozenset()}
        self._blobs: dict[bytes, bytes] = {}
        self._ahead: dict[bytes, bytes] = {}
        """Blobs that nobody has asked for yet."""
        self._reads = 0

    @staticmethod
    def of(repository: Repository, commit: str, last: "CommitTree | None" = None) -> "CommitTree":
        """From a `last` one of that repository, only what differs is listed."""
        if last and last.commit == commit:
            return last
        # After a force-push, git may have dropped the last commit.
        with suppress(Failure):
            if last and last._is_sound and (tree := last._moved_to(commit))._is_sound:
                return tree
        tree = CommitTree(repository, commit)
        tree._add(repository.entries(commit))
        return tree

    def _moved_to(self, commit: str) -> "CommitTree":
        gone, come = self.repository.difference(self.commit, commit)
        tree = CommitTree(self.repository, commit)
        tree.nodes, tree.children = self.nodes.copy(), self.children.copy()
        tree._links, tree._blobs = self._links.copy(), self._blobs.copy()
        paths = gone | {path for path, *_ in come}
        folders = {path.rpartition("/")[0] for path in paths}
        for folder in folders:
            start = f"{folder}/" if folder else ""
            tree.children[folder] = [
                name for name in self.children.get(folder, ()) if start + name not in gone
            ]
        for path in gone:
            tree._blobs.pop(tree.nodes.pop(path)[1], None)
            tree._links.pop(path, None)
            tree.children.pop(path, None)
        tree._add(come)
        tree._changes[self.commit] = frozenset((*paths, *map(_listing, folders)))
        return tree

    def _add(self, entries: Iterable[Entry]) -> None:
        nodes, children = self.nodes, self.children
        for path, mode, blob, size in entries:
            node = _NODE_TYPES.get(mode) or Node("file", size or 0)
            folder, _, name = path.rpartition("/")
            if path in nodes or folder not in nodes or (size is None and node.type in ("file", "link")):
                self._is_sound = False
            nodes[path] = node, blob
            children.setdefault(folder, []).append(name)
            if node.type == "link" and size is not None and size <= _LONGEST_LINK:
                self._links[path] = blob

    def changed_since(self, commit: str) -> frozenset[str] | None:
        """In the terms of `Walk.seen`. None if that is not known."""
        return self._changes.get(commit)

    def contents(self, ids: Mapping[str, bytes]) -> dict[str, bytes]:
        blobs, missing = self._blobs, {}
        for path, blob in ids.items():
            if (content := self._ahead.pop(blob, None)) is not None:
                blobs[blob] = content
            elif blob not in blobs:
                missing[path] = blob
        if missing:
            # Who asks for many places would start a process for each, so what follows is read along.
            self._reads += 1
            ahead = self._following(missing) if self._reads > _READS_ALONE else {}
            found = self.repository.contents(missing | ahead)
            blobs |= {blob: found[path] for path, blob in missing.items()}
            self._ahead |= {blob: found[key] for key, blob in ahead.items()}
        return {path: blobs[blob] for path, blob in ids.items()}

    def _following(self, missing: Mapping[str, bytes]) -> dict[str, bytes]:
        """By keys that no path can be."""
        room = min(_STEP_AHEAD, _MOST_AHEAD - sum(map(len, [*self._ahead.values()])))
        found, asked = {}, {*missing.values()}
        for node, blob in dropwhile(lambda each: each[1] not in asked, self.nodes.values()):
            if 0 < node.size <= _FILE_AHEAD and not (
                blob in self._blobs or blob in self._ahead or blob in asked
            ):
                if (room := room - node.size) < 0:
                    break
                asked.add(blob)
                found[f"/{blob.decode()}"] = blob
        return found

    def link_target(self, path: str) -> str:
        if path not in self._links:
            raise failure("the link points at nothing")
        return os.fsdecode(self._targets[path])

    @cached_property
    def _targets(self) -> dict[str, bytes]:
        return self.contents(self._links)


class Walk:
    """One reading of a commit. It gives the same in any commit where nothing that it has `seen` differs."""

    def __init__(self, tree: CommitTree) -> None:
        self.seen: list[str] = []
        """The paths that it looked at, found or not; and with a slash, the folders that it listed."""
        self._tree = tree

    def files(self, prefix: str, place: Place | None = None) -> dict[str, bytes]:
        """The walk gives ids, so that one process reads all the blobs, and only those within the limits."""
        try:
            return self._tree.contents(read_files(self, prefix, place))
        except Unreadable as error:
            # Not through the tree, which would keep what counts toward no limit.
            error.files = self._tree.repository.contents(error.files)
            raise

    def node(self, path: str) -> Node | None:
        self.seen.append(path)
        found = self._tree.nodes.get(path)
        return found[0] if found else None

    def names(self, path: str) -> list[str]:
        self.seen.append(_listing(path))
        return self._tree.children.get(path, [])

    def read(self, path: str) -> bytes:
        return self._tree.nodes[path][1]

    def link_target(self, path: str) -> str:
        return self._tree.link_target(path)


def _listing(folder: str) -> str:
    return f"{folder}/"
