"""One app at one revision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.core.controls import Rollback
from reconciler.core.objects import CRD, ObjectRef, Resource, dig, digest, git_id, is_secret
from reconciler.core.problems import Location, Problem
from reconciler.core.receipts import Basis, Receipt
from reconciler.core.state import ROOT, Pin, Revision
from reconciler.core.wellknown import API_GROUP
from reconciler.kinds import PACKAGE_OF
from reconciler.kinds.base import Spec
from reconciler.spec.app import APP, Allow, AppSpec
from reconciler.spec.documents import Document
from reconciler.spec.settings import Ignore, Settings

_OF_THE_ROOT = AppSpec.model_construct(path="specs")


class Halt(StrEnum):
    BROKEN = "broken"
    REFUSED = "refused"
    SUSPENDED = "suspended"
    WAITING = "waiting"
    GATED = "gated"
    LEFT_OUT = "leftOut"
    UNTOUCHED = "untouched"


class Standing(NamedTuple):
    """Why an app is not being applied."""

    halt: Halt
    why: str = ""
    problems: tuple[Problem, ...] = ()


@dataclass(eq=False)
class Contents:
    """What an app's files hold. Never changed once it is loaded."""

    manifests: list[Document] = field(default_factory=list)
    specs: list[Spec[Any]] = field(default_factory=list)
    """Those of users' own kinds have no body, and are expanded already."""
    children: list[Document] = field(default_factory=list)
    definitions: list[Document] = field(default_factory=list)
    """Another tool's objects, which are translated and not applied."""
    ignore: list[Ignore] = field(default_factory=list)
    """What that tool's annotations leave to others."""
    spared: frozenset[ObjectRef] = frozenset()
    """In git, but not to be applied. One that was applied is released, and not pruned."""
    unrepaired: frozenset[ObjectRef] = frozenset()
    """Their drift is reported and left."""
    problems: list[Problem] = field(default_factory=list)
    files: Mapping[str, bytes] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    sealed: list[Problem] = field(default_factory=list)
    """Why it lacks secret values. What is `hidden` in its documents is then not the real thing."""
    is_partial: bool = False
    """For lack of those, objects may be missing or have other names."""
    lacks_right: bool = False
    """Its account may not read what it is built from."""
    inputs: str = ""
    """Names all that a program built it from."""
    is_chart: bool = False
    is_deferred: bool = False
    """It is yet to be built, and until then it does not load."""
    is_unbuilt: bool = False
    """A preview has no need of it, so it is empty."""
    receipt: Receipt | None = None
    """Set in a shell, which has only the specs and warnings. Its `inputs` are the app's recorded digest."""

    @property
    def is_empty(self) -> bool:
        has_specs = any(spec.kind in PACKAGE_OF for spec in self.specs)
        given = self.manifests or self.children or self.definitions or self.spared or self.receipt
        return not (given or has_specs or self.is_partial)

    @cached_property
    def digest(self) -> str:
        """Comments and the places of documents do not count. A Secret counts by its file's id in git."""
        documents = [*self.manifests, *(spec.document for spec in self.specs if spec.kind in PACKAGE_OF)]
        secret = {each for each in documents if each.hidden or is_secret(each.body)}
        secret_files = {each.location.file for each in secret}
        bodies = sorted((each.body for each in documents if each not in secret), key=ObjectRef.of)
        return digest([bodies, sorted(git_id(self.files.get(file, b"")) for file in secret_files)])

    @cached_property
    def file_ids(self) -> str:
        return digest({file: git_id(content) for file, content in self.files.items()})


