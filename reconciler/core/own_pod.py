"""The pod in which this tool runs itself. It meets the restricted Pod Security level."""

from collections.abc import Sequence

from reconciler.core.objects import Manifest

_USER = 65532


def own_pod(
    image: str, account: str, arguments: Sequence[str], mounts: dict[str, Manifest], **container: object
) -> Manifest:
    """A pod's spec. `mounts` maps a read-only folder to the source of its volume."""
    names = {path: path.rpartition("/")[2] for path in mounts}
    return {
        "serviceAccountName": account,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {
                "name": "reconciler",
                "image": image,
                "command": ["reconciler"],
                "args": list(arguments),
                "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}},
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "readOnlyRootFilesystem": True,
                    "capabilities": {"drop": ["ALL"]},
                },
                "volumeMounts": [
                    {"name": "tmp", "mountPath": "/tmp"},
                    *({"name": names[path], "mountPath": path, "readOnly": True} for path in mounts),
                ],
                **container,
            }
        ],
        "volumes": [
            {"name": "tmp", "emptyDir": {}},
            *({"name": names[path], **mounts[path]} for path in mounts),
        ],
    }
