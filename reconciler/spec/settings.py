"""reconciler.yaml, and the settings that hold for one target."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from reconciler.core.objects import Path
from reconciler.core.problems import Failure, Location, did_you_mean, failure
from reconciler.spec import cel
from reconciler.spec.builtin_kinds import IS_NAMESPACED
from reconciler.spec.documents import Document
from reconciler.spec.model import DnsLabel, Duration, FieldError, Model, Word, parse
from reconciler.spec.notify import Notify
from reconciler.spec.sources import InNamespace
from reconciler.spec.windows import Window
from reconciler.spec.yaml_reader import decode, read_documents

SETTINGS_FILE = "reconciler.yaml"
_RESOURCE_NAMES = {f"{kind.casefold()}s": kind for _, kind in IS_NAMESPACED} | {
    "crd": "CustomResourceDefinition",
    "ns": "Namespace",
    "pv": "PersistentVolume",
    "pvc": "PersistentVolumeClaim",
}


def _inside(path: str) -> str:
    if not path or path.startswith("/") or not path.isprintable():
        raise ValueError("must be a path as seen from the project's top; write clusters/staging")
    return posixpath.normpath(path)


class Prune(Model):
    limit: int = Field(25, ge=0)
    """Most deletions that one change in git may cause."""
    protect: list[Word] = [
        "Namespace",
        "CustomResourceDefinition",
        "PersistentVolumeClaim",
        "PersistentVolume",
    ]
    """Kinds that are never deleted or replaced."""
    approve: Word | None = None
    """Permits exactly the deletions whose digest a refused plan printed."""

    @field_validator("protect")
    @classmethod
    def _are_kinds(cls, names: list[str]) -> list[str]:
        for name in names:
            if kind := _RESOURCE_NAMES.get(name.casefold()):
                raise ValueError(f"{name} is no kind, so it would protect nothing; did you mean {kind}?")
        return names

    def protects(self, kind: str) -> bool:
        return any(kind.casefold() == name.casefold() for name in self.protect)


class Ignore(Model):
    kind: Word
    name: Word | None = None
    """Left out: every object of the kind."""
    namespace: DnsLabel | None = None
    paths: list[str] = []
    """JSON pointers; * stands for every key or item."""
    managers: list[str] = []
    """Field managers. What one of them has set is left to it."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.paths or self.managers):
            raise FieldError("paths", "is required, unless there are managers")
        return self

    @field_validator("paths")
    @classmethod
    def _are_pointers(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if not path.startswith("/") or path.endswith("/"):
                raise ValueError("must be JSON pointers; write /spec/replicas, and ~1 for a / inside a key")
            if path in ("/*", "/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"):
                raise ValueError(f"{path} identifies the object, so it cannot be ignored")
        return paths


class HealthRule(Model):
    """CEL over the live object. The first of `inProgress`, `failed` and `current` that is true decides."""

    api_version: Annotated[str, Field(pattern=r"^(v1|[^/\s]+/[^/\s]+)$")] | None = None
    """Only its group counts. Left out: the kind in any group."""
    kind: Word
    current: str
    """It is ready."""
    in_progress: str | None = None
    """It is not ready yet."""
    failed: str | None = None
    """It has failed, which ends a wait at once."""

    def expressions(self) -> dict[str, str]:
        return self.model_dump(exclude={"api_version", "kind"}, exclude_none=True)


class MovedFrom(Model):
    name: DnsLabel | None = None
    target: str | None = None
    """The old target; "" if there was none."""
    state_namespace: DnsLabel | None = None


class Entrance(Model):
    path: Annotated[str, AfterValidator(_inside)]
    """From the project's top: the folder or file that the other tool is pointed at."""


class Target(Model):
    namespace: DnsLabel = "default"
    """For namespaced objects that name none."""
    state_namespace: DnsLabel = "reconciler-system"
    """Holds the inventory and the Lease; created when missing."""
    context: str | None = None
    """The kubeconfig context; ignored inside a cluster."""
    kubeconfig_secret: InNamespace | None = None
    """namespace/name of a Secret, in the context's cluster, with the kubeconfig of this one."""
    after: list[DnsLabel] = []
    """In a target: an app's change waits until it has been healthy on those targets."""
    soak: Duration = 0.0
    """In a target: for how long it must have been healthy there."""
    windows: list[Window] = []
    """When changes from git may be applied."""
    server: Word | None = None
    """The cluster's URL, as Argo CD's destinations give it."""
    labels: dict[str, str] = {}
    """For Argo CD's clusters generator."""
    annotations: dict[str, str] = {}
    """Likewise."""
    flux: Entrance | None = None
    """Makes that folder the root in place of specs/, and turns Flux's objects into apps."""
    argocd: Entrance | None = None
    """Makes that folder or file the root in place of specs/, and turns Argo CD's objects into apps."""
    vars: dict[str, Any] = {}
    """Seen by templates as `vars`."""
    image: Word | None = None
    """This tool's image, for `install` and scheduled GC."""
    exclude: list[str] = []
    """Files under specs/ to leave out, in .gitignore's syntax."""
    mirrors: dict[Word, Annotated[str, Field(min_length=1)]] = {}
    """From the start of a source's URL to another URL, or to a folder."""
    prune: Prune = Field(default_factory=Prune.model_construct)
    ignore: list[Ignore] = []
    """Fields left to someone else, in the diff and in the apply."""
    health: list[HealthRule] = []
    """When objects of a kind are ready. A target's rules are tried before the project's."""
    suspend: bool = False
    """`run` applies and deletes nothing, and `sync` refuses."""
    drift: Literal["repair", "detect"] = "repair"
    """detect: drift is reported and left, until git changes that object."""
    notify: list[Notify] = []
    """Who is told of failures, recoveries, rollbacks and drift."""
    moved_from: MovedFrom | None = None
    """Takes over the state of that project, keeping every UID."""

    @model_validator(mode="after")
    def _has_one_root(self) -> Self:
        if self.flux and self.argocd:
            raise FieldError("argocd", "cannot go with flux")
        return self


class Settings(Target):
    name: DnsLabel | None = None
    """The identity of the inventory; needed by every command that reaches a cluster."""
    targets: dict[DnsLabel, Target] = {}
    """Each has its own inventory, and may override any setting but `name`."""

    @model_validator(mode="after")
    def _has_an_order(self) -> Self:
        for field in sorted({"after", "soak"} & self.model_fields_set):
            raise FieldError(field, "belongs in a target")
        for name, target in self.targets.items():
            for unknown in (each for each in target.after if each not in self.targets):
                hint = did_you_mean(unknown, self.targets, "name one under targets")
                raise FieldError(f"targets.{name}.after", f"there is no target {unknown}; {hint}")
            if target.soak and not target.after:
                raise FieldError(f"targets.{name}.soak", "needs after; it is set on the target that waits")
        try:
            TopologicalSorter({name: each.after for name, each in self.targets.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise FieldError(f"targets.{cycle[0]}.after", f"a cycle: {' after '.join(cycle)}") from None
        return self

    @property
    def target_names(self) -> list[str | None]:
        """None stands for the one inventory of a project without targets."""
        return [*self.targets] or [None]

    @property
    def contexts(self) -> set[str | None]:
        """Of the targets that no Secret leads to."""
        own = map(self.for_target, self.target_names)
        return {each.context for each in own if not each.kubeconfig_secret}

    def for_target(self, target: str | None) -> "Settings":
        if target is None:
            return self
        if target not in self.targets:
            known = f"it has {', '.join(self.targets)}" if self.targets else "it has none; drop --target"
            raise failure(
                f"there is no target {target}",
                Location(SETTINGS_FILE),
                did_you_mean(target, self.targets, known),
            )
        chosen = self.targets[target]
        overrides = {field: getattr(chosen, field) for field in chosen.model_fields_set}
        prune = self.prune.model_copy(update=chosen.prune.model_dump(exclude_unset=True))
        merged = {
            "vars": overlay(self.vars, chosen.vars),
            "prune": prune,
            "mirrors": self.mirrors | chosen.mirrors,
            "health": chosen.health + self.health,
        }
        if chosen.flux or chosen.argocd:
            merged |= {"flux": chosen.flux, "argocd": chosen.argocd}
        return self.model_copy(update=overrides | merged)

    def entered_at(self, entrance: tuple[str, str] | None) -> "Settings":
        """As --flux or --argocd asks: the setting's name, and the path."""
        if entrance is None:
            return self
        chosen = {entrance[0]: Entrance.model_validate({"path": entrance[1]})}
        return self.model_copy(update={"flux": None, "argocd": None} | chosen)

    def included(self, files: Iterable[str]) -> list[str]:
        if not self.exclude:
            return list(files)
        from pathspec import GitIgnoreSpec

        patterns = GitIgnoreSpec.from_lines(line.removeprefix("specs/") for line in self.exclude)
        return [file for file in files if not patterns.match_file(file.removeprefix("specs/"))]


def overlay(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: overlay(base.get(key), value) for key, value in over.items()}
    return over


def read_settings(files: Mapping[str, bytes]) -> Settings:
    if "reconciler.yml" in files:
        raise failure(
            "the settings are not read from here", Location("reconciler.yml"), f"name it {SETTINGS_FILE}"
        )
    text = decode(SETTINGS_FILE, files.get(SETTINGS_FILE, b""))
    documents = read_documents(text, literal_keys=True)
    if len(documents) > 1:
        raise failure("the settings must be one document", documents[1].location, "remove the ---")
    if not documents:
        return Settings.model_validate({})
    document = Document(documents[0].value, documents[0].location, text, documents[0].number)
    settings = parse(Settings, document)
    _check_expressions(settings, document)
    return settings


def _check_expressions(settings: Settings, document: Document) -> None:
    places: dict[Path, Target] = {(): settings}
    places |= {("targets", name): target for name, target in settings.targets.items()}
    written = {
        (*place, "health", index, field): expression
        for place, target in places.items()
        for index, rule in enumerate(target.health)
        for field, expression in rule.expressions().items()
    }
    if wrong := cel.mistakes(list(written.values())):
        raise Failure(
            *(
                replace(document.problem(path, wrong[each]), transient=wrong[each] == cel.TOO_COSTLY)
                for path, each in written.items()
                if each in wrong
            )
        )
