from typing import Annotated

import typer

from reconciler.cli import options
from reconciler.core import defaults


def destroy(
    location: options.Location = ".",
    confirm: Annotated[
        str | None, typer.Option(metavar="NAME", help="The project's name; needed unless --dry-run.")
    ] = None,
    orphan: Annotated[
        bool, typer.Option("--orphan", help="Keep the objects; remove only the state.")
    ] = False,
    dry_run: options.DryRun = False,
    ref: options.Ref = None,
    path: options.Subfolder = "",
    target: options.Target = None,
    timeout: options.Timeout = defaults.TIMEOUT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    concurrency: options.Concurrency = defaults.CONCURRENCY,
    qps: options.Qps = 0,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Remove what the inventory records, then the project's state.

    Only reconciler.yaml is read. Kinds in prune.protect and objects marked prune: "false" stay.

    \b
    Examples:
      reconciler destroy --dry-run
      reconciler destroy --confirm shop
      reconciler destroy --confirm shop --orphan
    """
    from reconciler.cli.locating import open_source
    from reconciler.cli.output import reporting, show_result
    from reconciler.cli.session import connect, progress_bar, stop_signals
    from reconciler.core.problems import failure
    from reconciler.engine import destroying
    from reconciler.engine.project import load_settings
    from reconciler.execute.control import Control
    from reconciler.report.terminal import DESTROY, ORPHAN

    patience = options.seconds(timeout, "--timeout")
    if confirm is None and not dry_run:
        raise typer.BadParameter(
            "give the `name` from reconciler.yaml, or use --dry-run", param_hint="--confirm"
        )
    with reporting(output), open_source(location, ref, path) as source:
        project = load_settings(source.read(), target)
        if confirm not in (None, name := project.identity.name):
            raise failure(f"refused: this project is {name}, not {confirm}", hint=f"pass --confirm {name}")
        with (
            connect(project, kubeconfig, context, concurrency, qps, writes=not dry_run) as client,
            progress_bar() as progress,
            stop_signals() as stopping,
        ):
            control = Control(timeout=patience, progress=progress, stopping=stopping)
            result = destroying.destroy(project, client, control, orphan=orphan, dry_run=dry_run)
    show_result(result, output, verb=ORPHAN if orphan else DESTROY)
