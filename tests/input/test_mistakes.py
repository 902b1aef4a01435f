"""Each mistake gets its file, its line and a way to mend it."""

import pytest

from tests.support.manifests import config_map, deployment, spec
from tests.support.samples import after

MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"
SECRET = MAP.replace("ConfigMap", "Secret")
LOGS = "apiVersion: reconciler.dev/v1\nkind: GlobalService\nmetadata: {name: logs}\nspec:\n  image: a\n"
POD = MAP.replace("ConfigMap", "Pod") + "spec:\n  containers:\n  - name: a\n"
ANNOTATED = MAP + "  annotations:\n    reconciler.dev/"

IN_SPECS = {
    "duplicate key": (MAP + "data:\n  k: a\n  k: b\n", 7, "stands twice", "remove one"),
    "missing separator": (MAP + MAP, 5, "stands twice", "---"),
    "tab": (MAP + "data:\n\tk: a\n", 6, "tab", "spaces"),
    "no-break space": (MAP + "data:\n\xa0\xa0k: a\n", 6, "no-break space", "retype"),
    "no-break space after a key": (MAP + "data:\xa0\n  k: a\n", 5, "not valid YAML", "no-break space"),
    "markdown fence": (f"```yaml\n{MAP}```\n", 1, "not valid YAML", "Markdown fence"),
    "unclosed quote": (MAP + 'data:\n  k: "a\n  l: b\n', 6, "not valid YAML", "quote"),
    "merge conflict": (MAP + "<<<<<<< HEAD\na: 1\n=======\na: 2\n>>>>>>> b\n", 5, "YAML", "merge conflict"),
    "jinja in a plain file": (MAP + "data:\n  k: {{ vars.a }}\n", 6, "key must be text", ".yaml.j2"),
    "misspelt field": (LOGS + "  constrants: []\n", 6, "unknown field", "did you mean constraints?"),
    "spec kind in the wrong case": (LOGS.replace("GlobalS", "globals"), 2, "no kind", "GlobalService?"),
    "kind in the wrong case": (MAP.replace("ConfigMap", "Configmap"), 2, "letter case", "ConfigMap?"),
    "key in the wrong case": (MAP.replace("kind", "Kind"), 1, "kind: is required", "write Kind as kind"),
    "number for text": (MAP + "data:\n  port: 8080\n", 6, "data.port: must be text", "quotes"),
    "number for text in a spec": (LOGS + "  args: [a, 1]\n", 6, "must be text", "quotes"),
    "boolean for text": (MAP + "data:\n  country: NO\n", 6, "not a boolean", "quotes"),
    "number under a numeric key": (MAP + "data:\n  80: 8080\n", 6, "must be text", "quotes"),
    "wrong unit": (LOGS + "  resources: {limits: {memory: 1GB}}\n", 6, "not a quantity", "2Gi"),
    "one item for a list": (LOGS + "  constraints: a==b\n", 6, "must be a list", "[first, second]"),
    "variables as a list": (LOGS + "  env: [{name: A, value: b}]\n", 6, "must be a map", "{NAME: value}"),
    "field one level too high": (LOGS + "  maxUnavailable: 1\n", 6, "unknown field", "under rollingUpdate"),
    "field with a word too many": (LOGS + "  envVariables: {}\n", 6, "unknown field", "did you mean env?"),
    "missing group": (MAP.replace("ConfigMap", "Deployment"), 1, "has no kind Deployment", "apps/v1"),
    "manifest as a spec": (LOGS.replace("GlobalService", "Deployment"), 2, "no kind", "apps/v1"),
    "needless group": (MAP.replace("v1", "apps/v1"), 1, "has no kind ConfigMap", "write v1"),
    "wrong duration": (LOGS + "  minReady: 5 minutes\n", 6, "not a duration", "90s"),
    "wrong constraint": (LOGS + "  constraints:\n  - a==b\n  - a=b\n", 8, "not a constraint", "key==value"),
    "variable twice": (POD + "    env:\n    - {name: A}\n    - {name: A}\n", 10, "A is set twice", "remove"),
    "port twice": (POD + "    ports:\n" + "    - containerPort: 80\n" * 2, 10, "listed twice", "remove"),
    "plain text as base64": (SECRET + "data:\n  pw: hunter-2\n", 6, "not base64", "stringData"),
    "misspelt annotation": (ANNOTATED + "depend-on: a/b\n", 6, "unknown annotation", "depends-on?"),
    "unquoted annotation": (ANNOTATED + "prune: false\n", 6, "must be text", "quotes"),
    "missing dependency": (ANNOTATED + "depends-on: Job/b\n", 6, "not in this project", "committed"),
    "encrypted file": (SECRET + "sops: {mac: x}\n", 1, "SOPS", "decrypt"),
    "generated name": (MAP.replace("name:", "generateName:"), 3, "is required", "generateName"),
}
IN_SETTINGS = {
    "misspelt setting": ("name: a\nprune:\n  limt: 3\n", 3, "unknown field", "did you mean limit?"),
    "quoted number": ('name: a\nprune: {limit: "3"}\n', 2, "whole number", "without quotes"),
    "dotted path": ("ignore:\n- {kind: A, paths: [spec.replicas]}\n", 2, "JSON pointers", "/spec/replicas"),
    "misspelt protection": ("prune:\n  protect: [Namespaces]\n", 2, "no kind", "did you mean Namespace?"),
    "name in a target": ("targets:\n  a:\n    name: b\n", 3, "unknown field", ""),
}
IN_TEMPLATES = {
    "undefined variable": (
        MAP + "data:\n  k: {{ vars.tga }}\n",
        6,
        "'tga' is undefined",
        "did you mean tag?",
    ),
    "go template": (MAP + "data:\n  k: '{{ $labels.pod }}'\n", 6, "template:", "{% raw %}"),
    "after a loop": (
        MAP + "data:\n{% for i in range(9) %}\n  k{{ i }}: a\n{% endfor %}\n  z: 1\n",
        9,
        "must be text",
        "quotes",
    ),
}
CASES = {
    name: (file, *case)
    for file, cases in (
        ("specs/a.yaml", IN_SPECS),
        ("reconciler.yaml", IN_SETTINGS),
        ("specs/a.yaml.j2", IN_TEMPLATES),
    )
    for name, case in cases.items()
}


