"""YAML means what it means to kubectl."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.core.problems import Failure
from reconciler.spec.yaml_reader import Text, read_documents
from reconciler.spec.yaml_writer import write_documents
from tests.support.manifests import config_map, manifest

MEANINGS = {
    "0644": 420,
    "0400": 256,
    "0o644": 420,
    "0x1F": 31,
    "1_000": 1000,
    "089": 89,
    "+1": 1,
    "on": True,
    "y": True,
    "yes": True,
    "NO": False,
    "Off": False,
    "~": None,
    "oN": "oN",
    "1e3": 1000,
    "1.10": 1.1,
    ".5": 0.5,
    "1.2.3": "1.2.3",
    "500m": "500m",
    **{text: text for text in ("2025-03-04", "2025-03-04T05:06:07Z", "12:30", "=", "=~")},
    '"on"': "on",
    "'0644'": "0644",
    "!!str 1": "1",
}
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e15, 1e15)
TEXTS = st.text() | st.text("01.e_-+:xo #\n\t'\"=<~") | st.sampled_from(list(MEANINGS))
DATA = st.recursive(
    SCALARS | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8
)


def read(text):
    return [each.value for each in read_documents(Text("a.yaml", text))]


def rendered(repo):
    return repo.run("render", "-o", "json").json["items"]


@pytest.mark.parametrize(("written", "meaning"), MEANINGS.items())
def test_an_unquoted_scalar_has_kubectls_meaning(written, meaning):
    assert json.dumps(read(f"- {written}")) == json.dumps([[meaning]])


def test_kubectl_agrees_on_those_meanings(cluster):
    items = "".join(f"- {written}\n" for written in MEANINGS)
    text = f"apiVersion: a.example/v1\nkind: A\nmetadata: {{name: a}}\nspec:\n{items}"
    echoed = cluster.kubectl("label", "--local", "-f", "-", "a=b", "-o", "json", input=text).stdout
    assert json.loads(echoed)["spec"] == list(MEANINGS.values())


def test_a_bare_equals_sign_is_text_in_a_flow_list():
    assert read('enum: [=, "!=", =~]') == [{"enum": ["=", "!=", "=~"]}]


def test_a_colon_inside_an_unquoted_flow_value_is_text():
    found = read('{image: web:1, ports: [80:80], "url":http://a:1/b, a:b: c}')
    assert found == [{"image": "web:1", "ports": ["80:80"], "url": "http://a:1/b", "a:b": "c"}]


def test_aliases_are_copies_and_merge_keys_expand():
    [found] = read("a: &l {app: web}\nb: *l\nc: {<<: *l, tier: x}\nd: {<<: *l, app: db}")
    found["a"]["extra"] = "1"
    assert [found[key] for key in "bcd"] == [{"app": "web"}, {"app": "web", "tier": "x"}, {"app": "db"}]


def test_keys_become_text_and_may_then_clash():
    assert read("{9000: a, on: b}") == [{"9000": "a", "true": "b"}]
    with pytest.raises(Failure, match="9000 stands twice"):
        read('{9000: a, "9000": b}')


def test_lists_are_flattened_and_other_kinds_named_list_are_not(offline):
    inner = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "b"}}]}
    allow = manifest("example.com/v1", "AllowList", "c", spec={})
    offline.put({"apiVersion": "v1", "kind": "List", "items": [config_map("a"), inner]}, None, allow)
    found = [(each["kind"], each["metadata"]["name"]) for each in rendered(offline)]
    assert found == [("ConfigMap", "a"), ("ConfigMap", "b"), ("AllowList", "c")]


def test_braces_in_a_plain_manifest_are_not_jinja(offline):
    data = {"summary": "{{ $labels.pod }} is down", "legend": "{{pod}}", "script": "echo ${#items[@]}"}
    offline.put(config_map("a", data=data))
    assert rendered(offline)[0]["data"] == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.yaml", "a.YML", "a.yaml.j2"])
def test_files_saved_on_windows_read_the_same(offline, name, encoding):
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  k: |\n    é\n    b\n"
    offline.put()
    (offline.folder / "specs" / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert rendered(offline)[0]["data"] == {"k": "é\nb\n"}


def test_json_with_tabs_and_escapes_is_read(offline):
    data = {"k": "😀 a/b \\ud83d\\ude00"}
    offline.write("specs/a.json", json.dumps(config_map("a", data=data), indent="\t").replace("/", "\\/"))
    assert rendered(offline)[0]["data"] == data


@given(st.lists(st.dictionaries(TEXTS, DATA, max_size=4), max_size=3))
def test_what_is_written_reads_back_the_same(documents):
    assert read(write_documents(documents)) == documents


@given(st.text("ab1: -?[]{},&*!|>'\"%#<\n\t\x00"))
def test_any_text_is_read_or_refused_with_a_line(text):
    try:
        json.dumps(read(text))
    except Failure as error:
        assert 1 <= error.problems[0].location.line <= text.count("\n") + 1
