from reconciler.cli import options
from reconciler.core import defaults


def gc(
    location: options.Location = ".",
    dry_run: options.DryRun = False,
    ref: options.Ref = None,
    path: options.Subfolder = "",
    target: options.Target = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    concurrency: options.Concurrency = defaults.CONCURRENCY,
    qps: options.Qps = 0,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Run the GC policies alone.

    Scheduled policies run too. Nothing is applied or pruned.

    \b
    Examples:
      reconciler gc --dry-run
      reconciler gc --qps 5 -o json
    """
    from reconciler.cli.locating import open_source
    from reconciler.cli.output import reporting, show
    from reconciler.cli.session import connect, progress_bar, stop_signals
    from reconciler.engine.passes import gc_pass
    from reconciler.engine.project import load
    from reconciler.execute.control import Control
    from reconciler.report.document import result_document
    from reconciler.report.terminal import gc_lines

    with reporting(output), open_source(location, ref, path) as source:
        project = load(source.read(), target)
        with (
            connect(project, kubeconfig, context, concurrency, qps, writes=not dry_run) as client,
            progress_bar() as progress,
            stop_signals() as stopping,
        ):
            result = gc_pass(project, client, Control(progress=progress, stopping=stopping), dry_run=dry_run)
    document = result_document(result)
    show(document, output, gc_lines(document))
