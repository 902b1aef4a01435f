"""From an App and its parent to the settings and restrictions that the app has."""

from dataclasses import replace

from reconciler.apps import allow
from reconciler.apps.app import App
from reconciler.apps.translation import Declaration
from reconciler.core import wellknown
from reconciler.core.objects import git_id
from reconciler.core.problems import Failure
from reconciler.source.address import is_url, parse_address
from reconciler.spec.app import AppSpec
from reconciler.spec.documents import Document
from reconciler.spec.settings import overlay


def as_declared(app: App, spec: AppSpec, declaration: Document, parent: App, root: App) -> App:
    """`root` has the project's own settings, and no restrictions."""
    # A translator has held it to the other tool's own rules.
    is_translated = isinstance(declaration, Declaration)
    faults = [] if is_translated else list(allow.widenings(spec, parent))
    governor = root if is_translated else parent
    try:
        for field, git in spec.repositories:
            if not (is_url(git.url) and parse_address(git.url).url == git.url):
                faults.append((field, "must be a git URL, with no login or query"))
    except Failure as error:
        faults.append(("git.url", str(error)))
    if faults:
        raise Failure(*(app.problem(*fault) for fault in faults))
    inherited, own = parent.settings, spec.prune.model_dump(exclude_unset=True)
    if parent.name and "protect" in own:
        own["protect"] += inherited.prune.protect
    namespace = spec.namespace or inherited.namespace
    settings = inherited.model_copy(
        update={
            "namespace": namespace,
            "vars": overlay(root.settings.vars, spec.vars),
            "prune": inherited.prune.model_copy(update=own),
            "ignore": inherited.ignore + spec.ignore,
            "health": spec.health + inherited.health,
            "drift": spec.drift or inherited.drift,
        }
    )
    asked = spec.namespace_metadata.model_dump(exclude_defaults=True) if spec.namespace_metadata else {}
    metadata = overlay(asked, {"name": namespace, "annotations": {wellknown.PRUNE: "false"}})
    made = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    places, keeps = allow.own_places(spec, governor)
    return replace(
        app,
        settings=settings,
        spec=spec,
        is_declared=True,
        places=places,
        keeps=keeps,
        allow=allow.inherited(spec, governor, namespace),
        account=spec.service_account or parent.account,
        made_namespace=replace(declaration, body=made, app=app.name, owners=())
        if spec.create_namespace
        else None,
        vars_id=git_id(parent.contents.files.get(declaration.location.file, b"")) if spec.vars else "",
    )
