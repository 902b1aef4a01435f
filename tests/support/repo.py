"""A user's repository, and the command run on it."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from unittest import mock

from reconciler.cli import main
from reconciler.spec.yaml_writer import write_documents

COMMAND = Path(sys.executable).with_name("reconciler")
_AUTHOR = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def actions(self):
        """{"Kind/name": action} of a plan's or a sync's JSON."""
        return {f"{each['kind']}/{each['name']}": each["action"] for each in self.json["changes"]}

    def change(self, key):
        return next(each for each in self.json["changes"] if f"{each['kind']}/{each['name']}" == key)

    def expecting(self, code):
        assert code in (None, self.code), (
            f"exit status {self.code}, not {code}:\n{self.err}\n{self.out[-3000:]}"
        )
        assert "Traceback" not in self.err, self.err
        return self


def git(folder, *arguments):
    done = subprocess.run(["git", *_AUTHOR, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Repo:
    def __init__(self, folder, name, kubeconfig=None, **settings):
        self.folder, self.name, self.kubeconfig = Path(folder), name, kubeconfig
        self.env = {"RECONCILER_DEBUG": "1"}
        self.program = [COMMAND]
        self._settings = {}
        self.configure(name=name, **settings)

    def configure(self, **settings):
        """Changes those keys of reconciler.yaml; None removes one."""
        self._settings = {
            key: value for key, value in (self._settings | settings).items() if value is not None
        }
        self.write("reconciler.yaml", self._settings)

    def write(self, path, *documents):
        """One text, which is dedented, or any number of maps."""
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        is_text = documents and isinstance(documents[0], str)
        file.write_text(dedent(documents[0]).lstrip("\n") if is_text else write_documents(documents))

    def put(self, *documents):
        """Makes these the whole of specs/main.yaml."""
        self.write("specs/main.yaml", *documents)

    def remove(self, path):
        (self.folder / path).unlink()

    def git(self, *arguments):
        return git(self.folder, *arguments)

    def commit(self, subject="change"):
        if not (self.folder / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def run(self, *arguments, code=0):
        """The command's entry point in this process, which is quick. `code=None` accepts any exit status."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        earlier = Path.cwd()
        with (
            mock.patch.dict(os.environ, self._environment()),
            mock.patch.object(sys, "argv", ["reconciler", *map(str, arguments)]),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            os.chdir(self.folder)
            try:
                main()
            except SystemExit as exit:
                status = exit.code or 0
            finally:
                os.chdir(earlier)
        return Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()).expecting(code)

    def command(self, *arguments, code=0, **options):
        """The installed command, in a process of its own."""
        with self.spawn(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=600)
            finally:
                process.kill()
        return Result(process.returncode, out, err).expecting(code)

    def spawn(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = os.environ | self._environment()
        # A shell starts its background jobs with SIGINT ignored, which a child would inherit.
        if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
            signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.Popen(
            [*self.program, *map(str, arguments)], cwd=self.folder, env=environment, **pipes | options
        )

    def plan(self, *arguments, code=0):
        return self.run("plan", "-o", "json", *arguments, code=code)

    def sync(self, *arguments, code=0):
        return self.run("sync", "-o", "json", *arguments, code=code)

    def status(self, spec):
        return self.run("status", "--spec", spec, "-o", "json").json["specs"][0]

    def assert_clean(self, *arguments):
        """The fast plan and the deep one both find nothing to do."""
        assert self.plan(*arguments).json["changes"] == []
        assert self.plan("--deep", *arguments).json["changes"] == []

    def _environment(self):
        return self.env | ({"KUBECONFIG": str(self.kubeconfig)} if self.kubeconfig else {})
