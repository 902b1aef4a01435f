import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.core.problems import Failure
from reconciler.forge.api import Api


def test_a_proxy_is_asked_for_a_tunnel_and_sees_no_token(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor() as pool:
        port = proxy.getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
        asking = pool.submit(Api("github", f"https://localhost:{port}", "the-token").request, "GET", "/user")
        with proxy.accept()[0] as connection:
            heard = connection.recv(4096)
        with pytest.raises(Failure):
            asking.result()
    assert heard.startswith(b"CONNECT localhost:")
    assert b"the-token" not in heard
