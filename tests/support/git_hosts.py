"""A bare repository on loopback, behind TLS and a password, or behind a real sshd."""

import base64
import getpass
import os
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

from reconciler.sandbox.identities import LOOPBACK, write_identities
from reconciler.sandbox.layout import Layout

SSHD = Path("/usr/sbin/sshd")


@contextmanager
def _serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def over_https(bare, folder, login):
    """The server has `url`, `authority`, and a `login` that a test may change."""
    layout = Layout(folder)
    layout.private.mkdir(parents=True)
    write_identities(layout, "unused")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(layout.certificate, layout.server_key)
    server = ThreadingHTTPServer((LOOPBACK, 0), _Backend)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.root, server.login, server.authority = bare.parent, login, layout.authority
    server.url = f"https://{LOOPBACK}:{server.server_port}/{bare.name}"
    with _serving(server):
        yield server


class _Backend(BaseHTTPRequestHandler):
    def log_message(self, *_):
        """stderr belongs to the command under test."""

    def _serve(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        header = self.headers.get("Authorization", "")
        given = base64.b64decode(header.removeprefix("Basic ")).decode()
        if given != self.server.login:
            # Git prints such a body, and a careless server quotes what it was sent.
            self._answer(403, b"Content-Type: text/plain", f"denied: {given} ({header})\n".encode())
            return
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=sent, env=os.environ | variables, capture_output=True, check=True
        )
        self._answer(200, *done.stdout.split(b"\r\n\r\n", 1))

    do_GET = do_POST = _serve

    def _answer(self, status, headers, body):
        self.wfile.write(b"HTTP/1.0 %d -\r\n%b\r\nContent-Length: %d\r\n\r\n" % (status, headers, len(body)))
        self.wfile.write(body)


def new_key(path):
    """The private and the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.read_text(), path.with_suffix(".pub").read_text()


@contextmanager
def over_ssh(bare, folder, public_key):
    """The server has `url`, and `host`, which is its name in known_hosts, and `host_key`."""
    folder.mkdir()
    (folder / "authorized").write_text(f'restrict,command="git upload-pack {bare}" {public_key}')
    settings = [
        f"AuthorizedKeysFile={folder / 'authorized'}",
        "StrictModes=no",
        "AuthenticationMethods=publickey",
    ]
    command = [SSHD, "-i", "-e", "-f", os.devnull, "-h", folder / "host", *(f"-o{each}" for each in settings)]

    class Inetd(BaseRequestHandler):
        def handle(self):
            subprocess.run(command, stdin=self.request, stdout=self.request, timeout=60)

    server = ThreadingTCPServer((LOOPBACK, 0), Inetd)
    port = server.server_address[1]
    server.url = f"ssh://{getpass.getuser()}@{LOOPBACK}:{port}{bare}"
    server.host, server.host_key = f"[{LOOPBACK}]:{port}", new_key(folder / "host")[1]
    with _serving(server):
        yield server
