from dataclasses import replace
from typing import Annotated

import typer

from reconciler.cli import groups, options


def status(
    *,
    where: groups.Where,
    all_targets: options.AllTargets = False,
    apps: options.Apps = None,
    spec: Annotated[
        str | None,
        typer.Option(metavar="KIND/NAMESPACE/NAME", help="Open one spec into its nodes, claims or queue."),
    ] = None,
    cluster: groups.Cluster,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show a row for each spec and manifest: is it in step with git, and is it healthy?

    \b
    Examples:
      reconciler status
      reconciler status --spec GlobalService/ops/logs
      reconciler status --spec GPUPool/a100 -o json
    """
    from reconciler.cli.every_target import document_of_each
    from reconciler.cli.output import reporting, show
    from reconciler.engine import status as statuses
    from reconciler.engine.commands import loaded_for, mistakes_first, request_for
    from reconciler.plan.inputs import Policy
    from reconciler.report.document import Json, status_document
    from reconciler.report.targets import statuses_lines
    from reconciler.report.terminal import status_lines
    from reconciler.source.snapshot import Snapshot
    from reconciler.spec.references import parse_reference

    try:
        wanted = None if spec is None else parse_reference(spec)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--spec") from None
    where.check(all_targets)

    def look(snapshot: Snapshot, target: str | None) -> Json:
        connect = cluster.connect_among_all if all_targets else cluster.connect
        with mistakes_first(snapshot, target) as project, connect(project) as client:
            project = loaded_for(project, client)
            request = request_for(project, client, Policy(only=project.named(apps or ())))
            # An app that does not load is shown as it was last applied.
            result, sheets = statuses.status(replace(request, enforced={}))
            if not wanted:
                return status_document(result, sheets)
            rows = statuses.select([row for sheet in sheets for row in sheet.rows()], wanted)
            return status_document(result, sheets, statuses.with_garbage(request, result, rows))

    with reporting(output), where.open(reads_only=True) as source:
        document = document_of_each(source.read(), look) if all_targets else look(source.read(), where.target)
    show(document, output, (statuses_lines if all_targets else status_lines)(document, opened=bool(wanted)))