@dataclass(frozen=True, eq=False)
class App:
    name: str
    settings: Settings
    """The project's, with what the app and its parents set."""
    contents: Contents
    revision: Revision | None = None
    """Of the project."""
    spec: AppSpec = field(default_factory=lambda: _OF_THE_ROOT)
    declaration: Document | None = None
    is_declared: bool = False
    """Its declaration is valid, so `spec` is what that says."""
    parent: str = ROOT
    allow: Allow | None = None
    """With nothing left out."""
    account: str | None = None
    source_revision: Revision | None = None
    """Of the other repository, if it has one."""
    made_namespace: Document | None = None
    """What `createNamespace` asks for."""
    vars_id: str = ""
    """The git id of the file that gives it vars, which may themselves be secret."""
    newest: "App | None" = None
    """Where this is an earlier version, the one in git that it stands in for."""
    rollback: Rollback | None = None
    setback: Standing | None = None
    """Why this version is enforced and not the newest."""
    promoted_as_of: float | None = None
    """Set where promotion has let this version through."""
    met: frozenset[str] = frozenset()
    """Gated apps that already have what this version needs of them."""
    ignores_gates: bool = False
    templates: Mapping[str, bytes] = field(default_factory=dict)
    """The project's, where one replaces the built-in template of a spec that it has."""
    unseen: tuple[str, ...] = ()
    """The git ids of what goes into those and into rendered Secrets, which `contents` cannot show."""
    places: tuple[tuple[str, str], ...] = (("", "specs"),)
    """Its own folder and files, each with the URL of the other repository that it lies in, if any."""
    keeps: tuple[tuple[str, str], ...] = ()
    """Those of them that it may decrypt even if it is restricted."""
    pins: tuple[Pin, ...] = ()
    is_locked: bool = False
    """reconciler.lock has all of its charts."""
    takes_stand_ins: bool = False
    is_removed: bool = False
    """Git has dropped it, and it is here for its on-delete hooks alone."""
    basis: Basis | None = None
    is_leaf: bool = False
    """A shell could stand for it."""

    @property
    def ref(self) -> ObjectRef:
        return ObjectRef(API_GROUP, APP, "", self.name or self.settings.name or "root")

    @property
    def label(self) -> str:
        return self.ref.name

    @property
    def problems(self) -> Sequence[Problem]:
        return self.contents.problems or (() if self.takes_stand_ins else self.contents.sealed)

    @property
    def warnings(self) -> list[Problem]:
        problems = self.contents.sealed if self.takes_stand_ins else []
        others = f" (and {len(problems) - 1} more like it)" * (len(problems) > 1)
        sealed = (
            replace(each, message=f"{each.message}{others}; what follows from that is undetermined")
            for each in problems[:1]
        )
        return [*self.contents.warnings, *sealed]

    @property
    def release_name(self) -> str:
        names = (each.helm.release_name for each in self.spec.all_sources if each.helm)
        return next(filter(None, names), self.label)

    @property
    def is_restricted(self) -> bool:
        return bool(self.allow or self.account)

    @property
    def is_shell(self) -> bool:
        """Its receipt stands for its files, which were neither parsed nor rendered."""
        return self.contents.receipt is not None

    @property
    def is_gated(self) -> bool:
        return self.setback is not None and self.setback.halt is Halt.GATED

    @property
    def is_from_git(self) -> bool:
        """It is git's newest version, or an earlier one on its way there."""
        return not self.newest or self.promoted_as_of is not None

    @property
    def location(self) -> Location | None:
        return self.declaration.location if self.declaration else None

    @cached_property
    def defined_kinds(self) -> tuple[Resource, ...]:
        """Those that its CRDs serve."""
        if receipt := self.contents.receipt:
            return receipt.kinds
        bodies = (each.body for each in self.contents.manifests if each.body["kind"] == CRD[1])
        return tuple(
            Resource(
                f"{spec['group']}/{name}",
                spec["names"]["kind"],
                spec["names"]["plural"],
                spec["scope"] != "Cluster",
            )
            for spec in (each["spec"] for each in bodies if ObjectRef.of(each).group_kind == CRD)
            for version in spec["versions"]
            if (name := dig(version, "name")) and dig(version, "served")
        )

    @cached_property
    def digest(self) -> str:
        own = self.contents.inputs or digest([self.contents.digest, self.settings.namespace])
        made = self.made_namespace.body if self.made_namespace and self.spec.namespace_metadata else None
        if self.contents.receipt or not (self.unseen or made):
            return own
        in_git, *rest = own.split(".")
        return ".".join((digest([in_git, self.unseen, made], 12), *rest))

    def is_committed_as(self, other: str) -> bool:
        """Whether git says what it did for that digest, whatever a range or a Secret gives by now."""
        parts = 2 if self.is_locked else 1
        return self.digest.split(".")[:parts] == other.split(".")[:parts]

    @property
    def manifests(self) -> list[Document]:
        return (
            [*self.contents.manifests, self.made_namespace]
            if self.made_namespace
            else self.contents.manifests
        )

    def at(self, revision: Revision | None) -> "App":
        """Unlike `replace`, it keeps what has been worked out, none of which hangs on the revision."""
        if revision is self.revision or revision == self.revision:
            return self
        other = object.__new__(App)
        vars(other).update(vars(self), revision=revision)
        return other

    def problem(self, field: str, message: str, hint: str = "") -> Problem:
        """With its declaration."""
        placed = (
            self.declaration.problem(("spec", *field.split(".")) if field else (), message, hint)
            if self.declaration
            else Problem(message, hint=hint)
        )
        return Problem(placed.message, placed.location, hint, app=self.name)
