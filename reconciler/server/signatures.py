"""Whether a request comes from someone who knows a secret. Nothing of its body is parsed."""

import base64
import hashlib
import hmac
from collections.abc import Mapping
from contextlib import suppress


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(*(text.encode(errors="surrogateescape") for text in (given, secret)))


def is_signed(headers: Mapping[str, str], body: bytes, secret: str) -> bool:
    """In GitHub's way, or in either of GitLab's."""
    github = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    if same(headers.get("X-Hub-Signature-256", ""), github) or same(
        headers.get("X-Gitlab-Token", ""), secret
    ):
        return True
    with suppress(ValueError):
        if secret.startswith("whsec_") and (key := base64.b64decode(secret.removeprefix("whsec_"))):
            signed = f"{headers.get('webhook-id')}.{headers.get('webhook-timestamp')}.".encode() + body
            expected = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
            return any(same(each, expected) for each in headers.get("webhook-signature", "").split())
    return False


def has_token(authorization: str, token: str) -> bool:
    """As a bearer token, or as the password of a browser's prompt."""
    scheme, _, given = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).decode().partition(":")[2]
        except ValueError:
            return False
    return same(given, token)
