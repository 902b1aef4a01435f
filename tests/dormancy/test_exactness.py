"""Each kind of input changes in turn, in a seeded order, and the fast plan equals the deep one."""

import os
import random
from unittest import mock

import pytest

from reconciler.engine import resolve
from reconciler.programs import fingerprints
from reconciler.programs.binaries import tool
from tests.dormancy.conftest import assert_exact, said
from tests.support import sops
from tests.support.charts import chart, declare
from tests.support.manifests import at, config_map, crd, deployment, manifest, spec
from tests.support.teams import Teams

SETTINGS = """
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: {{ .Release.Name }}}
    data:
      word: {{ .Values.word | quote }}
      helm: "{{ .Values.release }}"
      gadgets: "{{ .Capabilities.APIVersions.Has (printf "%s.example.com/v1" .Release.Namespace) }}"
"""
TEMPLATE = """
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: templated}
    data: {colour: "{{ vars.colour }}", size: "{{ vars.size }}", part: "{% include 'templates/part.txt' %}"}
"""
NOTE = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ metadata.name }}'}, data: {k: '%s'}}"
WORKER = {"image": "example.invalid/{type}:1", "ports": [8080]}


def secret(name, namespace=None, **values):
    return manifest("v1", "Secret", name, namespace, stringData=values)


class World:
    def __init__(self, repo, cluster, monkeypatch, programs):
        self.repo, self.cluster, self.monkeypatch, self.programs = repo, cluster, monkeypatch, programs
        self.teams, self.key, self.namespace = Teams(repo), sops.age_key(), repo.name
        repo.env |= {"SOPS_AGE_KEY": self.key.secret, "PATH": f"{programs}:{os.environ['PATH']}"}
        self._helm = tool("helm")
        repo.write("apps/templated/more.yaml.j2", TEMPLATE)
        for name, kind, source in (("web", "Secret", "live-values"), ("api", "ConfigMap", "git-values")):
            declare(repo, name, helm={"valuesFrom": [{"kind": kind, "name": source, "key": "values.yaml"}]})
            chart(repo, name, settings=SETTINGS)
        declare(repo, "overlay", path="overlay")
        repo.write("base/kustomization.yaml", {"resources": ["map.yaml"]})
        repo.write("overlay/kustomization.yaml", {"resources": ["../base"], "namePrefix": "over-"})
        self.teams.set("pool", spec("WorkerPool", "workers", worker=WORKER), spec("Note", "note"))
        self.teams.set(
            "follower", deployment("follower", annotations={"reconciler.dev/restart-on": "ConfigMap/plain"})
        )
        self.teams.set("sealed", at("public", "beside"))
        for change in (*IN_FILES, World.values_secret, World.tool_version):
            change(self, 0)

    def live(self, kind, name):
        return self.cluster.get(kind, name, self.namespace)

    def file(self, n):
        self.teams.set("plain", at(str(n), "plain"), deployment(replicas=2), secret("token", k="unchanging"))

    def included_template(self, n):
        self.repo.write("templates/part.txt", str(n))

    def template_of_a_kind(self, n):
        self.repo.write("templates/note.yaml.j2", NOTE % n)

    def variable(self, n):
        self.repo.configure(vars={"colour": f"c{n}"})

    def variable_of_an_app(self, n):
        self.teams.set("templated", at("v", "fixed"), vars={"size": f"s{n}"})

    def chart_template(self, n):
        self.repo.write("charts/web/templates/more.yaml", at(str(n), "more"))

    def base(self, n):
        self.repo.write("base/map.yaml", at(str(n), "lay"))

    def encrypted_file(self, n):
        text = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: sealed}}\nstringData: {{k: password-{n}}}\n"
        options = ("--encrypted-regex", "^stringData$")
        self.repo.write(
            "apps/sealed/secret.yaml", sops.encrypt("secret.yaml", text, self.key, options=options)
        )

    def values_of_another_app(self, n):
        self.teams.set("values", config_map("git-values", data={"values.yaml": f"word: w{n}"}))

    def claim(self, n):
        self.teams.set("claimant", spec("ClaimSet", "graph", pool="workers", claims=["a", f"t{n}"]))

    def values_secret(self, n):
        self.cluster.apply(secret("live-values", self.namespace, **{"values.yaml": f"word: hidden-word-{n}"}))

    def tool_version(self, n):
        program = self.programs / "helm"
        flag = f'[ "$1" = template ] && shift && set -- template --set=release={n} "$@"'
        program.write_text(f'#!/bin/sh\n{flag}\nexec {self._helm} "$@"\n')
        program.chmod(0o755)

    def own_version(self, n):
        def labelled(body, namespace, place=resolve.in_namespace):
            placed = place(body, namespace)
            return placed | {"metadata": placed["metadata"] | {"finalizers": None, "labels": {"by": str(n)}}}

        self.monkeypatch.setattr(fingerprints, "own", lambda: str(n))
        self.monkeypatch.setattr(resolve, "in_namespace", labelled)

    def cluster_apis(self, n):
        self.cluster.apply(crd(f"{self.namespace}.example.com/v1", "Gadget"))
        self.cluster.kubectl(
            "wait", "--for=condition=Established", f"crd/gadgets.{self.namespace}.example.com"
        )

    def live_value(self, n):
        self.cluster.patch(self.live("ConfigMap", "over-lay"), {"data": {"k": f"edit {n}"}}, "kubectl-edit")

    def live_stray_field(self, n):
        self.cluster.patch(
            self.live("Deployment", "web"), {"metadata": {"labels": {"a": "b"}}}, "kubectl-edit"
        )

    def live_secret(self, n):
        self.cluster.patch(self.live("Secret", "token"), {"stringData": {"k": f"edited-{n}"}}, "reconciler")

    def live_deletion(self, n):
        self.cluster.delete("ConfigMap", "note", self.namespace)

    def live_autoscaler(self, n):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
        body = {"scaleTargetRef": target, "maxReplicas": 5}
        self.cluster.apply(
            manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", self.namespace, spec=body)
        )
        return False


