"""All that building an app can depend on, as questions. A build stays good while their answers do."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.apps.allow import objection
from reconciler.apps.app import App
from reconciler.apps.dormancy import printed
from reconciler.cluster.discovery import Discovery
from reconciler.cluster.reader import Reader
from reconciler.core.facts import OFFLINE, Query, Unknown
from reconciler.core.objects import (
    CONFIG_MAP,
    CRD,
    SECRET,
    Manifest,
    ObjectRef,
    Resource,
    dig,
    digest,
    git_id,
    stamp_of,
)
from reconciler.core.state import Entry, Identity, Pin, State
from reconciler.inventory.store import Store
from reconciler.plan.desired import secret_data
from reconciler.plan.places import Unfilled, below, covers
from reconciler.source.snapshot import Place, Snapshot
from reconciler.source.source import Terms
from reconciler.spec.documents import Document

WITHHELD = Unknown("a preview reads no Secret for a rendering without --with-secrets", offline=True)


class Deferred(Exception):
    """The answer has to wait for the cluster, or for the other apps."""


class DataOf(NamedTuple):
    """A ConfigMap or a Secret, as the project declares it or else as the cluster has it."""

    ref: ObjectRef
    app: str
    account: str | None


class ServedTo(NamedTuple):
    """The cluster's kinds, and those that other apps' CRDs define."""

    app: str


@dataclass(frozen=True)
class LockOf:
    """The lock's entries for one source; None without a lock."""

    source: str
    asked: str | None = None
    """Only those for this range or ref."""


@dataclass(frozen=True)
class HolderOf:
    """Names all that the project's own copy is made from. Empty if there is none; None if nothing does."""

    data: DataOf


VERSION = "the cluster's version"
SECRETS = "whether Secrets may be read"
Question = Place | DataOf | HolderOf | ServedTo | LockOf | str


class Data(NamedTuple):
    values: Mapping[str, bytes] | Unknown
    id: str = ""
    """For a Secret, not derived from its values."""
    is_secret: bool = False
    keys: frozenset[str] | None = None
    """Where the values are unknown and these are not."""
    drafts: Mapping[str, str] = {}
    """Those of the unknown values that git gives in the clear, some with placeholders in them."""


