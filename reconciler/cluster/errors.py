"""The ways in which a request fails."""

import json
import re

from reconciler.core.objects import Manifest, dig
from reconciler.core.problems import Failure, Problem

_MISSING_RIGHT = re.compile(
    r'cannot (?P<verb>\w+) resource "(?P<resource>[^"]+)" in API group "(?P<group>[^"]*)"'
    r'(?: in the namespace "(?P<namespace>[^"]+)")?'
)
_ADMISSION = re.compile(r"admission webhook \S+ denied the request|ValidatingAdmissionPolicy '")
UNCONVERTIBLE = re.compile(
    "field not declared in schema|failed to prune fields|convert CR to an invalid group"
)
"""In a 500 that no retry mends: https://github.com/kubernetes/kubernetes/issues/111937"""
_OFF_SCHEMA = re.compile(r"failed to create typed patch object \([^)]*\): ")
_LONGEST_MESSAGE = 1200
_DUMP = r'(?s)^(\w+ value|Not found): (?:"(?:[^"\\]|\\.)*+"|[^"])*?(?=: |$)'


class Halted(Failure):
    """Further requests are pointless or unsafe: the server is out of reach, or the Lease is lost."""


class ApiError(Failure):
    """The server said no. The body may be a Status or any text."""

    def __init__(self, status: int, body: bytes, *, about_secret: bool = False) -> None:
        text = body.decode(errors="replace")
        try:
            answer = json.loads(text)
        except ValueError:
            answer = None
        self.status = status
        self.reason: str = dig(answer, "reason", default="")
        self.details: Manifest = dig(answer, "details", default={})
        self.causes: list[Manifest] = dig(self.details, "causes", default=[])
        # May quote what was sent: it is for matching, never for showing.
        self.raw_message = str(dig(answer, "message", default=text)).strip()
        self.is_denied_by_admission = _ADMISSION.search(self.raw_message) is not None
        # An admission rule may quote RBAC's words, of its own requests or of ours.
        by_rbac = status == 403 and not self.is_denied_by_admission
        right = _MISSING_RIGHT.search(self.raw_message) if by_rbac else None
        self.lacks_right = right is not None
        super().__init__(_missing_right(right) if right else self._problem(about_secret))

    @property
    def is_outdated(self) -> bool:
        """Whether a write that was pinned to one object, or to one version of it, met another."""
        return self.status == 409 or any(cause.get("field") == "metadata.uid" for cause in self.causes)

    @property
    def is_unserved(self) -> bool:
        """Whether a 404 is about the kind or its version, and so says nothing of the object."""
        return self.status == 404 and not self.details.get("name")

    def _problem(self, about_secret: bool) -> Problem:
        label = f"{self.reason or 'HTTP'} {self.status}"
        if self.status == 401:
            return Problem("the cluster did not accept the credentials", hint="log in again")
        if about_secret and self.status != 404:
            faults = ", ".join(f"{cause.get('field')}: {cause.get('reason')}" for cause in self.causes)
            withheld = "the server's message is withheld, as it may quote the Secret"
            return Problem(f"{faults or 'refused'} ({label}; {withheld})")
        message = self.raw_message
        if len(message) > _LONGEST_MESSAGE:
            message = "; ".join(map(_brief, self.causes)) or _cut(message, _LONGEST_MESSAGE)
        if preamble := _OFF_SCHEMA.match(message):
            return Problem(message[preamble.end() :], hint="`kubectl explain` lists a kind's fields")
        return Problem(f"{message} ({label})")


def _brief(cause: Manifest) -> str:
    """A cause without the dump of the whole value that stands in its middle."""
    message = cause.get("message", "")
    if len(message) >= 200:
        message = _cut(re.sub(_DUMP, r"\1", message), 400)
    return f"{cause.get('field')}: {message}"


def _cut(text: str, most: int) -> str:
    """Keeps the start, in whole words: the redactor knows a value by its start, where `…` follows."""
    return text if len(text) <= most else text[:most].rpartition(" ")[0] + "…"


def _missing_right(right: re.Match[str]) -> Problem:
    resource = ".".join(filter(None, (right["resource"], right["group"])))
    scope = f"in namespace {right['namespace']}" if right["namespace"] else "across the cluster"
    return Problem(f"missing right: {right['verb']} {resource} {scope}", hint="grant it with RBAC")
