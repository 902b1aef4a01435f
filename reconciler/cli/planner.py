"""What `plan` and `preview` share: their options, and the way from those to a plan."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from reconciler.engine.project import Project
    from reconciler.engine.result import Result
    from reconciler.source.snapshot import Snapshot


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


Base = Annotated[
    str | None,
    typer.Option("--base", metavar="REF", help="Compare with the merge base of REF, with no cluster."),
]
Deep = Annotated[bool, typer.Option("--deep", help="Dry-run every object, changed or not.")]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="FILE", dir_okay=False, help="Save the plan, for sync --plan.")
]
ExitCode = Annotated[bool, typer.Option("--exit-code", help="Exit with 3 if changes are pending.")]
Output = Annotated[
    Format, typer.Option("--output", "-o", case_sensitive=False, help="The form of the result.")
]


@dataclass(frozen=True, kw_only=True)
class Planner:
    base: str | None
    deep: bool
    out: Path | None
    prune: bool
    allow_mass_delete: bool
    kubeconfig: str | None
    context: str | None
    concurrency: int
    qps: float

    def __post_init__(self) -> None:
        if self.base == "":
            raise typer.BadParameter("it is empty; name a branch, tag or commit", param_hint="--base")
        if self.base and (self.deep or self.out):
            raise typer.BadParameter(
                f"--base uses no cluster, so it cannot go with {'--deep' if self.deep else '--out'}"
            )

    def plan(self, project: "Project", base: "Snapshot | None") -> "Result":
        """Compares with `base`, or else with the cluster."""
        if base is None:
            return self._against_cluster(project)
        from reconciler.engine.offline import compare

        return compare(base, project, prune=self.prune, allow_mass_delete=self.allow_mass_delete)

    def _against_cluster(self, project: "Project") -> "Result":
        from reconciler.cli.schema import write_files
        from reconciler.cli.session import connect, progress_bar
        from reconciler.core.problems import Problem
        from reconciler.engine.passes import plan_pass
        from reconciler.engine.reviewed import plan_to_save
        from reconciler.engine.saved import encode_plan
        from reconciler.execute.control import Control
        from reconciler.report.document import result_document
        from reconciler.report.redact import masking

        with (
            connect(project, self.kubeconfig, self.context, self.concurrency, self.qps) as client,
            progress_bar() as progress,
        ):
            control = Control(prune=self.prune, allow_mass_delete=self.allow_mass_delete, progress=progress)
            if self.out is None:
                return plan_pass(project, client, control, deep=self.deep)
            result, saved = plan_to_save(project, client, control, masking, deep=self.deep)
        if saved:
            write_files(self.out.parent, {self.out.name: encode_plan(saved, result_document(result))})
        else:
            result.warnings.append(Problem(f"{self.out} was not written, because of the errors"))
        return result
