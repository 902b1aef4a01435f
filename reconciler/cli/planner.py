"""What `plan` and `preview` share: their options, and the way from those to a plan."""

from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import groups, options

if TYPE_CHECKING:
    from reconciler.engine.project import Project
    from reconciler.engine.result import Result
    from reconciler.plan.inputs import Policy
    from reconciler.source.snapshot import Snapshot


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


Output = Annotated[
    Format, typer.Option("--output", "-o", case_sensitive=False, help="The form of the result.")
]


@dataclass(frozen=True, kw_only=True)
class Planner:
    base: Annotated[
        str | None,
        typer.Option("--base", metavar="REF", help="Compare with the merge base of REF, with no cluster."),
    ] = None
    deep: Annotated[
        bool,
        typer.Option("--deep", help="Render every app and dry-run every object, changed or not."),
    ] = False
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", dir_okay=False, help="Save the plan, for sync --plan."),
    ] = None
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 3 if changes are pending.")] = (
        False
    )
    apps: options.Apps = None
    no_prune: options.NoPrune = False
    allow_mass_delete: options.AllowMassDelete = False
    regenerate: options.Regenerate = False
    ignore_gates: options.IgnoreGates = False
    cluster: groups.Cluster

    def __post_init__(self) -> None:
        if self.base == "":
            raise typer.BadParameter("it is empty; name a branch, tag or commit", param_hint="--base")
        if self.base and self.out:
            raise typer.BadParameter("--base uses no cluster, so it cannot go with --out")

    def plan(
        self, snapshot: "Snapshot", target: str | None, base: "Snapshot | None", *, among_all: bool = False
    ) -> "Result":
        """Compares with `base`, or else with the cluster."""
        if base is None:
            from reconciler.engine.commands import mistakes_first

            with mistakes_first(snapshot, target) as project:
                return self._against_cluster(project, among_all)
        from reconciler.engine.offline import compare, load_sides

        project, before = load_sides(snapshot, target, base, self.apps or (), deep=self.deep)
        return compare(before, project, self._policy(project))

    def _policy(self, project: "Project") -> "Policy":
        from reconciler.plan.inputs import Policy

        return Policy(
            prune=not self.no_prune,
            allow_mass_delete=self.allow_mass_delete,
            only=project.named(self.apps or ()),
            regenerate=self.regenerate,
            ignore_gates=self.ignore_gates,
            is_deep=self._is_deep,
        )

    @property
    def _is_deep(self) -> bool:
        """A saved plan names all that it was rendered from."""
        return self.deep or self.out is not None

    def _against_cluster(self, project: "Project", among_all: bool) -> "Result":
        from reconciler.cli.schema import write_files
        from reconciler.cli.session import progress_bar
        from reconciler.core.problems import Problem
        from reconciler.engine import commands
        from reconciler.engine.review import plan_to_save
        from reconciler.engine.saved import encode_plan
        from reconciler.execute.control import Control
        from reconciler.execute.verdicts import Depth
        from reconciler.report.document import result_document
        from reconciler.report.redact import masking

        connect = self.cluster.connect_among_all if among_all else self.cluster.connect
        with connect(project) as client, progress_bar() as progress:
            project = commands.loaded_for(project, client, deep=self._is_deep)
            request = commands.request_for(project, client, self._policy(project), Control(progress=progress))
            request = replace(request, depth=Depth.EVERYTHING if self.deep else Depth.CHANGES)
            if self.out is None:
                return commands.plan(request)
            result, saved = plan_to_save(request, masking)
        if saved:
            write_files(self.out.parent, {self.out.name: encode_plan(saved, result_document(result))})
        else:
            result.warnings.append(Problem(f"{self.out} was not written, because of the errors"))
        return result
