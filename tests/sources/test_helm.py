"""Charts, built by the real helm."""

import gzip
import io
import json
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from reconciler.build.helm import Release, Values, build_chart
from reconciler.build.helm.archives import pack
from reconciler.build.helm.chart import load_chart
from reconciler.build.helm.scan import uses_of
from reconciler.build.tree import Cluster
from reconciler.core import limits
from reconciler.core.objects import Resource
from reconciler.core.problems import Failure, Location, Problem
from reconciler.programs.binaries import tool
from reconciler.spec.documents import documents_in
from reconciler.spec.yaml_reader import Text, read_documents
from tests.support.trees import MemoryTree

A = "templates/a.yaml"
SECRET = Resource("v1", "Secret", "secrets")
NAMESPACE = Resource("v1", "Namespace", "namespaces", False)
BUDGET = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
NO_CLUSTER = Cluster()
WIDGETS = """\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true}]
"""
HAS_WIDGETS = '.Capabilities.APIVersions.Has "example.com/v1/Widget"'


def metadata(name="top", version="1.0.0", **more):
    return json.dumps({"apiVersion": "v2", "name": name, "version": version, **more}, indent=1)


def config(value, name="a"):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  k: {value}\n"


def under(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


def subchart(name="sub", version="1.0.0", **more):
    template = config("{{ .Chart.Version }}", "{{ .Chart.Name }}")
    return {"Chart.yaml": metadata(name, version, **more), A: template}


def packed(files):
    return pack({path: text.encode() if isinstance(text, str) else text for path, text in files.items()})


def build(files, *values, cluster=NO_CLUSTER, remotes=None, path=".", **release):
    given = [Values(f"v{number}.yaml", text.encode()) for number, text in enumerate(values)]
    release = Release(**{"name": "web", "namespace": "shop", "values": given, **release})
    return build_chart(MemoryTree({"Chart.yaml": metadata()} | files, remotes), path, release, cluster)


def rendered(*arguments, **options):
    documents = build(*arguments, **options).documents
    return {each.body["metadata"]["name"]: each.body.get("data", {}).get("k") for each in documents}


def error(*arguments, **options):
    with pytest.raises(Failure) as caught:
        build(*arguments, **options)
    return str(caught.value)


def cluster_with(lookup=None, resources=(SECRET, NAMESPACE, BUDGET)):
    return Cluster(lambda: "v1.31.2", lambda: resources, lookup)


def helm(folder, *arguments):
    done = subprocess.run(
        [tool("helm"), *arguments], cwd=folder, env={"HOME": str(folder)}, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize(
    ("name", "may_vary", "looks_up"),
    [
        ("cert-manager", False, False),
        ("gateway-helm", False, True),
        ("grafana", True, True),
        ("ingress-nginx", False, False),
        ("podinfo", False, False),
    ],
)
def test_a_real_chart_gives_what_helm_template_does(data, tmp_path, name, may_vary, looks_up):
    folder = data / "charts" / name
    values = {"grafana": b"adminPassword: fixed", "cert-manager": b"crds: {enabled: true}"}.get(name, b"")
    (tmp_path / "v.yaml").write_bytes(values)
    flags = ["--include-crds", "--skip-tests", "-n", "shop", "-f", "v.yaml"]
    text = Text("", helm(tmp_path, "template", "web", folder, *flags))
    expected = [each.body for each in documents_in(text, read_documents(text, last_wins=True))]
    tree, release = MemoryTree.of(folder), Release("web", "shop", [Values("v.yaml", values)])

    built = build_chart(tree, ".", release, Cluster())

    assert [each.body for each in built.documents] == expected
    assert (built.may_vary, built.looks_up) == (may_vary, looks_up)
    assert all((folder / each.location.file).is_file() for each in built.documents)
    served = [Resource(each["apiVersion"], each["kind"], each["kind"].lower() + "s") for each in expected]
    live = build_chart(tree, ".", release, cluster_with(lambda *_: None, served))
    assert sorted((each.body for each in live.documents), key=str) == sorted(expected, key=str)


def test_values_merge_as_in_helm_however_they_were_saved():
    files = {"values.yaml": "{a: 1, b: 1, c: {d: 1}}", A: config("{{ toJson .Values }}")}
    values = ("\ufeffa: 2\r\nc:\r\n  e: 2\r\n", "", "# nothing\n", "a: 3\nb: null")
    assert rendered(files, *values) == {"a": {"a": 3, "c": {"d": 1, "e": 2}}}


def test_names_are_never_flags():
    assert rendered({A: config("'{{ .Release.Namespace }}'")}, namespace="--help") == {"a": "--help"}
    assert "release name must be" in error({}, name="--help")


@pytest.mark.parametrize("cluster", [NO_CLUSTER, cluster_with()])
def test_output_leads_back_to_its_files(cluster):
    hook = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {0}\n  annotations:\n    helm.sh/hook: {0}\n"
    files = {
        "Chart.yaml": metadata(dependencies=[{"name": "sub", "version": "1.x", "alias": "other"}]),
        "crds/w.yaml": f"---\n# Source: upstream/templates/w.yaml\n{WIDGETS}",
        "crds/x.yaml": WIDGETS,
        A: "kind: List\nitems: [{kind: X, metadata: {name: item}}]\n---\n# APIVersions {{ 1 }}\n",
        "templates/h.yaml": "---\n".join([hook.format("pre-install"), hook.format("test"), config(1)]),
        **under("charts/folder", subchart()),
    }
    documents = build(under("app", files), path="app", cluster=cluster).documents
    found = sorted(
        (each.body["metadata"]["name"], each.problem(("kind",), "").location) for each in documents
    )
    assert found == [
        ("a", Location("app/templates/h.yaml")),
        ("item", Location(f"app/{A}")),
        ("other", Location(f"app/charts/folder/{A}")),
        ("pre-install", Location("app/templates/h.yaml")),
        ("widgets.example.com", Location("app/crds/w.yaml", 4)),
    ]
    assert "widgets.example.com" not in rendered(files, skip_crds=True, cluster=cluster)


def test_missing_dependencies_come_through_the_tree():
    remote = {"name": "db", "repository": "oci://registry.example/charts"}
    wanted = [
        {"name": "sub", "version": "1.x", "repository": "file://../sub"},
        remote | {"version": "2.0.0", "alias": "old"},
        remote | {"version": "3.0.0", "alias": "new"},
    ]
    inner = [{"name": "inner", "version": "^1", "repository": "https://charts.example/"}]
    files = {
        "app/Chart.yaml": metadata(dependencies=wanted),
        "app/charts/db-1.0.0.tgz": packed(subchart("db")),
        **under("sub", subchart(dependencies=inner)),
        "sub/.helmignore": "*.orig\r\n",
        "sub/templates/a.orig": "{{ broken",
    }
    remotes = {
        (remote["repository"], "db", each): MemoryTree(subchart("db", each)) for each in ("2.0.0", "3.0.0")
    }
    remotes["https://charts.example", "inner", "^1"] = MemoryTree(subchart("inner", "1.4.0"))
    expected = {"sub": "1.0.0", "inner": "1.4.0", "old": "2.0.0", "new": "3.0.0"}
    assert rendered(files, path="app", remotes=remotes) == expected


def test_the_lock_that_helm_wrote_is_followed_until_it_is_out_of_step(tmp_path):
    archives = tmp_path / "repository"
    archives.mkdir()
    (archives / "db-1.2.0.tgz").write_bytes(packed(subchart("db", "1.2.0")))
    helm(archives, "repo", "index", ".")
    with Host(archives) as host:
        wanted = {
            "name": "db",
            "version": ">=1.0.0 <2",
            "repository": host.url,
            "alias": "store",
            "tags": ["a"],
            "condition": "store.enabled",
            "import-values": [{"parent": "p", "child": "c"}],
        }
        others = [{"name": "db", "version": 1.2, "repository": host.url}]
        (tmp_path / "Chart.yaml").write_text(metadata(dependencies=[wanted, *others]))
        helm(tmp_path, "dependency", "update")
    files = {name: (tmp_path / name).read_bytes() for name in ("Chart.yaml", "Chart.lock")}
    remotes = {(host.url, "db", "1.2.0"): MemoryTree(subchart("db", "1.2.0"))}

    assert rendered(files, remotes=remotes) == {"store": "1.2.0", "db": "1.2.0"}
    files["Chart.yaml"] = metadata(dependencies=[wanted | {"version": "2.x"}, *others])
    assert error(files, remotes=remotes).startswith("Chart.lock:1: the lock is out of step")


@pytest.mark.parametrize(
    ("repository", "message"),
    [
        ("@stable", "Chart.yaml:6: the dependency top names the repository @stable by an alias"),
        ("file:///sub", "a relative file:// path"),
        ("https://user:hunter2@charts.example", "with no login"),
        ("file://nowhere", "there is no Chart.yaml"),
        ("file://sub", "that is sub 1.0.0"),
        ("file://.", "nest more than 10 deep"),
        ("", "charts/ lacks the dependency top"),
    ],
)
def test_a_dependency_that_cannot_be_had(repository, message):
    files = {"Chart.yaml": metadata(dependencies=[{"name": "top", "repository": repository}])}
    told = error(files | under("sub", subchart()))
    assert message in told and "hunter2" not in told


HELPER = {A: '{{ include "x" . }}'}
SCHEMA = '{"properties": {"x": {"pattern": "^a"}}}'


@pytest.mark.parametrize(
    ("files", "values", "start"),
    [
        ({A: "a: 1\n{{ nope }}"}, "", f'{A}:2: function "nope" not defined'),
        ({A: 'a: 1\n{{ required "set x" .Values.x }}'}, "", f"{A}:2: set x"),
        ({"charts/s.tgz": packed(subchart() | {A: '#\n#\n{{ fail "no" }}'})}, "", f"charts/s.tgz/{A}:3: no"),
        (
            HELPER | {"templates/_h.tpl": '{{ define "x" }}\n{{ .a.b.c }}{{ end }}'},
            "",
            "templates/_h.tpl:2: .a.b.c: nil",
        ),
        (
            HELPER | {"templates/_h.tpl": '{{ define "x" }}{{ include "x" . }}{{ end }}'},
            "",
            'templates/_h.tpl:1: include "x" .: x includes itself',
        ),
        ({A: "{{ tpl .Values.x . }}"}, "x: hunter2 {{ .a.b.c }}", f"{A}:1: tpl .Values.x .: nil pointer"),
        ({A: "{{ tpl .Values.x . }}"}, "x: hunter2 {{ nope", f'{A}:1: tpl .Values.x .: function "nope"'),
        ({A: "{{ eq .Values .Values }}"}, "x: hunter2", f"{A}:1: eq .Values .Values: "),
        ({A: "{{ range .Values.x }}{{ end }}"}, "x: hunter2", f"{A}:1: .Values.x: range can't"),
        ({A: "x: {{ .Values.x }}"}, "x: '*hunter2'", f"{A}:1: what the template renders is not valid YAML"),
        (
            {A: "x: {{ .Values.x }}"},
            "x: '{{hunter2}}'",
            f"{A}:1: what the template renders is not valid YAML",
        ),
        (
            {A: "x: {{ .Values.x }}"},
            "x: 'a: hunter2'",
            f"{A}:1: what the template renders is not valid YAML: mapping",
        ),
        ({A: "{{ .Values.x }}"}, "x: hunter2", f"{A}:1: what the template renders is no object"),
        ({}, "a: 1\n---\nb: 1\n c: hunter2", "v0.yaml:4: not valid YAML"),
        ({}, "hunter2", "v0.yaml:1: values must be a map"),
        (
            under("charts/s", subchart() | {"values.yaml": "a: 1\n b: 2"}),
            "",
            "charts/s/values.yaml:2: not valid",
        ),
        (under("charts/s", subchart()), "sub: hunter2", "Chart.yaml:1: type mismatch on sub"),
        (
            {"values.schema.json": SCHEMA},
            "x: hunter2",
            "values.schema.json:1: the values of top do not fit its schema at x: does not match",
        ),
        ({"values.schema.json": "{\n,"}, "", "values.schema.json:2: not valid JSON"),
        ({"Chart.yaml": metadata(kubeVersion="<1.2.0")}, "", "Chart.yaml:1: chart requires kubeVersion"),
        ({"Chart.yaml": metadata(type="library")}, "", "Chart.yaml:1: library charts are not installable"),
        ({"Chart.yaml": metadata(version="x")}, "", 'Chart.yaml:1: version "x" is invalid'),
        ({"Chart.yaml": "name: a\n b: c"}, "", "Chart.yaml:2: not valid YAML"),
        ({"Chart.yaml": ""}, "", "Chart.yaml:1: a chart needs"),
        ({"Chart.yaml": "name: a\ndependencies: 3"}, "", "Chart.yaml:2: dependencies: must be a list"),
    ],
)
def test_an_error_has_its_place_and_no_noise(files, values, start):
    told = error(files, values)
    assert told.startswith(start)
    assert not any(noise in told for noise in ("hunter2", "--debug", "reconciler-build", "executing", "\n"))


@pytest.mark.parametrize(
    ("files", "values", "expected"),
    [
        ({A: "{{ randAlphaNum 3 }}"}, "", {"random"}),
        ({A: '{{ printf "}}%s" (genCA "a" 1).Cert }}'}, "", {"random"}),
        ({A: '{{ tpl "{{ uuidv4 }}" . }}'}, "", {"random"}),
        ({A: '{{-\n now | date "2006" }}'}, "", {"clock"}),
        (
            {A: 'now lookup {{/* now */}} {{ fail "it is now gone" }} {{ .Values.lookup }} {{ $now }}'},
            "",
            set(),
        ),
        ({}, r'x: "{{ default \"a\" (lookup \"v1\") }}"', {"lookup"}),
        ({"files/x.conf": "{{ bcrypt .x }}"}, "", {"random"}),
        ({"charts/s.tgz": packed(subchart() | {"values.yaml": "x: '{{ lookup }}'"})}, "", {"lookup"}),
        ({A: 'kind: Pod\n  "helm.sh/hook": test-success\n{{ randAlpha 1 }}'}, "", set()),
        ({A: "kind: Pod\n  helm.sh/hook: test\n---\nkind: Secret\n{{ randAlpha 1 }}"}, "", {"random"}),
        ({A: "{{" * 200_000, "b": "{{" * 200_000, "templates/c": '{{ "' + '\\"' * 200_000}, "", set()),
    ],
)
def test_the_scan(files, values, expected):
    uses = uses_of(load_chart(MemoryTree({"Chart.yaml": metadata()} | files), "."), [values])
    assert {name for name, used in uses._asdict().items() if used} == expected


def test_each_build_of_a_chart_that_reads_the_clock_sees_another_second_and_date():
    files = {A: config('[{{ now | unixEpoch }}, {{ now | date "20060102" }}]')}
    first, second, third = (rendered(files)["a"] for _ in range(3))
    assert first[0] < second[0] < third[0]
    assert first[1] != second[1] != third[1]


def test_the_cluster_is_asked_only_what_the_chart_uses():
    cluster = Cluster(lambda: "v1.31.2", pytest.fail, pytest.fail)
    assert rendered({A: config("{{ .Capabilities.KubeVersion }}")}, cluster=cluster) == {"a": "v1.31.2"}


def test_a_chart_sees_just_the_apis_of_the_cluster():
    files = {A: config("[{{ .Capabilities.KubeVersion.Minor }}, {{ .Capabilities.APIVersions | toJson }}]")}
    many = [Resource(f"g{number}.example/v1", "A", "as") for number in range(200)]
    minor, apis = rendered(files, cluster=cluster_with(resources=[SECRET, *many]))["a"]
    assert minor == 31
    assert set(apis) == {"v1", "v1/Secret"} | {each.api_version + end for each in many for end in ("", "/A")}


def test_without_a_cluster_a_chart_sees_the_kinds_of_the_project_but_not_its_own():
    files = {"crds/w.yaml": WIDGETS, A: config(f"{{{{ {HAS_WIDGETS} }}}}")}
    assert rendered(files)["a"] is False
    project = Cluster(resources=lambda: [Resource("example.com/v1", "Widget", "widgets")])
    assert rendered(files, cluster=project)["a"] is True


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        (
            {
                "crds/w.yaml": WIDGETS,
                "templates/b": f'{{{{ if not ({HAS_WIDGETS}) }}}}{{{{ fail "" }}}}{{{{ end }}}}',
            },
            True,
        ),
        ({"templates/w.yaml": WIDGETS}, True),
        ({"templates/w.yaml": f"{{{{ if not ({HAS_WIDGETS}) }}}}\n{WIDGETS}{{{{ end }}}}"}, False),
    ],
)
def test_a_chart_sees_the_kinds_of_its_own_crds_unless_that_drops_them(files, seen):
    files = files | {A: config(f"{{{{ {HAS_WIDGETS} }}}}")}
    assert rendered(files, cluster=cluster_with()) == {"a": seen, "widgets.example.com": None}


