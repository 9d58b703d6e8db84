"""The worker's real stages, RocksDB and detector on a FakeCluster, driven one poll loop iteration at a time."""

import asyncio

import orjson

from streamrcf.config.settings import Settings
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.memory_budget import MemoryBudget
from streamrcf.worker.monitoring.status import WorkerStatus
from streamrcf.worker.topology import KafkaClients, build_topology
from tests.support.events import encode_keyed, generate_events, index_by_id
from tests.support.fake_kafka import FakeCluster, FakeConsumer, FakeProducer

INPUT_TOPIC = "metrics"
# Longer than the intervals of heartbeats and commits, and than the wait in the reorder buffer.
SETTLE_TIME_S = 8
_UNLIMITED_MEMORY_BYTES = 2**40


class FakeWorker:
    """One worker process. A test that stops using it has simulated a crash."""

    def __init__(self, application, name, assignment):
        cluster = application.cluster
        settings = application.settings
        self.clock = cluster.clock
        self.consumer = FakeConsumer(cluster, assignment)
        self.producer = FakeProducer(cluster)
        self.memory_budget = MemoryBudget(_UNLIMITED_MEMORY_BYTES)
        self.status = WorkerStatus(self.memory_budget, self.clock)
        decoders = {topic: TopicDecoder(settings.input, topic) for topic in settings.topic}
        clients = KafkaClients(self.consumer, self.producer, cluster, cluster)
        directory = application.directory / name
        self.topology = asyncio.run(
            build_topology(
                settings,
                decoders,
                directory,
                clients,
                self.memory_budget,
                self.status,
                self.clock,
                application.settings_source,
            )
        )
        self.consumer.agents = dict.fromkeys(settings.topic, self.topology.router.route_records)
        self.consumer.agents[application.topic_names.repartition] = self.topology.scorer.score_records

    def assign_partitions(self):
        asyncio.run(self.topology.poll_loop.assign_partitions(self.consumer.assignment))
        return self

    def run_iterations(self, duration_s=SETTLE_TIME_S):
        """Run the poll loop for `duration_s` of fake time, without the checkpoint of a graceful stop."""

        async def run_until_deadline():
            deadline_s = self.clock.time_s + duration_s
            while self.clock.time_s < deadline_s:
                await self.topology.poll_loop.run_iteration()

        asyncio.run(run_until_deadline())
        return self

    def run_and_stop(self, duration_s=SETTLE_TIME_S):
        """Acquire the assignment, run for `duration_s` of fake time, and stop gracefully."""
        asyncio.run(self.topology.run(_Deadline(self.clock, duration_s)))
        return self

    def close_databases(self):
        asyncio.run(self.topology.changelog_reader.close())


class _Deadline:
    """A stop event that is set once `duration_s` has passed on `clock`."""

    def __init__(self, clock, duration_s):
        self._clock = clock
        self._deadline_s = clock.time_s + duration_s

    def is_set(self):
        return self._clock.time_s >= self._deadline_s


class FakeApplication:
    """The topics and the workers of one app. `worker` has the [worker] settings."""

    def __init__(self, directory, input_topics=(INPUT_TOPIC,), input_partitions=1, worker=None, **sections):
        self.directory = directory
        self.settings = Settings(topic=list(input_topics), worker={"partitions": 1} | (worker or {}), **sections)
        self.topic_names = TopicNames(self.settings.app_id)
        self.settings_source = None
        self.cluster = FakeCluster()
        self.workers = {}
        for name in input_topics:
            self.cluster.create_topic(name, input_partitions)
        for name in self.topic_names.all_names:
            self.cluster.create_topic(name, self.settings.worker.partitions)

    @property
    def input_log(self):
        return self.cluster.get_log(INPUT_TOPIC)

    @property
    def repartition_log(self):
        return self.cluster.get_log(self.topic_names.repartition)

    @property
    def changelog_log(self):
        return self.cluster.get_log(self.topic_names.changelog)

    def create_worker(self, name="one", is_assigned=lambda partition: True):
        """Return a worker with the partitions that `is_assigned` accepts. An earlier worker of this name crashes."""
        if name in self.workers:
            self.workers[name].close_databases()
        partitions = [key for key in self.cluster.logs if key.topic not in self.topic_names.outputs]
        self.workers[name] = FakeWorker(self, name, filter(is_assigned, partitions))
        return self.workers[name]

    def start_worker(self, name="one", **options):
        """Return a new worker that has processed everything and is still running."""
        return self.create_worker(name, **options).assign_partitions().run_iterations()

    def send_events(self, step_count, first_step=0, series_count=1, topic=INPUT_TOPIC, partition=0):
        for record in encode_keyed(generate_events(series_count, step_count, first_step)):
            self.cluster.get_log(topic, partition).append_record(**record)

    def read_output(self, output_name):
        """Return the distinct records of the "scores", "alerts", "pages" or "rejected" topic."""
        records = self.cluster.get_records(getattr(self.topic_names, output_name))
        return list(index_by_id(orjson.loads(record.value) for record in records).values())

    def get_losses(self):
        """Return the cause, topic, first offset and record count of each rejection, which must all be losses."""
        return [
            (loss["cause"], loss["topic"], loss["offset"], loss["records"]) for loss in self.read_output("rejected")
        ]
