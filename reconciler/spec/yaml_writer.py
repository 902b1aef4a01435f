"""Plain data to YAML that means the same to kubectl and to any other parser."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ruamel.yaml import events
from ruamel.yaml.cyaml import CEmitter

_COULD_BE_MISREAD = re.compile(
    r"|[-+.0-9][-+.0-9a-fxo_:tz ]*|[-+]?\.(inf|nan)|y|n|yes|no|on|off|true|false|null|~|=|<<", re.IGNORECASE
)
_OTHER_LINE_BREAK = re.compile("[\r\x85\u2028\u2029]")
_NEVER_FOLD = 2**30


def write_documents(documents: Iterable[Any]) -> str:
    output = io.StringIO()
    emit = CEmitter(output, allow_unicode=True, width=_NEVER_FOLD).emit
    emit(events.StreamStartEvent())
    for document in documents:
        emit(events.DocumentStartEvent(explicit=False))
        for event in _events(document):
            emit(event)
        emit(events.DocumentEndEvent(explicit=False))
    emit(events.StreamEndEvent())
    return output.getvalue()


def _events(value: Any) -> Iterator[events.Event]:
    if isinstance(value, dict):
        yield events.MappingStartEvent(None, None, True, flow_style=False)
        for key, item in value.items():
            yield from _events(key)
            yield from _events(item)
        yield events.MappingEndEvent()
    elif isinstance(value, list):
        yield events.SequenceStartEvent(None, None, True, flow_style=False)
        for item in value:
            yield from _events(item)
        yield events.SequenceEndEvent()
    elif isinstance(value, str):
        yield events.ScalarEvent(None, None, (True, True), str(value), style=_style(value))
    else:
        yield events.ScalarEvent(None, None, (True, False), json.dumps(value))


def _style(text: str) -> str | None:
    if _COULD_BE_MISREAD.fullmatch(text) or _OTHER_LINE_BREAK.search(text) or text.endswith("\n\n"):
        return '"'
    if "\n" in text:
        return "|" if text.strip() else '"'
    return None
