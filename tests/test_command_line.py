import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
import urllib3

from reconciler.cli import app
from reconciler.kinds import PACKAGE_OF
from tests.support.manifests import config_map, manifest

TOP = Path(__file__).parent.parent


@pytest.mark.parametrize("name", [name for name in typer.main.get_command(app).commands if name != "sandbox"])
def test_each_commands_help_has_examples(offline, name):
    assert re.search(rf"Examples:\n +reconciler {name}", offline.run(name, "--help").out)


@pytest.mark.parametrize("arguments", [["--help"], ["validate", TOP]])
def test_help_and_validate_do_not_import_the_cluster_client(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "reconciler", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " typer\n" in imported
    assert not re.search(r" (kubernetes|reconciler\.kube\.client)\n", imported)


def test_the_projects_own_specs_hold_every_kind():
    written = "".join(file.read_text() for file in (TOP / "specs").rglob("*.yaml"))
    assert set(re.findall(r"^kind: (\w+)", written, re.MULTILINE)) >= PACKAGE_OF.keys()


def test_the_shell_completes_commands_and_flags(offline):
    def complete(*words):
        offline.env |= {
            "_RECONCILER_COMPLETE": "complete_bash",
            "COMP_WORDS": " ".join(["reconciler", *words]),
            "COMP_CWORD": str(len(words)),
        }
        return offline.command().out.split()

    assert complete("p") == ["plan", "preview"]
    assert complete("sync", "--allow") == ["--allow-mass-delete"]


def test_the_last_line_says_what_the_command_did(repo):
    repo.put(config_map("a"), manifest("absent.example.com/v1", "Thing", "b"))
    assert f"Did not fully sync {repo.name}: 1 created, 1 failed." in repo.run("sync", code=1).out
    assert f"Orphaned {repo.name}" in repo.run("destroy", "--confirm", repo.name, "--orphan").out
    repo.put(config_map("a"))
    assert f"Synced {repo.name}" in repo.run("sync").out
    assert f"Destroyed {repo.name}: 1 deleted." in repo.run("destroy", "--confirm", repo.name).out


def test_install_refuses_an_interval_that_run_would_refuse(offline):
    arguments = "install", offline.folder, "--image", "x", "--interval", "0s"
    assert "must be above zero" in offline.run(*arguments, code=2).err


def test_colour_and_progress_appear_only_on_a_terminal(repo):
    repo.put(config_map("a"))
    assert "\x1b" not in repo.command("plan").text
    ours, theirs = pty.openpty()
    repo.env["TERM"] = "xterm"
    with repo.spawn("sync", stdout=theirs, stderr=theirs) as process, os.fdopen(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        while b"requests" not in shown:
            shown += terminal.read(65536)
    assert process.returncode == 0
    assert b"\x1b[32m" in shown
    assert b"reading the cluster" in shown


def test_the_demo_tours_every_kind_and_can_leave_its_page_running(offline, tmp_path):
    try:
        told = offline.command("demo", "--keep", "--dir", tmp_path / "kept").out
        page = re.search(r"page: +(\S+)", told)[1]
        assert urllib3.request("GET", f"{page}api/status").json()["project"] == "demo"
    finally:
        offline.command("sandbox", "down", "--dir", tmp_path / "kept")
    for sight in (
        "last claim released by",
        "8 of 8 now",
        "drift by kubectl-edit",
        "600 Pods in 2 requests",
        "12 allocations",
    ):
        assert sight in told
    with pytest.raises(urllib3.exceptions.HTTPError):
        urllib3.request("GET", page, retries=False)
