"""What must be known of Kubernetes' own kinds when there is no cluster to ask."""

import re

_NAMESPACED = {
    "": "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate ReplicationController "
    "ResourceQuota Secret Service ServiceAccount",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling": "HorizontalPodAutoscaler",
    "batch": "CronJob Job",
    "coordination.k8s.io": "Lease",
    "discovery.k8s.io": "EndpointSlice",
    "networking.k8s.io": "Ingress NetworkPolicy",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "Role RoleBinding",
    "resource.k8s.io": "ResourceClaim ResourceClaimTemplate",
}
_CLUSTER_WIDE = {
    "": "Namespace Node PersistentVolume",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "cro.hpsys.ibm.ie.com": "ComposabilityRequest ComposableResource",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IPAddress IngressClass ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}

IS_NAMESPACED = {
    (group, kind): namespaced
    for table, namespaced in ((_NAMESPACED, True), (_CLUSTER_WIDE, False))
    for group, kinds in table.items()
    for kind in kinds.split()
}

ROLLING = frozenset(
    {("agones.dev", "Fleet"), *(("apps", kind) for kind in ("DaemonSet", "Deployment", "StatefulSet"))}
)
"""Kinds that replace their pods when the pod template changes."""

POD_TEMPLATE_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
    ("batch", "Job"): ("spec", "template"),
    ("agones.dev", "Fleet"): ("spec", "template", "spec", "template"),
} | {
    ("apps", kind): ("spec", "template") for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")
}


def plural_of(kind: str) -> str:
    """By the rule that CRDs nearly always follow."""
    word = kind.lower()
    if re.search("(ss|us|x|ch|sh)$", word):
        return f"{word}es"
    return word if word.endswith("s") else re.sub("(?<![aeiou])y$", "ie", word) + "s"


GROUP_OF = {kind: group for group, kind in IS_NAMESPACED}
BY_FOLDED_KIND = {kind.casefold(): (group, kind) for group, kind in IS_NAMESPACED}
"""For finding the kind that was meant, when its letter case or its group is wrong."""
WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_OWN_GROUPS = frozenset(group for group in GROUP_OF.values() if "." not in group or group.endswith(".k8s.io"))


def is_builtin(group: str) -> bool:
    """Whether the API server itself serves the group, from Go types and not from a CRD's schema."""
    return group in _OWN_GROUPS