@dataclass
class Surroundings:
    snapshot: Snapshot
    identity: Identity
    terms: Terms
    mirrors: Mapping[str, str]
    lock: tuple[Pin, ...] | None
    is_trusted: Callable[[str, str], bool]
    """Whether a Secret may be sent to a URL; or, with no Secret, whether a local repository may be read."""
    reader: Reader | None = None
    apps: Mapping[str, App] | None = None
    """Those that are loaded so far. None defers every question but those for files."""
    has_deferred: bool = False
    state: State | None = None
    """As it was read before the load."""
    rouse: Callable[[App], App] = lambda shell: shell
    _live: dict[DataOf | str, object] = field(default_factory=dict)
    _declared: "_Declared | None" = None
    _discovery: Discovery | None = None

    def answer(self, question: Question) -> Any:
        if isinstance(question, Place):
            return self.snapshot.folder(question)
        if isinstance(question, LockOf):
            pins = (each for each in self.lock or () if each.source == question.source)
            return (
                None if self.lock is None else [each for each in pins if question.asked in (None, each.asked)]
            )
        if question == SECRETS:
            return self.terms.secrets
        if self.apps is None:
            self.has_deferred = True
            raise Deferred
        if not (self._declared and self._declared.apps is self.apps):
            self._declared = _Declared(self.apps, self.state or State(), self.rouse)
        if isinstance(question, ServedTo):
            return self._served_to(question.app, self._declared)
        if isinstance(question, HolderOf):
            return self._declared.source_of(question.data)
        if isinstance(question, str):
            return self._remembered(question)
        declared = self._declared.data(question, has_cluster=self.reader is not None)
        if declared and (not isinstance(declared.values, Unknown) or declared.drafts or not self.reader):
            return declared
        live: Data | None = self._remembered(question)
        if declared and live and isinstance(live.values, Unknown):
            return live._replace(id=declared.id, keys=declared.keys)
        return live._replace(id=declared.id, is_secret=True) if declared and live else declared or live

    def _served_to(self, app: str, declared: "_Declared") -> tuple[Resource, ...]:
        """A chart may render a CRD only while its kind is absent, so it is not shown its own."""
        if declared.definitions is None:
            crds = {
                each: ObjectRef(*CRD, "", f"{each.plural}.{each.group_kind[0]}")
                for each in self._remembered("kinds")
            }
            declared.definitions = {each: crd for each, crd in crds.items() if crd in self._entries}
        own = frozenset(each for each, crd in declared.definitions.items() if self.is_own(crd, app))
        key = own, app if app in declared.kinds else None
        if key not in declared.served:
            others = (each for name, kinds in declared.kinds.items() if name != app for each in kinds)
            declared.served[key] = tuple(sorted({*self._remembered("kinds")}.difference(own).union(others)))
        return declared.served[key]

    def is_own(self, ref: ObjectRef, app: str) -> bool:
        """By the inventory, where an app that git has renamed is still under its old name."""
        entry = self._entries.get(ref) if self.reader else None
        return entry is not None and (entry.app == app or entry.app not in (self.apps or ()))

    @cached_property
    def _entries(self) -> Mapping[ObjectRef, Entry]:
        if self.reader is None:
            return {}
        return (self.state or Store(self.reader.client, self.identity).load().state).entries

    def is_current(self, reader: Reader, apps: Mapping[str, App]) -> bool:
        """Whether the cluster still says what it said.

        What may go better is tried again with each discovery.
        """
        self.reader = reader
        if reader.discovery() is not self._discovery and any(
            each.transient for app in apps.values() for each in app.problems
        ):
            return False
        return all(self._read(question) == answer for question, answer in self._live.items())

    def _remembered(self, question: DataOf | str) -> Any:
        if question not in self._live:
            self._live[question] = self._read(question)
            self._discovery = self.reader.discovery() if self.reader else None
        return self._live[question]

    def _read(self, question: DataOf | str) -> object:
        reader = self.reader
        if question == VERSION:
            return reader and reader.discovery().version()
        if isinstance(question, str):
            return (
                {each for served in reader.discovery().served.values() for each in served} if reader else ()
            )
        ref = question.ref
        if reader is None or (ref.group_kind == SECRET and not self.terms.secrets):
            return Data(WITHHELD if reader else OFFLINE)
        query = Query("v1", ref.kind, ref.namespace, name=ref.name, view=_version)
        fact = reader.acting_as(question.account).facts(reader.discovery(), [query])[query]
        if isinstance(fact, Unknown):
            return Data(fact)
        return next((Data(values_of(each), _version(each), ref.group_kind == SECRET) for each in fact), None)