def test_the_crds_of_a_subchart_that_is_off_are_not_seen():
    files = {
        "Chart.yaml": metadata(
            dependencies=[{"name": "sub", "version": "1.0.0", "condition": "sub.enabled"}]
        ),
        A: config(f"{{{{ {HAS_WIDGETS} }}}}"),
        **under("charts/sub", subchart() | {"crds/w.yaml": WIDGETS}),
    }
    assert rendered(files, "sub: {enabled: false}", cluster=cluster_with()) == {"a": False}


def test_lookups_and_nothing_else_reach_the_cluster():
    asked = []

    def lookup(resource, namespace, name, selector):
        asked.append((resource, namespace, name))
        found = {"metadata": {"name": name or "listed"}}
        return None if name == "absent" else found if name else {"items": [found]}

    calls = [
        '(lookup "v1" "Secret" "shop" "db").metadata.name',
        '(first (lookup "v1" "Secret" "shop" "").items).metadata.name',
        '(lookup "v1" "Namespace" "" "shop").kind',
        'lookup "v1" "Secret" "shop" "absent"',
        'lookup "example.com/v1" "Widget" "shop" "v1"',
        'lookup "example.com/v1" "Widget" "" ""',
    ]
    files = {
        A: config("[" + ", ".join(f"{{{{ {call} | toJson }}}}" for call in calls) + "]"),
        "templates/s.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: exists}",
        "templates/w.yaml": "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: unknown}",
    }
    found = rendered(files, cluster=cluster_with(lookup))
    assert found == {"a": ["db", "listed", "Namespace", {}, {}, {}], "exists": None, "unknown": None}
    assert asked == [
        (SECRET, "shop", "db"),
        (SECRET, "shop", ""),
        (NAMESPACE, "", "shop"),
        (SECRET, "shop", "absent"),
    ]


