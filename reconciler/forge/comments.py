"""The one comment that a project and target keep on a pull request."""

import re
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.core.objects import dig, digest
from reconciler.core.problems import failure
from reconciler.forge.api import Api, RateLimited

LONGEST = {"github": 65_536, "gitlab": 1_000_000}
_RETRIES, _PATIENCE = 2, 60.0
_MARKER = re.compile(r"<!-- reconciler-preview place=(\w+) project=(\S*) -->")


class Marker(NamedTuple):
    """A comment's hidden first line. Open pull requests hold these, so it is a stored format."""

    place: str
    project: str
    """Empty where reconciler.yaml names none, or does not load."""

    @classmethod
    def of(cls, folder: str, project: str | None, target: str | None) -> "Marker":
        return cls(digest([folder, target], 12), project or "")

    def __str__(self) -> str:
        return f"<!-- reconciler-preview place={self.place} project={self.project} -->\n"

    def heads(self, body: str) -> bool:
        """A commit that breaks or mends reconciler.yaml keeps the comment of its folder."""
        found = _MARKER.match(body)
        if not found or found[1] != self.place:
            return False
        return not self.project or found[2] in ("", self.project)


@dataclass(frozen=True)
class Thread:
    """The comments of a pull request on GitHub, or of a merge request on GitLab."""

    api: Api
    repository: str
    number: int

    def keep(self, marker: Marker, text: str) -> str:
        """Makes `text` our comment, and says what that took. It waits out a short rate limit."""
        body, patience = f"{marker}{text}".rstrip(), _PATIENCE
        for _ in range(_RETRIES):
            try:
                return self._write(marker, body)
            except RateLimited as limit:
                if limit.seconds is None or limit.seconds > patience:
                    raise
                patience -= limit.seconds
                time.sleep(limit.seconds)
        return self._write(marker, body)

    def _write(self, marker: Marker, body: str) -> str:
        marked = (each for each in self.api.pages(self._comments) if marker.heads(each.get("body") or ""))
        ours = next(filter(self._is_ours, marked), None)
        if ours is None:
            self.api.request("POST", self._comments, {"body": body})
            return "posted"
        if ours["body"] == body:
            return "up to date"
        if self.api.forge == "github":
            path = f"{self.api.repository_path(self.repository)}/issues/comments/{ours['id']}"
            self.api.request("PATCH", path, {"body": body})
        else:
            self.api.request("PUT", f"{self._comments}/{ours['id']}", {"body": body})
        return "updated"

    @property
    def _comments(self) -> str:
        tail = "issues/{}/comments" if self.api.forge == "github" else "merge_requests/{}/notes"
        return f"{self.api.repository_path(self.repository)}/{tail.format(self.number)}"

    def _is_ours(self, comment: Any) -> bool:
        """Anyone can write the marker, and a token that may comment may also edit other people's."""
        author = ("user", "login") if self.api.forge == "github" else ("author", "username")
        return bool(dig(comment, *author) == self._own_name)

    @cached_property
    def _own_name(self) -> str:
        if self.api.forge == "gitlab":
            name = dig(self.api.request("GET", "/user"), "username")
        else:
            # A workflow's token may not GET /user. On Enterprise Server, GraphQL lies beside /api/v3.
            graphql = Api("github", self.api.url.rstrip("/").removesuffix("/v3"), self.api.token)
            answer = graphql.request("POST", "/graphql", {"query": "query { viewer { login } }"})
            name = dig(answer, "data", "viewer", "login")
        if not name:
            raise failure(
                "the forge did not say whose the token is, so our comment cannot be told from others"
            )
        return str(name)
