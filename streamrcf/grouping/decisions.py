"""Why recent incidents did or did not page, for `streamrcf explain`. Importing this module does not import numba."""

from typing import Literal

import msgspec

# Several days of a fleet of a thousand series, in about 200 KB.
MAX_DECISION_COUNT = 1000

DecisionOutcome = Literal["paged", "held_back", "never"]


class IncidentDecision(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """`score` is the highest pooled score of the incident's cluster, and `threshold` the one that paged then."""

    series: str
    incident: str
    started_ms: int
    outcome: DecisionOutcome
    page: str | None = None
    score: float = 0.0
    threshold: float = 0.0


def record_decision(decisions: dict[str, IncidentDecision], decision: IncidentDecision) -> None:
    """Add `decision` to `decisions`, unless it holds back an incident that has already had a higher score."""
    previous = decisions.get(decision.incident)
    if previous and decision.outcome == "held_back" and decision.score < previous.score:
        return
    decisions[decision.incident] = decision
    if len(decisions) > MAX_DECISION_COUNT:
        del decisions[next(iter(decisions))]


def find_decision(decisions: dict[str, IncidentDecision], series_name: str, time_ms: int) -> IncidentDecision | None:
    """Return the decision on the newest incident of `series_name` that began by the Unix time `time_ms`."""
    matches = (each for each in decisions.values() if each.series == series_name and each.started_ms <= time_ms)
    return max(matches, key=lambda decision: decision.started_ms, default=None)


def format_decision(decision: IncidentDecision) -> str:
    """Return `decision` as a sentence."""
    if decision.outcome == "paged":
        return f"The incident is in page {decision.page}"
    if decision.outcome == "never":
        return 'Not paged: a rule sets page = "never"'
    return (
        f"Not paged: its pooled score {decision.score:.1f} was below {decision.threshold:.1f}, "
        "the threshold that pages.per_day sets for this fleet"
    )
