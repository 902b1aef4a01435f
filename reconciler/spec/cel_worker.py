"""Reads [expression, object] pairs, and prints a line for each: a boolean, or why there is none.

With null for the object, the expression is only checked. Past a limit, the process just ends.
"""

import json
import re
import resource
import signal
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from reconciler.core import limits

_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status", "data")
_ENVIRONMENT = cel.NewEnv(
    variables=dict.fromkeys((*_FIELDS, "self"), cel.Type.DYN),
    extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings()],
)
_compiled = cache(_ENVIRONMENT.compile)


def _check(text: str) -> bool | str:
    try:
        kind = _compiled(text).return_type()
    except RuntimeError as error:
        first = re.sub(
            r"^\w+: (ERROR: <input>:)?| \[\w+\]$| \(in container ''\)", "", str(error).split("\n")[0]
        )
        return f"is not valid CEL: {first}"
    return kind in (cel.Type.BOOL, cel.Type.DYN) or "must give true or false"


def _evaluate(text: str, live: dict[str, Any]) -> bool | str:
    """The library's errors may quote a value, so none is passed on."""
    data = {field: live[field] for field in _FIELDS if field in live} | {"self": live}
    try:
        value = _compiled(text).eval(data=data)
    except RuntimeError:
        return "takes too many steps"
    if value.type() == cel.Type.BOOL:
        return bool(value.plain_value())
    if value.type() == cel.Type.ERROR:
        return "reads a field that is missing or of another type"
    return "gives neither true nor false"


def main() -> None:
    questions = json.load(sys.stdin)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # macOS refuses this limit.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (limits.CEL_MEMORY, limits.CEL_MEMORY))
    print("ready", flush=True)
    for text, live in questions:
        signal.setitimer(signal.ITIMER_PROF, limits.CEL_SECONDS)
        print(json.dumps(_check(text) if live is None else _evaluate(text, live)), flush=True)


if __name__ == "__main__":
    main()
