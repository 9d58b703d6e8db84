"""The comparison of backfilled names with live ones."""

from streamrcf.backfill.runner import BackfillSummary, summarize_backfill


def test_unmatched_name_is_paired_with_a_live_series_that_got_no_history():
    live_names = {"disk", 'cpu{host="a",zone="x"}', 'cpu{host="bb",zone="x"}', 'memory{host="a"}'}
    summary = summarize_backfill(9, {"disk", 'cpu{host="a"}'}, live_names)
    assert summary == BackfillSummary(9, 2, 1, 4, 'cpu{host="a"}', 'cpu{host="a",zone="x"}')


def test_series_that_has_ended_is_no_sign_of_a_naming_problem():
    summary = summarize_backfill(9, {'up{pod="new"}', 'up{pod="old"}'}, {'up{pod="new"}', "unrelated"})
    assert summary == BackfillSummary(9, 2, 1, 2, None, None)
