"""A chart with all its subcharts, so that helm has nothing left to fetch."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from reconciler.build.helm.archives import pack, unpack
from reconciler.build.helm.dependencies import Dependency, dependencies_in, locked_version, text_at
from reconciler.build.tree import Tree
from reconciler.core import limits
from reconciler.core.problems import Failure, Location, failure
from reconciler.spec.documents import Document
from reconciler.spec.yaml_reader import decode, read_documents

DEPTH = 10
CHARTS = 500

_IN_SUBCHART = re.compile(r"charts/(?:([^/_.][^/]*)/(.+)|[^/_.][^/]*\.tgz)", re.DOTALL)
_REMOTE = re.compile(r"(https?|oci)://[^/@?#\s\\]+(/[^?#\s\\]*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Chart:
    name: str
    version: str
    files: Mapping[str, bytes]
    """Without those of its subcharts."""
    file_name: Callable[[str], str]
    """What messages call one of its files."""
    dependencies: list[Dependency]
    subcharts: dict[str, "Chart"] = field(default_factory=dict)
    """By their paths: a folder, or an archive."""

    def family(self) -> Iterator["Chart"]:
        yield self
        for subchart in self.subcharts.values():
            yield from subchart.family()

    def laid_out(self) -> dict[str, bytes]:
        """An archive stays one, since the parent's .helmignore reaches into a folder."""
        files = dict(self.files)
        for path, subchart in self.subcharts.items():
            if path.endswith(".tgz"):
                files[path] = pack(subchart.laid_out())
            else:
                files |= {f"{path}/{name}": content for name, content in subchart.laid_out().items()}
        return files

    def find(self, source: str) -> tuple["Chart", str]:
        """The chart and file of helm's `top/charts/alias/templates/a.yaml`, which has names, not folders."""
        path = source.partition("/")[2]
        if path.startswith("charts/"):
            inner = path.removeprefix("charts/")
            called = inner.partition("/")[0]
            wanted = next((each for each in self.dependencies if (each.alias or each.name) == called), None)
            for subchart in self.subcharts.values():
                if subchart.name == (wanted.name if wanted else called) and not (
                    wanted and wanted.rules_out(subchart.version)
                ):
                    return subchart.find(inner)
        return self, path

    def source_name(self, source: str) -> str:
        chart, path = self.find(source)
        return chart.file_name(path)


def load_chart(tree: Tree, path: str) -> Chart:
    return _Loader().load(tree, path, tree.files(path), 0)


