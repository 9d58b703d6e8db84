from datetime import timedelta

import pytest

from streamrcf.config.loader import load_settings
from streamrcf.errors import StreamrcfError


def test_flags_override_variables_which_override_the_file(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text('app_id = "file"\ntopic = "file"\n[worker]\nprocesses = 2\nstandbys = 2\npartitions = 2')
    monkeypatch.setenv("STREAMRCF_TOPIC", "one, two")
    monkeypatch.setenv("STREAMRCF_WORKER__PROCESSES", "3")
    monkeypatch.setenv("STREAMRCF_WORKER__STANDBYS", "3")
    settings = load_settings(config, app_id=None, worker={"processes": 4})
    assert (settings.app_id, settings.topic) == ("file", ("one", "two"))
    assert (settings.worker.processes, settings.worker.standbys, settings.worker.partitions) == (4, 3, 2)


@pytest.mark.parametrize("name", ["STREAMRCF_BROKER", "STREAMRCF_WORKER__MEMROY"])
def test_unknown_variable_is_an_error(monkeypatch, name):
    monkeypatch.setenv(name, "1")
    with pytest.raises(StreamrcfError, match="unknown setting"):
        load_settings()


def test_kubernetes_service_variables_are_ignored(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "WORKER_PORT_8460_TCP_ADDR", "WORKER_SERVICE_PORT_METRICS"):
        monkeypatch.setenv(f"STREAMRCF_{name}", "1")
    assert not load_settings().model_fields_set


@pytest.mark.parametrize("text", ["90", "90s", "1.5m", "PT90S", "00:01:30"])
def test_duration_formats(monkeypatch, text):
    monkeypatch.setenv("STREAMRCF_WORKER__CHECKPOINT_EVERY", text)
    assert load_settings().worker.checkpoint_every == timedelta(seconds=90)


def test_validation_error_omits_secrets():
    with pytest.raises(StreamrcfError) as error:
        load_settings(security={"password": "hunter2"})
    assert "hunter2" not in str(error.value)


def test_tilde_in_data_dir_is_expanded(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_settings(data_dir="~/state").data_dir == tmp_path / "state"


def test_list_in_a_variable_is_json(monkeypatch):
    monkeypatch.setenv("STREAMRCF_INPUT__EXCLUDE", '["test.*"]')
    assert load_settings().input.exclude == ("test.*",)
    monkeypatch.setenv("STREAMRCF_INPUT__EXCLUDE", "test.*")
    with pytest.raises(StreamrcfError, match="a list as JSON"):
        load_settings()


def test_detector_interval_accepts_a_unit():
    assert load_settings(detector={"interval": "5m"}).detector.interval == 300
