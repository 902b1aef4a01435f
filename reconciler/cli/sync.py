from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import options
from reconciler.core import defaults
from reconciler.core.problems import failure

if TYPE_CHECKING:
    from reconciler.engine.saved import SavedPlan


def sync(
    location: options.Location = ".",
    ref: options.Ref = None,
    path: options.Subfolder = "",
    target: options.Target = None,
    git_credentials: options.GitCredentials = None,
    plan: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Do just what plan --out saved there, or refuse."),
    ] = None,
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
    # Left unknown, it would be answered with its nearest spelling, --no-prune, which writes.
    dry_run: Annotated[bool, typer.Option("--dry-run", hidden=True)] = False,
) -> None:
    """Apply the repository, repair drift and prune what git has dropped. There is no prompt.

    \b
    Examples:
      reconciler sync
      reconciler sync --plan plan.json
      reconciler sync --target production --wait --timeout 10m
      reconciler sync https://git.example/shop.git --ref v1.4 --path deploy
    """
    from reconciler.cli.locating import open_source
    from reconciler.cli.output import reporting, show_result
    from reconciler.cli.session import connect, progress_bar, stop_signals
    from reconciler.engine.passes import sync_pass
    from reconciler.engine.reviewed import sync_saved
    from reconciler.engine.suspension import load_to_sync
    from reconciler.execute.control import Control
    from reconciler.report.redact import masking

    if dry_run:
        raise typer.BadParameter("a sync always writes; use `reconciler plan`", param_hint="--dry-run")
    patience = options.seconds(timeout, "--timeout")
    with reporting(output), open_source(location, ref, path, git_credentials) as source:
        saved = _read_plan(plan, no_prune, allow_mass_delete) if plan else None
        project = load_to_sync(source, target)
        with (
            connect(project, kubeconfig, context, concurrency, qps, writes=True) as client,
            progress_bar() as progress,
            stop_signals() as stopping,
        ):
            control = Control(wait, patience, batch_size, not no_prune, allow_mass_delete, progress, stopping)
            if saved:
                result = sync_saved(saved, project, source, client, control, masking)
            else:
                result = sync_pass(project, source, client, control)
    show_result(result, output, verbose=verbose)


def _read_plan(file: Path, no_prune: bool, allow_mass_delete: bool) -> "SavedPlan":
    from reconciler.engine.saved import decode_plan

    try:
        saved = decode_plan(str(file), file.read_bytes())
    except OSError as error:
        raise failure(f"cannot read {file}: {error.strerror}") from None
    for flag, is_new in (
        ("--no-prune", no_prune and saved.prune),
        ("--allow-mass-delete", allow_mass_delete and not saved.allow_mass_delete),
    ):
        if is_new:
            raise failure(
                f"refused: the plan was made without {flag}", hint="pass it to `plan --out` instead"
            )
    return saved
