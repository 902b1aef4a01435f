"""One app's files as specs, manifests and declarations of apps, with every mistake found at once."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from reconciler.apps.app import Contents
from reconciler.apps.renderings import EVERYTHING
from reconciler.build import sops
from reconciler.build.renderer import Exhausted, Renderer, Scope
from reconciler.core import limits, wellknown
from reconciler.core.memo import Memo
from reconciler.core.objects import ObjectRef, annotations_of, dig, group_of, labels_of
from reconciler.core.paths import is_inside
from reconciler.core.problems import Failure, Location, Problem, did_you_mean, failure, raise_any
from reconciler.core.state import KeptSpec
from reconciler.engine.reading import file_name
from reconciler.engine.sources import MARKERS, is_marker
from reconciler.kinds import PACKAGE_OF, kind_named
from reconciler.kinds.base import Spec
from reconciler.plan.places import unquoted
from reconciler.spec.app import APP
from reconciler.spec.builtin_kinds import GROUP_OF, ROLLING
from reconciler.spec.checks import check_dns_name, check_document
from reconciler.spec.documents import Document, documents_in
from reconciler.spec.model import describe, parse
from reconciler.spec.settings import Settings
from reconciler.spec.yaml_reader import Text, decode, read_documents

_DOCUMENT_FILE = re.compile(r".*\.(?:ya?ml|json)(?:\.j2|\.jinja2?)?", re.IGNORECASE | re.DOTALL)
_FOLDED_MARKERS = frozenset(map(str.casefold, MARKERS))
_MOST_PROBLEMS = 1000
_ENVELOPE = ("apiVersion", "kind", "metadata", "spec")
_METADATA = ("name", "namespace", "labels", "annotations")


def is_spec(document: Document) -> bool:
    return group_of(document.body["apiVersion"]) in (
        wellknown.API_GROUP,
        group_of(wellknown.APPS_API_VERSION),
    )


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except Failure as error:
        problems += error.problems


def variables(settings: Settings, target: str | None, spec: Spec[Any] | None = None) -> dict[str, Any]:
    own = {"spec": spec.document.body.get("spec") or {}, "metadata": spec.metadata} if spec else {}
    return {"vars": settings.vars, "target": target, **own}


def emitted_by(renderer: Renderer, spec: Spec[Any], inputs: Mapping[str, Any]) -> list[Document]:
    """What a spec's template gives, each document placed at the spec and marked as it is."""
    try:
        documents = renderer.render_kind(spec.kind, inputs)
    except Exhausted:
        raise
    except Failure as error:
        place = spec.document.location
        raise Failure(
            *(
                Problem(f"{spec.key}: {replace(p, hint='')}", place, p.hint, p.transient, spec.document.app)
                for p in error.problems
            )
        ) from None
    owners, hidden = (*spec.document.owners, spec.key), EVERYTHING * bool(spec.document.hidden)
    documents = [
        replace(
            each,
            location=spec.document.location,
            owners=owners,
            app=spec.document.app,
            hidden=hidden,
            inputs=spec.document.inputs,
        )
        for each in documents
    ]
    raise_any(problem for each in documents for problem in check_document(each))
    return [replace(each, body=_inherit(spec, each)) for each in documents]


def _inherit(spec: Spec[Any], document: Document) -> Any:
    """A built-in kind passes on all labels and annotations; a user's own, only those that instruct us."""
    body, parent, builtin = document.body, spec.document.body, spec.kind in PACKAGE_OF
    rolls = is_spec(document) or ObjectRef.of(body).group_kind in ROLLING
    annotations = {
        key: value
        for key, value in annotations_of(parent).items()
        if (builtin or key in wellknown.USER_ANNOTATIONS) and (rolls or key != wellknown.RESTART_ON)
    }
    own = annotations_of(body)
    lists = (wellknown.DEPENDS_ON, wellknown.RESTART_ON)
    joined = {
        key: f"{annotations[key]}, {own[key]}" for key in lists if annotations.get(key) and own.get(key)
    }
    inherited = {
        "namespace": body["metadata"].get("namespace") or spec.namespace,
        "labels": {**(labels_of(parent) if builtin else {}), **labels_of(body)},
        "annotations": {**annotations, **own, **joined},
    }
    return body | {"metadata": body["metadata"] | {key: value for key, value in inherited.items() if value}}


