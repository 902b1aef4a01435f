"""The App spec."""

import posixpath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from reconciler.core.names import is_dns_label, is_dns_subdomain
from reconciler.spec.model import DnsLabel, DnsName, Duration, Model, Word
from reconciler.spec.settings import Ignore, Prune

APP = "App"


def _folder(path: str) -> str:
    if path.startswith("/") or "\\" in path or not path.isprintable():
        raise ValueError("must be a folder as seen from the project's top; write apps/shop")
    return posixpath.normpath(path)


def _account(text: str) -> str:
    namespace, _, name = text.partition("/")
    if not (is_dns_label(namespace) and is_dns_subdomain(name)):
        raise ValueError("must be namespace/name; write shop/deployer")
    return text


class Git(Model):
    url: Word
    ref: Word | None = None
    """A branch, tag or commit. Left out: the default branch."""


class Allow(Model):
    namespaces: list[Word] | None = None
    """Names, or patterns with *. Left out: the parent's, or else the app's own namespace."""
    cluster_kinds: list[Word] | None = None
    """Cluster-wide kinds, as `Kind` or `Kind.group`. Left out: the parent's, or else none."""
    sources: list[Word] | None = None
    """Folders and URL prefixes that it may read beside its own. Left out: the parent's, or else none."""


class AppSpec(Model):
    """A source, where its objects go, and what it waits for."""

    path: Annotated[str, AfterValidator(_folder)]
    """A folder of specs and manifests, from the project's top."""
    git: Git | None = None
    """Another repository; `path` is then in that one."""
    namespace: DnsLabel | None = None
    """For namespaced objects that name none. Left out: the parent's."""
    create_namespace: bool = False
    """Creates `namespace` unless an app declares it. It is never pruned."""
    vars: dict[str, Any] = {}
    """Merged over the project's."""
    depends_on: list[DnsName] = []
    """Changes wait until those apps are applied and healthy."""
    timeout: Duration | None = None
    """For each of its waits. Left out: `--timeout`."""
    rollback: Literal["Never", "OnFailure"] = "Never"
    """OnFailure: a change that is not healthy in time goes back to the last healthy revision."""
    allow: Allow | None = None
    """Left out: the parent's, or else anything."""
    service_account: Annotated[str, AfterValidator(_account)] | None = None
    """namespace/name. Its reads, dry runs and writes are made as this account."""
    suspend: bool = False
    prune: Prune = Field(default_factory=lambda: Prune.model_validate({}))
    """What is left out is the parent's. An app declared outside the root can only tighten it."""
    ignore: list[Ignore] = []
    """Beside the parent's."""
    drift: Literal["repair", "detect"] | None = None
    """Left out: the parent's."""
