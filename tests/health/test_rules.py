"""The pure rules, on states that the sandbox's kubelet does not produce."""

import pytest

from reconciler.core.facts import Unknown
from reconciler.health.rules import health_of
from tests.support.manifests import deployment, manifest

GATEWAYS = "gateway.networking.k8s.io/v1"


def thing(api_version="example.com/v1", kind="Thing", **body):
    live = manifest(api_version, kind, "a", "shop", **body)
    live["metadata"] |= {"generation": 2, "uid": kind, "creationTimestamp": "2026-01-01T00:00:00Z"}
    return live


def conditions(generation=2, **states):
    entries = [{"type": k, "status": str(v), "observedGeneration": generation} for k, v in states.items()]
    return {"conditions": entries}


def route(*parents):
    answers = [{"parentRef": {"name": name, "namespace": "shop"}, **said} for name, said in parents]
    return thing(GATEWAYS, "HTTPRoute", spec={"parentRefs": [{"name": "edge"}]}, status={"parents": answers})


def gateway(**listener):
    listeners = [{"name": "https", **conditions(**listener)}]
    return thing(GATEWAYS, "Gateway", status=conditions(Programmed=True) | {"listeners": listeners})


def workload(kind, spec, **status):
    return thing("apps/v1", kind, spec=spec, status={"observedGeneration": 2} | status)


ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


@pytest.mark.parametrize(
    ("live", "status"),
    [
        (thing(status=conditions(Ready=True)), "Ready"),
        (thing(status=conditions(1, Available=True)), "Progressing"),
        (thing(status=conditions(1, Stalled=True)), "Progressing"),
        (thing(status=conditions(Stalled=True)), "Failed"),
        (thing(status={"conditions": 5, "listeners": ["a"], "parents": {}}), "Ready"),
        (thing(spec={"suspend": True}, status={"observedGeneration": -1}), "Ready"),
        (thing(GATEWAYS, "Gateway", status=conditions(Accepted=True)), "Progressing"),
        (gateway(ResolvedRefs=True, Conflicted=False), "Ready"),
        (gateway(ResolvedRefs=False), "Progressing"),
        (gateway(Conflicted=True), "Progressing"),
        (route(), "Progressing"),
        (route(("edge", conditions(Accepted=True, ResolvedRefs=False))), "Progressing"),
        (route(("edge", conditions(1, Accepted=True))), "Progressing"),
        (route(("edge", conditions(Accepted=True)), ("dropped", conditions(1, Accepted=False))), "Ready"),
        (workload("StatefulSet", ON_DELETE, replicas=1, availableReplicas=1), "Ready"),
        (workload("StatefulSet", {}, replicas=1, availableReplicas=1), "Progressing"),
        (workload("DaemonSet", {}), "Ready"),
    ],
)
def test_verdicts(live, status):
    assert health_of(live).status == status


@pytest.mark.parametrize(
    ("path", "kind", "status", "ready"),
    [
        ('.status.conditions[?(@.type=="Ready")].status', "string", conditions(Synced=True), False),
        (".status.conditions[?(@.type=='Up')].status", "string", conditions(Up=True), True),
        (".status.ready", "boolean", {"phase": "New"}, False),
        (".status.ready", "boolean", {"ready": True}, True),
        (".status.readyReplicas", "integer", {"replicas": 0}, True),
    ],
)
def test_a_ready_column_is_read(path, kind, status, ready):
    columns = [{"name": "READY", "type": kind, "jsonPath": path}]
    crd = {"spec": {"versions": [{"name": "v1", "additionalPrinterColumns": columns}]}}
    assert (health_of(thing(status=status), definition=lambda: crd).status == "Ready") == ready


def waiting(reason, message=None, **rest):
    return [{"name": "app", "state": {"waiting": {"reason": reason, "message": message}}, **rest}]


KILLED = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (
            {"containerStatuses": waiting("ImagePullBackOff", "no x")},
            'ImagePullBackOff in container app: "no x"',
        ),
        (
            {"containerStatuses": waiting("CreateContainerConfigError")},
            "CreateContainerConfigError in container app",
        ),
        (
            {
                "initContainerStatuses": waiting("CrashLoopBackOff", lastState=KILLED),
                "containerStatuses": waiting("PodInitializing"),
            },
            "CrashLoopBackOff in init container app, exit code 137 (OOMKilled)",
        ),
        ({"containerStatuses": waiting("ContainerCreating")}, "ContainerCreating"),
    ],
)
def test_a_pods_reason_needs_no_events(status, said):
    pod = thing("v1", "Pod", status=status)
    pod["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "a"}]
    live = workload("StatefulSet", deployment()["spec"], replicas=1, updatedReplicas=1)
    health = health_of(live, lambda query: [pod] if query.kind == "Pod" else Unknown("no"), explain=True)
    assert health.message == f"0/1 ready; pod a: {said}"
