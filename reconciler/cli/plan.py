from typing import Annotated

import typer

from reconciler.cli import options
from reconciler.core import defaults


def plan(
    location: options.Location = ".",
    ref: options.Ref = None,
    path: options.Subfolder = "",
    target: options.Target = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare with the merge base of REF, with no cluster.")
    ] = None,
    deep: Annotated[bool, typer.Option("--deep", help="Dry-run every object, changed or not.")] = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 if changes are pending.")
    ] = False,
    no_prune: options.NoPrune = False,
    allow_mass_delete: options.AllowMassDelete = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    concurrency: options.Concurrency = defaults.CONCURRENCY,
    qps: options.Qps = 0,
    output: options.Output = options.Format.TEXT,
    verbose: options.Verbose = False,
) -> None:
    """Show what a sync would change, and why. Nothing is written.

    \b
    Examples:
      reconciler plan
      reconciler plan --target staging --exit-code -o json
      reconciler plan --base origin/main
    """
    from reconciler.cli.output import reporting, show_outcome
    from reconciler.engine.project import load
    from reconciler.source.source import Source

    if base and deep:
        raise typer.BadParameter("--base uses no cluster, so it cannot go with --deep")
    with reporting(output), Source(location, ref, path) as source:
        project = load(source.read(), target)
        if base:
            from reconciler.engine.offline import compare

            earlier = source.read_base(base, project.snapshot)
            outcome = compare(earlier, project, prune=not no_prune, allow_mass_delete=allow_mass_delete)
        else:
            from reconciler.apply.control import Control
            from reconciler.cli.session import connect, progress_bar
            from reconciler.engine.passes import plan_pass

            with (
                connect(project, kubeconfig, context, concurrency, qps) as client,
                progress_bar() as progress,
            ):
                control = Control(prune=not no_prune, allow_mass_delete=allow_mass_delete, progress=progress)
                outcome = plan_pass(project, client, control, deep=deep)
    show_outcome(outcome, output, verbose=verbose)
    if exit_code and outcome.has_changes:
        raise typer.Exit(3)
