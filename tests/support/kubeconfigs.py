"""Kubeconfigs and credential plugins for tests."""

import json

VERSION = "client.authentication.k8s.io/v1"


def config(cluster=None, user=None, name="here", current=True):
    """With a cluster, a user and a context of that name; the first two only if given."""
    return {
        "clusters": None if cluster is None else [{"name": name, "cluster": cluster}],
        "users": None if user is None else [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name if current else "",
    }


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    if path.suffix == ".sh":
        path.chmod(0o755)
    return path


def answer(**status):
    """The shell command that prints an ExecCredential."""
    return f"printf %s '{json.dumps({'apiVersion': VERSION, 'kind': 'ExecCredential', 'status': status})}'"


def plugin(script, **fields):
    given = {"apiVersion": VERSION, "interactiveMode": "Never", "command": "sh", "args": ["-c", script]}
    return {"exec": given | fields}
