from reconciler.cli import options
from reconciler.core import defaults


def sync(
    location: options.Location = ".",
    ref: options.Ref = None,
    path: options.Subfolder = "",
    target: options.Target = None,
    git_credentials: options.GitCredentials = None,
    wait: options.Wait = False,
    timeout: options.Timeout = defaults.TIMEOUT,
    batch_size: options.BatchSize = defaults.BATCH_SIZE,
    no_prune: options.NoPrune = False,
    allow_mass_delete: options.AllowMassDelete = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    concurrency: options.Concurrency = defaults.CONCURRENCY,
    qps: options.Qps = 0,
    output: options.Output = options.Format.TEXT,
    verbose: options.Verbose = False,
) -> None:
    """Apply the repository, repair drift and prune what git has dropped. There is no prompt.

    \b
    Examples:
      reconciler sync
      reconciler sync --target production --wait --timeout 10m
      reconciler sync https://git.example/shop.git --ref v1.4 --path deploy
    """
    from reconciler.apply.control import Control
    from reconciler.cli.output import reporting, show_outcome
    from reconciler.cli.session import connect, progress_bar, stop_signals
    from reconciler.engine.passes import sync_pass
    from reconciler.engine.project import load
    from reconciler.source.source import Source

    patience = options.seconds(timeout)
    with reporting(output), Source(location, ref, path, git_credentials) as source:
        project = load(source.read(), target)
        with (
            connect(project, kubeconfig, context, concurrency, qps) as client,
            progress_bar() as progress,
            stop_signals() as stopping,
        ):
            control = Control(wait, patience, batch_size, not no_prune, allow_mass_delete, progress, stopping)
            outcome = sync_pass(project, source, client, control)
    show_outcome(outcome, output, verbose=verbose)
