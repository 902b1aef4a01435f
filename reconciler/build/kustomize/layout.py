"""The copies that kustomize is given, and the way back from their names to the user's files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from reconciler.build.kustomize.reading import Node, Place
from reconciler.core import limits
from reconciler.core.problems import Location, failure
from reconciler.spec.documents import Document

NAME = re.compile(r"_copy\d+_")


@dataclass
class Copy:
    """A file, or the folder of a kustomization."""

    name: str
    source: Place | None
    location: Location | None
    documents: Sequence[Document] = ()
    """The objects that come from it, or what stands for their generators."""
    clues: list[tuple[str, Node]] = field(default_factory=list)
    """Patterns of kustomize's errors that would point at a part of it."""
    has_charts: bool = False
    loads: int = 1
    """How many kustomizations are loaded for it: a base is loaded anew for each way that leads to it."""


class Layout:
    """Folders side by side, each with a kustomization and its files, all under names of our own."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.copies: dict[str, Copy] = {}
        self._bytes = self._values = 0

    def add(self, source: Place | None, location: Location | None) -> Copy:
        if len(self.copies) >= limits.BUILD_FILES:
            raise failure(f"the kustomization takes in more than {limits.BUILD_FILES:,} files")
        copy = Copy(f"_copy{len(self.copies)}_", source, location)
        self.copies[copy.name] = copy
        return copy

    def write(self, folder: Copy, name: str, content: bytes) -> None:
        self._bytes += len(content)
        if self._bytes > limits.BUILD_BYTES:
            raise failure(f"the kustomization takes in more than {limits.BUILD_BYTES // limits.MIB} MiB")
        self.files[f"{folder.name}/{name}"] = content

    def count(self, documents: Sequence[Document]) -> None:
        self._values += sum(document.size for document in documents)
        if self._values > limits.VALUES:
            raise failure(f"the kustomization takes in more than {limits.VALUES:,} values")

    def named_in(self, text: str) -> list[Copy]:
        return [self.copies[name] for name in NAME.findall(text) if name in self.copies]