def test_a_refused_lookup_is_the_failure_of_the_build():
    refusal = Problem("not allowed", transient=True)

    def lookup(*_):
        raise Failure(refusal)

    with pytest.raises(Failure) as caught:
        build({A: '{{ lookup "v1" "Secret" "other" "db" }}'}, cluster=cluster_with(lookup))
    assert caught.value.problems == (refusal,)
    assert "helm-gateway" not in {thread.name for thread in threading.enumerate()}


class Host(HTTPServer):
    """Serves a folder on loopback, and notes what it is asked for."""

    def __init__(self, folder):
        asked = self.asked = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                self.send_response(200)
                self.end_headers()
                self.wfile.write((folder / self.path[1:]).read_bytes())

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def test_a_schema_reads_no_file_and_no_url(tmp_path):
    (tmp_path / "never.json").write_text('{"not": {}}')
    with Host(tmp_path) as host:
        url, file = f"{host.url}/never.json", tmp_path / "never.json"
        for schema in ({"$ref": url}, {"$schema": url}, {"$ref": file.as_uri()}, {"$dynamicRef": str(file)}):
            files = subchart() | {"values.schema.json": json.dumps(schema).replace("$", "\\u0024")}
            assert rendered(files) == {"sub": "1.0.0"}
            nested = packed({"Chart.yaml": metadata("mid"), "charts/s.tgz": packed(files)})
            assert rendered({"charts/mid.tgz": nested}) == {"sub": "1.0.0"}
        inside = {"$id": url, "$ref": "#/$defs/a", "$defs": {"a": {"required": ["x"]}}}
        assert "missing property 'x'" in error({"values.schema.json": json.dumps(inside)})
    assert host.asked == []


