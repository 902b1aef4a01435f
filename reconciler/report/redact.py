"""Keeps Secret values and tokens out of everything that is shown."""

import base64
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from reconciler.core.objects import SECRET, Manifest, ObjectRef
from reconciler.plan.diff import FieldChange

MASK = "***"
TOKEN_VARIABLES = (
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GITLAB_TOKEN",
    "RECONCILER_WEBHOOK_SECRET",
    "RECONCILER_STATUS_TOKEN",
    "RECONCILER_PAGE_TOKEN",
)
# A shorter value, such as "true" or "admin", would blank out ordinary words and so give itself away.
# A Secret's own diff and errors never show a value, however short.
_SHORTEST = 8
_LOGIN = re.compile(r"(?<=://)[^/\s@]*:[^/\s]*(?=@)|(?<=http://)[^/\s]+(?=@)|(?<=https://)[^/\s]+(?=@)")
_PUBLIC_PARTS = (("type",), ("immutable",), ("metadata", "labels"), ("metadata", "finalizers"))


class Redactor:
    def __init__(self, secrets: Iterable[Manifest] = ()) -> None:
        values = {os.environ.get(name, "") for name in TOKEN_VARIABLES}
        for secret in secrets:
            for encoded in (secret.get("data") or {}).values():
                values |= {encoded or "", base64.b64decode(encoded or "").decode(errors="replace").strip()}
        self._by_start: dict[str, list[str]] = {}
        for value in sorted((each for each in values if len(each) >= _SHORTEST), key=len, reverse=True):
            self._by_start.setdefault(value[:_SHORTEST], []).append(value)

    def text(self, text: str) -> str:
        if len(self._by_start) > len(text):
            starts: Iterable[str] = dict.fromkeys(text[at : at + _SHORTEST] for at in range(len(text)))
        else:
            starts = [start for start in self._by_start if start in text]
        for start in starts:
            for value in self._by_start.get(start, ()):
                text = text.replace(value, MASK)
        return _LOGIN.sub(MASK, text) if "://" in text else text

    def data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def field(self, ref: ObjectRef, change: FieldChange) -> dict[str, Any]:
        before, after = self.data(change.before), self.data(change.after)
        if ref.group_kind == SECRET and not any(change.at[: len(part)] == part for part in _PUBLIC_PARTS):
            before, after = (None if side is None else MASK for side in (before, after))
        if before == after == MASK:
            before, after = f"{MASK} (before)", f"{MASK} (after)"
        return {"path": change.path, "before": before, "after": after}


def masking(secrets: Iterable[Manifest]) -> Callable[[Any], Any]:
    """For the engine, which must blank out these Secrets' values before it hashes anything."""
    return Redactor(secrets).data
