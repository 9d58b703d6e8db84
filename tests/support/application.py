"""One streamrcf application on real Kafka: its input topic, its settings file, its workers and its output."""

import subprocess
import sys
from collections import defaultdict

import orjson

from streamrcf.config.loader import load_settings
from streamrcf.kafka.topics import TopicNames
from tests.support.events import index_by_id
from tests.support.kafka_client import make_unique_name
from tests.support.replay import OUTPUT_NAMES, replay_partitions
from tests.support.waiting import DEFAULT_TIMEOUT_S, wait_until
from tests.support.worker_process import WorkerProcess

# Short timeouts, so that rebalances and checkpoints happen within a test.
FAST_WORKER_SETTINGS = {"partitions": 4, "session_timeout": "PT3S", "checkpoint_every": "PT1S", "http_port": 0}
# Restores the defaults of all of them but the port.
DEFAULT_WORKER_SETTINGS = dict.fromkeys(FAST_WORKER_SETTINGS) | {"http_port": 0}


class Application:
    """Each keyword in `sections` is a settings table. On exit, workers are killed and topics deleted."""

    def __init__(self, kafka, directory, input_partitions=3, **sections):
        self.kafka = kafka
        self.directory = directory
        self.app_id = make_unique_name("app")
        self.topic_names = TopicNames(self.app_id)
        self.input_topic = kafka.create_topic(partitions=input_partitions)
        self.config_path = directory / "streamrcf.toml"
        self.workers = []
        # The number of distinct scores and rejections that the input sent so far must produce.
        self.expected_output_count = 0
        self.write_settings(**sections)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
        with self.kafka.open_admin_client() as admin:
            for deletion in admin.delete_topics([self.input_topic, *self.topic_names.all_names]).values():
                # Waits for the deletion. A topic that no worker created is not an error.
                deletion.exception()

    def write_settings(self, **sections):
        """Rewrite the settings file. A value of None leaves that setting at its default."""
        sections["worker"] = FAST_WORKER_SETTINGS | sections.get("worker", {})
        lines = [f'brokers = "{self.kafka.brokers}"', f'topic = "{self.input_topic}"', f'app_id = "{self.app_id}"']
        for section, values in sections.items():
            lines.append(f"[{section}]")
            lines += [f"{key} = {orjson.dumps(value).decode()}" for key, value in values.items() if value is not None]
        self.config_path.write_text("\n".join(lines))

    def start_worker(self, name="one", **options):
        """Start a WorkerProcess without waiting for it. Workers with the same `name` use the same data directory."""
        self.workers.append(WorkerProcess(self.config_path, self.directory, name, **options))
        return self.workers[-1]

    def stop_workers(self):
        for worker in self.workers:
            if worker.is_running:
                worker.stop()

    def send_records(self, records):
        """Produce `records` to the input topic. Each is expected to yield one score or one rejection."""
        self.kafka.produce(self.input_topic, records)
        self.expected_output_count += len(records)

    def read_output(self, output_name):
        """Return the distinct records of the "scores", "alerts", "pages" or "rejected" topic, by id."""
        records = self.kafka.read_records(getattr(self.topic_names, output_name))
        return index_by_id(orjson.loads(record.value()) for record in records)

    def wait_until_committed(self, topic=None):
        """Wait until the group's committed offsets reach the current end of `topic`, by default the input topic."""
        topic = topic or self.input_topic
        end_offsets = self.kafka.get_end_offsets(topic)

        def is_committed():
            self._assert_worker_running()
            committed = self.kafka.get_committed_offsets(self.app_id, topic)
            return all(committed.get(partition, 0) >= offset for partition, offset in end_offsets.items())

        wait_until(is_committed, description=f"group {self.app_id} to commit {end_offsets} on {topic}")

    def wait_until_processed(self, timeout_s=DEFAULT_TIMEOUT_S):
        """Wait until `expected_output_count` distinct scores and rejections have been published."""

        def is_processed():
            self._assert_worker_running()
            # End offsets count duplicates too, but are much cheaper to read than the records.
            topics = (self.topic_names.scores, self.topic_names.rejected)
            if sum(sum(self.kafka.get_end_offsets(topic).values()) for topic in topics) < self.expected_output_count:
                return False
            return len(self.read_output("scores")) + len(self.read_output("rejected")) >= self.expected_output_count

        wait_until(is_processed, timeout_s, f"{self.expected_output_count} scores and rejections")

    def compute_replay_output(self):
        """Return the records of one uninterrupted pass over the repartition topic, by output name.

        It ends at the committed offsets: a stopping worker leaves its last reports of evidence to the next one.
        """
        records_by_partition = defaultdict(list)
        committed_offsets = self.kafka.get_committed_offsets(self.app_id, self.topic_names.repartition)
        for record in self.kafka.read_records(self.topic_names.repartition):
            if record.offset() < committed_offsets.get(record.partition(), 0):
                records_by_partition[record.partition()].append((record.offset(), record.value()))
        return replay_partitions(load_settings(self.config_path), records_by_partition, self.directory)

    def assert_output_matches_replay(self):
        """Stop the workers once all input is processed, and assert that the output equals that of a replay.

        Returns the replay's records, by output name.
        """
        self.wait_until_processed()
        self.stop_workers()
        expected = self.compute_replay_output()
        assert len(expected["scores"]) + len(expected["rejected"]) == self.expected_output_count
        for output_name in OUTPUT_NAMES:
            published = self.read_output(output_name)
            replayed = index_by_id(expected[output_name])
            assert len(replayed) == len(expected[output_name]), f"the replay repeats an id in {output_name}"
            differing_ids = [key for key in published | replayed if published.get(key) != replayed.get(key)]
            assert not differing_ids, f"{len(differing_ids)} {output_name} differ, first {differing_ids[0]}"
        return expected

    def run_score_command(self, events):
        """Run `streamrcf score` on `events` with these settings, and return its scores and its alerts, each by id."""
        events_path = self.directory / "events.jsonl"
        scores_path = self.directory / "scores.jsonl"
        alerts_path = self.directory / "alerts.jsonl"
        events_path.write_bytes(b"\n".join(map(orjson.dumps, events)))
        options = ["--config", self.config_path, "--scores", scores_path, "--alerts", alerts_path]
        command = [sys.executable, "-m", "streamrcf", "score", events_path, *options]
        subprocess.run(command, check=True, capture_output=True)
        return tuple(
            index_by_id(map(orjson.loads, path.read_bytes().splitlines())) for path in (scores_path, alerts_path)
        )

    def _assert_worker_running(self):
        assert any(worker.is_running for worker in self.workers), f"every worker exited:\n{self.workers[-1].log}"
