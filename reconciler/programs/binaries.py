"""Finds the programs that we run, and fetches each from conda-forge on its first use."""

import logging
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from platformdirs import user_cache_path

from reconciler import process
from reconciler.core import limits
from reconciler.core.problems import Failure, Problem, failure
from reconciler.programs.locking import locked

log = logging.getLogger(__name__)

KUBERNETES_VERSION = "1.34"


class _Builder(NamedTuple):
    """A program for which the user's own copy will do, within these versions."""

    package: str
    question: tuple[str, ...]
    oldest: tuple[int, int]
    next_major: int

    @property
    def versions(self) -> str:
        return f">={self.oldest[0]}.{self.oldest[1]},<{self.next_major}"


# Written last, so a prefix without it is what an interrupted fetch left.
_COMPLETE = ".complete"
_BUILDERS = {
    "helm": _Builder("kubernetes-helm", ("version", "--short"), (4, 0), 5),
    "kustomize": _Builder("kustomize", ("version",), (5, 8), 6),
    # The first that decrypts its standard input.
    "sops": _Builder("go-sops", ("--disable-version-check", "--version"), (3, 10), 4),
}
_asking = threading.Lock()

_CHANNEL = "conda-forge"
_SERVER = f"kubernetes-server={KUBERNETES_VERSION}"
_PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client={KUBERNETES_VERSION}",
    **{name: each.package + each.versions for name, each in _BUILDERS.items()},
    "actionlint": "actionlint",
    "age-keygen": "age",
    "gitea": "gitea",
}
_ALTERNATIVES = (
    "set KUBEBUILDER_ASSETS to a folder that holds {name}, "
    "or point KUBECONFIG at another cluster, such as one made by kind"
)


def tool(name: str) -> Path:
    """The user's own, from the PATH for a builder and else from `KUBEBUILDER_ASSETS`, or one that we keep."""
    if name in _BUILDERS:
        if own := _on_the_path(name):
            return own
    elif assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if not Path(assets).is_dir():
            raise failure(f"KUBEBUILDER_ASSETS names {assets}, which is no folder", hint="fix or unset it")
        if (given := Path(assets, name)).is_file():
            return given.absolute()
    return _kept(name)


def at_hand(name: str) -> Path | None:
    """The builder that `tool` gives, unless that would have to be fetched."""
    return _on_the_path(name) or (_kept(name) if (_prefix_of(name) / _COMPLETE).exists() else None)


def _on_the_path(name: str) -> Path | None:
    if found := shutil.which(name):
        with _asking:
            if _will_do(name, own := Path(found).absolute()):
                return own
    return None


@lru_cache
def _will_do(name: str, program: Path) -> bool:
    """Asked as it will be run, so a version manager's shim that needs our environment does not."""
    builder = _BUILDERS[name]
    try:
        with TemporaryDirectory() as home:
            done = process.run(
                [str(program), *builder.question],
                timeout=limits.BUILD_SECONDS,
                cwd=Path(home),
                env={"HOME": home, "PATH": ""},
                confined=process.Bounds(limits.BUILD_OUTPUT, limits.BUILD_MEMORY),
            )
    except (OSError, subprocess.TimeoutExpired, process.OutOfBounds):
        return False
    if done.returncode == -signal.SIGKILL:
        raise _for_now(f"{name} was interrupted before it finished")
    found = re.search(rb"(\d+)\.(\d+)\.\d", done.stdout)
    if done.returncode or not found:
        return False
    return builder.oldest <= (int(found[1]), int(found[2])) < (builder.next_major, 0)


def _for_now(message: str, hint: str = "") -> Failure:
    return Failure(Problem(message, hint=hint, transient=True))


def _alternatives(name: str) -> str:
    if name in _BUILDERS:
        return f"put {name} {_BUILDERS[name].versions} on the PATH"
    return _ALTERNATIVES.format(name=name)


def _prefix_of(name: str) -> Path:
    folder = f"{re.sub('[<>=,]+', '-', _PACKAGES[name])}-{sys.platform}-{platform.machine()}"
    return user_cache_path("reconciler") / "tools" / folder


def _kept(name: str) -> Path:
    prefix = _prefix_of(name)
    cache, program, complete = prefix.parent, prefix / "bin" / name, prefix / _COMPLETE
    if complete.exists() and program.exists():
        return program
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with locked(cache):
            if not (complete.exists() and program.exists()):
                complete.unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)
                fetch(name, prefix, cache)
                complete.touch()
    except OSError as error:
        hint = "set XDG_CACHE_HOME" + f", or {_alternatives(name)}" * (name in _BUILDERS)
        raise _for_now(f"cannot keep {name} in {cache}: {error}", hint) from None
    return program


def fetch(name: str, prefix: Path, cache: Path) -> None:
    import asyncio

    from rattler import Gateway, Subdir, VirtualPackage, exceptions, install, solve

    package = _PACKAGES[name]
    on_terminal = sys.stderr.isatty()
    hint = _alternatives(name)

    async def solve_and_install() -> None:
        gateway = Gateway(cache / "index", show_progress=on_terminal)
        records = await solve([_CHANNEL], [package], gateway, virtual_packages=VirtualPackage.detect())
        await install(
            records, prefix, cache / "packages", execute_link_scripts=False, show_progress=on_terminal
        )

    # Where no command has set logging up, only a warning is shown.
    level = logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING
    log.log(level, "Fetching %s from %s (first use only)", package, _CHANNEL)
    try:
        with _interrupt_ends_process():
            asyncio.run(solve_and_install())
    except exceptions.SolverError:
        raise _for_now(f"{_CHANNEL} has no {package} for {Subdir.current()}", hint=hint) from None
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        reason = " ".join(str(error).split())
        either = "or " * (name in _BUILDERS)
        raise _for_now(
            f"cannot fetch {package} from {_CHANNEL}: {reason}", f"check the network, {either}{hint}"
        ) from None


@contextmanager
def _interrupt_ends_process() -> Iterator[None]:
    """Rattler's threads panic if Python shuts down under them. The next fetch clears what is left."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
