"""Mistakes in a document that show without a cluster."""

import base64
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from reconciler.core import wellknown
from reconciler.core.names import is_dns_label, is_dns_subdomain
from reconciler.core.objects import CONFIG_MAP, CRD, SECRET, Path, dig, group_of
from reconciler.core.problems import Problem, did_you_mean
from reconciler.spec import hooks
from reconciler.spec.builtin_kinds import BY_FOLDED_KIND, POD_TEMPLATE_PATHS, ROLLING
from reconciler.spec.documents import Document
from reconciler.spec.model import QUOTE_IT, describe
from reconciler.spec.references import parse_references

_Fault = tuple[Path, str, str]
_MOST_FAULTS = 100
_TEXT = (str, type(None))
_API_VERSION = re.compile(r"(?:[a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*")
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
_NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f]+")
# The group of a CRD has a dot, so nobody can add a kind to these.
_CLOSED_GROUPS = ("", "apps", "autoscaling", "batch", "policy")
_CRD_FIELDS: tuple[Path, ...] = (
    ("group",),
    ("scope",),
    ("names", "kind"),
    ("names", "plural"),
    ("versions", 0, "name"),
)


def check_document(document: Document) -> list[Problem]:
    """A document without problems has an identity, and metadata of the right shape."""
    body = document.body
    faults = list(_identity_faults(document)) or chain(_metadata_faults(body), _content_faults(body))
    return [document.problem(*fault) for fault in islice(faults, _MOST_FAULTS)]


def check_identity(document: Document) -> list[Problem]:
    return [document.problem(*fault) for fault in _identity_faults(document)]


def check_dns_name(document: Document) -> list[Problem]:
    """For what no API server will judge: specs, and another tool's objects."""
    if is_dns_subdomain(document.body["metadata"]["name"]):
        return []
    return [document.problem(("metadata", "name"), "must be lower-case letters, digits, dashes and dots")]


def _identity_faults(document: Document) -> Iterator[_Fault]:
    body = document.body
    if not isinstance(body, dict):
        yield (), f"a document must be a map, not {describe(body)}", "start it with apiVersion and kind"
    elif (mac := dig(body, "sops", "mac")) and _stays_encrypted(document) and body.get("kind") == "Secret":
        yield (), "this Secret is encrypted, and its app decrypts nothing", "turn decryption on for the app"
    elif mac and not _stays_encrypted(document):
        yield (
            (),
            "this is encrypted with SOPS, but is not a whole file as sops wrote it",
            "decrypt it, and encrypt it again as a file of its own",
        )
    elif body.get("kind") == "Kustomization" and "kustomize.config" in str(body.get("apiVersion")):
        yield (
            (),
            "a kustomization is built only at the top of an app's folder",
            "declare an App with its folder as `path`, or exclude it",
        )
    else:
        yield from _required(body, ("apiVersion",), _API_VERSION, "write it in lower case, such as apps/v1")
        yield from _required(body, ("kind",), _KIND, "write one word, such as Deployment")
        yield from _required(body, ("metadata", "name"), _NAME, "it cannot hold / or %")


def _required(body: dict[str, Any], path: Path, form: re.Pattern[str], advice: str) -> Iterator[_Fault]:
    value = dig(body, *path)
    if value is None or value == "":
        if dig(body, "metadata", "generateName") and "name" in path:
            yield path, "is required", "generateName gives no identity to compare with"
        else:
            lookalike = [key for key in body if key != path[0] and key.casefold() == str(path[0]).casefold()]
            yield path, "is required", f"write {lookalike[0]} as {path[0]}" if lookalike else ""
    elif not isinstance(value, str):
        yield _not_text(path, value)
    elif not form.fullmatch(value):
        yield path, "is not valid", advice


def _metadata_faults(body: dict[str, Any]) -> Iterator[_Fault]:
    metadata = body["metadata"]
    namespace = metadata.get("namespace")
    if not isinstance(namespace, _TEXT):
        yield _not_text(("metadata", "namespace"), namespace)
    elif namespace and not is_dns_label(namespace):
        yield ("metadata", "namespace"), "is not a valid name", "use lower-case letters, digits and dashes"
    labels, annotations = metadata.get("labels"), metadata.get("annotations")
    if labels is not None:
        yield from _text_map_faults(body, ("metadata", "labels"))
    if annotations is not None:
        yield from _text_map_faults(body, ("metadata", "annotations"))
    if isinstance(labels, dict):
        if labels.get(wellknown.PART_OF):
            yield ("metadata", "labels", wellknown.PART_OF), "is set by whoever syncs the object", "remove it"
        for key in wellknown.USER_ANNOTATIONS:
            if labels.get(key) is not None:
                yield (
                    ("metadata", "labels", key),
                    "has no effect as a label",
                    "move it to metadata.annotations",
                )
    for key, value in annotations.items() if isinstance(annotations, dict) else ():
        if key.casefold().startswith(f"{wellknown.API_GROUP}/") and isinstance(value, str):
            yield from _annotation_faults(key, value)


