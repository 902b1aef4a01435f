from typing import Annotated

import typer

from reconciler.cli import groups, options
from reconciler.cli.signing import Signing


def gc(
    *,
    where: groups.Where,
    dry_run: options.DryRun = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Name each object that goes, and say why.")
    ] = False,
    signing: Signing,
    cluster: groups.Cluster,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Run the GC policies alone.

    Scheduled policies run too; those of a suspended app do not. Nothing is applied or pruned.

    \b
    Examples:
      reconciler gc --dry-run -v
      reconciler gc --qps 5 -o json
    """
    from reconciler.cli.output import reporting, show
    from reconciler.engine.collecting import collect_all
    from reconciler.engine.commands import built_for
    from reconciler.engine.project import load
    from reconciler.report.document import result_document
    from reconciler.report.terminal import gc_lines

    with reporting(output), where.open(reads_only=True, signers=signing.signers()) as source:
        project = load(source.read(), where.target, early=True)
        with cluster.session(project, writes=not dry_run) as (client, control):
            project = built_for(project, client)
            result = collect_all(project, client, control, dry_run=dry_run, name_all=verbose)
    result.errors += (problem for app in result.project.apps.values() for problem in app.problems)
    document = result_document(result)
    show(document, output, gc_lines(document, verbose=verbose))
