"""Placement constraints in Swarm's spelling, as Kubernetes node requirements."""

import re
from dataclasses import dataclass
from typing import Any

from reconciler.core.names import is_dns_subdomain
from reconciler.core.objects import Manifest, labels_of
from reconciler.core.problems import did_you_mean
from reconciler.core.selectors import Operator, Requirement, requirement

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_NAME = "metadata.name"
_FORM = re.compile(r"\s*([^\s=!]+)\s*(==|!=)\s*([^\s=!]+)\s*")
_LABELS = {
    "node.hostname": "kubernetes.io/hostname",
    "node.platform.os": "kubernetes.io/os",
    "node.platform.arch": "kubernetes.io/arch",
}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_KEYS = ("node.id", "node.role", "node.labels.NAME", *_LABELS)


@dataclass(frozen=True)
class Constraint:
    written: str
    requirement: Requirement

    def __str__(self) -> str:
        return self.written

    @property
    def is_on_name(self) -> bool:
        return self.written.lower().startswith(("node.id=", "node.id!"))

    def admits(self, node: Manifest) -> bool:
        return self.requirement.matches(
            {_NAME: node["metadata"]["name"]} if self.is_on_name else labels_of(node)
        )


def parse_constraint(text: Any) -> Constraint:
    form = _FORM.fullmatch(text) if isinstance(text, str) and len(text) < 1000 else None
    if not form:
        raise ValueError('not a constraint; write "key==value" or "key!=value", one in each item')
    key, sign, value = form.groups()
    return Constraint("".join(form.groups()), _requirement(key, "In" if sign == "==" else "NotIn", value))


def _requirement(key: str, operator: Operator, value: str) -> Requirement:
    folded = key.lower()
    if folded.startswith("node.labels."):
        return requirement(key[len("node.labels.") :], operator, value)
    if folded in _LABELS:
        spelling = _ARCHITECTURES if folded.endswith("arch") else {}
        return requirement(_LABELS[folded], operator, spelling.get(value.lower(), value.lower()))
    if folded == "node.id":
        if not is_dns_subdomain(value):
            raise ValueError("node.id must be the name of a Node")
        return Requirement(_NAME, operator, (value,))
    if folded == "node.role":
        if value.lower() not in ("manager", "worker"):
            raise ValueError("node.role is manager or worker; for a label named role, write role==value")
        managers = (value.lower() == "manager") == (operator == "In")
        return Requirement(CONTROL_PLANE, "Exists" if managers else "DoesNotExist")
    if folded == "node.ip" or folded.startswith("engine.labels."):
        raise ValueError(f"{key} has no Kubernetes equivalent; label the nodes and match that label")
    if folded.startswith(("node.", "engine.")) and "/" not in key:
        raise ValueError(f"{key} has no Kubernetes equivalent; {did_you_mean(key, _KEYS, f'use {_KEYS[2]}')}")
    return requirement(key, operator, value)
