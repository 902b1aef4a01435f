"""Finds the cluster as kubectl does, and keeps the token fresh."""

import math
import os
import threading
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3

from reconciler.core.names import is_loopback
from reconciler.core.problems import Failure, failure
from reconciler.core.text import some

_TOKEN_FILE_LIFETIME = 60.0
_EXPIRY_MARGIN = 30.0
_POOL_SIZE = 128
_parse_host = cache(urllib3.util.parse_url)


@dataclass(frozen=True)
class Access:
    kubeconfig: str | None = None
    context: str | None = None


@dataclass(frozen=True, repr=False)
class Session:
    host: str
    authorization: str | None
    pool: urllib3.PoolManager

    def open(self, method: str, path: str, **options: Any) -> urllib3.BaseHTTPResponse:
        """Asks the host's own pool where it can: the manager's parsing of each URL slows a large sync."""
        address = _parse_host(self.host)
        if address.scheme != "https":
            return self.pool.urlopen(method, self.host + path, **options)
        own = self.pool.connection_from_host(address.host, address.port, address.scheme)
        return own.urlopen(method, (address.path or "") + path, assert_same_host=False, **options)


class Credentials:
    """The client library's own refresh hook is not used: it has no lock, and ignores `tokenFile`."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = threading.Lock()
        self._route: tuple[object, ...] = ()
        self._good_until = 0.0
        self._session = self._load()

    def session(self, rejected: Session | None = None) -> Session:
        """The current session, loaded again if it has expired or is the one that was `rejected`."""
        with self._lock:
            if rejected is self._session or time.time() > self._good_until:
                self._session = self._load()
            return self._session

    def close(self) -> None:
        self._session.pool.clear()

    def _load(self) -> Session:
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject

        config = Configuration()
        config.retries = False
        config.keep_alive = True
        config.connection_pool_maxsize = _POOL_SIZE
        self._good_until = self._fill(config)
        # kubectl never sends these to a proxy from the environment; the client library would.
        if config._proxy_from_env and is_loopback(urlsplit(config.host).hostname or ""):
            config.proxy = None
        if self._route and config.host != self._route[0]:
            raise failure(f"the kubeconfig now points at {config.host}, not at {self._route[0]}")
        route = (config.host, config.ssl_ca_cert, config.cert_file, config.key_file)
        pool = self._session.pool if route == self._route else RESTClientObject(config).pool_manager
        self._route = route
        token = (config.api_key.get("BearerToken") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise failure("the cluster's token holds a line break or another stray character")
        return Session(config.host, token or None, pool)

    def _fill(self, config: Any) -> float:
        """Loads the settings into `config` and returns when they must be loaded again."""
        from kubernetes.config import ConfigException, load_incluster_config

        named = self._access.kubeconfig or os.environ.get("KUBECONFIG")
        paths = named or str(Path.home() / ".kube" / "config")
        try:
            if any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
                return self._fill_from_kubeconfig(config, paths)
            if not named and "KUBERNETES_SERVICE_HOST" in os.environ:
                load_incluster_config(config, try_refresh_token=False)
                return time.time() + _TOKEN_FILE_LIFETIME
        except Failure:
            raise
        except ConfigException as error:
            raise failure(f"cannot use {paths}: {error}") from None
        except Exception as error:
            # A parser's message quotes the file, tokens included.
            raise failure(f"cannot read {paths} as a kubeconfig ({type(error).__name__})") from None
        raise failure(
            f"no cluster: there is no kubeconfig at {paths}",
            hint="set KUBECONFIG or --kubeconfig; `reconciler sandbox up` starts a local cluster",
        )

    def _fill_from_kubeconfig(self, config: Any, paths: str) -> float:
        from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

        merged, wanted = KubeConfigMerger(paths).config, self._access.context
        contexts = [each["name"] for each in merged["contexts"]] if wanted else []
        if wanted and wanted not in contexts:
            raise failure(f"{paths} has no context {wanted}", hint=f"it has {some(contexts or ['none'], 8)}")
        loader = KubeConfigLoader(merged, wanted, config_base_path=None)
        loader.load_and_set(config)
        # Stay on this context even if someone switches the file's current one meanwhile.
        self._access = Access(paths, loader.current_context["name"])
        if "exec" not in (loader._user or ()):
            return time.time() + _TOKEN_FILE_LIFETIME
        if not config.api_key and not config.cert_file:
            raise failure("the kubeconfig's credential plugin failed", hint="check that kubectl can log in")
        expiry = getattr(loader, "expiry", None)
        return float(expiry.timestamp()) - _EXPIRY_MARGIN if expiry else math.inf
