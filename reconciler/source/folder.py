"""A working tree."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from reconciler.source.snapshot import Node, Place, read_files

_CHUNK = 64 * 1024


class FolderTree:
    def __init__(self, top: Path, submodules: Collection[str] = ()) -> None:
        self._top, self._submodules = str(top), submodules
        self._opened: set[str] = set()

    def files(self, prefix: str, place: Place | None = None) -> dict[str, bytes]:
        return read_files(self, prefix, place)

    def outermost_opened(self) -> list[str]:
        """Paths that cover everything read so far, wherever links have led."""
        return sorted(path for path in self._opened if path.rpartition("/")[0] not in self._opened)

    def node(self, path: str) -> Node | None:
        try:
            status = os.lstat(f"{self._top}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISREG(status.st_mode):
            return Node("file", status.st_size)
        if stat.S_ISDIR(status.st_mode):
            # A submodule that is not checked out would read as if its files had been removed.
            return Node("other" if path in self._submodules and not self.names(path) else "folder")
        return Node("link" if stat.S_ISLNK(status.st_mode) else "other")

    def names(self, path: str) -> list[str]:
        return os.listdir(self._open(path))  # noqa: PTH208

    def read(self, path: str) -> bytes:
        # A file object would make twice as many system calls.
        file = os.open(self._open(path), os.O_RDONLY)
        try:
            parts = []
            while part := os.read(file, _CHUNK):
                parts.append(part)
            return b"".join(parts)
        finally:
            os.close(file)

    def link_target(self, path: str) -> str:
        return Path(self._open(path)).readlink().as_posix()

    def _open(self, path: str) -> str:
        """As text, since making a Path takes longer than reading a small file."""
        self._opened.add(path)
        return f"{self._top}/{path}"
