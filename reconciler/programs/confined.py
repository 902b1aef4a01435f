"""helm, kustomize and sops, with none of our environment and with limits."""

import errno
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from reconciler import process
from reconciler.core import limits
from reconciler.core.problems import Failure, Problem, failure
from reconciler.programs import warden
from reconciler.programs.binaries import tool

_recorded: ContextVar[set[str]] = ContextVar("programs")


class Stopped(Failure):
    """The program went past a limit."""


class TooSlow(Stopped):
    """The program was stopped at the limit on time."""


@contextmanager
def workspace(files: Mapping[str, bytes]) -> Iterator[Path]:
    """A private folder that holds just these files. They may be decrypted ones: it never outlives us."""
    with ExitStack() as stack:
        try:
            made = TemporaryDirectory(prefix="", dir=warden.private_folder(), ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made))
            for path, content in files.items():
                _write(folder, path, content)
        except OSError as error:
            message = f"cannot write to the temporary folder: {error.strerror}"
            raise Failure(Problem(message, hint="make room, or set TMPDIR", transient=True)) from None
        yield folder


def _write(folder: Path, path: str, content: bytes) -> None:
    file = Path(os.path.normpath(folder / path))
    shown = path if len(path) <= 200 else f"{path[:200]}..."
    if not file.is_relative_to(folder):
        raise failure(f"{shown} lies outside the source")
    if path.count("/") > limits.NESTING:
        raise failure(f"{shown} lies more than {limits.NESTING} folders deep")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise failure(f"{shown}: one name in this path is both a file and a folder") from None
    except ValueError:
        raise failure(f"{shown!r} cannot be the name of a file") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise failure(f"{shown}: the path is too long") from None
        raise


@contextmanager
def recording(names: set[str]) -> Iterator[None]:
    """Adds the names of the programs that are run meanwhile."""
    token = _recorded.set(names)
    try:
        yield
    finally:
        _recorded.reset(token)


def run(
    name: str,
    arguments: Sequence[str],
    folder: Path,
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] = {},
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """`folder` is its home, and without `cwd` its working folder.

    Raises Failure past a limit and if it is killed, but not for an exit status.
    """
    _recorded.get(set()).add(name)
    environment = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": "", **env}
    interrupted = Failure(Problem(f"{name} was interrupted before it finished", transient=True))
    try:
        done = process.run(
            [str(tool(name)), *arguments],
            timeout=limits.BUILD_SECONDS,
            cwd=cwd or folder,
            env=environment,
            stdin=stdin,
            confined=process.Bounds(limits.BUILD_OUTPUT, limits.BUILD_MEMORY),
            watch=warden.watching,
        )
    except subprocess.TimeoutExpired as error:
        # While we are stopping, it gets only a moment.
        if error.timeout < limits.BUILD_SECONDS:
            raise interrupted from None
        raise TooSlow(Problem(f"{name} was stopped: it did not finish in {error.timeout:g}s")) from None
    except process.OutOfBounds as error:
        raise Stopped(Problem(f"{name} was stopped: {error}")) from None
    except OSError as error:
        raise Failure(Problem(f"{name} cannot start: {error.strerror}", transient=True)) from None
    if done.returncode < 0:
        raise interrupted
    return done
