"""A template that someone set back, or changed, by hand: what runs is then not what git says."""

from reconciler.plan.candidate import Candidate

TEMPLATE = ("spec", "template")


def rolled_back(candidate: Candidate) -> str:
    """Says so, if it was. A change in git that is not applied yet is no rollback."""
    live, entry = candidate.live, candidate.entry
    if live is None or entry is None or not entry.uid or candidate.is_settled:
        return ""
    changes = [each for each in candidate.guess().diff if each.at[:2] == TEMPLATE]
    authors = candidate.ownership(live).authors_of([each.at for each in changes])
    # A removal has no author. Any other difference without one is an admission webhook's doing.
    removed = entry.sent == candidate.sent and any(each.before is None for each in changes)
    if not (authors or removed):
        return ""
    by = f" by {', '.join(authors)}" * bool(authors)
    return f"its template was rolled back or edited{by}, so what runs is not what git says"
