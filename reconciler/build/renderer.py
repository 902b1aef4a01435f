"""Renders built-in templates here, and a repository's own in a process that can be killed."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from reconciler.core import limits
from reconciler.core.problems import Failure, Location, Problem
from reconciler.spec.documents import Document, documents_in
from reconciler.spec.yaml_reader import Text

if TYPE_CHECKING:
    from reconciler.build.environment import Environment

_START_SECONDS = 60.0


class Exhausted(Failure):
    """The templates have used up what they may take together, so no single one is at fault."""


class Scope(NamedTuple):
    """What an app's own templates can include."""

    files: dict[str, bytes]
    sees_project: bool


class Renderer:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self._worker: _Worker | None = None
        self._spent = 0.0
        self._values = 0
        self._ran_away: dict[str, Failure] = {}

    def own_template(self, kind: str) -> str | None:
        """The repository's template for a kind, if it has one."""
        stem = f"templates/{kind.lower()}"
        return next((name for name in (f"{stem}.yaml.j2", f"{stem}.yml.j2") if name in self.files), None)

    def render_file(
        self, file: str, variables: Mapping[str, Any], scope: Scope | None = None
    ) -> list[Document]:
        if scope and not (self._worker and self._worker.scope is scope):
            self._in_worker("enter", file, scope)
        text, parsed = self._in_worker("render in app" if scope else "render", file, variables)
        # The text is kept, for placing problems, even where it holds no value.
        self._values += max(sum(each.size for each in parsed), len(text.content) // 32, len(text.origins))
        return documents_in(text, parsed)

    def render_kind(self, kind: str, variables: Mapping[str, Any]) -> list[Document]:
        if own := self.own_template(kind):
            return self.render_file(own, variables)
        return documents_in(*self._builtins.render(f"builtin/{kind.lower()}.yaml.j2", variables))

    def check_schema(self, kind: str, document: Document) -> Any:
        """The document's `spec` with the schema's defaults. Raises what is wrong with it.

        Runs in the worker too, since a schema's patterns can take any time.
        """
        file = f"schemas/{kind.lower()}.json"
        if file not in self.files:
            return document.body.get("spec") or {}
        # The file's text is only needed to place a problem, and most documents have none.
        bare = replace(document, text=Text(document.text.file, "{}"), number=0, prefix=())
        spec, problems = self._in_worker("check", file, bare)
        if problems:
            raise Failure(*self._in_worker("check", file, document)[1])
        return spec

    def rest(self) -> None:
        """Ends the worker, and with it one round's allowances. It starts again when needed."""
        self.renew()
        self._stop_worker()

    def renew(self) -> None:
        """Each app has allowances of its own, so that it cannot use up another's."""
        self._spent, self._values = 0.0, 0
        self._ran_away.clear()

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None

    @cached_property
    def _builtins(self) -> "Environment":
        from reconciler.build.environment import Environment

        return Environment({})

    def _in_worker(self, task: str, file: str, argument: Any) -> Any:
        if file in self._ran_away:
            raise self._ran_away[file]
        if self._spent > limits.TEMPLATE_TOTAL_SECONDS:
            raise Exhausted(
                Problem(
                    f"the templates together take more than {limits.TEMPLATE_TOTAL_SECONDS:g}s",
                    transient=True,
                )
            )
        if self._values > limits.VALUES:
            raise Exhausted(Problem(f"the templates together give more than {limits.VALUES:,} values"))
        self._worker = self._worker or _Worker(self.files)
        started = time.monotonic()
        try:
            answer = self._worker.ask((task, file, argument), limits.TEMPLATE_SECONDS)
            self._worker.scope = argument if task == "enter" else self._worker.scope
        except (EOFError, OSError):
            self._stop_worker()
            bounds = f"{limits.TEMPLATE_SECONDS:g}s or {limits.TEMPLATE_MEMORY // limits.MIB} MiB"
            answer = self._ran_away[file] = Failure(
                Problem(f"it takes more than {bounds}", Location(file), transient=True)
            )
        self._spent += time.monotonic() - started
        if isinstance(answer, Failure):
            raise answer
        return answer


class _Worker:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.scope: Scope | None = None
        from multiprocessing import Pipe

        self._connection, theirs = Pipe()
        with theirs:
            # It gets no token from the environment, and -P keeps the repository off its import path.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "reconciler.build.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={
                    key: value
                    for key, value in os.environ.items()
                    if key.startswith(("PYTHON", "LD_", "HOME"))
                }
                | {"PYTHONHASHSEED": "0"},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            self.ask(dict(files), _START_SECONDS)
        except (EOFError, OSError):
            self.stop()
            raise Failure(
                Problem("the process that renders templates did not start", transient=True)
            ) from None

    def ask(self, request: object, seconds: float) -> Any:
        """Sending can block as well as receiving; the worker's end makes either raise."""
        deadline = threading.Timer(seconds, self._kill)
        deadline.start()
        try:
            self._connection.send(request)
            return self._connection.recv()
        finally:
            deadline.cancel()

    def _kill(self) -> None:
        # macOS refuses to signal a group of which only a zombie is left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self._kill()
        self._process.wait()
        self._connection.close()
