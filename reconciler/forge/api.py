"""Requests to a forge's API. The token goes to the given address and nowhere else."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from reconciler import __version__
from reconciler.core.problems import Failure, Problem, failure

Forge = Literal["github", "gitlab"]

NAMES = {"github": "GitHub", "gitlab": "GitLab"}
_TIMEOUT = urllib3.Timeout(connect=10, read=30)
_PAGE = 100


class Denied(Failure):
    """The token may not do that. Both forges answer 404 for what a token may not see."""


@dataclass(frozen=True)
class Api:
    forge: Forge
    url: str
    token: str = field(repr=False)

    def repository_path(self, repository: str) -> str:
        """`repository` is `owner/name`, or on GitLab also a project's number."""
        if self.forge == "github":
            return f"/repos/{quote(repository)}"
        return f"/projects/{quote(repository, safe='')}"

    def request(self, method: str, path: str, body: object = None) -> Any:
        name = NAMES[self.forge]
        headers = {"Authorization": f"Bearer {self.token.strip()}", "User-Agent": f"reconciler/{__version__}"}
        try:
            response = self._pool().request(
                method,
                self.url.rstrip("/") + path,
                json=body,
                headers=headers,
                timeout=_TIMEOUT,
                redirect=False,
                retries=False,
            )
            if 200 <= response.status < 300:
                return response.json()
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            # Neither an error's text nor an answer's body is shown, as they may quote the token.
            raise failure(
                f"no usable answer from {name} to {method} {path} ({type(error).__name__})"
            ) from None
        message = f"{name} answered {response.status} to {method} {path}"
        if response.status in (401, 403, 404):
            raise Denied(Problem(message))
        raise failure(message, hint="redirects are not followed" * (response.status < 400))

    def _pool(self) -> urllib3.PoolManager:
        """Only a tunnel goes through a proxy, which therefore never sees the token."""
        address, proxy = urlsplit(self.url), getproxies().get("https")
        direct = not proxy or address.scheme != "https" or proxy_bypass(address.netloc)
        return urllib3.PoolManager() if direct else urllib3.ProxyManager(proxy or "")

    def pages(self, path: str) -> Iterator[Any]:
        """Counts pages itself, since a `Link` header could name another host."""
        for page in count(1):
            items = self.request("GET", f"{path}?per_page={_PAGE}&page={page}")
            yield from items
            if len(items) < _PAGE:
                return
