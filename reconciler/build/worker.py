"""The process in which a repository's own templates and schemas run, under a cap on memory."""

import resource
import signal
import sys
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from reconciler.build.environment import Environment
from reconciler.core import limits
from reconciler.core.problems import Failure

if TYPE_CHECKING:
    from reconciler.spec.user_schema import UserSchema


def serve(parent: "Connection[Any, Any]") -> None:
    files = parent.recv()
    environment = in_app = Environment(files)

    @cache
    def schema(file: str) -> "UserSchema":
        from reconciler.spec.user_schema import UserSchema

        return UserSchema(file, files[file])

    parent.send("ready")
    while True:
        task, file, argument = parent.recv()
        # Ends a runaway even if the parent, which would have done so, was killed.
        signal.alarm(int(limits.TEMPLATE_SECONDS) * 3)
        try:
            if task == "enter":
                in_app = Environment((files if argument.sees_project else {}) | argument.files)
                parent.send("ready")
            elif task == "check":
                parent.send(schema(file).check(argument))
            else:
                parent.send((in_app if task == "render in app" else environment).render(file, argument))
        except Failure as error:
            parent.send(error)
        signal.alarm(0)


if __name__ == "__main__":
    # macOS refuses this limit, and a lower one may be in force already.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (limits.TEMPLATE_MEMORY, limits.TEMPLATE_MEMORY))
    with suppress(EOFError):
        serve(Connection(int(sys.argv[1])))
