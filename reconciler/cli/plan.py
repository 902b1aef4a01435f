import typer

from reconciler.cli import options, planner
from reconciler.core import defaults


def plan(
    location: options.Location = ".",
    ref: options.Ref = None,
    path: options.Subfolder = "",
    target: options.Target = None,
    base: planner.Base = None,
    deep: planner.Deep = False,
    out: planner.Out = None,
    exit_code: planner.ExitCode = False,
    no_prune: options.NoPrune = False,
    allow_mass_delete: options.AllowMassDelete = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    concurrency: options.Concurrency = defaults.CONCURRENCY,
    qps: options.Qps = 0,
    output: planner.Output = planner.Format.TEXT,
    verbose: options.Verbose = False,
) -> None:
    """Show what a sync would change, and why. Nothing is written to the cluster.

    \b
    Examples:
      reconciler plan
      reconciler plan --target staging --exit-code -o json
      reconciler plan --base origin/main -o markdown
      reconciler plan --out plan.json
    """
    from reconciler.cli.locating import open_source
    from reconciler.cli.output import reporting, show_outcome
    from reconciler.engine.project import load

    asked = planner.Planner(
        base=base,
        deep=deep,
        out=out,
        prune=not no_prune,
        allow_mass_delete=allow_mass_delete,
        kubeconfig=kubeconfig,
        context=context,
        concurrency=concurrency,
        qps=qps,
    )
    with reporting(output), open_source(location, ref, path) as source:
        outcome = asked.plan(source, load(source.read(), target))
    show_outcome(outcome, output, verbose=verbose)
    if exit_code and outcome.has_changes:
        raise typer.Exit(3)