@dataclass
class FolderLoader:
    app: str
    folder: str
    """As its files' names begin."""
    files: Mapping[str, bytes]
    settings: Settings
    target: str | None
    renderer: Renderer
    memo: Memo
    scope: Scope | None = None
    url: str = ""
    """Of the repository that it lies in, if that is another."""
    opened: Callable[[str], Contents] | None = None
    """Gives an encrypted file's documents, not checked yet, as `manifests`."""
    _found: Contents = field(default_factory=Contents)
    _count: int = 0
    _values: int = 0
    _copied: int = 0
    _keys: dict[str, Document] = field(default_factory=dict)

    def load(self, claimed: Collection[str] = (), *, templates: bool = True) -> Contents:
        """Leaves out the folders of the apps that it declares, and those that others have `claimed`."""
        names = sorted(
            filter(_DOCUMENT_FILE.fullmatch, self.files), key=lambda file: (not self._is_top(file), file)
        )
        included = {*self.settings.included(file for file in names if file.startswith("specs/"))}
        whole, by_file, claimed, mistakes = Contents(), {}, {*claimed}, 0
        for file in names:
            if (file.startswith("specs/") and file not in included) or (
                claimed and not claimed.isdisjoint(_folders_above(file))
            ):
                continue
            by_file[file] = self._found = Contents()
            self._keys = {}
            try:
                self._add_file(file, templates)
            except (_TooMuch, Exhausted) as error:
                whole.problems += error.problems
                break
            except Failure as error:
                self._found.problems += error.problems
            if self._is_top(file):
                # No deeper file can take this one away, so what it gives away need not be read.
                claimed |= self._folders(self._found) - {self.folder}
            if (mistakes := mistakes + len(self._found.problems)) > _MOST_PROBLEMS:
                break
        own = self._own_files(by_file, whole.problems)
        self._keys = {}
        for each in map(by_file.__getitem__, sorted(own)):
            whole.manifests += each.manifests
            whole.specs += each.specs
            whole.children += each.children
            whole.problems += each.problems
            whole.sealed += each.sealed
            whole.is_partial |= each.is_partial
        for key, document in (
            *((spec.key, spec.document) for spec in whole.specs),
            *((f"{APP}/{each.body['metadata']['name']}", each) for each in whole.children),
        ):
            with collecting(whole.problems):
                self._check_unique(key, document)
        if mistakes > _MOST_PROBLEMS:
            whole.problems[_MOST_PROBLEMS:] = [Problem("there are too many mistakes to list them all")]
        whole.specs.sort(key=lambda spec: spec.key)
        given = claimed | self._folders(whole)
        whole.files = (
            {
                file: text
                for file, text in self.files.items()
                if file in own or given.isdisjoint(_folders_above(file))
            }
            if given
            else self.files
        )
        return whole

    def load_built(self, documents: Sequence[Document]) -> Contents:
        with collecting(self._found.problems):
            self._add(*_checked(documents))
        for each in self._found.children:
            with collecting(self._found.problems):
                self._check_unique(f"{APP}/{each.body['metadata']['name']}", each)
        self._found.specs.sort(key=lambda spec: spec.key)
        return self._found

    def _is_top(self, file: str) -> bool:
        return (posixpath.dirname(file) or ".") == self.folder

    def _folders(self, contents: Contents) -> set[str]:
        """Also where the rest of a declaration is wrong, or the app's files would pass for its parent's."""
        places = (
            (dig(spec, "git", "url") or dig(spec, "oci", "url", default=""), dig(spec, "path"))
            for spec in (dig(each.body, "spec") for each in contents.children)
        )
        named = (("", path) for each in contents.children for path in _named_paths(each))
        return {
            file_name(self.url, path)
            for url, path in (*places, *named)
            if url == self.url and isinstance(path, str)
        }

    def _own_files(self, by_file: Mapping[str, Contents], problems: list[Problem]) -> set[str]:
        """A declaration counts only in a file that no other declaration which counts has given away."""
        declarers: dict[str, list[str]] = {}
        for file, each in by_file.items():
            for folder in self._folders(each) if each.children else ():
                if is_inside(folder, self.folder) and (folder != self.folder or self._is_top(file)):
                    declarers.setdefault(folder, []).append(file)
        if not declarers:
            return set(by_file)
        left = {
            file: {other for folder in _folders_above(file) for other in declarers.get(folder, ())} - {file}
            for file in by_file
        }
        own: set[str] = set()
        while free := {file for file, claims in left.items() if left.keys().isdisjoint(claims)}:
            own |= free
            left = {
                file: claims for file, claims in left.items() if file not in free and claims.isdisjoint(free)
            }
        message = "this app's folder holds the declaration of an app whose folder holds this one"
        problems += (
            Problem(message, by_file[file].children[0].location, "move one")
            for file in left
            if by_file[file].children
        )
        return own

    def _add_file(self, file: str, templates: bool) -> None:
        content = self.files[file]
        if file.lower().endswith((".jinja", ".jinja2")):
            raise failure("a template is not read under this name", Location(file), "end it in .j2")
        if posixpath.basename(file).casefold() in _FOLDED_MARKERS and is_marker(file, content):
            hint = "declare an App with its folder as `path`, or exclude it"
            raise failure(
                "a chart or a kustomization is built only at the top of an app's folder",
                Location(file),
                did_you_mean(posixpath.basename(file), MARKERS) if self._is_top(file) else hint,
            )
        if self.opened and sops.is_encrypted(file, content):
            opened = self.opened(file)
            self._found.sealed, self._found.is_partial = opened.sealed, opened.is_partial
            self._add(*_checked(opened.manifests))
        elif not file.lower().endswith(".j2"):
            self._add(*self.memo.get((file, content), partial(_read_plain, file, content)))
        elif templates:
            self._add(
                *_checked(self.renderer.render_file(file, variables(self.settings, self.target), self.scope))
            )

    def _add(self, documents: Iterable[Document], problems: Iterable[Problem] = ()) -> None:
        self._found.problems += problems
        for document in documents:
            self._count_in(document)
            try:
                self._add_document(document if document.app == self.app else replace(document, app=self.app))
            except Failure as error:
                if isinstance(error, _TooMuch | Exhausted):
                    raise
                self._found.problems += error.problems

    def _count_in(self, document: Document) -> None:
        self._count += 1
        self._values += document.size
        self._copied += document.copied
        if self._count > limits.OBJECTS:
            excess = f"{limits.OBJECTS:,} documents"
        elif self._copied > limits.VALUES:
            excess = f"{limits.VALUES:,} values that come from aliases"
        elif self._values > limits.VALUES + limits.VALUES_FOR_A_DOCUMENT * self._count:
            excess = f"{limits.VALUES:,} values, plus {limits.VALUES_FOR_A_DOCUMENT} for each document"
        else:
            return
        raise _TooMuch(Problem(f"the project has more than {excess}", document.location, "split it"))

    def _add_document(self, document: Document) -> None:
        kind, version = document.body["kind"], document.body["apiVersion"]
        if not is_spec(document):
            self._found.manifests.append(_as_manifest(document))
        elif document.hidden and (kind == APP or kind in PACKAGE_OF):
            hint = "put the secret part in a Secret, or in an encrypted values file"
            raise Failure(
                document.problem(
                    (), f"a {kind} cannot hold secret values, as specs are stored and shown", hint
                )
            )
        elif kind == APP and (version == wellknown.APPS_API_VERSION or not self.renderer.own_template(kind)):
            raise_any(_envelope_faults(document, (wellknown.API_VERSION, wellknown.APPS_API_VERSION)))
            self._found.children.append(document)
        else:
            self._add_spec(document)

    def _add_spec(self, document: Document) -> None:
        namespace = self.settings.namespace
        if document.body["kind"] not in PACKAGE_OF:
            self._check_own_kind(document)
        spec = self.memo.get((document, namespace), partial(as_spec, document, namespace))
        if len(document.owners) >= limits.KIND_DEPTH:
            message = (
                f"kinds emit kinds more than {limits.KIND_DEPTH} deep: {' → '.join(document.owners[:3])} → …"
            )
            raise _TooMuch(Problem(message, document.location, "a template emits its own kind without end"))
        self._check_unique(spec.key, document)
        self._found.specs.append(spec)
        if spec.kind not in PACKAGE_OF:
            defaulted = self.renderer.check_schema(spec.kind, document)
            self._add(
                emitted_by(
                    self.renderer, spec, variables(self.settings, self.target, spec) | {"spec": defaulted}
                )
            )

    def _check_unique(self, key: str, document: Document) -> None:
        if (first := self._keys.setdefault(key.casefold(), document)) is not document:
            raise failure(f"{key} is declared twice: here and at {first.location}", document.location)

    def _check_own_kind(self, document: Document) -> None:
        kind, files = document.body["kind"], self.renderer.files
        if kind.casefold() in map(str.casefold, PACKAGE_OF) or not self.renderer.own_template(kind):
            own = (
                name.removeprefix("templates/").partition(".")[0]
                for name in files
                if name.startswith("templates/")
            )
            hint = did_you_mean(
                kind, [*own, *PACKAGE_OF, APP], f"a kind of your own needs templates/{kind.lower()}.yaml.j2"
            )
            if kind in GROUP_OF:
                hint = f"Kubernetes' own has an apiVersion such as {f'{GROUP_OF[kind]}/v1'.removeprefix('/')}"
            raise Failure(document.problem(("kind",), f"there is no kind {kind}", hint))


