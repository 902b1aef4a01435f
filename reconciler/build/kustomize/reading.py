"""The user's files, read so that every mistake has a line."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from reconciler.build.kustomize.fields import FILE_NAMES, KUSTOMIZATION
from reconciler.build.kustomize.remotes import Remote, is_url, shown
from reconciler.build.tree import Tree
from reconciler.core.objects import dig
from reconciler.core.problems import Failure, Location, did_you_mean, failure
from reconciler.spec.documents import Document, documents_in
from reconciler.spec.yaml_reader import Text, decode, read_documents


class Node(NamedTuple):
    """A value, and where it stands."""

    value: Any
    document: Document
    path: tuple[str | int, ...] = ()

    def error(self, message: str, hint: str = "") -> Failure:
        return Failure(self.document.problem(self.path, message, hint))

    def location(self) -> Location:
        return self.document.text.locate(self.document.number, self.document.prefix + self.path)

    def text(self) -> str:
        if not isinstance(self.value, str | None):
            raise self.error("must be text", "quote it")
        return self.value or ""

    def items(self) -> list["Node"]:
        if not isinstance(self.value, list | None):
            raise self.error("must be a list")
        return [Node(item, self.document, (*self.path, at)) for at, item in enumerate(self.value or ())]

    def fields(self, known: Iterable[str]) -> dict[str, "Node"]:
        """Those that are not null. kustomize ignores case, so the known ones get their proper spelling."""
        if not isinstance(self.value, dict | None):
            raise self.error("must be a map")
        proper = {name.casefold(): name for name in known}
        found: dict[str, Node] = {}
        for key, value in (self.value or {}).items():
            name, node = proper.get(key.casefold(), str(key)), Node(value, self.document, (*self.path, key))
            if name == "<<":
                # kustomize writes a plugin's settings out and reads them again, and this then merges.
                raise node.error("cannot be quoted")
            if name in found:
                raise node.error(f"{name} stands twice, in different case", "remove one")
            if value is not None:
                found[name] = node
        return found

    def inline(self) -> Text:
        """The YAML that this text holds."""
        return Text(self.document.text.file, self.text(), (self.location(),))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives its line to problems that have none."""
        try:
            yield
        except Failure as error:
            placed = (replace(each, location=each.location or self.location()) for each in error.problems)
            raise type(error)(*placed) from None


class Place(NamedTuple):
    """A file or a folder."""

    tree: Tree
    path: str
    remote: Remote | None = None
    loads_anywhere: bool = False
    """A kustomization here may name any file that the tree lets it read."""

    def __str__(self) -> str:
        return self.tree.name(self.path)

    @property
    def key(self) -> tuple[int, str]:
        return id(self.tree), self.path

    def join(self, reference: str) -> "Place":
        if is_url(reference):
            raise failure(f"{shown(reference)} is a URL, and only git repositories are fetched", hint=_COMMIT)
        if reference.startswith("/"):
            raise failure(f"{reference} is an absolute path", hint="write it as seen from the kustomization")
        if not reference or not reference.isprintable():
            raise failure("a path cannot be empty, or hold a control character")
        path = posixpath.normpath(posixpath.join(self.path, reference))
        if self.remote and path.split("/")[0] == "..":
            raise failure(f"{reference} lies outside the repository {shown(self.remote.url)}")
        return self._replace(path=path)

    def kind(self) -> str | None:
        return self.tree.kind(self.path)

    def file(self, reference: str) -> "Place":
        """A file that the kustomization in this folder may load."""
        file = self.join(reference)
        if (kind := file.kind()) != "file":
            raise failure(f"{file} is a folder, not a file" if kind else f"{file} does not exist")
        inside = file.path if self.path == "." else file.path.removeprefix(f"{self.path}/")
        if not self.loads_anywhere and (
            inside.startswith("../") or (self.path != "." and inside == file.path)
        ):
            hint = "move it there, or give its folder a kustomization and list that"
            raise failure(f"{file} is not in or below the kustomization's folder", hint=hint)
        return file

    def read(self) -> bytes:
        return self.tree.read(self.path)

    def text(self) -> Text:
        text = decode(str(self), self.read())
        return replace(text, written=text.content.replace("\r\n", "\n"))


_COMMIT = "commit the file, or name a repository's folder as https://host/org/repo//folder?ref=v1"


def read_kustomization(folder: Place) -> tuple[Place, Node, dict[str, Node]]:
    """Its file, the whole of it, and its fields."""
    files = [file for file in map(folder.join, FILE_NAMES) if file.kind() == "file"]
    if not files:
        raise failure(f"{folder} has no {FILE_NAMES[0]}" if folder.kind() else f"{folder} does not exist")
    if len(files) > 1:
        raise failure(f"{files[0]} is there too", Location(str(files[1])), "keep one kustomization file")
    documents = loosely(files[0].text())
    if not documents:
        raise failure("the kustomization is empty", Location(str(files[0])), "write resources: []")
    # kustomize reads no further than the first.
    whole = Node(documents[0].body, documents[0])
    fields = whole.fields(KUSTOMIZATION)
    for name, node in fields.items():
        if name == "helmChartInflationGenerator":
            raise node.error("is not supported", "use helmCharts")
        if name not in KUSTOMIZATION:
            raise node.error("a kustomization has no such field", did_you_mean(name, KUSTOMIZATION))
    return files[0], whole, fields


def loosely(text: Text) -> list[Document]:
    """As kustomize reads its own settings, where the last of two equal keys wins."""
    return documents_in(text, read_documents(text, last_wins=True))


def objects_in(text: Text) -> list[Document]:
    documents = documents_in(text, read_documents(text, literal_keys=True))
    return [checked(each) for each in documents if each.body != {}]


def checked(document: Document) -> Document:
    """kustomize would say the same without a line."""
    for path in (("kind",), ("metadata", "name")):
        if dig(document.body, *path) in (None, ""):
            raise Failure(document.problem(path, "is required by kustomize"))
    return document
