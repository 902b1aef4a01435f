"""One build's way to files, charts and Secrets: what the app may read, from where, and what it has read."""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reconciler.apps import allow
from reconciler.apps.app import App
from reconciler.build import sops
from reconciler.core import seen, wellknown
from reconciler.core.facts import OFFLINE, Unknown
from reconciler.core.memo import Memo
from reconciler.core.objects import SECRET, ObjectRef
from reconciler.core.paths import is_inside
from reconciler.core.problems import Failure, Location, Problem, failure
from reconciler.core.state import ROOT, Pin, Revision
from reconciler.engine.surroundings import Data, DataOf, LockOf, Question, Surroundings
from reconciler.engine.trust import as_reached
from reconciler.plan.places import Unfilled
from reconciler.source.address import is_url, origin_of, parse_address, repository_name
from reconciler.source.charts import Chart, Wanted
from reconciler.source.login import KEYS, Login
from reconciler.source.mirrors import Mirrored, mirrored
from reconciler.source.snapshot import Folder, GitSource, Kind, Place
from reconciler.spec.sources import Auth, Oci

_RELOCK = "run `reconciler lock`, and commit it"
_MIRROR = "this is the mirror of {}, and no `auth` follows a mirror"

_OPT_OUT = re.compile(rf"""{re.escape(wellknown.DECRYPT)}["': ]+(?i:disabled)""".encode())


