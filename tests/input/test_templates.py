"""Templates, users' own kinds, overrides and targets."""

import json

import pytest

from tests.support.manifests import config_map, spec
from tests.support.samples import after

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
LOGS = spec("GlobalService", "logs", image="example.invalid/logs:1")
AWKWARD = [
    "1e3",
    "0012345",
    "1.10",
    "no",
    "",
    "a: b # c",
    'it\'s "x"',
    "a\n---\nkind: Secret",
    "{{ 1 }}",
    "*a",
]


def rendered(repo, *arguments):
    items = repo.run("render", "-o", "json", *arguments).json["items"]
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in items}


def data_from(repo, template, *arguments):
    repo.write("specs/a.yaml.j2", HEAD + template)
    return rendered(repo, *arguments)["ConfigMap/a"]["data"]


@pytest.mark.parametrize(
    "form",
    ["{{ v }}", '"{{ v }}"', "'{{ v }}'", "{{ v | quote }}", "{{ v | tojson }}", "|-\n    {{ v }}"],
)
def test_an_interpolated_value_stays_one_value(offline, form):
    offline.configure(vars={"all": AWKWARD})
    template = "data:\n{% for v in vars.all %}\n  k{{ loop.index }}: " + form + "\n{% endfor %}\n"
    assert list(data_from(offline, template).values()) == AWKWARD


def test_an_unquoted_number_keeps_its_spelling_inside_text(offline):
    offline.write("reconciler.yaml", "vars: {tag: 1.10, build: 0012, commit: 1234e56}")
    template = "data:\n  image: web:{{ vars.tag }}-{{ vars.build }}-{{ vars.commit }}\n"
    assert data_from(offline, template) == {"image": "web:1.10-0012-1234e56"}


@pytest.mark.parametrize("form", [" {{ vars.map }}", "\n  {{ vars.map | toyaml | indent(2) }}"])
def test_a_map_can_be_interpolated_whole(offline, form):
    offline.configure(vars={"map": {"a": "1", "b": "x: y"}})
    assert data_from(offline, f"data:{form}\n") == {"a": "1", "b": "x: y"}


def test_macros_and_includes_write_yaml(offline):
    offline.write("templates/parts.j2", "{% macro pair(k) %}{{ k }}: {{ k | b64encode }}{% endmacro %}")
    offline.write("templates/more.j2", "{# More data. #}\n  c: d\n")
    template = '{% from "parts.j2" import pair %}\ndata:\n  {{ pair("a") }}\n{% include "more.j2" %}'
    assert data_from(offline, template) == {"a": "YQ==", "c": "d"}


def test_a_target_overrides_settings_and_excludes_files(offline):
    staging = {"namespace": "stage", "vars": {"image": {"tag": "2"}}, "exclude": ["gpu/**"]}
    offline.configure(vars={"image": {"name": "web", "tag": "1"}}, targets={"staging": staging})
    offline.write("specs/gpu/b.yaml", config_map("b"))
    template = 'data: {k: "{{ target }} {{ vars.image.name }}:{{ vars.image.tag }}"}'
    assert data_from(offline, template, "--target", "staging") == {"k": "staging web:2"}
    found = rendered(offline, "--target", "staging")
    assert [each["metadata"]["namespace"] for each in found.values()] == ["stage"]
    assert "did you mean staging?" in offline.run("render", "--target", "stagin", code=1).err


def test_validate_checks_every_target(offline):
    offline.configure(targets={"one": {"vars": {"k": "v"}}, "two": {}})
    offline.write("specs/a.yaml.j2", HEAD + "data: {{ {'k': vars.k} }}")
    offline.run("validate", "--target", "one")
    assert "'k' is undefined" in offline.run("validate", code=1).err


