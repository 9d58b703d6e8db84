import pytest

from streamrcf import preflight
from streamrcf.worker import launcher
from tests.support.cli_runner import invoke_command
from tests.support.tables import write_file


@pytest.mark.parametrize("command_name", ["run", "check"])
@pytest.mark.parametrize(("flags", "expected_format"), [((), "vector"), (("--format", "influx_line"), "influx_line")])
def test_format_flag_overrides_only_the_format(command_name, flags, expected_format, tmp_path, monkeypatch):
    received_settings = []

    async def record_preflight_settings(settings, _):
        received_settings.append(settings)
        yield preflight.Finding("settings", "ok", "")

    monkeypatch.setattr(launcher, "run_worker", lambda settings, _source: received_settings.append(settings))
    monkeypatch.setattr(preflight, "run_preflight_checks", record_preflight_settings)
    config = write_file(tmp_path / "a.toml", '[input]\nformat = "vector"\nexclude = ["test.*"]\n')
    assert invoke_command(command_name, "--brokers", "127.0.0.1:1", "--config", config, *flags).exit_code == 0
    [settings] = received_settings
    assert (settings.input.format, settings.input.exclude) == (expected_format, ("test.*",))