class _TooMuch(Failure):
    """Ends the whole load, however deep its kinds have gone."""


def _read_plain(file: str, content: bytes) -> tuple[list[Document], list[Problem]]:
    text = decode(file, content)
    return _checked(documents_in(text, read_documents(text)))


def _checked(documents: Sequence[Document]) -> tuple[list[Document], list[Problem]]:
    verdicts = [(document, check_document(document)) for document in documents]
    return [each for each, found in verdicts if not found], [
        replace(problem, message=unquoted(problem.message, each.body, each.hidden))
        for each, found in verdicts
        for problem in found
    ]


def _as_manifest(document: Document) -> Document:
    group = group_of(document.body["apiVersion"])
    if document.body["kind"] in PACKAGE_OF and ("." not in group or group.startswith("reconcil")):
        raise Failure(document.problem(("apiVersion",), f"must be {wellknown.API_VERSION} for this kind"))
    return document


def _named_paths(declaration: Document) -> Iterator[object]:
    for path in (("helm", "valuesFiles"), ("kustomize", "components"), ("kustomize", "patches")):
        named = dig(declaration.body, "spec", *path)
        yield from (dig(each, "path", default=each) for each in (named if isinstance(named, list) else ()))


def _folders_above(file: str) -> tuple[str, ...]:
    """And the file itself, since an app may name one."""
    return file, *_with_parents(posixpath.dirname(file))


