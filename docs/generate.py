"""Writes docs/reference from the command line and the models. `make generate` runs it."""

import json
from collections import defaultdict
from pathlib import Path

import typer.main

from reconciler.apps.argocd.fields import FIELDS as ARGO_CD
from reconciler.apps.fields import Support
from reconciler.apps.flux.fields import FIELDS as FLUX
from reconciler.cli import app
from reconciler.kinds import PACKAGE_OF, kind_named
from reconciler.spec.app import APP, AppSpec
from reconciler.spec.container import Container
from reconciler.spec.schemas import schema_of
from reconciler.spec.settings import Settings

NOTE = "Written by `make generate`; change the source, not this page."
WORDS = {"string": "text", "integer": "whole number", "object": "map", "array": "list"}


def commands(group, path="reconciler"):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def command_page():
    lines = ["# Commands", "", NOTE]
    for path, command in commands(typer.main.get_command(app)):
        context = command.make_context(path, [], resilient_parsing=True, terminal_width=108)
        lines += ["", f"## {path.partition(' ')[2]}", "", "```text", command.get_help(context), "```"]
    return lines


def type_of(field):
    if "$ref" in field:
        return field["$ref"].rpartition("/")[2]
    if "enum" in field:
        return " or ".join(f"`{each}`" for each in field["enum"])
    if "anyOf" in field:
        return " or ".join(type_of(each) for each in field["anyOf"] if each.get("type") != "null")
    if "5m" in field.get("examples", ()):
        return "duration"
    inner = field.get("items") or field.get("additionalProperties")
    kinds = field.get("type", "any")
    words = " or ".join(WORDS.get(each, each) for each in ([kinds] if isinstance(kinds, str) else kinds))
    return f"{words} of {type_of(inner)}" if isinstance(inner, dict) and inner else words


def section(heading, schema, shared=None):
    fields = {
        name: each
        for name, each in schema["properties"].items()
        if shape(each) != shape((shared or {}).get(name))
    }
    lines = ["", heading, "", *([schema["description"], ""] if "description" in schema else [])]
    if len(fields) < len(schema["properties"]):
        lines += ["It takes the fields of a [container](#container) too.", ""]
    lines += ["| Field | Type | Default | Meaning |", "|---|---|---|---|"]
    for name, field in fields.items():
        default = field.get("default")
        default = (
            ""
            if default in (None, [], {})
            else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        )
        meaning = " ".join(field.get("description", "").split()).replace("*", r"\*")
        default = "required" if name in schema.get("required", ()) else default
        lines.append(f"| `{name}` | {type_of(field)} | {default} | {meaning} |")
    return lines


def shape(field):
    return field and type_of(field)


def model_sections(title, schema, container):
    shared = container["properties"] if schema is not container else None

    def own(each):
        return shared if "podTemplate" in each["properties"] else None

    lines = section(f"## {title}", schema, own(schema))
    for name, nested in schema.get("$defs", {}).items():
        if schema is container or name not in container["$defs"]:
            lines += section(f"### {name}", nested, own(nested))
    return lines


def spec_page():
    container = schema_of(Container) | {"description": "The fields of every kind that runs a container."}
    lines = ["# Specs and settings", "", NOTE, ""]
    lines += [
        "A spec has `apiVersion: reconciler.dev/v1`, and these fields under `spec`. A duration is written as"
    ]
    lines += ["`90s`, `5m`, `1h30m` or `7d`. A selector is a map of labels, or text as for `kubectl -l`."]
    app_schema, settings = schema_of(AppSpec), schema_of(Settings)
    # What it shares with reconciler.yaml is listed there.
    app_schema["$defs"] = {
        name: each for name, each in app_schema["$defs"].items() if name not in settings["$defs"]
    }
    lines += model_sections(APP, app_schema, container)
    for name in PACKAGE_OF:
        lines += model_sections(name, schema_of(kind_named(name).models[name]), container)
    lines += model_sections("Container", container, container)
    del settings["$defs"]["Target"]
    return lines + model_sections("reconciler.yaml", settings, container)


def field_page():
    lines = ["# Fields of Flux and Argo CD", "", NOTE, ""]
    lines += ["A field that is refused, or not listed, is an error for its app. Paths start at `spec`.", ""]
    lines += ["| Kind | Fields | Are | Note |", "|---|---|---|---|"]
    for kind, fields in (FLUX | ARGO_CD).items():
        groups = defaultdict(list)
        for path, field in fields.items():
            groups[field].append(f"`{path.removeprefix('spec.')}`")
        for field in sorted(groups, key=lambda field: [*Support].index(field.support)):
            note = field.note.replace("|", r"\|")
            lines.append(f"| {kind} | {', '.join(groups[field])} | {field.support} | {note} |")
    return lines


if __name__ == "__main__":
    pages = {"commands.md": command_page(), "specs.md": spec_page(), "flux-and-argo-cd.md": field_page()}
    for file, lines in pages.items():
        (Path(__file__).parent / "reference" / file).write_text("\n".join(lines) + "\n")
