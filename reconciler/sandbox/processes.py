"""The processes of one sandbox, recorded on disk so that another command can end them, and no others."""

import json
import os
import platform
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from reconciler.core.problems import failure
from reconciler.sandbox.layout import Layout

_CLOCK_TICK = 0.005
_EXIT_PATIENCE = 10.0
_LOG_LINES = 3


class _Record(NamedTuple):
    pid: int
    started: float
    started_after_boot: float
    command: list[str]


class Processes:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: list[str], stdin: int = subprocess.DEVNULL) -> None:
        with self._layout.log(name).open("ab") as log:
            try:
                # A session of its own keeps Ctrl-C and a closed terminal from ending half a sandbox.
                child = self._children[name] = subprocess.Popen(
                    command, stdin=stdin, stdout=log, stderr=log, env=_environment(), start_new_session=True
                )
            except OSError as error:
                raise failure(f"cannot run {command[0]}: {error.strerror}") from None
        started = psutil.Process(child.pid).create_time()
        self._save(self._load() | {name: _Record(child.pid, started, started - psutil.boot_time(), command)})

    def restart(self, name: str) -> None:
        command = self._load()[name].command
        self.end(name)
        self.start(name, command)

    def end(self, name: str) -> None:
        """Kills outright: the data is thrown away, and a graceful API server waits for its watches."""
        records = self._load()
        record = records.pop(name, None)
        if child := self._children.pop(name, None):
            child.kill()
            child.wait()
        elif record and record.pid != os.getpid() and (process := self._find(record)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
            deadline = time.monotonic() + _EXIT_PATIENCE
            while self._find(record):
                if time.monotonic() > deadline:
                    raise failure(f"{name} (pid {record.pid}) does not end")
                time.sleep(0.01)
        if record:
            self._save(records)

    def end_all(self) -> None:
        for name in reversed([*self._load() | self._children]):
            self.end(name)

    def names(self) -> list[str]:
        return list(self._load())

    def exited(self) -> list[str]:
        return [name for name, record in self._load().items() if not self._find(record)]

    def last_words(self, name: str) -> str:
        lines = self._layout.log(name).read_text(errors="replace").strip().splitlines()
        return " | ".join(lines[-_LOG_LINES:]) or "it logged nothing"

    def _find(self, record: _Record) -> psutil.Process | None:
        """The process, unless it has ended or its pid has gone to another."""
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process = psutil.Process(record.pid)
            started = process.create_time()
            # On Linux, setting the clock shifts every start time, and the boot time with them.
            same = abs(started - record.started) < _CLOCK_TICK or (
                abs(started - psutil.boot_time() - record.started_after_boot) < _CLOCK_TICK
                and process.cmdline()[1:] == record.command[1:]
            )
            if same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def _load(self) -> dict[str, _Record]:
        if not (self._layout.claimed and self._layout.processes.exists()):
            return {}
        saved = json.loads(self._layout.processes.read_text())
        return {name: _Record(**fields) for name, fields in saved.items()}

    def _save(self, records: dict[str, _Record]) -> None:
        draft = self._layout.processes.with_suffix(".new")
        draft.write_text(json.dumps({name: record._asdict() for name, record in records.items()}, indent=2))
        draft.replace(self._layout.processes)


def _environment() -> dict[str, str]:
    """Ours, without what would send a process to a proxy or to another cluster."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith(("KUBE", "ETCD"))
    }
    # Before 3.5, etcd starts on Arm only when told so.
    return kept | ({"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("aarch64", "arm64") else {})
