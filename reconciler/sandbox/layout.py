"""The files of one sandbox. Its folder may hold other things, which are never touched."""

import shutil
from contextlib import suppress
from pathlib import Path

from reconciler.core.problems import failure


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.kubeconfig = self.folder / "kubeconfig"
        self.user_kubeconfig = self.folder / "kubeconfig-ci"
        self.audit_log = self.folder / "audit.log"
        self.private = self.folder / "control-plane"
        self.authority = self.private / "ca.crt"
        self.certificate = self.private / "server.crt"
        self.server_key = self.private / "server.key"
        self.signing_key = self.private / "service-accounts.key"
        self.tokens = self.private / "tokens.csv"
        self.audit_policy = self.private / "audit-policy.json"
        self.processes = self.private / "processes.json"
        self._claim = self.private / ".reconciler-sandbox"
        self._made_folder = self.private / ".made-folder"
        self._public = (self.kubeconfig, self.user_kubeconfig, self.audit_log)

    @property
    def claimed(self) -> bool:
        return self._claim.exists()

    def log(self, process: str) -> Path:
        return self.private / f"{process}.log"

    def claim(self, *, made_folder: bool) -> None:
        for path in (*self._public, self.private):
            if path.exists() or path.is_symlink():
                raise failure(f"{path} exists and is not a sandbox's", hint="choose another folder")
        self.private.mkdir(mode=0o700, parents=True)
        self._claim.touch()
        if made_folder:
            self._made_folder.touch()

    def remove(self) -> None:
        if not self.claimed:
            return
        made_folder = self._made_folder.exists()
        for path in self._public:
            path.unlink(missing_ok=True)
        shutil.rmtree(self.private)
        if made_folder:
            with suppress(OSError):
                self.folder.rmdir()
