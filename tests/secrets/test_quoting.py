"""A value stays hidden however it is quoted, cut or used."""

import html
import json
from urllib.parse import quote, quote_plus

import pytest

from reconciler.cluster.errors import ApiError
from reconciler.report.redact import Redactor, masking
from tests.secrets.conftest import MARKER, assert_hidden
from tests.support.manifests import config_map, encoded, manifest
from tests.support.samples import secret

VALUE = f'a\\x41 "b" it\'s <é&😀> 5%41: {MARKER}\t\\'
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
QUOTINGS = {
    "none": str,
    "json": json.dumps,
    "go's json": lambda text: json.dumps(text, ensure_ascii=False).replace("<", "\\u003c"),
    "python": repr,
    "python in ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "yaml": lambda text: "'" + text.replace("'", "''").replace('" ', '"\n    ') + "'",
    "url": quote,
    "form": quote_plus,
    "html": html.escape,
}


def holding(value):
    return [manifest("v1", "Secret", "s", data={"k": encoded(value)})]


@pytest.mark.parametrize("inner", QUOTINGS)
def test_any_two_quotings(inner):
    for outer in QUOTINGS.values():
        shown = Redactor(holding(VALUE)).text(f"before\\n%20 {outer(QUOTINGS[inner](VALUE))} after")
        assert MARKER not in shown and shown.startswith("before\\n%20 ") and shown.endswith(" after")
        assert shown.count("***") == 1


@pytest.mark.parametrize("padding", [0, *range(1165, 1200, 4)])
def test_a_long_message_is_not_cut_inside_a_value(padding):
    value = f'{MARKER}-1 "{MARKER}": {MARKER} ' * 30
    message = f"{'x' * padding} {json.dumps(value)} {'y' * 1200}"
    causes = [
        {"field": "f", "message": f"{start}{json.dumps(value)}{end}"}
        for start, end in (("Duplicate value: ", ""), ("Invalid value: ", ": too long"), ("not ", ""))
    ]
    for details in ({}, {"causes": causes}):
        error = ApiError(422, json.dumps({"message": message, "details": details}).encode())
        assert_hidden(Redactor(holding(value)).text(str(error)))
    assert "f: Invalid value: too long" in str(error)


def test_what_saved_plans_hash_is_a_stored_format():
    kept = {"first-line": ["first-line", "first-line\\nsecond-line", "https://h/?token=abc"]}
    given = kept | {"a": "x first-line\nsecond-line", "b": "https://u:p@h/"}
    assert masking(holding("first-line\nsecond-line"))(given) == kept | {"a": "x ***", "b": "https://***@h/"}


def test_the_server_quotes_a_copy(repo):
    repo.put(secret(pw=VALUE), config_map("copy", labels={"a": VALUE}))
    said = [repo.run(command, code=1).text for command in ("plan", "sync", "preview")]
    assert all("Invalid value" in each for each in said)
    assert_hidden(*said)


def test_keys_paths_and_single_lines(offline):
    offline.commit()
    line = f"line-{MARKER}"
    offline.put(
        secret(pw=f"the first\n  {line}\n"),
        config_map("copy", data={line: line}),
        manifest("example.com/v1", "Thing", "a", spec={"list": [{line: 1}]}),
    )
    assert_hidden(offline.plan("--base", "main").text)


def test_the_log_and_status_of_an_unhealthy_object(repo, cluster, namespace):
    condition = {"type": "Ready", "status": "False", "reason": "Bad", "message": f"no {json.dumps(VALUE)}"}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": ANYTHING}}]
    group, names = f"{namespace}.example.com", {"plural": "things", "kind": "Thing"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    crd = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"things.{group}", spec=spec)
    thing = manifest(f"{group}/v1", "Thing", "a", namespace)
    repo.put(secret(pw=VALUE), crd, thing)
    try:
        repo.sync()
        patch = json.dumps({"status": {"conditions": [condition]}})
        flags = ("--namespace", namespace, "--type=merge", "--field-manager=operator")
        cluster.kubectl("patch", f"things.{group}", "a", *flags, "-p", patch)
        repo.put(secret(pw=VALUE), crd, thing | {"spec": {"a": 1}})
        said = repo.run("sync", "--wait", "--timeout", "1s", code=1).text
        assert "waiting for" in said and "***" in said
        assert_hidden(said, repo.run("status", "-o", "json").text)
    finally:
        cluster.delete("CustomResourceDefinition", f"things.{group}")


@pytest.mark.parametrize(
    "query",
    [
        "?private_token={}",
        "?a=1&X-Amz-Signature={}&b=2",
        "#access_token={}",
        ";password={}",
        "?a\\u0026sig={}",
    ],
)
def test_a_token_in_a_url(offline, query):
    offline.commit()
    offline.put(config_map("a", data={"k": f"https://h.invalid/{query.format(MARKER)} h/?sslmode=require"}))
    (shown,) = [
        each["after"]
        for each in offline.plan("--base", "main").change("ConfigMap/a")["diff"]
        if each["path"] == "data.k"
    ]
    assert shown == f"https://h.invalid/{query.format('***')} h/?sslmode=require"
    assert_hidden(offline.run("plan", f"missing{query.format(MARKER)}", code=1).text)


@pytest.mark.parametrize(
    "use",
    [
        "{{ vars[v] }}",
        "{{ [1][v] }}",
        "{{ [1][vars.pin] }}",
        "{{ v | attr(v) }}",
        "{{ {v: 1}.planted }}",
        "{% include v %}",
        "{% include [v, v ~ 'x'] %}",
        "{% import v as m %}",
        "{{ [1] | map(v) | list }}",
        "{{ [1] | map(vars.pin) | list }}",
        "{{ [1] | select(v) | list }}",
        "{{ [{}] | map(attribute=v) | list }}",
        "{{ [1] | map(vars[v]) | list }}",
        "{{ 'a'.encode(v) }}",
        "{{ ('{' ~ v ~ '}').format() }}",
        "{{ ('{:' ~ v ~ '}').format(1) }}",
        "{{ 1 | round(**{v: 1}) }}",
        "{{ v | filesizeformat }}",
        "{{ [1].index(v) }}",
        "{{ 'a' | truncate(-vars.pin) }}",
        "{% macro m() %}{% endmacro %}{{ m(**{v: 1}) }}",
        f"a{{{{b {MARKER}",
        f"a{{%{MARKER}",
        f"{{{{ '{MARKER}'.missing }}}}",
    ],
)
def test_a_template_error_quotes_no_value(offline, use):
    offline.configure(vars={"pw": f"it's \"{MARKER}", "pin": 8675309, "word": MARKER})
    for name in ("pw", "word"):
        offline.write("specs/a.yaml.j2", f"{{% set v = vars.{name} %}}\nk: {use}\n")
        said = offline.run("validate", code=1).text
        assert said.startswith("specs/a.yaml.j2:2: ") and "8675309" not in said
        assert_hidden(said)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        ("{{ vars['a-b'] }}", "'a-b' is undefined"),
        ("{{ 1 | b64enc }}", "No filter named 'b64enc'"),
        ("{% include 'gone.j2' %}", "there is no template gone.j2"),
        ("{% for a in [] %}", "'endfor'"),
        ("{{ 1 / 0 }}", "division by zero"),
    ],
)
def test_a_template_error_still_names_names(offline, use, words):
    offline.write("specs/a.yaml.j2", f"k: {use}\n")
    assert words in offline.run("validate", code=1).err