class _Loader:
    """Counts across all subcharts, since archives and dependencies can multiply at each level."""

    def __init__(self) -> None:
        self._charts = self._bytes = self._files = 0

    def load(self, tree: Tree, folder: str, files: Mapping[str, bytes], depth: int) -> Chart:
        def file_name(path: str) -> str:
            return tree.name(_join(folder, path))

        def document(path: str) -> Document | None:
            return _first_map(file_name(path), files[path]) if path in files else None

        here = Location(file_name("Chart.yaml"))
        own: dict[str, bytes] = {}
        inner: dict[str, dict[str, bytes]] = {}
        archives = []
        for path, content in sorted(files.items()):
            if "\\" in path or posixpath.normpath(f"/{path}") != f"/{path}":
                raise failure("a chart's file cannot have this name", Location(file_name(path)))
            if not (found := _IN_SUBCHART.fullmatch(path)):
                own[path] = content
            elif found[1] and f"charts/{found[1]}/Chart.yaml" in files:
                inner.setdefault(f"charts/{found[1]}", {})[found[2]] = content
            elif found[1]:
                own[path] = content
            else:
                archives.append(path)
        self._count(own, depth, here)
        if not (metadata := document("Chart.yaml")):
            raise failure("a chart needs this file, with its name and version", here)

        subcharts = {
            path: self.load(tree, _join(folder, path), each, depth + 1) for path, each in inner.items()
        }
        for path in archives:
            unpacked = unpack(files[path], Location(file_name(path)))
            subcharts[path] = self.load(tree, _join(folder, path), unpacked, depth + 1)
        dependencies = dependencies_in(document("requirements.yaml") or metadata)
        name, version = text_at(metadata.body, "name"), text_at(metadata.body, "version")
        chart = Chart(name, version, own, file_name, dependencies, subcharts)
        # An archive is whole as it is, and has no neighbours for a file:// path to name.
        if ".tgz/" in f"{folder}/" or not (missing := _missing(chart)):
            return chart

        lock = document("Chart.lock") or document("requirements.lock")
        kept = {path: each for path, each in subcharts.items() if not _is_outdated(each, dependencies)}
        fetched: dict[tuple[str, str], Chart] = {}
        for dependency in missing:
            subchart = self._fetch(tree, folder, dependency, lock, depth + 1)
            fetched.setdefault((subchart.name, subchart.version), subchart)
        added = {f"charts/dependency-{number}.tgz": each for number, each in enumerate(fetched.values())}
        return replace(chart, subcharts=kept | added)

    def _fetch(self, tree: Tree, folder: str, wanted: Dependency, lock: Document | None, depth: int) -> Chart:
        repository = wanted.repository
        if repository.startswith(("@", "alias:")):
            raise wanted.error(f"names the repository {repository} by an alias", "write its URL")
        is_local = repository.startswith("file://") and not repository.startswith("file:///")
        if not (is_local or _REMOTE.fullmatch(repository)):
            raise wanted.error("needs an https:// or oci:// URL with no login, or a relative file:// path")
        version = locked_version(wanted, lock) if lock else wanted.version
        try:
            if is_local:
                folder = _join(folder, repository.removeprefix("file://"))
                files = _without_ignored(tree.files(folder))
            else:
                tree, folder = tree.chart(repository.rstrip("/"), wanted.name, version), "."
                files = tree.files(folder)
        except Failure as error:
            where = wanted.error("").problems[0].location
            placed = (replace(each, location=each.location or where) for each in error.problems)
            error.problems = error.args = tuple(placed)
            raise
        if "Chart.yaml" not in files:
            raise wanted.error(f"is not at {repository}: there is no Chart.yaml")
        chart = self.load(tree, folder, files, depth)
        if chart.name != wanted.name or wanted.rules_out(chart.version):
            raise wanted.error(
                f"{wanted.version} is not at {repository}: that is {chart.name} {chart.version}"
            )
        return chart

    def _count(self, files: Mapping[str, bytes], depth: int, here: Location) -> None:
        self._charts += 1
        self._files += len(files)
        self._bytes += sum(map(len, files.values()))
        if depth > DEPTH:
            raise failure(f"subcharts nest more than {DEPTH} deep", here, "does a chart depend on itself?")
        if self._charts > CHARTS:
            raise failure(f"the chart has more than {CHARTS} subcharts", here)
        if self._files > limits.BUILD_FILES or self._bytes > limits.BUILD_BYTES:
            most = f"{limits.BUILD_FILES:,} files or {limits.BUILD_BYTES >> 20} MiB"
            raise failure(f"the chart and its subcharts hold more than {most}", here)


def _join(folder: str, path: str) -> str:
    return posixpath.normpath(f"{folder}/{path}")


@lru_cache(maxsize=32)
def _first_map(name: str, content: bytes) -> Document | None:
    text = decode(name, content)
    for parsed in read_documents(text, last_wins=True):
        if not isinstance(parsed.value, dict):
            raise failure("this must be a map", parsed.location)
        return Document(parsed.value, parsed.location, text, parsed.number)
    return None


def _missing(chart: Chart) -> list[Dependency]:
    """One without a repository can only be in charts/, which helm checks."""
    present = chart.subcharts.values()
    return [
        wanted
        for wanted in chart.dependencies
        if wanted.repository
        and not any(each.name == wanted.name and not wanted.rules_out(each.version) for each in present)
    ]


def _is_outdated(subchart: Chart, dependencies: list[Dependency]) -> bool:
    named = [each for each in dependencies if each.name == subchart.name]
    return bool(named) and all(each.repository and each.rules_out(subchart.version) for each in named)


def _without_ignored(files: Mapping[str, bytes]) -> Mapping[str, bytes]:
    """As `helm package` leaves a folder."""
    from pathspec import GitIgnoreSpec

    lines = files.get(".helmignore", b"").decode("utf-8-sig", errors="replace").splitlines()
    try:
        ignored = GitIgnoreSpec.from_lines(["/templates/.?*", *map(str.strip, lines)])
    except ValueError:
        raise failure("the dependency's .helmignore holds a line that is no pattern") from None
    return {path: content for path, content in files.items() if not ignored.match_file(path)}
