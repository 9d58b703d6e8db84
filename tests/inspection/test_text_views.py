"""What `series` and `explain` print on a terminal."""

import sys

import msgspec
import pytest

from streamrcf.grouping.decisions import IncidentDecision
from streamrcf.inspection.explanation import Explanation
from streamrcf.inspection.published_records import PublishedScore
from streamrcf.inspection.terminal_chart import draw_chart
from streamrcf.inspection.text_views import format_explanation, format_status_table
from streamrcf.inspection.verdict import Verdict
from tests.support.output_records import build_score

TIME_MS = 1_772_528_400_000
STATUS = {
    "series": 'cpu{host="a"}',
    "kind": "gauge",
    "points": 900,
    "warm_up": 1.0,
    "seasons": ["daily"],
    "last_timestamp": "2026-03-03T09:00:00.000Z",
    "last_value": 31.0,
    "incident": {"id": "1", "kind": "spike", "started_at": "2026-03-03T08:59:00.000Z", "severity": 0.8},
    "live": True,
    "silent": False,
    "muted_until": None,
}


def make_scores(values, **fields):
    fields = {"expected": 2, "lower": 1, "upper": 3} | fields
    records = [build_score("cpu", TIME_MS + 60_000 * index, value, **fields) for index, value in enumerate(values)]
    return msgspec.convert(records, list[PublishedScore])


def test_chart_shows_the_range_the_values_and_the_selected_point():
    scores = make_scores([2, 0, 8, 7])
    scores[3].anomalous = True
    assert draw_chart(scores, scores[2]) == [
        "         8 │  ◆",
        "           │   x",
        "           │",
        "           │",
        "           │",
        "           │░░░░",
        "           │•░░░",
        "           │░░░░",
        "         0 │ •",
        "            03-03 09:00 03-03 09:03 UTC",
    ]


def test_long_chart_keeps_the_selected_and_the_most_severe_point():
    scores = make_scores([2] * 500 + [90] + [2] * 500)
    scores[500].severity = 0.9
    lines = draw_chart(scores, scores[7])
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == ["90", "│", "•"]
    assert "".join(lines).count("◆") == 1


@pytest.mark.parametrize("values", [[0], [sys.float_info.max, -sys.float_info.max], [5e-324, 0]])
def test_chart_accepts_an_empty_or_huge_range(values):
    scores = make_scores(values, lower=0, upper=0)
    assert "◆" in "".join(draw_chart(scores, scores[0]))


def test_table_has_a_column_for_each_part_of_the_state():
    new_status = STATUS | {"series": "new", "warm_up": 0.25, "seasons": [], "incident": None, "live": False}
    assert format_status_table([STATUS, new_status]) == [
        "KIND   WARM-UP  SEASONS  LAST POINT (UTC)     VALUE  STATE                            SERIES",
        'gauge  100%     daily    2026-03-03 09:00:00  31     spike since 2026-03-03 08:59:00  cpu{host="a"}',
        "gauge  25%      -        2026-03-03 09:00:00  31     history only                     new",
    ]


def test_explanation_shows_the_components_and_the_page_budget():
    scores = make_scores([31], components={"level": 2.5}, threshold=1, anomalous=True)
    decision = IncidentDecision("cpu", "1", TIME_MS, "held_back", None, 4.1, 12.3)
    explanation = Explanation(STATUS, scores, scores[0], Verdict("alerted", "Alerted"), decision)
    lines = [" ".join(line.split()) for line in format_explanation(explanation)]
    assert "level 2.50 " + "█" * 25 in lines
    assert "Expected 2, normally 1 to 3" in lines
    assert any("4.1 was below 12.3" in line for line in lines)
    assert explanation.build_record()["paging"]["outcome"] == "held_back"


def test_explanation_without_a_score_shows_the_state():
    explanation = Explanation(STATUS, [], None, Verdict("no_score", "No score"), None)
    assert list(format_explanation(explanation))[-1].endswith("gauge, warm-up 100%, seasons: daily")
    assert explanation.build_record()["outcome"] == "no_score"
