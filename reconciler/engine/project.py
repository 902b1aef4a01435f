"""A snapshot's files as settings, specs and manifests, with every mistake found at once."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reconciler.build.renderer import Exhausted, Renderer
from reconciler.core import limits, wellknown
from reconciler.core.memo import Memo
from reconciler.core.names import is_dns_subdomain
from reconciler.core.objects import ObjectRef, annotations_of, dig, group_of, labels_of
from reconciler.core.problems import Failure, Location, Problem, did_you_mean, failure, raise_any
from reconciler.core.state import Identity
from reconciler.kinds import PACKAGE_OF, kind_named
from reconciler.kinds.base import Context, Kind, Spec
from reconciler.source.snapshot import Snapshot
from reconciler.spec.builtin_kinds import GROUP_OF, ROLLING
from reconciler.spec.checks import check_document
from reconciler.spec.documents import Document, documents_in
from reconciler.spec.model import describe, parse
from reconciler.spec.settings import SETTINGS_FILE, Settings, read_settings
from reconciler.spec.yaml_reader import decode, read_documents

_DOCUMENT_FILE = re.compile(r"specs/.*\.(?:ya?ml|json)(?:\.j2|\.jinja2?)?", re.IGNORECASE | re.DOTALL)
_MOST_PROBLEMS = 1000
_ENVELOPE = ("apiVersion", "kind", "metadata", "spec")
_METADATA = ("name", "namespace", "labels", "annotations")


@dataclass(eq=False)
class Project:
    snapshot: Snapshot
    settings: Settings
    target: str | None
    renderer: Renderer
    manifests: list[Document] = field(default_factory=list)
    specs: list[Spec[Any]] = field(default_factory=list)
    """Those of users' own kinds have no body, and are expanded already."""
    renders: Memo = field(default_factory=Memo)

    @property
    def is_empty(self) -> bool:
        return not self.manifests and not any(spec.kind in PACKAGE_OF for spec in self.specs)

    @property
    def identity(self) -> Identity:
        """Raises unless the settings say which inventory a cluster command is about."""
        settings = self.settings
        if settings.name is None:
            hint = "add `name: my-project`; `reconciler init` writes a starter"
            raise failure("`name` is needed to reach a cluster", Location(SETTINGS_FILE), hint)
        if settings.targets and self.target is None:
            raise failure("this project has targets", hint=f"pass --target {' or '.join(settings.targets)}")
        return Identity(settings.name, self.target, settings.state_namespace)

    @property
    def former(self) -> Identity | None:
        """What `movedFrom` names."""
        moved, own = self.settings.moved_from, self.identity
        if moved is None:
            return None
        target = own.target if moved.target is None else moved.target or None
        former = Identity(moved.name or own.name, target, moved.state_namespace or own.state_namespace)
        return former if former != own else None

    def kinds(
        self, applysets: Sequence[str] = (), may_release: bool = True
    ) -> Iterator[tuple[Kind, list[Spec[Any]]]]:
        settings = self.settings
        identity = Identity(settings.name or "", self.target, settings.state_namespace)
        context = Context(identity, settings.image, settings.prune, applysets, may_release)
        used = {spec.kind for spec in self.specs}
        for kind in dict.fromkeys(kind_named(name) for name in PACKAGE_OF if name in used):
            yield kind(context), [spec for spec in self.specs if spec.kind in kind.models]

    def variables(self, spec: Spec[Any] | None = None) -> dict[str, Any]:
        own = {"spec": spec.document.body.get("spec") or {}, "metadata": spec.metadata} if spec else {}
        return {"vars": self.settings.vars, "target": self.target, **own}


def load_settings(snapshot: Snapshot, target: str | None) -> Project:
    """The project without its documents."""
    return Project(
        snapshot, read_settings(snapshot.files).for_target(target), target, Renderer(snapshot.files)
    )