IN_FILES = (
    World.file,
    World.included_template,
    World.template_of_a_kind,
    World.variable,
    World.variable_of_an_app,
    World.chart_template,
    World.base,
    World.encrypted_file,
    World.values_of_another_app,
    World.claim,
)
ELSEWHERE = (
    World.values_secret,
    World.tool_version,
    World.own_version,
    World.cluster_apis,
    World.live_value,
    World.live_stray_field,
    World.live_secret,
    World.live_deletion,
    World.live_autoscaler,
)


@pytest.fixture
def world(repo, cluster, monkeypatch, tmp_path):
    (programs := tmp_path / "programs").mkdir()
    yield World(repo, cluster, monkeypatch, programs)
    cluster.kubectl("delete", "--ignore-not-found", f"crd/gadgets.{repo.name}.example.com")


@pytest.mark.parametrize(
    ("kept_as", "changes"),
    [
        ("commits", IN_FILES),
        ("commits", ELSEWHERE),
        ("dirty tree", IN_FILES[::2]),
        ("folder", IN_FILES[1::2]),
    ],
    ids=["files in commits", "all else", "a dirty tree", "no git"],
)
def test_the_fast_plan_equals_the_deep_one(world, read_by, kept_as, changes):
    repo = world.repo
    if kept_as != "folder":
        repo.commit()
    repo.sync()
    for number, change in enumerate(random.Random(20).sample(changes, len(changes)), 1):
        # The root has the Apps, and one app has the values of another.
        assert read_by(repo.plan) == {"", "values"}, f"before {change.__name__}"
        is_change = change(world, number) is None
        if kept_as == "commits":
            repo.commit()
        assert bool(assert_exact(repo)["changes"]) == is_change, change.__name__
        repo.sync()
    assert assert_exact(repo)["changes"] == []


def test_the_status_of_dormant_apps_is_that_of_apps_that_were_read(world, read_by):
    world.repo.sync("--wait")
    # Every App moves down a line.
    file = world.repo.folder / "specs/apps.yaml"
    file.write_text(f"# moved\n{file.read_text()}")

    def status():
        return said(world.repo.run("status", "-o", "json"))

    assert read_by(status) == {"", "values"}
    fast = status()
    with mock.patch.object(fingerprints, "own", lambda: "another"):
        assert len(read_by(status)) == len(fast["apps"])
        assert status() == fast
