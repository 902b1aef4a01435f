"""Input past a limit is refused by a process that has 1 GiB of memory and little processor time."""

import resource
import sys

import pytest

from reconciler.core import limits
from tests.support.manifests import config_map, spec

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory"),
]

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
BOX = "{apiVersion: reconciler.dev/v1, kind: Box, metadata: {name: '%s'}}\n---\n"
LAUGHS = "a0: &a0 [[], []]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40))
NEARLY_A_FILE = limits.FILE_BYTES - 10_000


def plain(text):
    return {"specs/a.yaml": text}


def template(text):
    return {"specs/a.yaml.j2": text}


def own_kind(text, count=1):
    return {"templates/box.yaml.j2": text} | plain("".join(BOX % f"b{index}" for index in range(count)))


EXCESSES = {
    "file size": (lambda: plain("#" * (limits.FILE_BYTES + 1)), "larger than 16 MiB"),
    "project size": (lambda: {f"specs/{i}.yaml": "#" * NEARLY_A_FILE for i in range(17)}, "256 MiB"),
    "nesting": (lambda: plain("[" * 1_000_000), "nested more than 100"),
    "nested folders": (lambda: {"specs/" + "a/" * 102 + "a.yaml": HEAD}, "100 deep"),
    "aliases": (lambda: plain(LAUGHS), "aliases expand"),
    "aliases in a long file": (lambda: plain(LAUGHS + "#" * NEARLY_A_FILE), "aliases expand"),
    "values": (lambda: plain(HEAD + "a: [" + "{}," * (NEARLY_A_FILE // 3) + "]"), "values"),
    "values of all files": (
        lambda: {
            f"specs/{i}.yaml": HEAD + f"a: &a [{'{},' * 9000}]\nb: [{'*a,' * 99}]\n#{'-' * 900_000}"
            for i in range(40)
        },
        "3,000,000 values",
    ),
    "documents": (lambda: plain("--- a\n" * (limits.OBJECTS + 1)), "120,000 documents"),
    "items of a list": (lambda: plain("kind: List\nitems:\n" + "- a\n" * 200_000), "120,000 documents"),
    "a kind that emits itself": (lambda: own_kind(BOX % "{{ metadata.name }}x"), "10 deep"),
    "a kind that multiplies": (
        lambda: own_kind("{% for i in range(9) %}" + BOX % "{{ metadata.name }}{{ i }}" + "{% endfor %}"),
        "10 deep",
    ),
    "a template that includes itself": (lambda: template('{% include "a.yaml.j2" %}'), "without end"),
    "template time": (
        lambda: template("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"),
        "more than 5s",
    ),
    "template memory": (lambda: template("{% set a = 'x' * 2000000000 %}"), "512 MiB"),
    "template output": (
        lambda: template("{% for a in range(99999) %}" + "x" * 999 + "{% endfor %}"),
        "16 MiB",
    ),
    "output of all templates": (
        lambda: own_kind(HEAD.replace("a}", "'{{ metadata.name }}'}") + "a: {{ 'x' * 15000000 }}", 99),
        "3,000,000 values",
    ),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.parametrize(("files", "said"), EXCESSES.values(), ids=EXCESSES)
def test_an_excess_is_refused(offline, files, said):
    for name, text in files().items():
        (offline.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (offline.folder / name).write_text(text)
    refusal = offline.command("validate", code=1, preexec_fn=cap).err
    assert said in refusal and len(refusal) < 100_000


def test_links_cannot_multiply_files_past_the_limit(offline):
    for index in range(510):
        offline.write(f"specs/notes/{index}.txt", "a")
        (offline.folder / f"specs/{index}").symlink_to("notes")
    assert "250,000 files" in offline.command("validate", code=1, preexec_fn=cap).err


def test_a_flood_of_mistakes_is_cut_short(offline):
    offline.put("--- a\n" * 2000)
    errors = offline.run("validate", "-o", "json", code=1).json["errors"]
    assert len(errors) == 1001 and "too many mistakes" in errors[0]


def test_the_object_limit_counts_across_files(offline, monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS", 3)
    for name in "abcdef":
        offline.write(f"specs/{name}.yaml", config_map(name))
    [error] = offline.run("validate", "-o", "json", code=1).json["errors"]
    assert error.startswith("specs/d.yaml:1: the project has more than 3 documents")


def test_the_object_limit_counts_what_specs_render(offline, monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS", 3)
    offline.write("templates/globalservice.yaml.j2", f"{HEAD}---\n{HEAD}")
    offline.put(*(spec("GlobalService", name, image="a") for name in "ab"))
    assert "renders more than 3 objects" in offline.run("validate", code=1).err


def test_templates_share_one_allowance_of_time(offline, monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATE_TOTAL_SECONDS", 0.0)
    offline.write("templates/box.yaml.j2", "")
    offline.put(spec("Box", "a"), spec("Box", "b"), spec("Box", "c"))
    assert offline.run("validate", code=1).err.count("the templates together take more than") == 1
