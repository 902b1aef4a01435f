"""A SOCKS5 and HTTP CONNECT proxy that leads to one loopback port, whatever it is asked for."""

import base64
import re
import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from reconciler.sandbox.identities import LOOPBACK


class Tunnel(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__((LOOPBACK, 0), _Handler)
        self.port, self.address = port, f"{LOOPBACK}:{self.server_address[1]}"
        self.seen = set()
        """(protocol, login, host) of each connection."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection((LOOPBACK, self.server.port)) as server:
            self.server.seen.add(self._socks() if self._take(1) == b"\5" else self._connect())
            other = {server: self.request, self.request: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def _take(self, count):
        return self.request.recv(count, socket.MSG_WAITALL)

    def _counted(self):
        return self._take(self._take(1)[0])

    def _socks(self):
        login, method = "", max(self._counted())
        self.request.sendall(bytes([5, method]))
        if method:
            self._take(1)
            login = f"{self._counted().decode()}:{self._counted().decode()}"
            self.request.sendall(b"\1\0")
        host = self._counted().decode() if self._take(4)[3] == 3 else socket.inet_ntoa(self._take(4))
        self._take(2)
        self.request.sendall(b"\5\0\0\1" + bytes(6))
        return "socks5", login, host

    def _connect(self):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := self._take(1)):
            head += byte
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        login = re.search(rb"Basic (\S+)", head)
        host = head.split()[1].decode().partition(":")[0]
        return "http", base64.b64decode(login[1]).decode() if login else "", host
