"""One message to one URL, through apprise. Nothing that apprise says is passed on, as it quotes the URL."""

import logging
import os
import re
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from reconciler.core import seen
from reconciler.core.problems import failure
from reconciler.spec.notify import VARIABLE_PREFIX

if TYPE_CHECKING:
    from reconciler.notify.ledger import Message

_TYPES = {"failed": "failure", "recovered": "success", "rolledBack": "warning", "drift": "warning"}


def urls() -> dict[str, str]:
    """By variable. From here on, they are masked as a Secret's values are."""
    found = {
        name: url.strip()
        for name, url in os.environ.items()
        if name.startswith(VARIABLE_PREFIX) and url.strip()
    }
    for name, url in found.items():
        seen.remember_opened(name, [url.encode(errors="replace").decode()])
    return found


def deliver(url: str, message: "Message") -> None:
    try:
        why = _attempt(url, message)
    except Exception as error:
        why = f"apprise failed ({type(error).__name__})"
    if why:
        raise failure(why)


def _attempt(url: str, message: "Message") -> str:
    # Its warnings go into the result, for their HTTP status, and into no log.
    logging.getLogger("apprise").propagate = False
    logging.getLogger("apprise").setLevel(logging.WARNING)
    from apprise import Apprise, AppriseAsset, NotifyFormat

    # With a timeout, it would send from a pool whose threads hold the process up at its exit.
    asset = AppriseAsset(
        app_id="reconciler", image_url_mask="", image_url_logo="", async_mode=False, service_timeout=0
    )
    service = Apprise.instantiate(url, asset) or Apprise.instantiate(_as_webhook(url), asset)
    if service is None:
        return "its URL is not one that apprise knows"
    with Apprise(service, asset).notify(
        message.body, message.title, _TYPES[message.event], body_format=NotifyFormat.TEXT
    ) as result:
        if result:
            return ""
        status = re.search(r"error=(\d{3})\b", " ".join(each.message for each in result.logs()))
    return f"it answered {status[1]}" if status else "it did not answer, or did not take the message"


def _as_webhook(url: str) -> str:
    """apprise's name for an address that is given JSON. It sends on the parameters that start with a dash."""
    parts = urlsplit(url)
    scheme = {"http": "json", "https": "jsons"}.get(parts.scheme)
    query = "&".join(f"-{each}" for each in parts.query.split("&") if each)
    return parts._replace(scheme=scheme, query=query).geturl() if scheme else ""