def problems(repo):
    return repo.run("validate", "-o", "json", code=1).json["problems"]


@pytest.mark.parametrize(("file", "text", "line", "message", "hint"), CASES.values(), ids=CASES)
def test_a_mistake_gets_file_line_and_hint(offline, file, text, line, message, hint):
    offline.configure(vars={"tag": "1"})
    offline.write(file, text)
    [problem] = problems(offline)
    assert (problem["file"], problem["line"]) == (file, line)
    assert message in problem["message"] and hint in problem["hint"]


def test_a_word_for_a_number_is_not_blamed_on_quotes(offline):
    offline.configure(prune={"limit": "two"})
    [problem] = problems(offline)
    assert (problem["message"], problem["hint"]) == ("prune.limit: must be a whole number, not text", "")


def test_every_mistake_is_reported_at_once(offline):
    offline.write("specs/a.yaml", "a: [")
    offline.write("specs/b.yaml", LOGS + "  mode: jobs\n  arg: []\n")
    offline.write("specs/c.yaml.j2", "{{ nothing }}")
    lines = offline.run("validate", code=1).err.splitlines()
    places = [line.partition(": ")[0] for line in lines if not line.startswith(" ")]
    assert places == ["specs/a.yaml:1", "specs/b.yaml:6", "specs/b.yaml:7", "specs/c.yaml.j2:1"]


def test_two_documents_for_one_object_name_both_places(offline):
    offline.write("specs/a.yaml", deployment())
    offline.write("specs/b.yaml", deployment(namespace="default"))
    [problem] = problems(offline)
    assert "specs/a.yaml:1" in problem["message"] and "specs/b.yaml:1" in problem["message"]


def test_a_cycle_of_dependencies_is_spelt_out(offline):
    offline.put(
        config_map("a", annotations=after("ConfigMap/b")), config_map("b", annotations=after("ConfigMap/a"))
    )
    assert "ConfigMap/default/a needs ConfigMap/default/b" in problems(offline)[0]["message"]


@pytest.mark.parametrize("name", ["web.yaml.jinja", "web.yml.jinja2"])
def test_a_template_under_another_suffix_is_refused_rather_than_skipped(offline, name):
    offline.put(config_map("a"))
    offline.write(f"specs/{name}", MAP)
    assert f"specs/{name}" in offline.run("validate", code=1).err


@pytest.mark.parametrize(
    "body",
    [
        "stringData: {pw: CANARY, pin: 1234}",
        "stringData: {pw: CANARY, pw: CANARY}",
        "stringData: {pw: 'CANARY",
    ],
)
def test_a_mistake_in_a_secret_quotes_no_value(offline, body):
    offline.put(SECRET + body)
    said = offline.run("validate", code=1).text
    assert "specs/main.yaml:5" in said and "CANARY" not in said and "1234" not in said


def test_cluster_commands_need_a_name_and_a_cluster(offline):
    offline.put(config_map("a"))
    assert "sandbox up" in offline.plan(code=1).json["errors"][0]
    offline.configure(name=None)
    assert "`name` is needed" in offline.plan(code=1).json["errors"][0]


def test_a_pool_of_that_name_in_another_namespace_is_suggested(offline):
    offline.put(
        spec("WorkerPool", "p", "w", worker={"image": "x"}), spec("ClaimSet", "c", pool="p", claims=["a"])
    )
    assert [problem["hint"] for problem in problems(offline)] == ["did you mean w/p?"]
