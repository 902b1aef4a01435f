"""The rules for Kubernetes' own kinds."""

from reconciler.core.facts import Query, Unknown
from reconciler.core.health import READY, Health, Look, Rule, Status, ready_if
from reconciler.core.objects import CRD, JOB, Manifest, annotations_of, condition, dig, is_true
from reconciler.health.conditions import by_conditions, said
from reconciler.health.pods import events_of, fault_of, last_warning, pod_state, pod_warning, workload_reason

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_LATE_BINDING = "WaitForFirstConsumer"


def status_count(live: Manifest, field: str) -> int:
    return int(dig(live, "status", field, default=0))


def _rollout(live: Manifest, wanted: int, pods: int, available: int, updated: int, kept: int = 0) -> Health:
    """The update strategy leaves `kept` pods on their old template."""
    if pods > updated + kept:
        # The old pods may all be ready, and say nothing of the new template.
        return Health(Status.PROGRESSING, f"rolling out: {updated}/{wanted} updated, {pods - updated} old")
    if pods > wanted:
        return Health(Status.PROGRESSING, f"scaling down from {pods} to {wanted}")
    seen = dig(live, "status", "observedGeneration") is not None
    return ready_if(seen and min(available, updated + kept) >= wanted, f"{available}/{wanted} ready")


def _deployment(live: Manifest, look: Look) -> Health:
    wanted, pods = dig(live, "spec", "replicas", default=1), status_count(live, "replicas")
    updated = status_count(live, "updatedReplicas") if live["kind"] == "Deployment" else pods
    health = _rollout(live, wanted, pods, status_count(live, "availableReplicas"), updated)
    if dig(live, "spec", "paused"):
        return Health(Status.READY, f"paused; {health.message}")
    progress = condition(live, "Progressing")
    if progress.get("reason") == "ProgressDeadlineExceeded":
        health = Health(Status.FAILED, said(progress))
    if health.status is not Status.READY and is_true(live, "ReplicaFailure"):
        return health.because(said(condition(live, "ReplicaFailure")))
    return health


def _kept(live: Manifest, wanted: int) -> int:
    strategy = dig(live, "spec", "updateStrategy", default={})
    on_delete = strategy.get("type") == "OnDelete"
    return wanted if on_delete else dig(strategy, "rollingUpdate", "partition", default=0)


def _stateful_set(live: Manifest, look: Look) -> Health:
    wanted = dig(live, "spec", "replicas", default=1)
    pods, updated = status_count(live, "replicas"), status_count(live, "updatedReplicas")
    available = status_count(live, "availableReplicas")
    return _rollout(live, wanted, pods, available, updated, _kept(live, wanted))


def _daemon_set(live: Manifest, look: Look) -> Health:
    wanted, pods = status_count(live, "desiredNumberScheduled"), status_count(live, "currentNumberScheduled")
    available, updated = status_count(live, "numberAvailable"), status_count(live, "updatedNumberScheduled")
    return _rollout(live, wanted, pods, available, updated, _kept(live, wanted))


def _job(live: Manifest, look: Look) -> Health:
    if is_true(live, "Failed"):
        return Health(Status.FAILED, said(condition(live, "Failed")))
    if is_true(live, "Complete"):
        return Health(Status.READY, "completed")
    if dig(live, "spec", "suspend") or dig(live, "spec", "parallelism") == 0:
        return Health(Status.READY, "suspended")
    return Health(Status.PROGRESSING, f"not completed, {status_count(live, 'active')} running")


def _pod(live: Manifest, look: Look) -> Health:
    phase = dig(live, "status", "phase", default="Pending")
    if phase == "Succeeded" or is_true(live, "Ready"):
        return Health(Status.READY, phase)
    failed = phase == "Failed" or fault_of(live).startswith("CrashLoopBackOff")
    return Health(Status.FAILED if failed else Status.PROGRESSING, pod_state(live))


def _volume_claim(live: Manifest, look: Look) -> Health:
    phase = dig(live, "status", "phase", default="Pending")
    if phase != "Pending":
        return Health(Status.READY if phase == "Bound" else Status.FAILED, phase)
    name = dig(live, "spec", "storageClassName")
    if name and not dig(live, "spec", "volumeName") and _SELECTED_NODE not in annotations_of(live):
        classes = look(Query("storage.k8s.io/v1", "StorageClass", name=name))
        if isinstance(classes, Unknown):
            # An account that is confined to namespaces may not read classes.
            unused = classes.forbidden and dig(events_of(live, look), 0, "reason") == _LATE_BINDING
        else:
            unused = dig(classes, 0, "volumeBindingMode") == _LATE_BINDING
        if unused:
            return Health(Status.READY, "binds once a pod uses it")
    return Health(Status.PROGRESSING, phase)


def _crd(live: Manifest, look: Look) -> Health:
    if condition(live, "NamesAccepted").get("status") == "False":
        return Health(Status.FAILED, said(condition(live, "NamesAccepted")))
    return READY if is_true(live, "Established") else Health(Status.PROGRESSING, "not established")


def _api_service(live: Manifest, look: Look) -> Health:
    checked = condition(live, "Available")
    return by_conditions(live) if checked else Health(Status.PROGRESSING, "not checked yet")


def _claim_reason(live: Manifest, look: Look) -> str:
    return last_warning(live, look, "ProvisioningFailed", "FailedBinding", "VolumeMismatch")


RULES = {
    ("", "PersistentVolumeClaim"): Rule(_volume_claim, _claim_reason),
    ("", "Pod"): Rule(_pod, pod_warning),
    ("apiregistration.k8s.io", "APIService"): Rule(_api_service),
    ("apps", "DaemonSet"): Rule(_daemon_set, workload_reason),
    ("apps", "Deployment"): Rule(_deployment, workload_reason),
    ("apps", "ReplicaSet"): Rule(_deployment, workload_reason),
    ("apps", "StatefulSet"): Rule(_stateful_set, workload_reason),
    CRD: Rule(_crd),
    JOB: Rule(_job, workload_reason),
}