def load(
    snapshot: Snapshot, target: str | None, memo: Memo | None = None, previous: Project | None = None
) -> Project:
    project, problems = load_leniently(snapshot, target, memo)
    raise_any(problems)
    if previous and _renders_alike(previous, project):
        project.renders = previous.renders
    return project


def load_leniently(
    snapshot: Snapshot, target: str | None, memo: Memo | None = None
) -> tuple[Project, list[Problem]]:
    """What could be loaded, and what is wrong with the rest. With a `memo`, unchanged files cost nothing."""
    problems: list[Problem] = []
    try:
        project = load_settings(snapshot, target)
    except Failure as error:
        project = Project(snapshot, Settings.model_validate({}), target, Renderer(snapshot.files))
        problems += error.problems
    loader = _Loader(project, memo or Memo(), problems)
    try:
        loader.load(templates=not problems)
    finally:
        project.renderer.rest()
    return project, problems


def _renders_alike(first: Project, second: Project) -> bool:
    """An override may include any file, so only built-in templates are known to give the same again."""
    overridden = any(
        project.renderer.own_template(kind) for kind in PACKAGE_OF for project in (first, second)
    )
    return not overridden and first.snapshot.files.get(SETTINGS_FILE) == second.snapshot.files.get(
        SETTINGS_FILE
    )


def is_spec(document: Document) -> bool:
    return group_of(document.body["apiVersion"]) == wellknown.API_GROUP


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except Failure as error:
        problems += error.problems


def emitted_by(project: Project, spec: Spec[Any], inputs: Mapping[str, Any]) -> list[Document]:
    """What a spec's template gives, each document placed at the spec and marked as it is."""
    try:
        documents = project.renderer.render_kind(spec.kind, project.variables(spec) | dict(inputs))
    except Exhausted:
        raise
    except Failure as error:
        place = spec.document.location
        raise Failure(
            *(Problem(f"{spec.key}: {replace(p, hint='')}", place, p.hint) for p in error.problems)
        ) from None
    owners = (*spec.document.owners, spec.key)
    documents = [replace(each, location=spec.document.location, owners=owners) for each in documents]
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


