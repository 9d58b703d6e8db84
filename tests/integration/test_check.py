import json
import time

from click.testing import CliRunner

from streamrcf import Detector
from streamrcf.cli.main import main
from streamrcf.kafka.decompression import MAX_BATCH_BYTES
from tests.support.kafka_client import make_unique_name
from tests.support.latin1_header import produce_with_latin1_header
from tests.support.network import find_free_port

LARGE_RECORD_CONFIG = {"compression.type": "zstd", "message.max.bytes": 100_000_000}


def run_check(kafka, topic, *arguments, **env):
    result = CliRunner().invoke(main, ["check", "--brokers", kafka.brokers, "--topic", topic, *arguments], env=env)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


def encode_event(series, value=1.5, timestamp=1772445600):
    return json.dumps({"series": series, "timestamp": timestamp, "value": value})


def test_sampled_records_are_summarized(kafka):
    topic = kafka.create_topic(partitions=3)
    kafka.produce(
        topic,
        [*(encode_event(f"s{i % 7}") for i in range(100)), b"{", encode_event("s0", timestamp=time.time() + 9000)],
    )
    result, findings = run_check(kafka, topic, "--app-id", make_unique_name("app"))
    assert result.exit_code == 0
    _, _, topics, _, sample, *problems, memory = findings
    assert len(topics["details"]) == 6
    assert "102 records" in sample["message"] and "101 points in 7 series" in sample["message"]
    assert any("2026-03-02 10:00:00.000Z" in line for line in sample["details"])
    assert [problem["status"] for problem in problems] == ["warning", "warning"]
    assert "time_in_future" in problems[1]["message"]
    assert memory["message"].startswith("7 series need")


def test_check_creates_no_topic_or_group(kafka):
    topic = kafka.create_topic()
    app_id = make_unique_name("app")
    kafka.produce(topic, [encode_event("s0")])
    result, _ = run_check(kafka, topic, "--app-id", app_id)
    assert result.exit_code == 0
    assert not any(name.startswith(app_id) for name in kafka.get_partition_counts())
    with kafka.open_admin_client() as admin:
        assert app_id not in [group.group_id for group in admin.list_consumer_groups().result().valid]


def test_wrong_format_fails_and_names_the_right_one(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, [b"cpu,host=a usage=1.5 1772445600000000000"] * 50)
    result, findings = run_check(kafka, topic)
    assert result.exit_code == 1
    assert any("influx_line" in finding["message"] for finding in findings)
    assert run_check(kafka, topic, STREAMRCF_INPUT__FORMAT="influx_line")[0].exit_code == 0


def test_memory_estimate_matches_a_warmed_up_series(kafka):
    result, (*_, sample, memory) = run_check(
        kafka, kafka.create_topic(), "--series", "50000", STREAMRCF_WORKER__MEMORY="4GB"
    )
    assert (result.exit_code, sample["status"], memory["status"]) == (0, "warning", "warning")
    detector = Detector()
    detector.update([1.0, 2.0] * 3000, range(6000))
    assert abs(float(memory["details"][0].split()[3]) * 1000 / detector.nbytes - 1) < 0.05


def test_missing_topic_is_reported_in_one_line(kafka):
    result, findings = run_check(kafka, "absent")
    assert (result.exit_code, [finding["check"] for finding in findings]) == (1, ["settings", "connection"])
    assert result.stderr == "Error: input topic absent does not exist; create it, or name another with --topic\n"


def test_unreachable_broker_is_reported(kafka):
    result, _ = run_check(kafka, "absent", "--brokers", f"127.0.0.1:{find_free_port()}")
    assert result.exit_code == 1 and "Connection refused" in result.stderr


def test_data_directory_is_checked_without_being_created(kafka, tmp_path):
    topic = kafka.create_topic()
    parent = tmp_path / "parent"
    assert run_check(kafka, topic, STREAMRCF_DATA_DIR=str(parent / "state"))[0].exit_code == 0
    parent.touch(exist_ok=False)
    assert "not a writable directory" in run_check(kafka, topic, STREAMRCF_DATA_DIR=str(parent / "state"))[0].stderr


def test_settings_without_effect_are_named(kafka, tmp_path):
    kafka.produce(topic := kafka.create_topic(), [encode_event("api.latency")])
    config = tmp_path / "typos.toml"
    config.write_text('[input.topics.metrcs]\nformat = "vector"\n[[rules]]\nmatch = "api.latncy"')
    _, findings = run_check(kafka, topic, "--config", str(config))
    warnings = {finding["check"]: finding["message"] for finding in findings if finding["status"] == "warning"}
    assert "metrcs" in warnings["settings"]
    assert "api.latncy" in warnings["rules"]


def test_fewer_than_three_replicas_is_a_warning(kafka):
    app_id = make_unique_name("app")
    kafka.create_topic(f"{app_id}-alerts")
    result, findings = run_check(kafka, kafka.create_topic(), "--app-id", app_id)
    (replication,) = (finding for finding in findings if finding["check"] == "replication")
    assert (result.exit_code, replication["status"]) == (0, "warning")
    assert replication["details"] == [f"{app_id}-alerts has 1 replica", "new topics get 1 replica, one for each broker"]


def test_latin1_header_and_oversized_batch_are_sampled(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, [b" " * (MAX_BATCH_BYTES + 1)], producer_config=LARGE_RECORD_CONFIG)
    produce_with_latin1_header(kafka, topic, encode_event("s0").encode())
    result, findings = run_check(kafka, topic)
    messages = "\n".join(finding["message"] for finding in findings)
    assert result.exit_code == 0
    assert "1 point in 1 series" in messages
    assert "1 would be rejected as too_large: offsets 0 to 0" in messages


def test_derived_series_are_previewed(kafka, tmp_path):
    topic = kafka.create_topic(partitions=3)
    names = ['jobs_total{pod="a"}', 'jobs_total{pod="b"}']
    kafka.produce(
        topic, [encode_event(name, 600 * step, 1772445600 + 60 * step) for step in range(4) for name in names]
    )
    rules = {"slowest": "min(rate(jobs_total[2m]))", "typo": "job_total"}
    config_path = tmp_path / "settings.toml"
    config_path.write_text("".join(f"[[derive]]\nname = '{name}'\nexpr = '{expr}'\n" for name, expr in rules.items()))
    _, findings = run_check(kafka, topic, "--config", str(config_path))
    assert [(each["message"], each["details"]) for each in findings if each["check"] == "derive"] == [
        ("with no settings: 1 derived series from 2 members", ["jobs:rate = 20"]),
        ("slowest: 1 derived series from 2 members", ["slowest = 10"]),
        ("typo selects none of these series", []),
    ]
