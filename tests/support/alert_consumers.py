"""An application's alerts topic, and the commands that consume it (`notify`, `tail`, `dashboard`)."""

import os
import subprocess
import sys

from tests.support.events import encode_keyed
from tests.support.kafka_client import make_unique_name
from tests.support.waiting import wait_until


class AlertConsumers:
    """The commands share `log_path` (stderr) and `output_path` (stdout), which each start_command() empties."""

    def __init__(self, kafka, directory):
        self.kafka = kafka
        self.brokers = kafka.brokers
        self.app_id = make_unique_name()
        self.alerts_topic = kafka.create_topic(f"{self.app_id}-alerts", partitions=3)
        self.log_path = directory / "log"
        self.output_path = directory / "output"
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        for topic in self.kafka.get_partition_counts():
            if topic.startswith(self.app_id):
                self.kafka.delete_topic(topic)
        assert "Traceback" not in self.log_path.read_text()

    def publish_alerts(self, *alerts):
        self.kafka.produce(self.alerts_topic, encode_keyed(alerts))

    def start_command(self, *arguments, environment=None):
        """Start `streamrcf ARGUMENTS` for this application, and return its Popen object."""
        command = [sys.executable, "-m", "streamrcf", *arguments, "--brokers", self.brokers, "--app-id", self.app_id]
        self.log_path.write_text("")
        with self.log_path.open("a") as log_file, self.output_path.open("w") as output_file:
            process = subprocess.Popen(
                command, stdout=output_file, stderr=log_file, env=os.environ | (environment or {})
            )
        self.processes.append(process)
        return process

    def wait_until_committed(self, group_id):
        """Wait until consumer group `group_id` has committed the current end offsets of the alerts topic."""
        end_offsets = self.kafka.get_end_offsets(self.alerts_topic)
        wait_until(
            lambda: self.kafka.get_committed_offsets(group_id, self.alerts_topic) == end_offsets,
            description=f"group {group_id} to commit {end_offsets}",
        )

    def wait_for_log(self, text, count=1):
        """Wait until the log contains `text` `count` times. Use it only where the message is the tested behavior."""
        wait_until(lambda: self.log_path.read_text().count(text) >= count, description=f"{text!r} in {self.log_path}")
