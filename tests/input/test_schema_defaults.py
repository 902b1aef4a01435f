import json

import pytest

from tests.support.manifests import spec

TEMPLATE = """
apiVersion: example.com/v1
kind: Echo
metadata:
  name: {{ metadata.name }}
spec: {{ spec }}
"""
PORT = {"properties": {"protocol": {"default": "TCP"}}}
SIZE = {"type": "integer", "default": 2}


def fields(**properties):
    return {"properties": properties}


def write(repo, schema, written):
    repo.write("templates/app.yaml.j2", TEMPLATE)
    repo.write("schemas/app.json", json.dumps(schema | {"$defs": {"port": PORT, "size": SIZE}}))
    document = spec("App", "a", **written)
    repo.put(document if written else {key: value for key, value in document.items() if key != "spec"})


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("schema", "written", "seen"),
    [
        (fields(n=SIZE), {}, {"n": 2}),
        (fields(n=SIZE, m=SIZE) | {"required": ["n"]}, {"m": 0}, {"n": 2, "m": 0}),
        (fields(n=SIZE), {"n": None}, {"n": 2}),
        (fields(a=PORT, b=PORT, c=PORT | {"default": {}}), {"a": {}}, {x: {"protocol": "TCP"} for x in "ac"}),
        (
            fields(a={"items": {"$ref": "#/$defs/port"}}, n={"$ref": "#/$defs/size"}),
            {"a": [{}, {"protocol": "UDP"}]},
            {"a": [{"protocol": "TCP"}, {"protocol": "UDP"}], "n": 2},
        ),
        (fields(n={"$ref": "#/$defs/size", "default": 3}), {}, {"n": 3}),
        ({"allOf": [fields(a={"default": {}}), fields(a=PORT)]}, {}, {"a": {"protocol": "TCP"}}),
        ({"additionalProperties": PORT}, {"a": {}}, {"a": {"protocol": "TCP"}}),
        ({"anyOf": [fields(n=SIZE)]}, {"m": 1}, {"m": 1}),
    ],
)
def test_defaults_reach_the_template(offline, whole, schema, written, seen):
    write(offline, fields(spec=schema) if whole else schema, written)
    assert offline.run("render", "-o", "json").json["items"][0]["spec"] == seen


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (fields(n={"type": "integer", "default": "two"}), "the value is a default in schemas/app.json"),
        (fields(child={"$ref": "#", "default": {}}), "in a circle"),
    ],
)
def test_a_bad_default_is_named(offline, schema, message):
    write(offline, schema, {})
    assert message in offline.run("validate", code=1).err


def test_a_changed_default_reaches_the_cluster(repo, cluster, namespace):
    for size in ("s", "m"):
        write(repo, fields(size={"default": size}), {})
        repo.write(
            "templates/app.yaml.j2",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {{ spec }} }",
        )
        repo.sync()
        assert cluster.get("ConfigMap", "a", namespace)["data"] == {"size": size}
