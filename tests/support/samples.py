"""Valid objects of the kinds that the server treats in some special way."""

from tests.support.manifests import manifest, pod_template

RBAC = "rbac.authorization.k8s.io"
REPLACE = {"reconciler.dev/replace": "true"}
KEEP = {"reconciler.dev/prune": "false"}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}


def after(*references):
    return {"reconciler.dev/depends-on": ", ".join(references)}


def namespace_object(name, **metadata):
    return manifest("v1", "Namespace", name, **metadata)


def secret(name="token", annotations=None, **values):
    return manifest("v1", "Secret", name, annotations=annotations, stringData=values)


def service(name="web", port=81, annotations=None, **spec):
    body = {"selector": {"app": name}, "ports": [{"port": port}], **spec}
    return manifest("v1", "Service", name, annotations=annotations, spec=body)


def volume_claim(name="disk", annotations=None, **spec):
    return manifest("v1", "PersistentVolumeClaim", name, annotations=annotations, spec=CLAIM | spec)


def job(name="migrate", image="example.invalid/job:1", annotations=None, outcome=None, **spec):
    template = pod_template(name, image)
    template["spec"]["restartPolicy"] = "Never"
    if outcome:
        template["metadata"]["annotations"] = {"sandbox.reconciler.dev/outcome": outcome}
    return manifest("batch/v1", "Job", name, annotations=annotations, spec={"template": template, **spec})


def stateful_set(name="db", **spec):
    body = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name)}
    return manifest("apps/v1", "StatefulSet", name, spec=body | spec)


def autoscaler(target="web", version="v2"):
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}
    body = {"scaleTargetRef": scaled, "minReplicas": 1, "maxReplicas": 9}
    return manifest(f"autoscaling/{version}", "HorizontalPodAutoscaler", target, spec=body)


def role_binding(name, role, namespace=None, subjects=(), role_kind="Role"):
    reference = {"apiGroup": RBAC, "kind": role_kind, "name": role}
    return manifest(f"{RBAC}/v1", "RoleBinding", name, namespace, roleRef=reference, subjects=list(subjects))


def gadget_definition(owner, scope="Namespaced", **fields):
    """In an API group of its `owner`'s own, so that tests can share a cluster."""
    spec = {"type": "object", "properties": fields or {"size": {"type": "integer"}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    body = {
        "group": f"{owner}.example.com",
        "scope": scope,
        "names": {"kind": "Gadget", "plural": "gadgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"gadgets.{owner}.example.com", spec=body
    )


def gadget(owner, name="one", annotations=None, **spec):
    return manifest(f"{owner}.example.com/v1", "Gadget", name, annotations=annotations, spec=spec)


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]
