from typing import Annotated

import typer

from reconciler.cli import options
from reconciler.core import defaults


def status(
    location: options.Location = ".",
    spec: Annotated[
        str | None,
        typer.Option(metavar="KIND/NAMESPACE/NAME", help="Open one spec into its nodes, claims or queue."),
    ] = None,
    ref: options.Ref = None,
    path: options.Subfolder = "",
    target: options.Target = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    concurrency: options.Concurrency = defaults.CONCURRENCY,
    qps: options.Qps = 0,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show a row for each spec and manifest: is it in step with git, and is it healthy?

    \b
    Examples:
      reconciler status
      reconciler status --spec GlobalService/ops/logs
      reconciler status --spec GPUPool/a100 -o json
    """
    from reconciler.cli.locating import open_source
    from reconciler.cli.output import reporting, show
    from reconciler.cli.session import connect
    from reconciler.engine.passes import status_pass
    from reconciler.engine.project import load
    from reconciler.engine.status import select
    from reconciler.report.document import status_document
    from reconciler.report.terminal import status_lines
    from reconciler.spec.references import parse_reference

    try:
        wanted = None if spec is None else parse_reference(spec)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--spec") from None
    with reporting(output), open_source(location, ref, path) as source:
        project = load(source.read(), target)
        with connect(project, kubeconfig, context, concurrency, qps) as client:
            opening, rows = status_pass(project, client)
        document = status_document(opening, select(rows, wanted) if wanted else rows)
    show(document, output, status_lines(document, opened=bool(wanted)))