def test_an_own_kind_emits_manifests_and_other_specs(offline):
    offline.configure(vars={"registry": "example.invalid"})
    offline.write(
        "templates/agent.yaml.j2",
        """
        apiVersion: reconciler.dev/v1
        kind: GlobalService
        metadata: {name: "{{ metadata.name }}"}
        spec: {image: "{{ vars.registry }}/{{ spec.image }}"}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ metadata.name }}"}, data: {{ spec.values }} }
        """,
    )
    waiting = config_map("last", annotations=after("Agent/ops/logs"))
    offline.put(waiting, spec("Agent", "logs", "ops", image="logs:2", values={"a": "b"}))
    found = rendered(offline)
    assert list(found) == ["ConfigMap/logs", "DaemonSet/logs", "ConfigMap/last"]
    assert found["ConfigMap/logs"] == config_map("logs", "ops", {"a": "b"})
    assert "example.invalid/logs:2" in str(found["DaemonSet/logs"])


def test_an_own_kind_is_checked_against_its_schema(offline):
    schema = {
        "properties": {"size": {"type": "integer"}},
        "required": ["size"],
        "additionalProperties": False,
    }
    offline.write("schemas/box.json", json.dumps(schema))
    offline.write("templates/box.yaml.j2", HEAD)
    offline.put(spec("Box", "a", sise=1))
    said = offline.run("validate", code=1).err
    assert "specs/main.yaml:6: spec.sise: unknown field\n  hint: did you mean size?" in said
    assert "spec.size: is required" in said


def test_a_mistake_in_a_kinds_template_names_the_spec_and_the_template(offline):
    offline.write("templates/box.yaml.j2", HEAD + "data: {k: {{ spec.size }} }\n")
    offline.put(spec("Box", "a", size=1))
    said = offline.run("validate", code=1).err
    assert said.startswith("specs/main.yaml:1: Box/default/a, rendered by templates/box.yaml.j2:4")


def test_a_built_in_template_can_be_replaced_or_extended(offline):
    offline.put(LOGS)
    offline.write("templates/globalservice.yaml.j2", HEAD)
    assert list(rendered(offline)) == ["ConfigMap/a"]
    extension = '{% extends "builtin/globalservice.yaml.j2" %}{% block extra %}' + HEAD + "{% endblock %}"
    offline.write("templates/globalservice.yaml.j2", extension)
    assert list(rendered(offline)) == ["ConfigMap/a", "DaemonSet/logs"]


@pytest.mark.slow
def test_render_prints_the_same_bytes_in_every_process(offline):
    offline.put(LOGS, *map(config_map, "zyx"))
    offline.write("specs/a.yaml.j2", HEAD + "data: {k: '{{ ['b', 'a', 'c'] | unique | join }}'}")
    outputs = set()
    for seed in "12":
        offline.env["PYTHONHASHSEED"] = seed
        outputs.add(offline.command("render").out)
    assert len(outputs) == 1 and "kind: DaemonSet" in outputs.pop()


def test_render_leaves_out_what_hangs_on_live_facts_with_a_note(offline):
    offline.put(spec("GlobalService", "once", image="a", mode="job"))
    result = offline.run("render")
    assert result.out == "" and result.err.startswith("note: GlobalService/default/once")


@pytest.mark.parametrize(
    "expression", ["vars.__class__.__name__", "vars.update(a=1)", "cycler.__init__.__globals__", "range"]
)
def test_a_template_sees_plain_data_and_cannot_change_it(offline, expression):
    offline.write("specs/a.yaml.j2", HEAD + f"data: {{k: 'x{{{{ {expression} }}}}'}}")
    assert offline.run("render", code=1).err.startswith("specs/a.yaml.j2:4: template:")


@pytest.mark.parametrize("path", ["../../outside.txt", "{outside}", "builtin/../../../outside.txt"])
def test_an_include_cannot_leave_the_repository(offline, tmp_path, path):
    outside = tmp_path / "outside.txt"
    outside.write_text(HEAD)
    offline.write("specs/a.yaml.j2", '{% include "' + path.format(outside=outside) + '" %}')
    assert "there is no template" in offline.run("render", code=1).err
