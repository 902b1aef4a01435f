"""The pool of connections to an API server: TLS and proxies, as kubectl sets them up."""

import os
import socket
import ssl
import tempfile
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import InsecureRequestWarning, LocationParseError
from urllib3.util import Url, create_urllib3_context, parse_url

from reconciler.core.names import is_loopback
from reconciler.core.problems import failure

_POOL_SIZE = 128
# With client-go's timings, so that an idle load balancer does not drop a watch.
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 9))
        if hasattr(socket, name)
    ),
]


@dataclass(frozen=True, repr=False)
class Tls:
    authority: bytes
    """If empty, the system's are trusted."""
    server_name: str
    insecure: bool
    certificate: bytes
    key: bytes


def parse_address(text: str, name: str, schemes: tuple[str, ...]) -> Url:
    try:
        url = parse_url(text if "://" in text else f"http://{text}")
    except LocationParseError:
        url = Url()
    # An @ further on belongs to a password with a / in it, whose start would be taken for the host.
    if not url.host or url.scheme not in schemes or "@" in f"{url.path}{url.query}{url.fragment}":
        raise failure(f"{name} is not a URL that starts with {' or '.join(f'{each}://' for each in schemes)}")
    return url


def is_local(server: Url) -> bool:
    return is_loopback((server.host or "").strip("[]"))


def open_pool(server: Url, proxy_url: str, tls: Tls) -> urllib3.PoolManager:
    options: dict[str, Any] = {"retries": False, "maxsize": _POOL_SIZE, "socket_options": _SOCKET_OPTIONS}
    if server.scheme == "https":
        context = _trusting(tls, system=not tls.authority)
        _identify(context, tls)
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
        options["server_hostname"] = tls.server_name or None
    name, address = ("proxy-url", proxy_url) if proxy_url else _proxy_from_environment(server)
    if not address:
        return urllib3.PoolManager(**options)
    proxy = parse_address(address, name, ("http", "https", "socks5", "socks5h"))
    user, _, password = map(unquote, (proxy.auth or "").partition(":"))
    if proxy.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # With the h, the proxy looks the server's name up, as it does for kubectl.
        return SOCKSProxyManager(f"socks5h://{proxy.netloc}", user or None, password or None, **options)
    login = f"{user}:{password}" if proxy.auth else None
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{proxy.netloc}",
        proxy_headers=urllib3.make_headers(proxy_basic_auth=login),
        proxy_ssl_context=_trusting(tls, system=True) if proxy.scheme == "https" else None,
        **options,
    )


def _proxy_from_environment(server: Url) -> tuple[str, str]:
    name = f"{server.scheme}_proxy".upper()
    address, exempt = (
        os.environ.get(each) or os.environ.get(each.lower(), "") for each in (name, "NO_PROXY")
    )
    if not address or is_local(server):
        return name, ""
    from kubernetes.client.rest import should_bypass_proxies

    is_exempt = should_bypass_proxies(f"{server.scheme}://{server.netloc}", exempt.replace("*.", "."))
    return name, "" if is_exempt else address


def _trusting(tls: Tls, *, system: bool) -> ssl.SSLContext:
    context = create_urllib3_context(cert_reqs=ssl.CERT_NONE if tls.insecure else ssl.CERT_REQUIRED)
    # As in Go: an older cluster's CA may lack key identifiers, and a trusted certificate need not be a root.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if tls.insecure:
        urllib3.disable_warnings(InsecureRequestWarning)
    elif system:
        context.load_default_certs()
    if tls.authority:
        try:
            context.load_verify_locations(cadata=tls.authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise failure("the cluster's certificate-authority holds no PEM certificate") from None
    return context


def _identify(context: ssl.SSLContext, tls: Tls) -> None:
    if not tls.certificate:
        return
    try:
        # ssl reads a key from a file only.
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(tls.certificate + b"\n" + tls.key)
            context.load_cert_chain(file.name, password="")
    except OSError as error:
        raise failure(
            f"cannot use the client-certificate and client-key: {error.strerror}",
            hint="they must be a pair, in PEM and without a passphrase",
        ) from None
