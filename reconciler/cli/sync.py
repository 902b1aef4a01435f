from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import groups, options
from reconciler.cli.signing import Signing
from reconciler.core.problems import failure

if TYPE_CHECKING:
    from reconciler.engine.saved import SavedPlan


def sync(
    *,
    where: groups.Where,
    all_targets: options.AllTargets = False,
    apps: options.Apps = None,
    git_credentials: options.GitCredentials = None,
    signing: Signing,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Do just what plan --out saved there, or refuse.")
    ] = None,
    pace: groups.Pace,
    allow_mass_delete: options.AllowMassDelete = False,
    regenerate: options.Regenerate = False,
    ignore_gates: options.IgnoreGates = False,
    deep: Annotated[bool, typer.Option("--deep", help="Render every app, changed or not.")] = False,
    cluster: groups.Cluster,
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
      reconciler sync --all-targets --wait
      reconciler sync https://git.example/shop.git --ref v1.4 --path deploy
    """
    from reconciler.cli.output import reporting, show, show_result
    from reconciler.cli.syncing import Syncing
    from reconciler.report.targets import sync_lines

    if dry_run:
        raise typer.BadParameter("a sync always writes; use `reconciler plan`", param_hint="--dry-run")
    where.check(all_targets)
    if plan and all_targets:
        raise typer.BadParameter("a saved plan is for one target", param_hint="--all-targets")
    patience, policy = pace.seconds, pace.policy(allow_mass_delete=allow_mass_delete)
    policy = replace(policy, regenerate=regenerate, ignore_gates=ignore_gates, is_deep=deep)
    with reporting(output), where.open(git_credentials, signers=signing.signers()) as source:
        saved = _read_plan(plan, pace.no_prune, allow_mass_delete, regenerate) if plan else None
        syncing = Syncing(source, cluster, policy, patience, apps or (), saved)
        done = syncing.every_target() if all_targets else syncing.one(where.target)
    if isinstance(done, dict):
        show(done, output, sync_lines(done, verbose=verbose))
    else:
        show_result(done, output, verbose=verbose)


def _read_plan(file: Path, no_prune: bool, allow_mass_delete: bool, regenerate: bool) -> "SavedPlan":
    from reconciler.engine.saved import decode_plan

    try:
        saved = decode_plan(str(file), file.read_bytes())
    except OSError as error:
        raise failure(f"cannot read {file}: {error.strerror}") from None
    for flag, is_new in (
        ("--no-prune", no_prune and saved.prune),
        ("--allow-mass-delete", allow_mass_delete and not saved.allow_mass_delete),
        ("--regenerate", regenerate and not saved.regenerate),
    ):
        if is_new:
            raise failure(
                f"refused: the plan was made without {flag}", hint="pass it to `plan --out` instead"
            )
    return saved
