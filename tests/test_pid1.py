"""As a container's first process, the command reaps orphans and passes signals on."""

import shutil
import subprocess

import psutil
import pytest

from tests.support.cluster import eventually
from tests.support.kubeconfigs import answer, config, plugin, save
from tests.support.manifests import config_map
from tests.support.runner import Runner

UNSHARE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.fixture(autouse=True)
def _as_pid_1(repo):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a PID namespace with unshare")
    repo.program = [*UNSHARE, *repo.program]


def test_orphans_are_reaped_and_sigterm_stops_run_cleanly(repo, proxy, tmp_path):
    user = plugin(f"sleep 600 >/dev/null & {answer(token='t')}")
    repo.kubeconfig = save(tmp_path / "config", config({"server": proxy.url}, user))
    repo.put(config_map("a"))
    repo.commit()
    runner = Runner(repo, ".")
    try:
        [init] = psutil.Process(runner.ready().process.pid).children()
        [orphan] = [each for each in init.children() if each.name() == "sleep"]
        orphan.kill()
        eventually(lambda: not psutil.pid_exists(orphan.pid))
        init.terminate()
        assert runner.process.wait(60) == 0
    finally:
        runner.kill()


def test_the_exit_status_is_the_commands(repo):
    assert "No such option" in repo.command("sync", "--nonsense", code=2).err