@dataclass
class _Declared:
    apps: Mapping[str, App]
    state: State
    rouse: Callable[[App], App]
    definitions: Mapping[Resource, ObjectRef] | None = None
    """The cluster's kinds whose CRDs are in the inventory."""
    served: dict[object, tuple[Resource, ...]] = field(default_factory=dict)
    _held: dict[str, dict[ObjectRef, tuple[App, Document]]] = field(default_factory=dict)

    @cached_property
    def kinds(self) -> dict[str, tuple[Resource, ...]]:
        """By the apps that define any."""
        return {
            name: app.defined_kinds
            for name, app in self.apps.items()
            if not app.problems
            and _may_write(app)
            and app.defined_kinds
            and not (app.allow and objection(app.allow, CRD, ""))
        }

    def _held_by(self, name: str) -> Mapping[ObjectRef, tuple[App, Document]]:
        if name not in self._held:
            # Building a shell may ask for what it holds itself.
            self._held[name] = {}
            app = self.rouse(self.apps[name])
            self._held[name] = {ref: (app, each) for ref, each in _data_of(app)}
        return self._held[name]

    @cached_property
    def _candidates(self) -> Mapping[str, list[str]]:
        """By the name of what they may declare, beside the shells that have an entry for it."""
        found = defaultdict(list)
        for name, app in self.apps.items():
            receipt = app.contents.receipt
            for key in receipt.ties if receipt else (printed(ref[1:]) for ref in self._held_by(name)):
                found[key].append(name)
        return found

    def _holder(self, question: DataOf) -> tuple[App, Document] | None:
        """A tenant's copy hides nobody else's."""
        ref, entry = question.ref, self.state.entries.get(question.ref)
        names = {*self._candidates.get(printed(ref[1:]), ())}
        names.update([entry.app] if entry and entry.app in self.apps else ())
        in_order = [name for name in self.apps if name in names] if len(names) > 1 else names
        found = [
            held
            for name in in_order
            if not (name == question.app and self.apps[name].is_shell)
            and (held := self._held_by(name).get(ref))
        ]
        return max(reversed(found), key=lambda each: not each[0].is_restricted, default=None)

    def source_of(self, question: DataOf) -> str | None:
        holder = self._holder(question)
        if holder is None or holder[0].name == question.app:
            return ""
        app, document = holder
        if app.contents.inputs or document.owners or document.location.file.lower().endswith(".j2"):
            return app.basis and digest(app.basis)
        return None if app.contents.sealed else git_id(app.contents.files.get(document.location.file, b""))

    def data(self, question: DataOf, *, has_cluster: bool) -> Data | None:
        if (holder := self._holder(question)) is None:
            return None
        app, document = holder
        # Only the cluster can say whether an account may read what another has declared, or write it.
        is_certain = question.account == app.account or (question.account is None and _may_write(app))
        if app.name == question.app or (has_cluster and not is_certain):
            return None
        if not (document.hidden or question.ref.group_kind == SECRET):
            return Data(values_of(document.body), _version(document.body))
        name = (
            document.inputs
            or app.contents.inputs
            or git_id(app.contents.files.get(document.location.file, b""))
        )
        values = values_of(document.body)
        if document.hidden and app.contents.sealed:
            drafts = _drafts(document) if question.ref.group_kind == CONFIG_MAP else {}
            why = "it has placeholders for what is not known" if drafts else "it is encrypted"
            return Data(Unknown(why, offline=True), name, True, frozenset(values), drafts)
        return Data(values, name, True)


def _data_of(app: App) -> Iterator[tuple[ObjectRef, Document]]:
    """Its ConfigMaps and Secrets. What a chart generates is known to the cluster alone."""
    for each in () if app.problems else app.contents.manifests:
        if each.body["kind"] in (SECRET[1], CONFIG_MAP[1]) and not each.generated:
            ref = ObjectRef.of(each.body)
            ref = ref._replace(namespace=ref.namespace or app.settings.namespace)
            if not (ref.group or (app.allow and objection(app.allow, ref.group_kind, ref.namespace))):
                yield ref, each


def _drafts(config_map: Document) -> dict[str, str]:
    return {
        key: text
        for key, text in dig(config_map.body, "data", default={}).items()
        if isinstance(text, Unfilled)
        or (text is not None and not any(covers(path, below("data", key)) for path in config_map.hidden))
    }


def _may_write(app: App) -> bool:
    """Whether git alone says so of what it declares."""
    return bool(app.allow or not app.account)


def values_of(manifest: Manifest) -> dict[str, bytes]:
    if manifest["kind"] == "Secret":
        return {key: base64.b64decode(value) for key, value in secret_data(manifest).items()}
    return {
        key: value.encode() for key, value in dig(manifest, "data", default={}).items() if value is not None
    }


def _version(manifest: Manifest) -> str:
    return stamp_of(manifest) if manifest["kind"] == "Secret" else digest(manifest.get("data"))
