"""GCPolicy: finished and old objects, deleted in batches."""

from collections.abc import Iterable, Iterator, Sequence

from reconciler.core.facts import Facts
from reconciler.core.health import Health, Status
from reconciler.core.problems import Problem
from reconciler.core.selectors import EVERYTHING
from reconciler.core.text import format_duration
from reconciler.kinds.base import Kind, Observed, Remembered, Rendering, Resolution, Spec, View
from reconciler.kinds.gcpolicy.judge import PolicySweep
from reconciler.kinds.gcpolicy.model import GCPolicy
from reconciler.kinds.gcpolicy.schedule import schedule_inputs


class GCPolicies(Kind):
    models = {"GCPolicy": GCPolicy}
    reads = {"argoproj.io": ["workflows"]}

    def check(self, specs: Sequence[Spec[GCPolicy]]) -> Iterator[Problem]:
        for spec in specs:
            if self.context.prune.protects(kind := spec.body.target.kind):
                yield spec.problem(("target", "kind"), f"{kind} is protected", "take it out of prune.protect")
            if spec.body.schedule and not self.context.image:
                yield spec.problem(("schedule",), "needs this tool's image", "set `image` in reconciler.yaml")

    def resolve(
        self, specs: Sequence[Spec[GCPolicy]], facts: Facts, remembered: Remembered, now: float
    ) -> Resolution:
        scheduled = (spec for spec in specs if spec.body.schedule)
        return Resolution(
            [Rendering(spec, schedule_inputs(spec, _sweep(spec), self.context)) for spec in scheduled]
        )

    def sweeps(self, specs: Sequence[Spec[GCPolicy]]) -> Iterable[PolicySweep]:
        return map(_sweep, specs)

    def describe(self, spec: Spec[GCPolicy], observed: Observed) -> View:
        policy = spec.body
        when = f"on schedule {policy.schedule}" if policy.schedule else "with each sync"
        words = f"{policy.target.kind} {policy.strategy} after {format_duration(policy.after)}, {when}"
        details = {
            "selector": str(policy.target.selector or ""),
            "namespaces": ", ".join(_sweep(spec).namespaces),
        }
        return View(
            Health(Status.READY, words) if observed.health.status is Status.READY else observed.health,
            details,
        )


def _sweep(spec: Spec[GCPolicy]) -> PolicySweep:
    policy, target = spec.body, spec.body.target
    return PolicySweep(
        spec=spec.key,
        location=spec.document.location,
        api_version=target.api_version,
        kind=target.kind,
        namespaces=tuple(dict.fromkeys(target.namespaces or [spec.namespace])),
        selector=target.selector or EVERYTHING,
        strategy=policy.strategy,
        after=policy.after,
        keep_last=policy.keep_last,
        group_by=policy.group_by,
        method=policy.method,
        most=policy.max_per_run,
        scheduled=policy.schedule is not None,
    )