def test_a_chart_sees_no_environment_name_service_or_other_file():
    assert 'function "env" not defined' in error({A: '{{ env "HOME" }}'})
    files = {
        A: config(
            '"{{ getHostByName "localhost" }}{{ .Files.Get "../kubeconfig" }}{{ lookup "v1" "B" "" "" }}"'
        )
    }
    assert rendered(files, cluster=cluster_with(lambda *_: None)) == {"a": "map[]"}


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("sub/../../x", tarfile.REGTYPE, "lies outside"),
        ("sub\\..\\x", tarfile.REGTYPE, "lies outside"),
        ("/sub/x", tarfile.REGTYPE, "lies outside"),
        ("sub/x", tarfile.SYMTYPE, "is a link"),
        ("sub/x", tarfile.LNKTYPE, "is a link"),
    ],
)
def test_an_archive_holds_only_files_inside_it(name, kind, message):
    output, member = io.BytesIO(), tarfile.TarInfo(name)
    member.type, member.linkname = kind, "../y"
    with tarfile.open(fileobj=output, mode="w:gz") as tar:
        tar.addfile(member)
    told = error({"charts/s.tgz": output.getvalue()})
    assert told.startswith("charts/s.tgz:1: ") and message in told


def test_archives_are_bounded_alone_and_together(monkeypatch):
    monkeypatch.setattr(limits, "BUILD_BYTES", limits.MIB)
    assert "unpacks to more than 1 MiB" in error({"charts/s.tgz": gzip.compress(bytes(2 * limits.MIB))})
    half = packed(subchart() | {"zeros": bytes(600_000)})
    assert "hold more than" in error({"charts/a.tgz": half, "charts/b.tgz": half})
    assert "not a packed chart" in error({"charts/s.tgz": half[:100]})


@pytest.mark.parametrize("cluster", [NO_CLUSTER, cluster_with()])
def test_a_chart_that_hangs_or_floods_is_stopped(monkeypatch, cluster):
    start = "# {{ len .Capabilities.APIVersions }}\n"
    monkeypatch.setattr(limits, "BUILD_OUTPUT", limits.MIB)
    assert "wrote more than 1 MiB" in error({A: start + config('{{ repeat 2000000 "x" }}')}, cluster=cluster)
    monkeypatch.setattr(limits, "BUILD_SECONDS", 0.4)
    assert "did not finish" in error({A: start + "{{ range 100000000000 }}{{ end }}"}, cluster=cluster)
