"""A repository elsewhere, fetched into a scratch folder."""

import base64
import os
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from reconciler.core.problems import Failure, failure
from reconciler.source.address import Address
from reconciler.source.repository import Repository, checked_ref

_WANTED = "refs/reconciler/wanted"
_EVERYTHING = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


class Remote:
    """`credentials` is a mounted Secret's folder, read again at every fetch."""

    def __init__(self, address: Address, credentials: Path | None = None) -> None:
        self._address, self._credentials = address, credentials
        # A fetch that hangs may still be writing here when the process ends.
        self._scratch = TemporaryDirectory(prefix="reconciler-git-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name)
        self.repository = Repository(self._folder)
        self.repository.run("init", "--quiet", "--bare")

    def close(self) -> None:
        self._scratch.cleanup()

    def fetch(self, ref: str) -> str:
        """The commit that `ref` names now, wherever it pointed before."""
        try:
            self._fetch("--depth=1", f"+{checked_ref(ref)}:{_WANTED}")
            return self.repository.resolve(_WANTED)
        except Failure as error:
            if not any(
                sign in str(error) for sign in ("find remote ref", "invalid refspec", "our ref", "shallow")
            ):
                raise
        # A short id, or an expression such as main~2, can only be looked up in the whole history.
        self.fetch_history()
        commit = self.repository.commit_of(ref)
        if commit is None:
            raise failure(
                f"{self._address.url} has no branch, tag or commit {ref}", hint="name one with --ref"
            )
        return commit

    def fetch_history(self) -> None:
        self._fetch("--unshallow" if (self._folder / "shallow").exists() else "--prune", *_EVERYTHING)

    def _fetch(self, option: str, *refspecs: str) -> None:
        # A fetch that was killed leaves its locks behind, and nobody else works in this folder.
        for lock in self._folder.rglob("*.lock"):
            lock.unlink()
        user, password = self._login()
        basic = base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        arguments = ("--quiet", "--no-tags", option, "--", self._address.url, *refspecs)
        try:
            self.repository.run("fetch", *arguments, env=self._environment(basic))
        except Failure as error:
            # Git repeats the server's answer, which may quote the login. A lone user name is a token.
            said = str(error)
            for hidden in filter(None, (basic, password or user)):
                said = said.replace(hidden, "***")
            raise failure(said) from None

    def _login(self) -> tuple[str, str]:
        if password := self._mounted("password") or self._mounted("token"):
            return self._mounted("username") or "git", password
        return self._address.login or ("", "")

    def _environment(self, basic: str) -> dict[str, str]:
        """Credentials travel in the environment, never in arguments or in a config file."""
        settings = {"gc.autoDetach": "false"}
        if basic:
            settings[f"http.{self._address.url}.extraHeader"] = f"Authorization: Basic {basic}"
        inherited = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        env = {"GIT_CONFIG_COUNT": str(inherited + len(settings)), "GIT_SSH_COMMAND": self._ssh_command()}
        for index, (key, value) in enumerate(settings.items(), inherited):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        if self._credentials and self._mounted("ca.crt"):
            env["GIT_SSL_CAINFO"] = str(self._credentials.absolute() / "ca.crt")
        return env

    def _ssh_command(self) -> str:
        options = ["-o", "BatchMode=yes"]
        if key := self._mounted("ssh-privatekey"):
            # ssh refuses a key that the group can read, as it can a mounted one.
            identity = self._folder / "identity"
            identity.touch(0o600)
            identity.write_text(key + "\n")
            options += ["-i", str(identity), "-o", "IdentitiesOnly=yes"]
        if self._credentials and self._mounted("known_hosts"):
            hosts = self._credentials.absolute() / "known_hosts"
            options += ["-o", f'UserKnownHostsFile="{hosts}"', "-o", "StrictHostKeyChecking=yes"]
        return f"{os.environ.get('GIT_SSH_COMMAND', 'ssh')} {shlex.join(options)}"

    def _mounted(self, key: str) -> str:
        path = self._credentials / key if self._credentials else None
        return path.read_text().strip() if path and path.is_file() else ""