def _annotation_faults(key: str, value: str) -> Iterator[_Fault]:
    path = ("metadata", "annotations", key)
    if key in (wellknown.PRUNE, wellknown.REPLACE):
        if value.casefold() not in ("true", "false"):
            yield path, 'must be "true" or "false"', ""
    elif key in (wellknown.DEPENDS_ON, wellknown.RESTART_ON):
        try:
            references = parse_references(value)
        except ValueError as error:
            yield path, str(error), "separate several with commas"
        else:
            kinds = {reference.kind.casefold() for reference in references}
            if key == wellknown.RESTART_ON and kinds - {"configmap", "secret"}:
                yield path, "can only name ConfigMaps and Secrets", ""
    elif key in (wellknown.HOOK, wellknown.WAVE):
        yield from ((path, *mistake) for mistake in hooks.mistakes(key, value))
    elif key not in (wellknown.TTL, wellknown.EXPIRES):
        yield path, "unknown annotation", did_you_mean(key, wellknown.USER_ANNOTATIONS)


def _content_faults(body: dict[str, Any]) -> Iterator[_Fault]:
    group, kind = group_kind = group_of(body["apiVersion"]), body["kind"]
    home, proper = BY_FOLDED_KIND.get(kind.casefold(), group_kind)
    if (
        "annotations" in body["metadata"]
        and dig(body, "metadata", "annotations", wellknown.RESTART_ON)
        and group != wellknown.API_GROUP
        and group_kind not in ROLLING
    ):
        yield (
            ("metadata", "annotations", wellknown.RESTART_ON),
            f"a {kind} has no pods to roll",
            "put it on the workload",
        )
    if home == group and proper != kind:
        yield ("kind",), "has the wrong letter case", f"did you mean {proper}?"
    elif group in _CLOSED_GROUPS and home != group and proper == kind:
        hint = f"start it with {home}/, as in {home}/v1" if home else "write v1"
        yield ("apiVersion",), f"has no kind {kind}", hint
    elif group_kind == CONFIG_MAP:
        yield from _text_map_faults(body, ("data",))
    elif group_kind == SECRET:
        yield from _text_map_faults(body, ("stringData",))
        yield from list(_text_map_faults(body, ("data",))) or _base64_faults(body)
    elif group_kind == CRD:
        for path in _CRD_FIELDS:
            yield from _required(body, ("spec", *path), _NAME, "")
    elif group_kind in POD_TEMPLATE_PATHS:
        template = POD_TEMPLATE_PATHS[group_kind]
        for field in ("labels", "annotations") if template else ():
            yield from _text_map_faults(body, (*template, "metadata", field))
        for field in ("containers", "initContainers"):
            for path, container in _items(dig(body, *template, "spec"), (*template, "spec"), field):
                yield from _container_faults(container, path)


def _container_faults(container: Any, at: Path) -> Iterator[_Fault]:
    for field in ("command", "args"):
        yield from (
            _not_text(p, word) for p, word in _items(container, at, field) if not isinstance(word, str)
        )
    seen = set()
    for path, variable in _items(container, at, "env"):
        name, value = str(dig(variable, "name")), dig(variable, "value", default="")
        if not isinstance(value, str):
            yield _not_text((*path, "value"), value)
        if name in seen:
            yield path, f"the variable {name} is set twice", "server-side apply refuses that; remove one"
        seen.add(name)
    for path, port in _items(container, at, "ports"):
        name = f"{dig(port, 'containerPort')}/{dig(port, 'protocol', default='TCP')}"
        if name in seen:
            yield path, f"the port {name} is listed twice", "server-side apply refuses that; remove one"
        seen.add(name)


def _base64_faults(body: dict[str, Any]) -> Iterator[_Fault]:
    for key, value in (body.get("data") or {}).items():
        try:
            base64.b64decode("".join((value or "").splitlines()), validate=True)
        except ValueError:
            yield ("data", key), "is not base64", "put plain text under stringData"


def _items(holder: Any, at: Path, field: str) -> list[tuple[Path, Any]]:
    items = holder.get(field) if isinstance(holder, dict) else None
    return (
        [((*at, field, index), item) for index, item in enumerate(items)] if isinstance(items, list) else []
    )


def _text_map_faults(body: dict[str, Any], path: Path) -> Iterator[_Fault]:
    entries = dig(body, *path, default={})
    if not isinstance(entries, dict):
        yield path, f"must be a map, not {describe(entries)}", ""
        return
    for key, value in entries.items():
        if not isinstance(value, _TEXT):
            yield _not_text((*path, key), value)


def _not_text(path: Path, value: Any) -> _Fault:
    return path, f"must be text, not {describe(value)}", QUOTE_IT


def _stays_encrypted(document: Document) -> bool:
    mark = dig(document.body, "metadata", "annotations", wellknown.DECRYPT)
    return document.may_be_encrypted or str(mark).casefold() == "disabled"
