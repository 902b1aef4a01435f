import json
from pathlib import Path
from typing import Annotated

import typer

from reconciler.core.problems import did_you_mean, failure


def schema(
    kind: Annotated[
        str | None,
        typer.Argument(metavar="KIND", help="A built-in kind, or `settings`. Left out: all, by name."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Write a file for each into this folder."),
    ] = None,
) -> None:
    """Print the JSON Schemas of the built-in kinds and of reconciler.yaml.

    \b
    Examples:
      reconciler schema GlobalService
      reconciler schema --out schemas
    """
    files = schema_files()
    if kind:
        names = {name.partition(".")[0]: name for name in files}
        if kind.lower() not in names:
            raise failure(
                f"there is no schema {kind}", hint=did_you_mean(kind, names, f"use {', '.join(names)}")
            )
        files = {names[kind.lower()]: files[names[kind.lower()]]}
    if out:
        write_files(out, files)
    elif kind:
        typer.echo("".join(files.values()), nl=False)
    else:
        typer.echo(
            json.dumps({name.partition(".")[0]: json.loads(text) for name, text in files.items()}, indent=2)
        )


def schema_files() -> dict[str, str]:
    from reconciler.kinds import PACKAGE_OF, kind_named
    from reconciler.spec.app import APP, AppSpec
    from reconciler.spec.schemas import all_schemas

    schemas = all_schemas({name: kind_named(name).models[name] for name in PACKAGE_OF} | {APP: AppSpec})
    return {f"{name}.json": json.dumps(each, indent=2) + "\n" for name, each in schemas.items()}


def write_files(folder: Path, files: dict[str, str]) -> None:
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise failure(f"cannot write {error.filename}: {error.strerror}") from None