class _Loader:
    def __init__(self, project: Project, memo: Memo, problems: list[Problem]) -> None:
        self._project, self._memo, self._problems = project, memo, problems
        self._specs: dict[str, Spec[Any]] = {}
        self._values = 0

    def load(self, *, templates: bool) -> None:
        project, files = self._project, self._project.snapshot.files
        self._memo.turn()
        if "specs" in files:
            self._problems.append(Problem("must be a folder", Location("specs")))
        for file in project.settings.included(sorted(filter(_DOCUMENT_FILE.fullmatch, files))):
            try:
                self._add_file(file, templates)
            except Failure as error:
                self._problems += error.problems
                if isinstance(error, _TooMuch | Exhausted):
                    break
            if len(self._problems) > _MOST_PROBLEMS:
                self._problems[_MOST_PROBLEMS:] = [Problem("there are too many mistakes to list them all")]
                break
        project.specs = sorted(self._specs.values(), key=lambda spec: spec.key)
        # A spec that did not load would look missing to these checks.
        for kind, specs in () if self._problems else project.kinds():
            self._problems += kind.check(specs)

    def _add_file(self, file: str, templates: bool) -> None:
        project, content = self._project, self._project.snapshot.files[file]
        if file.lower().endswith((".jinja", ".jinja2")):
            raise failure("a template is not read under this name", Location(file), "end it in .j2")
        if not file.lower().endswith(".j2"):
            self._add(*self._memo.get((file, content), partial(_read_plain, file, content)))
        elif templates:
            self._add(*_checked(project.renderer.render_file(file, project.variables())))

    def _add(self, documents: Iterable[Document], problems: Iterable[Problem] = ()) -> None:
        self._problems += problems
        for document in documents:
            self._values += document.size
            count = len(self._project.manifests) + len(self._specs)
            if count >= limits.OBJECTS or self._values > limits.VALUES:
                size = f"{limits.OBJECTS:,} documents or {limits.VALUES:,} values"
                raise _TooMuch(Problem(f"the project has more than {size}", document.location, "split it"))
            try:
                if is_spec(document):
                    self._add_spec(document)
                else:
                    self._project.manifests.append(_as_manifest(document))
            except Failure as error:
                if isinstance(error, _TooMuch | Exhausted):
                    raise
                self._problems += error.problems

    def _add_spec(self, document: Document) -> None:
        project = self._project
        namespace = project.settings.namespace
        if document.body["kind"] not in PACKAGE_OF:
            self._check_own_kind(document)
        spec = self._memo.get((document, namespace), partial(_as_spec, document, namespace))
        if len(document.owners) >= limits.KIND_DEPTH:
            message = (
                f"kinds emit kinds more than {limits.KIND_DEPTH} deep: {' → '.join(document.owners[:3])} → …"
            )
            raise _TooMuch(Problem(message, document.location, "a template emits its own kind without end"))
        if (first := self._specs.setdefault(spec.key.casefold(), spec)) is not spec:
            raise failure(
                f"{spec.key} is declared twice: here and at {first.document.location}", document.location
            )
        if spec.kind not in PACKAGE_OF:
            defaulted = project.renderer.check_schema(spec.kind, document)
            self._add(emitted_by(project, spec, {"spec": defaulted}))

    def _check_own_kind(self, document: Document) -> None:
        kind, files = document.body["kind"], self._project.snapshot.files
        if kind.casefold() in map(str.casefold, PACKAGE_OF) or not self._project.renderer.own_template(kind):
            own = (
                name.removeprefix("templates/").partition(".")[0]
                for name in files
                if name.startswith("templates/")
            )
            hint = did_you_mean(
                kind, [*own, *PACKAGE_OF], f"a kind of your own needs templates/{kind.lower()}.yaml.j2"
            )
            if kind in GROUP_OF:
                hint = f"Kubernetes' own has an apiVersion such as {f'{GROUP_OF[kind]}/v1'.removeprefix('/')}"
            raise Failure(document.problem(("kind",), f"there is no kind {kind}", hint))


class _TooMuch(Failure):
    """Ends the whole load, however deep its kinds have gone."""


def _read_plain(file: str, content: bytes) -> tuple[list[Document], list[Problem]]:
    text = decode(file, content)
    return _checked(documents_in(text, read_documents(text)))


def _checked(documents: list[Document]) -> tuple[list[Document], list[Problem]]:
    verdicts = [(document, check_document(document)) for document in documents]
    return [each for each, found in verdicts if not found], [
        problem for _, found in verdicts for problem in found
    ]


def _as_manifest(document: Document) -> Document:
    group = group_of(document.body["apiVersion"])
    if document.body["kind"] in PACKAGE_OF and ("." not in group or group.startswith("reconcil")):
        raise Failure(document.problem(("apiVersion",), f"must be {wellknown.API_VERSION} for this kind"))
    return document


def _as_spec(document: Document, default_namespace: str) -> Spec[Any]:
    body = document.body
    kind, metadata = kind_named(body["kind"]) if body["kind"] in PACKAGE_OF else None, body["metadata"]
    problems = [
        document.problem((*path, key), "unknown field", did_you_mean(key, known, "it may belong under spec"))
        for path, written, known in (((), body, _ENVELOPE), (("metadata",), metadata, _METADATA))
        for key in written
        if key not in known
    ]
    if body["apiVersion"] != wellknown.API_VERSION:
        problems.append(document.problem(("apiVersion",), f"must be {wellknown.API_VERSION}"))
    if not is_dns_subdomain(metadata["name"]):
        problems.append(
            document.problem(("metadata", "name"), "must be lower-case letters, digits, dashes and dots")
        )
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