@lru_cache(maxsize=256)
def _with_parents(folder: str) -> tuple[str, ...]:
    return _folders_above(folder) if folder else ()


def _envelope_faults(
    document: Document, versions: tuple[str, ...] = (wellknown.API_VERSION,)
) -> list[Problem]:
    body, metadata = document.body, document.body["metadata"]
    problems = [
        document.problem((*path, key), "unknown field", did_you_mean(key, known, "it may belong under spec"))
        for path, written, known in (((), body, _ENVELOPE), (("metadata",), metadata, _METADATA))
        for key in written
        if key not in known
    ]
    if body["apiVersion"] not in versions:
        problems.append(document.problem(("apiVersion",), f"must be {wellknown.API_VERSION}"))
    return problems + check_dns_name(document)


def is_document_file(file: str) -> bool:
    return bool(_DOCUMENT_FILE.fullmatch(file))


def stored_spec(key: str, kept: KeptSpec, owners: tuple[str, ...] = ()) -> Spec[Any]:
    location = Location.parse(kept.source) or Location(kept.source)
    document = Document(kept.body, location, Text(location.file, "{}"), 0, owners=owners, app=kept.app)
    return as_spec(document, key.split("/")[1])


def as_spec(document: Document, default_namespace: str) -> Spec[Any]:
    body, problems = document.body, _envelope_faults(document)
    kind, metadata = kind_named(body["kind"]) if body["kind"] in PACKAGE_OF else None, body["metadata"]
    parsed = None
    if not isinstance(dig(body, "spec", default={}), dict):
        problems.append(document.problem(("spec",), f"must be a map, not {describe(body['spec'])}"))
    elif kind:
        with collecting(problems):
            parsed = parse(kind.models[body["kind"]], document, ("spec",))
    raise_any(problems)
    cluster_wide = kind and body["kind"] in kind.cluster_wide
    namespace = "" if cluster_wide else metadata.get("namespace") or default_namespace
    return Spec(body["kind"], namespace, metadata["name"], parsed, document)
