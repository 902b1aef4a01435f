"""Drift that is reported and not repaired: under `drift: detect`, or while a fight over it cools down."""

from dataclasses import replace

from reconciler.engine.survey import Survey
from reconciler.execute.control import Control
from reconciler.plan.change import Action


def leave_drift(found: Survey, control: Control) -> Survey:
    """The survey without those candidates. A change in git is applied whatever else has drifted."""
    detect_only = found.project.settings.drift == "detect"
    left = {}
    for ref, candidate in found.candidates.items():
        if candidate.is_settled or candidate.is_changed_in_git:
            continue
        if why := "drift is only detected" if detect_only else control.leaves(ref):
            guess = candidate.guess()
            if guess.drift or guess.action is Action.UNCHANGED:
                left[ref] = replace(guess, hint=why)
    if not left:
        return found
    return replace(
        found,
        candidates={ref: each for ref, each in found.candidates.items() if ref not in left},
        decided=found.decided | {ref: found.candidates[ref].unchanged() for ref in left},
        drift_left=[change for change in left.values() if change.drift],
    )
