"""The readable forms of series statuses and explanations. They hold users' text, which the caller escapes."""

from collections.abc import Iterator, Sequence

from streamrcf.inspection.explanation import Explanation
from streamrcf.inspection.published_records import PublishedScore
from streamrcf.inspection.series_status import SeriesStatus
from streamrcf.inspection.terminal_chart import CHART_LEGEND, draw_chart
from streamrcf.records import format_timestamp

# The name comes last, so that a long one does not widen the other columns.
_TABLE_HEADER = ("KIND", "WARM-UP", "SEASONS", "LAST POINT (UTC)", "VALUE", "STATE", "SERIES")
_FIELD_NAME_WIDTH = 18
# The length of the bar of a component at the threshold, and at most.
_THRESHOLD_BAR_LENGTH = 10
_MAX_BAR_LENGTH = 30


def format_status_table(statuses: Sequence[SeriesStatus]) -> list[str]:
    """Return a header line, and one aligned line for each of `statuses`."""
    rows = [_TABLE_HEADER, *map(_format_status_cells, statuses)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def format_explanation(explanation: Explanation) -> Iterator[str]:
    """Yield the lines of `explanation`."""
    status = explanation.status
    score = explanation.score
    verdict = explanation.verdict
    yield status["series"] + (f" at {_shorten_timestamp(format_timestamp(score.time_ms))} UTC" if score else "")
    yield ""
    yield verdict.reason
    if verdict.alert:
        yield f"Alert: {verdict.alert.summary}"
    if explanation.page_reason:
        yield explanation.page_reason
    yield ""
    if score:
        yield from draw_chart(explanation.scores, score)
        yield _format_field("", CHART_LEGEND)
        yield ""
        yield from _format_score(score)
        yield ""
    seasons = " and ".join(status["seasons"]) or "none"
    yield f"Now: {_format_state(status)}; {status['kind']}, warm-up {status['warm_up']:.0%}, seasons: {seasons}"


def _format_score(score: PublishedScore) -> Iterator[str]:
    yield _format_field("Value", f"{score.value:.6g}" + (f" (column {score.column})" if score.column else ""))
    yield _format_field("Expected", f"{score.expected:.6g}, normally {score.lower:.6g} to {score.upper:.6g}")
    if score.reference is not None:
        yield _format_field("Reference", f"{score.reference:.6g}")
    yield _format_field("Severity", f"{score.severity:.2f}")
    if score.threshold:
        yield _format_field("Threshold", f"{score.threshold:.2f}, for the largest component")
    if not score.components and not score.warming_up:
        yield _format_field("Components", "all below half the threshold")
    for name, value in score.components.items():
        bar_length = round(min(value / (score.threshold or 1) * _THRESHOLD_BAR_LENGTH, _MAX_BAR_LENGTH))
        yield _format_field(f"  {name}", f"{value:<7.2f}{'█' * bar_length}".rstrip())


def _format_field(name: str, text: str) -> str:
    return f"{name:{_FIELD_NAME_WIDTH}} {text}"


def _format_status_cells(status: SeriesStatus) -> tuple[str, ...]:
    return (
        status["kind"],
        f"{status['warm_up']:.0%}",
        ",".join(status["seasons"]) or "-",
        _shorten_timestamp(status["last_timestamp"] or "-"),
        "-" if status["last_value"] is None else f"{status['last_value']:.4g}",
        _format_state(status),
        status["series"],
    )


def _format_state(status: SeriesStatus) -> str:
    states = []
    if incident := status["incident"]:
        states.append(f"{incident['kind']} since {_shorten_timestamp(incident['started_at'])}")
    if status["silent"]:
        states.append("silent")
    if status["muted_until"]:
        states.append(f"muted until {_shorten_timestamp(status['muted_until'])}")
    if not status["live"]:
        states.append("history only")
    return ", ".join(states) or "ok"


def _shorten_timestamp(timestamp: str) -> str:
    return timestamp.partition(".")[0].replace("T", " ")