@dataclass
class Findings:
    """Of all renderings of one build."""

    answers: dict[Question, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """Of git, as they are stored, by the names that messages give them."""
    pins: dict[Pin, None] = field(default_factory=dict)
    revisions: dict[tuple[str, str], Revision] = field(default_factory=dict)
    warnings: dict[Problem, None] = field(default_factory=dict)
    sealed: dict[Problem, None] = field(default_factory=dict)
    """Why secret values are missing."""
    undecrypted: set[str] = field(default_factory=set)
    """The files that got stand-ins for lack of a key."""
    refusals: set[str] = field(default_factory=set)
    """The messages of failures that no secret value could mend."""
    encrypted: dict[str, bytes] = field(default_factory=dict)
    programs: set[str] = field(default_factory=set)
    """Those that were run."""
    has_secrets: bool = False
    is_partial: bool = False
    """Values are missing with no stand-in, so objects may be too."""
    lacks_right: bool = False
    lacks_charts: bool = False
    """Empty ones stood in for those on hosts."""


@dataclass(frozen=True)
class Reading:
    app: App
    surroundings: Surroundings
    memo: Memo
    pinned: Sequence[Pin] = ()
    """Before the lock."""
    found: Findings = field(default_factory=Findings)
    is_veiled: bool = False
    """Every secret value gives way to a stand-in."""
    fetches: bool = True
    """Otherwise an empty chart stands in for one on a host."""

    def ask(self, question: Question) -> Any:
        self.found.answers[question] = answer = self.surroundings.answer(question)
        return answer

    def has_answers(self, answers: Mapping[Question, Any]) -> bool:
        return all(self.surroundings.answer(question) == answer for question, answer in answers.items())

    def refusal(self, message: str, location: Location | None = None, hint: str = "") -> Failure:
        self.found.refusals.add(message)
        return failure(message, location, hint)

    def of(self, fields: Mapping[str, Any]) -> "Reading":
        """With those fields of the App changed, and the same findings."""
        return replace(self, app=replace(self.app, spec=self.app.spec.model_copy(update=fields)))

    @property
    def project(self) -> "GitTree":
        return GitTree(self)

    def repository(self, url: str, ref: str) -> "GitTree":
        address = parse_address(url)
        if not is_url(url) or address.url != url:
            raise self.refusal("a repository's URL must have no login or query")
        if not allow.may_fetch(self.app, url):
            raise self.refusal(f"{url} is outside allow.sources")
        mirror, pin = mirrored(url, self.surroundings.mirrors), self._pin(url, ref)
        git = self.app.spec.git
        if mirror and not is_url(mirror.location):
            # The mirror may hold other teams' repositories, and a tenant can make up the end of a URL.
            is_given = self.app.parent == ROOT and git is not None and git.url == url
            return self._mirrored_tree(url, mirror, exact=self.app.is_restricted and not is_given)
        if not mirror and url.startswith("file:") and not self.surroundings.is_trusted("", url):
            raise self.refusal(f"a preview reads no repository of this machine that the base does not: {url}")
        auth = git.auth if git and not mirror and origin_of(git.url) == origin_of(url) else None
        origin = GitSource(
            mirror.location if mirror else url, pin.version if pin else ref, self._login(auth, url)
        )
        if revision := self.folder(Place(".", origin, read="kind"), auth=auth).revision:
            self.found.revisions[url, ref] = revision
            self._resolved(resolved := Pin(url, ref, revision.commit), pin)
            if self._needs_signature(resolved) and ref.lower() != revision.commit:
                self._check_signature(url, origin)
        return GitTree(self, url, origin)

    def artifact(self, oci: Oci) -> "GitTree":
        if not allow.may_fetch(self.app, oci.url):
            raise self.refusal(f"{oci.url} is outside allow.sources")
        mirror, note = mirrored(oci.url, self.surroundings.mirrors), ""
        if mirror and not is_url(mirror.location):
            exact = self.app.is_restricted and self.app.parent != ROOT
            return self._mirrored_tree(oci.url, mirror, exact=exact)
        if mirror and not re.fullmatch("oci://[^/]+/.+", mirror.location):
            raise self.refusal(f"the mirror of {oci.url} must be a folder, or an oci:// URL with a name")
        repo, _, name = (mirror.location if mirror else oci.url).rpartition("/")
        pin = self._pin(oci.source, oci.ref)
        wanted = Wanted(repo, name, *(pin[2:] if pin else (oci.ref, "")), layer=oci.media_type or "")
        if mirror:
            note = _MIRROR.format(oci.url)
        else:
            login = self._login(oci.auth, as_reached(oci.url, plain_http=oci.plain_http))
            wanted = wanted._replace(login=login, plain_http=oci.plain_http)
        place = Place(".", wanted, read="kind")
        self._fetched(place, Pin(oci.source, oci.ref, ""), pin, None if mirror else oci.auth, note)
        return GitTree(self, oci.url, wanted)

    def chart(self, repo: str, name: str, version: str) -> "ChartTree":
        repo, spec = repo.rstrip("/"), self.app.spec
        source = f"{repo}/{name}"
        if not allow.may_fetch(self.app, source):
            raise self.refusal(f"{source} is outside allow.sources")
        mirror, pin = mirrored(repo, self.surroundings.mirrors), self._pin(source, version)
        wanted, auth = Wanted(repo, name, pin.version if pin else version, pin.digest if pin else ""), None
        note = ""
        if mirror and not is_url(mirror.location):
            origin, top = self._mirror_folder(mirror)
            place = Place(top, origin, read=wanted)
        elif not self.fetches:
            self.found.lacks_charts = True
            self.found.pins |= {pin: None} if pin else {}
            return _UnfetchedChart.named(self, name.rpartition("/")[2])
        elif mirror:
            place = Place(".", wanted._replace(repo=mirror.location))
            note = _MIRROR.format(repo)
        else:
            own = spec.chart if spec.chart and origin_of(spec.chart.repo) == origin_of(repo) else None
            others = spec.helm.dependency_auth if spec.helm else {}
            fitting = (
                each for start, each in others.items() if f"{repo}/".startswith(f"{start.rstrip('/')}/")
            )
            auth = next(fitting, own.auth if own else None)
            plain_http = bool(own and own.plain_http)
            login = self._login(auth, as_reached(repo, plain_http=plain_http))
            place = Place(".", wanted._replace(login=login, plain_http=plain_http))
        chart = self._fetched(place, Pin(source, version, ""), pin, auth, note)
        return ChartTree(self, f"{name.rpartition('/')[2]}-{chart.version}", chart)

    def _fetched(self, place: Place, asked: Pin, given: Pin | None, auth: Auth | None, note: str) -> Chart:
        chart = self.folder(place, auth=auth, note=note).chart
        assert chart is not None
        self._resolved(resolved := asked._replace(version=chart.version, digest=chart.digest), given)
        # Without an origin, it lies in the project's own repository.
        is_fixed = place.origin is None or (
            isinstance(place.origin, Wanted) and place.origin._replace(version=asked.asked).manifest
        )
        if self._needs_signature(resolved) and not is_fixed:
            what = f"{asked.source} {asked.asked}".strip()
            raise self.refusal(f"{what} is not in reconciler.lock, so no signature covers it", hint=_RELOCK)
        if chart.stale:
            self.warn(f"{asked.source} is {chart.version} as it was last fetched: {chart.stale}")
        return chart

    def folder(self, place: Place, shown: str = "", auth: Auth | None = None, note: str = "") -> Folder:
        folder: Folder = self.ask(place)
        if folder.problems:
            self.found.refusals.update(each.message for each in folder.problems)
            unread = self._unread(auth) if auth and not getattr(place.origin, "login", None) else ""
            raise Failure(
                *(
                    replace(
                        each,
                        location=each.location
                        and Location(posixpath.normpath(f"{shown or '.'}/{each.location.file}")),
                        hint=unread or "; ".join(filter(None, (note, each.hint))),
                    )
                    for each in folder.problems
                )
            )
        return folder

    def data(self, ref: ObjectRef) -> Data | None:
        data: Data | None = self.ask(DataOf(ref, self.app.name, self.app.account))
        app = self.app
        if data and data.is_secret and app.account and not (app.allow or self.surroundings.reader):
            # With no `allow`, only the cluster can say what the account may read elsewhere.
            return data if app.account.startswith(f"{ref.namespace}/") else Data(OFFLINE, data.id, True)
        self.found.lacks_right |= bool(data and isinstance(data.values, Unknown) and data.values.forbidden)
        return data

    def opened(self, name: str, content: bytes) -> bytes:
        """Without a key, it has stand-ins too, though other ones than when it is veiled."""
        self.found.has_secrets, self.found.encrypted[name] = True, content
        if self.is_veiled:
            return sops.stand_in(name, content, 0)
        try:
            if self.surroundings.terms.secrets:
                plain = self._decrypted(name, content)
                seen.remember_opened(name, sops.plaintexts(name, content, plain))
                return plain
            self.seal(Problem("a preview decrypts nothing without --with-secrets", Location(name)))
        except sops.NoKey as error:
            self.seal(*(replace(each, transient=True) for each in error.problems))
        self.found.undecrypted.add(name)
        return sops.stand_in(name, content, 1)

    def has_key(self, name: str, content: bytes) -> bool:
        """Of the files that the same keys open, only the first is tried."""

        def opens() -> bool:
            try:
                return self._decrypted(name, content) is not None
            except sops.NoKey:
                return False

        return self.surroundings.terms.secrets and self.memo.get(sops.recipients(name, content), opens, bool)

    def _decrypted(self, name: str, content: bytes) -> bytes:
        checks_mac = self.app.spec.decrypt is True
        decrypt = partial(sops.decrypt, name, content, checks_mac=checks_mac)
        return self.memo.get((sops.decrypt, name, content, checks_mac), decrypt)

    def placeholder(self, name: str) -> str:
        """For a value that cannot be had."""
        return self.unfilled(Unfilled(f"${{{name}}}"))

    def unfilled(self, text: Unfilled) -> str:
        self.found.has_secrets = True
        return text.veiled if self.is_veiled else text

    def seal(self, *problems: Problem) -> None:
        self.found.sealed.update(dict.fromkeys(replace(each, app=self.app.name) for each in problems))

    def warn(self, message: str, hint: str = "") -> None:
        self.found.warnings[Problem(message, self.app.location, hint, app=self.app.name)] = None

    def _pin(self, source: str, asked: str) -> Pin | None:
        relocks = self.surroundings.terms.relocks
        pins = (
            *self.pinned,
            *(() if relocks and relocks(self.app.label) else self.ask(LockOf(source, asked)) or ()),
        )
        return next((each for each in pins if each[:2] == (source, asked)), None)

    def _resolved(self, pin: Pin, given: Pin | None) -> None:
        self.found.pins[pin] = None
        if given or (lock := self.ask(LockOf(pin.source))) is None or self.surroundings.terms.relocks:
            return
        if any(
            (each.source, each.version) == (pin.source, pin.version) and each.digest != pin.digest
            for each in lock
        ):
            raise self.refusal(f"{pin.source} {pin.version} has another digest than reconciler.lock gives it")
        what = f"{pin.source} {pin.asked}".strip()
        self.warn(f"{what} is not in reconciler.lock, and is {pin.version} now", _RELOCK)

    def _needs_signature(self, pin: Pin) -> bool:
        """The lock is part of a signed commit, and the pins of the history are not."""
        return bool(self.surroundings.terms.signers) and pin not in (self.ask(LockOf(*pin[:2])) or ())

    def _check_signature(self, url: str, origin: GitSource) -> None:
        for problem in self.ask(Place(".", origin, read="signature")).problems:
            raise self.refusal(
                f"{url} is neither locked nor signed: {problem.message}", hint=f"sign it, or {_RELOCK}"
            )

    def _mirrored_tree(self, url: str, mirror: Mirrored, *, exact: bool) -> "GitTree":
        origin, top = self._mirror_folder(mirror, exact=exact)
        if origin and self.surroundings.terms.signers:
            raise self.refusal(
                f"the mirror of {url} is a folder outside the repository, which is neither locked nor signed",
                hint="mirror it to a URL, which may start with file://",
            )
        return GitTree(self, url, origin, top)

    def _login(self, auth: Auth | None, url: str) -> Login | None:
        if auth is None or not self.surroundings.is_trusted(auth.secret, url):
            return None
        data = self.data(ObjectRef(*SECRET, *auth.secret.split("/")))
        if data is None:
            raise Failure(
                Problem(f"Secret/{auth.secret} is neither in the cluster nor in the project", transient=True)
            )
        if isinstance(data.values, Unknown):
            return None
        if not (login := Login.of(data.values)).entries:
            raise Failure(
                Problem(f"Secret/{auth.secret} has none of the keys {', '.join(KEYS)}", transient=True)
            )
        return login

    def _unread(self, auth: Auth) -> str:
        ref = ObjectRef(*SECRET, *auth.secret.split("/"))
        data = self.found.answers.get(DataOf(ref, self.app.name, self.app.account))
        unknown = data and data.values
        why = unknown.why if isinstance(unknown, Unknown) else "the base does not send it to this host"
        return f"its login, Secret/{auth.secret}, was not read: {why}"

    def _mirror_folder(self, mirror: Mirrored, *, exact: bool = False) -> tuple[str | None, str]:
        """The origin, and the folder in it. One that is named after the rest of the URL comes first."""
        snapshot, origin, top = self.surroundings.snapshot, None, mirror.location
        repository = "/".join([".."] * len([*filter(None, snapshot.prefix.split("/"))])) or "."
        if top == ".":
            return None, repository
        if (
            top.startswith("/")
            or posixpath.normpath(posixpath.join(snapshot.prefix, top)).split("/")[0] == ".."
        ):
            folder = (
                top if top.startswith("/") else snapshot.checkout and snapshot.checkout.source.folder_at(top)
            )
            if not folder:
                raise failure(f"the mirror {top} lies outside the repository", hint="give its absolute path")
            origin, top = str(folder), "."
        inner = posixpath.normpath(posixpath.join(top, mirror.rest))
        if self.ask(Place(inner, origin, read="kind")).kind == "folder":
            return origin, inner
        if exact and mirror.rest:
            raise self.refusal(
                f"the mirror has no folder {mirror.rest}",
                hint="mirror a restricted app's repository by its whole URL",
            )
        return origin, top


@dataclass(frozen=True)
class GitTree:
    reading: Reading
    url: str = ""
    """As the app names it. Empty for the project's own repository."""
    origin: GitSource | Wanted | str | None = None
    top: str = "."
    """Where the repository lies in its mirror."""

    def may_read(self, path: str) -> bool:
        return allow.may_read(self.reading.app, self.url, path) and (not self.url or is_inside(path, "."))

    def kind(self, path: str) -> Kind:
        return self.at(path, "kind").kind

    def names(self, folder: str) -> list[str]:
        return [*self.at(folder, "names").files]

    def read(self, path: str) -> bytes:
        return self.opened(path, self.stored(path, "file")[""])

    def files(self, folder: str) -> Mapping[str, bytes]:
        """Of a chart, whose other encrypted files may be for other clusters."""
        return {
            name: self.opened(f"{folder}/{name}", content)
            if name == "values.yaml" or name.startswith("templates/")
            else content
            for name, content in self.stored(folder, "all").items()
        }

    def name(self, path: str) -> str:
        return file_name(self.url, path)

    def repository(self, url: str, ref: str) -> "GitTree":
        return self.reading.repository(url, ref)

    def chart(self, repo: str, name: str, version: str) -> "ChartTree":
        return self.reading.chart(repo, name, version)

    def at(self, path: str, read: Any) -> Folder:
        if not self.may_read(path):
            if not allow.may_read(self.reading.app, self.url, path):
                raise self.reading.refusal(
                    f"{self.name(path)} is outside what the app may read", hint="name it in allow.sources"
                )
            raise self.reading.refusal(f"{path} is outside the repository {self.url}")
        return self.reading.folder(
            self._place(path, allow.readable(self.reading.app, self.url), read), self.name(path)
        )

    def stored(self, path: str, read: Any) -> Mapping[str, bytes]:
        files = self.at(path, read).files
        self.reading.found.files.update({self.name(f"{path}/{name}"): each for name, each in files.items()})
        return files

    def opened(self, path: str, content: bytes) -> bytes:
        app, name, path = self.reading.app, self.name(path), posixpath.normpath(path)
        if not (app.spec.decrypt and sops.is_encrypted(name, content)) or _OPT_OUT.search(content):
            return content
        if app.is_restricted:
            own = [folder for url, folder in app.keeps if url == self.url]
            # A link in its own folder may lead to a file that it can only read.
            if (
                not any(is_inside(path, each) for each in own)
                or self.reading.ask(self._place(path, own, "kind")).problems
            ):
                raise self.reading.refusal(
                    "this is encrypted, and a restricted app decrypts only its own files", Location(name)
                )
        return self.reading.opened(name, content)

    def _place(self, path: str, within: Iterable[str] | None, read: Any) -> Place:
        def placed(path: str) -> str:
            return posixpath.normpath(posixpath.join(self.top, path))

        within = (".",) if within is None and self.url else within
        return Place(placed(path), self.origin, None if within is None else tuple(map(placed, within)), read)


@dataclass(frozen=True)
class ChartTree:
    reading: Reading
    label: str
    fetched: Chart

    def kind(self, path: str) -> Kind:
        return "file" if path in self.fetched.files else "folder" if self.files(path) else None

    def names(self, folder: str) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.files(folder)})

    def read(self, path: str) -> bytes:
        if path not in self.fetched.files:
            raise failure(f"the chart {self.label} has no file {path}")
        return self.fetched.files[path]

    def files(self, folder: str) -> Mapping[str, bytes]:
        start = "" if folder == "." else f"{folder}/"
        return {
            name.removeprefix(start): each
            for name, each in self.fetched.files.items()
            if name.startswith(start)
        }

    def name(self, path: str) -> str:
        return posixpath.normpath(f"{self.label}/{path}")

    def repository(self, url: str, ref: str) -> GitTree:
        return self.reading.repository(url, ref)

    def chart(self, repo: str, name: str, version: str) -> "ChartTree":
        return self.reading.chart(repo, name, version)


class _UnfetchedChart(ChartTree):
    """It has whatever file is asked for, and that is empty."""

    @classmethod
    def named(cls, reading: Reading, name: str) -> ChartTree:
        return cls(reading, name, Chart("", "", {"Chart.yaml": json.dumps({"name": name}).encode()}))

    def kind(self, path: str) -> Kind:
        return "folder" if path == "." else "file"

    def read(self, path: str) -> bytes:
        return b""


def file_name(url: str, path: str) -> str:
    """How messages and includes name a path. One in another repository begins with that repository's name."""
    suffix = ".oci" if url.startswith("oci://") else ".git"
    return posixpath.normpath(f"{repository_name(url)}{suffix}/{path}" if url else path)
