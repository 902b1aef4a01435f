"""`reconciler sandbox`: a local control plane to try things on."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Run a real Kubernetes control plane on this machine.", no_args_is_help=True)

Folder = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        metavar="DIR",
        file_okay=False,
        help="Where the sandbox keeps its files.",
        show_default="your state folder",
    ),
]


@app.command()
def up(
    nodes: Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="How many nodes to simulate.")] = 3,
    folder: Folder = None,
) -> None:
    """Start a sandbox and print the path of its kubeconfig.

    Its programs are fetched on first use. Your own kubeconfig is neither read nor changed.

    \b
    Examples:
      export KUBECONFIG="$(reconciler sandbox up)"
      reconciler sandbox up --nodes 10 --dir ./big
    """
    from reconciler.core.text import count
    from reconciler.sandbox import Sandbox

    folder = folder or default_folder()
    sandbox = Sandbox.find(folder)
    if sandbox and sandbox.running:
        news = f"A sandbox is already running in {sandbox.folder}, and is left as it is."
    else:
        sandbox = Sandbox.start(folder, nodes, detached=True)
        news = f"Started a sandbox with {count(nodes, 'node')} in {sandbox.folder}."
    typer.echo(f"{news}\nIts control plane is real; nodes are simulated and no container runs.", err=True)
    typer.echo(sandbox.kubeconfig)


@app.command()
def down(folder: Folder = None) -> None:
    """Stop a sandbox and remove its files.

    \b
    Examples:
      reconciler sandbox down
      reconciler sandbox down --dir ./big
    """
    from reconciler.sandbox import Sandbox

    folder = folder or default_folder()
    if sandbox := Sandbox.find(folder):
        sandbox.stop()
        typer.echo(f"Stopped the sandbox in {sandbox.folder}.", err=True)
    else:
        typer.echo(f"There is no sandbox in {folder}.", err=True)


def default_folder() -> Path:
    from platformdirs import user_state_path

    return user_state_path("reconciler") / "sandbox"
