"""Kubernetes' rules for names and labels, and names derived from any text."""

import re
from ipaddress import ip_address

from reconciler.core.objects import digest

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LABEL_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_HASH_LENGTH = 8


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and re.fullmatch(_DNS_LABEL, text) is not None


def is_dns_subdomain(text: str) -> bool:
    return len(text) <= 253 and re.fullmatch(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*", text) is not None


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return (not slash or is_dns_subdomain(prefix)) and _LABEL_WORD.fullmatch(name) is not None


def is_label_value(text: str) -> bool:
    return not text or _LABEL_WORD.fullmatch(text) is not None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def derived_name(*parts: str, limit: int = 63, hashed: bool = False) -> str:
    """`parts` joined into a name that suits any object, Services included.

    A name that had to be tidied or cut ends in a hash of the parts, so it depends on them alone and
    differs from that of other parts which tidy to the same text.
    """
    plain = "-".join(parts)
    if not hashed and len(plain) <= limit and is_dns_label(plain) and plain[0].isalpha():
        return plain
    tidy = re.sub(r"[^a-z0-9]+", "-", plain.lower()).strip("-")
    stem = (tidy if tidy[:1].isalpha() else f"x{tidy}")[: limit - _HASH_LENGTH - 1].rstrip("-")
    return f"{stem}-{digest(parts, _HASH_LENGTH)}"
