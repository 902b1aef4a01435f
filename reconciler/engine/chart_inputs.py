"""A chart's view of the cluster."""

import base64
from dataclasses import dataclass, field, replace
from functools import partial

from reconciler.apps.allow import objection
from reconciler.apps.takeover.helm import bears_marks, with_marks
from reconciler.build.tree import Cluster
from reconciler.cluster.client import path_of
from reconciler.cluster.errors import ApiError
from reconciler.core import seen
from reconciler.core.objects import SECRET, Manifest, ObjectRef, Resource, dig
from reconciler.engine.reading import Reading
from reconciler.engine.surroundings import SECRETS, VERSION, WITHHELD, ServedTo
from reconciler.spec.sources import Helm


def as_stated(cluster: Cluster, helm: Helm | None) -> Cluster:
    """With the capabilities that the App gives in place of the cluster's."""
    if helm and helm.kube_version:
        cluster = replace(cluster, version=lambda: f"v{helm.kube_version.removeprefix('v')}")
    if helm and helm.api_versions:
        cluster = replace(cluster, resources=lambda: [*map(_resource, helm.api_versions)])
    return cluster


def _resource(api: str) -> Resource:
    """From `group/version`, with or without a `/Kind`."""
    version, _, kind = api.rpartition("/")
    version, kind = (version, kind) if kind[:1].isupper() else (api, "Unnamed")
    return Resource(version, kind, f"{kind.lower()}s")


@dataclass
class Lookups:
    """Answers a chart's `lookup` as the app's account."""

    reading: Reading
    were_made: bool = False
    found_secrets: bool = False
    own: set[tuple[str, str]] = field(default_factory=set)
    """The kinds and names of the app's own objects that were found."""

    def cluster(self, *, blind: bool = False, as_new: bool = False) -> Cluster:
        """`as_new`: as before the app's first sync."""
        reading = self.reading
        return Cluster(
            lambda: reading.ask(VERSION),
            lambda: reading.ask(ServedTo(reading.app.name)),
            None if blind or reading.surroundings.reader is None else partial(self._lookup, as_new),
        )

    def _lookup(
        self, as_new: bool, resource: Resource, namespace: str, name: str, selector: str
    ) -> Manifest | None:
        reading, app, is_secret = self.reading, self.reading.app, resource.group_kind == SECRET
        self.were_made, what = True, "/".join(filter(None, (resource.kind, namespace, name)))
        if not (reader := reading.surroundings.reader) or (app.is_restricted and not app.account):
            reading.warn(
                f"the chart's `lookup` of {what} finds nothing",
                "a restricted app needs a serviceAccount for it",
            )
            return None
        if is_secret and app.allow and (why := objection(app.allow, SECRET, namespace or "*")):
            raise reading.refusal(f"the chart's `lookup` of {what} is not allowed: {why}")
        if is_secret and not reading.ask(SECRETS):
            self._missing(what, WITHHELD.why)
            return None
        transport = reader.client.acting_as(app.account).transport
        try:
            found: Manifest = transport.request(
                "GET", path_of(resource, namespace, name), {"labelSelector": selector}
            )
        except ApiError as error:
            reading.found.lacks_right |= error.lacks_right
            if error.status != 404:
                self._missing(what, error.problems[0].message)
            return None
        if is_secret:
            self.found_secrets = True
            encoded = seen.encoded_values(dig(found, "items", default=[found]))
            seen.remember_opened(what, (base64.b64decode(each).decode(errors="replace") for each in encoded))
        if name and (bears_marks(found, app) or reading.surroundings.is_own(ObjectRef.of(found), app.name)):
            self.own.add((resource.kind, name))
            return None if as_new else with_marks(found, app)
        return found

    def _missing(self, what: str, why: str) -> None:
        problem = self.reading.app.problem("", f"the chart's `lookup` of {what} finds nothing: {why}")
        self.reading.seal(replace(problem, transient=why != WITHHELD.why))
        self.reading.found.is_partial = True
