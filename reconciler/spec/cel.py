"""CEL expressions. They are checked and run in a child process, the one way to bound native code."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache

from reconciler import process
from reconciler.core import limits
from reconciler.core.objects import Manifest
from reconciler.core.problems import Failure, Problem

Answers = dict[str, bool | str]
"""By the name of an expression: its value, or why it has none."""

TOO_COSTLY = "takes too much time or memory"
# -P keeps the working directory, which may be a pull request's checkout, off the module path.
_WORKER = (sys.executable, "-P", "-m", "reconciler.spec.cel_worker")


def mistakes(expressions: Sequence[str]) -> dict[str, str]:
    """By expression. It stops at the first that is too costly."""
    answers = _ask([(each, None) for each in expressions], give_up=True)
    return {
        each: answer for each, answer in zip(expressions, answers, strict=False) if isinstance(answer, str)
    }


def evaluate(cases: Sequence[tuple[Mapping[str, str], Manifest]]) -> list[Answers]:
    """Each case is some named expressions, and the object that they read."""
    answers = iter(_ask([(text, live) for named, live in cases for text in named.values()]))
    return [{name: next(answers) for name in named} for named, _ in cases]


def _ask(questions: list[tuple[str, Manifest | None]], *, give_up: bool = False) -> list[bool | str]:
    """An expression that ends the worker is not tried again, and does not spoil the others."""
    answers: dict[int, bool | str] = {}
    while left := [index for index in range(len(questions)) if index not in answers]:
        lines = _run(json.dumps([questions[index] for index in left]))
        answers |= {index: json.loads(line) for index, line in zip(left, lines, strict=False)}
        if len(lines) < len(left):
            culprit = questions[left[len(lines)]][0]
            answers |= {index: TOO_COSTLY for index in left if questions[index][0] == culprit}
            if give_up:
                # Something else may have killed the worker.
                _run.cache_clear()
                return [answers.get(index, True) for index in range(len(questions))]
    return [answers[index] for index in range(len(questions))]


@lru_cache(maxsize=16)
def _run(questions: str) -> list[bytes]:
    """A wait, and the passes of `run`, ask the same again and again."""
    try:
        printed = process.run(_WORKER, timeout=limits.CEL_TOTAL_SECONDS, stdin=questions.encode()).stdout
    except subprocess.TimeoutExpired as late:
        printed = late.stdout or b""
    ready, *answers = printed.splitlines() or [b""]
    if not ready:
        raise Failure(
            Problem("the health rules cannot be run", hint="is cel-expr-python installed?", transient=True)
        )
    return answers
