"""Results go to stdout; errors, logs and progress go to stderr."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from reconciler.core import seen
from reconciler.core.problems import Failure
from reconciler.report.document import Json, failure_document, result_document
from reconciler.report.logs import PlainFormatter
from reconciler.report.terminal import SYNC, Verb, remark_lines, result_lines
from reconciler.spec.yaml_writer import write_documents

if TYPE_CHECKING:
    from reconciler.engine.result import Result


class _Stderr(logging.StreamHandler[Any]):
    """Looks sys.stderr up for each line, as a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


def start_logging(formatter: logging.Formatter) -> None:
    seen.forget()
    handler = _Stderr()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.CRITICAL, force=True)
    logging.getLogger("reconciler").setLevel(logging.INFO)


@contextmanager
def reporting(output: str = "text") -> Iterator[None]:
    """Around a command. Where JSON or Markdown is asked for, a failure takes that form too."""
    start_logging(PlainFormatter())
    try:
        yield
    except Failure as error:
        if output == "json":
            print_json(failure_document(error.problems))
        elif output == "markdown":
            _print_markdown(failure_document(error.problems))
        raise


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    if text := "\n".join(lines):
        typer.echo(text, err=err)


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2))


def _print_markdown(document: Json) -> None:
    from reconciler.report.markdown import markdown

    typer.echo(markdown(document), nl=False)


def print_manifests(manifests: list[Json], output: str) -> None:
    if output == "json":
        print_json({"apiVersion": "v1", "kind": "List", "items": manifests})
    else:
        typer.echo(write_documents(manifests).encode(), nl=False)


def show(document: Json, output: str, lines: Iterable[str]) -> None:
    """Ends the command with status 1 if the document has errors."""
    if output == "json":
        print_json(document)
    elif output == "markdown":
        _print_markdown(document)
    else:
        print_lines(lines)
    print_lines(remark_lines(document), err=True)
    if document["errors"]:
        raise typer.Exit(1)


def show_result(result: "Result", output: str, *, verbose: bool = False, verb: Verb = SYNC) -> None:
    document = result_document(result)
    show(document, output, result_lines(document, verbose=verbose, verb=verb))


def show_failure(error: Failure) -> None:
    print_lines(remark_lines(failure_document(error.problems)), err=True)
