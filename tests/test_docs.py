"""The manual's examples are run, and its links and commands are checked."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from reconciler.cli import app

TOP = Path(__file__).parent.parent
PAGES = [TOP / "README.md", *sorted((TOP / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def files_in(page):
    """A block names its file in a first-line comment; one that starts with apiVersion lies under specs/."""
    files = {}
    for number, block in enumerate(blocks(page, "yaml")):
        if named := re.match(r"# (reconciler\.yaml|(?:specs|templates|apps|charts|values)/\S+)\n", block):
            files[named[1]] = block
        elif block.startswith("apiVersion:"):
            files[f"specs/{number}.yaml"] = block
    return files


def by_name(page):
    return page.name


@pytest.mark.parametrize("page", list(filter(files_in, PAGES)), ids=by_name)
def test_the_examples_of_a_page_are_a_valid_project(offline, page):
    offline.configure(image="example.invalid/reconciler:1")
    for path, text in files_in(page).items():
        offline.write(path, text)
    for schema in blocks(page, "json") if page.name == "templates.md" else ():
        offline.write("schemas/webapp.json", schema)
    assert offline.run("validate", "-o", "json").json["valid"]


def test_the_readme_shows_the_real_plan_of_its_spec(offline, sandbox):
    offline.write("specs/workers.yaml", blocks(PAGES[0], "yaml")[0])
    offline.kubeconfig = sandbox.user_kubeconfig
    shown = blocks(PAGES[0], "console")[0].removeprefix("$ reconciler plan\n")
    assert offline.run("plan").out.startswith(shown)


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
    shell = "".join(blocks(page, "sh") + blocks(page, "text") * (page.name == "commands.md"))
    for line in re.findall(r"^ *reconciler ([^|#&>\n]+)", shell, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line)
        while hasattr(command, "commands"):
            command = command.get_command(None, words.pop(0))
        command.make_context("reconciler", words)
