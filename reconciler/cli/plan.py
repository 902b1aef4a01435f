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
    from reconciler.cli.output import reporting, show
    from reconciler.cli.targets import plan_document
    from reconciler.report.targets import is_pending, plan_lines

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
        document = plan_document(asked, source, source.read(), target, every_target=bool(base))
    show(document, output, plan_lines(document, verbose=verbose))
    if exit_code and is_pending(document):
        raise typer.Exit(3)
