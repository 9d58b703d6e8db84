"""A change of the [[rules]] in the settings file reaches every partition without a restart."""

import pytest

from streamrcf.processing.payloads import RulesChange
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.stored_rules import decode_rules
from streamrcf.worker.monitoring import metrics
from streamrcf.worker.settings_source import SettingsSource

DOWN_RULE = '[[rules]]\nmatch = "s0"\ndirection = "down"\n'


@pytest.fixture
def app(create_application, tmp_path):
    app = create_application(worker={"partitions": 2})
    app.settings_source = SettingsSource(tmp_path / "streamrcf.toml", {})
    app.settings_source.path.write_text("")
    return app


def get_written_globs(app):
    """Return the globs of each rules record in the repartition topic."""
    records = map(
        RepartitionRecord.deserialize, (r.value for r in app.cluster.get_records(app.topic_names.repartition))
    )
    changes = [record.payload for record in records if isinstance(record.payload, RulesChange)]
    return [[rule.match for rule in decode_rules(change.rules_json)] for change in changes]


def get_alerting_series(app):
    return {alert["series"] for alert in app.read_output("alerts")}


def is_file_valid():
    return bool(metrics.settings_file_valid.collect()[0].samples[0].value)


def test_changed_rules_apply_without_a_restart(app):
    worker = app.start_worker()
    assert get_written_globs(app) == []
    app.settings_source.path.write_text(DOWN_RULE)
    worker.run_iterations(4)
    app.send_events(350, series_count=2)
    worker.run_iterations()
    assert get_written_globs(app) == [["s0"], ["s0"]]
    assert get_alerting_series(app) == {"s1"}


@pytest.mark.parametrize("content", ["[[rules]\n", '[[rules]]\nmatch = "s0"\ndirection = "sideways"\n', None])
def test_invalid_or_missing_file_leaves_the_rules(app, content):
    path = app.settings_source.path
    path.write_text(DOWN_RULE)
    worker = app.start_worker()
    path.unlink() if content is None else path.write_text(content)
    worker.run_iterations(4)
    assert (get_written_globs(app), is_file_valid()) == ([["s0"], ["s0"]], False)
    path.write_text("")
    worker.run_iterations(4)
    assert (get_written_globs(app).count([]), is_file_valid()) == (2, True)


def test_file_that_is_briefly_empty_while_it_is_saved_is_not_applied(app):
    path = app.settings_source.path
    path.write_text(DOWN_RULE)
    worker = app.start_worker()
    for _ in range(4):
        path.write_text("")
        worker.run_iterations(0.4)
        path.write_text(DOWN_RULE)
        worker.run_iterations(2.2)
    assert [] not in get_written_globs(app)


def test_rules_changed_while_stopped_apply_to_the_waiting_input(create_application):
    app = create_application(worker={"partitions": 2})
    app.create_worker().run_and_stop()
    app.settings = app.settings.model_copy(update={"rules": decode_rules(b'[{"match": "s0", "direction": "down"}]')})
    app.send_events(350, series_count=2)
    app.start_worker()
    assert get_alerting_series(app) == {"s1"}
