"""What a translator of another tool's objects is given, and what it gives back."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from reconciler.apps.app import App, Contents
from reconciler.apps.clues import Clue
from reconciler.core.objects import Manifest, ObjectRef, digest, git_id
from reconciler.core.problems import Problem
from reconciler.core.wellknown import API_VERSION
from reconciler.plan.places import blanked, inside, scalars
from reconciler.spec.app import APP
from reconciler.spec.documents import Document
from reconciler.spec.settings import Ignore, Settings

_CARRIES = re.compile(
    r"\.(helm\.values[.\[]|substitute\.vars[.\[]|commonMetadata\.)|\]\.(patch|value|newTag|newName)$"
)


@dataclass(frozen=True, eq=False)
class Declaration(Document):
    """An App that a translator wrote. It stands where the object that it was made from does."""

    faults: tuple[Problem, ...] = ()
    """With any, the app does not load."""
    origin: Document | None = None
    sealed: tuple[Problem, ...] = ()
    """Why what is `hidden` in it is not the real thing."""


def declaration(name: str, spec: Manifest, origin: Document, faults: Iterable[Problem] = ()) -> Declaration:
    body = {"apiVersion": API_VERSION, "kind": APP, "metadata": {"name": name}, "spec": spec}
    place = origin.location, origin.text, origin.number, origin.prefix
    return Declaration(body, *place, app=origin.app, faults=tuple(faults), origin=origin)


def with_secrets_marked(child: Declaration, contents: Contents) -> Declaration:
    """A secret value stays one on its way from the parent's object into the child's values."""
    origin = child.origin
    if not (origin and origin.hidden):
        return child
    secret = {*map(str, scalars(origin.body, origin.hidden))}
    hidden = tuple(
        path for path, value in _leaves(child.body, "") if _CARRIES.search(path) and str(value) in secret
    )
    # Not by all of the parent's inputs, or each change to it would be one to the child.
    inputs = digest([origin.inputs.rpartition(".")[2], git_id(contents.files.get(origin.location.file, b""))])
    return replace(child, hidden=hidden, inputs=inputs, sealed=tuple(contents.sealed))


def _leaves(value: Any, shown: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield shown, value
    for path, key in inside(value, shown).items():
        yield from _leaves(value[key], path)


class Translated(NamedTuple):
    manifests: Sequence[Document]
    """What the app itself applies."""
    children: Sequence[Declaration] = ()
    warnings: Sequence[Problem] = ()
    ignore: Sequence[Ignore] = ()
    spared: Sequence[ObjectRef] = ()
    unrepaired: Sequence[ObjectRef] = ()


class Definition(NamedTuple):
    document: Document
    app: App
    """The one that gives it."""


class Files(Protocol):
    """A repository. Paths start at its top. What cannot be read raises Failure."""

    def read(self, path: str) -> bytes | None: ...

    def names(self, folder: str = ".") -> Sequence[str]:
        """The paths of all files in and below it, as git lists them. A submodule ends in a slash."""

    def commit(self) -> str:
        """Empty if it has none, as a plain folder."""


@dataclass(frozen=True)
class Around:
    """All that a translation may depend on beside the app's own objects."""

    path: str
    """Of the root, from the project's top."""
    top: str
    """From the project's top to the repository's, such as `.` or `..`."""
    prefix: str
    """The way back. Empty at the repository's top."""
    settings: Settings
    target: str | None
    is_ours: Callable[[str], bool]
    """Whether a URL is that of this repository."""
    branches: frozenset[str]
    """The names under which this repository's main branch goes."""
    files: Callable[[App, Manifest | None], Files]
    """Of the repository that an App's `git` or `oci` would name, or of this one, as read for that app."""
    templates: Callable[[str, Sequence[tuple[str, Sequence[int]]], Sequence[Manifest]], list[list[str]]]
    """Runs Go templates as Helm does: shared definitions, each text with the numbers of its data, the data.

    Raises TemplateError for a fault of a text, and Failure for any other.
    """
    definitions: Mapping[tuple[str, str], Mapping[tuple[str, str], Definition]] = field(default_factory=dict)
    """Of all apps, by group and kind and then by namespace and name."""

    def find(self, group: str, kind: str, namespace: str, name: str) -> Definition | None:
        return self.definitions.get((group, kind), {}).get((namespace, name))

    def every(self, group: str, kind: str) -> Iterable[Definition]:
        return self.definitions.get((group, kind), {}).values()


class Translator(Protocol):
    """Its functions are pure. A child's `faults` hold what is wrong with it; a Failure is the app's own."""

    clues: Sequence[Clue]
    """One of them fits the text of any app that has an object to translate or to find.

    A vital one counts only while a declaration has faults.
    """

    def defines(self, body: Manifest) -> bool:
        """Whether a translation, in any app, may want to find this object."""

    def root(self, around: Around, origin: Document) -> Declaration:
        """With an empty name. It is asked again once the root's own objects are known."""

    def bearing(self, app: App, around: Around) -> object:
        """As JSON, what `translate` goes by beside the App, where that has nothing which it `defines`."""

    def translate(self, app: App, around: Around) -> Translated:
        """Of `app.contents.manifests`, which `around` has too."""


def in_the_clear(document: Document) -> object:
    """What follows from secret values counts by the names of those."""
    return blanked(document.body, document.hidden, ""), document.inputs * bool(document.hidden)
