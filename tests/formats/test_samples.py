"""Each sample gives the result in expected.json, through the decoder and through `streamrcf decode`."""

import json
import subprocess
import sys
from typing import get_args

import pytest
from click.testing import CliRunner

from streamrcf.cli.main import main
from streamrcf.config.input import InputFormat
from streamrcf.formats.point_views import build_point_views
from tests.support.decoding import (
    NOW_MS,
    SAMPLE_CASES,
    SAMPLES_DIRECTORY,
    build_record,
    create_decoder,
    get_causes,
    read_sample,
    sort_views,
)

FLAGS = {"metric": "--metric", "time": "--time", "values": "--value", "labels": "--label", "time_unit": "--time-unit"}


def run_decode(*arguments, **options):
    return CliRunner().invoke(main, ["decode", *map(str, arguments)], catch_exceptions=False, **options)


def parse_output(result):
    return sort_views(map(json.loads, result.stdout.splitlines()))


def test_every_sample_and_format_has_a_case():
    assert {path.name for path in SAMPLES_DIRECTORY.glob("[!.]*")} == {*SAMPLE_CASES, "expected.json"}
    assert {case["format"] for case in SAMPLE_CASES.values()} == set(get_args(InputFormat))
    assert all(name in run_decode("--help").stdout for name in get_args(InputFormat))


# The decoder has no clock; its callers reject times in the future.
@pytest.mark.parametrize(
    "name", [name for name in SAMPLE_CASES if SAMPLE_CASES[name].get("reject") != "time_in_future"]
)
def test_decoder_gives_expected_result(name, registry):
    case = SAMPLE_CASES[name]
    value = None if case.get("null_value") else read_sample(name)
    decoder = create_decoder(case["format"], registry={"url": registry.url}, **case.get("mapping", {}))
    # The second time, everything comes from the caches.
    for _ in range(2):
        decoded = decoder.decode([build_record(value, timestamp=case.get("record_time_ms", NOW_MS + 999))])
        assert sort_views(build_point_views(decoded.points)) == sort_views(case.get("points", []))
        assert decoded.skipped_count == len(case.get("skipped", []))
        assert get_causes(decoded) == ([case["reject"]] if "reject" in case else [])


@pytest.mark.parametrize("has_mapping", [True, False], ids=["mapped", "unmapped"])
@pytest.mark.parametrize("name", SAMPLE_CASES)
def test_command_gives_expected_result(name, has_mapping, registry):
    case = SAMPLE_CASES[name]
    flags = ["--format", case["format"], "--registry", registry.url, "--record-time", case.get("record_time_ms", 1)]
    for setting, paths in case.get("mapping", {}).items() if has_mapping else ():
        for path in paths if isinstance(paths, list) else [paths]:
            flags += FLAGS[setting], path
    result = run_decode(*flags, SAMPLES_DIRECTORY / name)
    assert parse_output(result) == sort_views(case.get("points", []))
    assert result.exit_code == ("reject" in case)
    assert (
        ("rejected: " in result.stderr) == (f"rejected: {case.get('reject')}: " in result.stderr) == ("reject" in case)
    )


def test_command_reads_standard_input_with_key():
    result = run_decode("--key", "pump", "--record-time", 5000, "-", input='{"value": {"a": 1, "b": null}}')
    assert parse_output(result) == [
        {"metric": "pump", "labels": {}, "time_ms": 5000, "value": {"a": 1, "b": None}, "kind": "gauge"}
    ]


def test_command_flags_override_topic_settings(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('[input]\nexclude = ["*idle"]\n[input.topics."a.b"]\nformat = "influx_line"\n')
    assert (
        len(
            parse_output(
                run_decode("--config", config, "--topic", "a.b", SAMPLES_DIRECTORY / "telegraf-line-fields.lp")
            )
        )
        == 2
    )
    result = run_decode(
        "--config", config, "--topic", "a.b", "--format", "vector", SAMPLES_DIRECTORY / "vector-gauge.json"
    )
    assert len(parse_output(result)) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "influx"], "'influx_line'"),
        (["--format", "confluent_avro"], "needs input.registry.url"),
        (["--format", "vector", "--value", "x"], "values does not apply to vector"),
    ],
)
def test_command_reports_invalid_option(arguments, message):
    result = run_decode(*arguments, SAMPLES_DIRECTORY / "vector-gauge.json")
    assert result.exit_code == 1
    assert message in result.stderr


def test_format_imports_only_its_own_library():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["fastavro", "google", "opentelemetry", "numba", "faust"]))
from streamrcf.cli.main import main
main(["decode", "--format", "otlp_json", {str(SAMPLES_DIRECTORY / "otlp-mixed.json")!r}], standalone_mode=False)
main(["decode", "--format", "otlp_proto", {str(SAMPLES_DIRECTORY / "otlp-sums.pb")!r}])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert len(result.stdout.splitlines()) == 4
    assert "with its otlp extra" in result.stderr.splitlines()[-1]
    assert result.returncode == 1
