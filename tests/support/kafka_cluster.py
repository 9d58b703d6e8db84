"""Real Apache Kafka for tests and benchmarks.

with open_shared_kafka() as kafka:    # TEST_KAFKA_BROKERS if it is set, else a new single-broker cluster
    topic = kafka.create_topic()

with KafkaCluster({"log.retention.ms": 1000}) as cluster:    # a private cluster, which the test may stop
    cluster.stop()
    cluster.start()

with ReplicatedCluster() as cluster, cluster.nodes[1].freeze():    # three brokers, one of them under SIGSTOP
    ...
"""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from confluent_kafka import KafkaException

from tests.support.kafka_client import KafkaClient
from tests.support.launchers import create_launcher
from tests.support.log_segments import truncate_log
from tests.support.network import find_free_ports
from tests.support.waiting import wait_until

_START_TIMEOUT_S = 240
_PROBE_TIMEOUT_S = 0.5
_LOG_TAIL_CHARACTERS = 3000
# Short delays and small buffers, so that a broker starts and reacts quickly on two cores.
_BASE_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.initial.task.delay.ms": 1000,
    "log.retention.check.interval.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 2,
    # The controller fences a frozen broker, and lets a killed one register again, after its session times out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}


class KafkaNode:
    """One process with the broker and controller roles. `ports` maps each listener name to its port."""

    def __init__(self, node_id, ports, directory, launcher):
        self.node_id = node_id
        self.ports = ports
        self.address = f"127.0.0.1:{ports['PLAINTEXT']}"
        self.data_directory = directory / f"data-{node_id}"
        self.properties_path = directory / f"server-{node_id}.properties"
        self.log_path = directory / f"broker-{node_id}.log"
        self._launcher = launcher
        self._process = None

    @property
    def is_running(self):
        return self._process is not None and self._process.is_running()

    def start(self, wait=True):
        """Start the process unless it runs. A restarted node has the same ports and data."""
        if not self.is_running:
            self.stop()
            self._process = self._launcher.start_node(self.properties_path, self.data_directory, self.log_path)
        if wait:
            wait_until(self._is_serving, _START_TIMEOUT_S, f"broker {self.node_id} to start")

    def stop(self, kill=False):
        """End the process with SIGTERM (a controlled shutdown), or with SIGKILL if `kill` is true."""
        if self._process is not None:
            self._process.stop(signal.SIGKILL if kill else signal.SIGTERM)
            self._process = None

    @contextlib.contextmanager
    def freeze(self):
        """Suspend the process with SIGSTOP during the block. Its connections stay open and get no responses."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def _is_serving(self):
        if not self.is_running:
            raise RuntimeError(f"broker {self.node_id} exited:\n{self.log_path.read_text()[-_LOG_TAIL_CHARACTERS:]}")
        with KafkaClient(self.address).open_admin_client() as admin, contextlib.suppress(KafkaException):
            return self.node_id in admin.list_topics(timeout=_PROBE_TIMEOUT_S).brokers
        return False


class KafkaCluster(KafkaClient):
    """A private cluster on loopback, with one replica of every topic on each of its `node_count` brokers by default.

    `properties` overrides broker properties. `listeners` gives the security protocol of each additional listener, by
    name. `port` fixes the PLAINTEXT port of node 1. `nodes` maps node ids, which start at 1, to KafkaNode objects.
    """

    def __init__(
        self,
        properties=None,
        *,
        node_count=1,
        listeners=None,
        port=None,
        heap="512m",
        java_options=(),
        launcher_factory=create_launcher,
    ):
        self.properties = dict(properties or {})
        self.directory = Path(tempfile.mkdtemp(prefix="kafka-")).resolve()
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        free_ports = iter(find_free_ports(node_count * len(self._protocols)))
        node_ports = [{listener: next(free_ports) for listener in self._protocols} for _ in range(node_count)]
        if port:
            node_ports[0]["PLAINTEXT"] = port
        all_ports = [number for ports in node_ports for number in ports.values()]
        self._launcher = launcher_factory(self.directory, all_ports, [f"-Xmx{heap}", *java_options])
        self.nodes = {
            node_id: KafkaNode(node_id, ports, self.directory, self._launcher)
            for node_id, ports in enumerate(node_ports, start=1)
        }
        super().__init__(",".join(node.address for node in self.nodes.values()))

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            KafkaCluster.__exit__(self)
            raise
        return self

    def __exit__(self, *_):
        self.stop(kill=True)
        self._launcher.close()
        shutil.rmtree(self.directory)

    def start(self):
        """Start every stopped node with the current `properties`, and wait until all of them serve requests."""
        for node in self.nodes.values():
            properties = self._build_properties(node)
            node.properties_path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
            node.start(wait=False)
        for node in self.nodes.values():
            node.start()

    def stop(self, kill=False):
        """Stop every node. Use `kill` with several nodes: the last has no quorum left for a controlled shutdown."""
        for node in self.nodes.values():
            node.stop(kill)

    def get_leader(self, topic, partition=0):
        """Return the KafkaNode that leads a partition."""
        return wait_until(lambda: self.nodes.get(self.get_metadata().topics[topic].partitions[partition].leader))

    def get_coordinator(self):
        """Return the KafkaNode that coordinates all consumer groups: the offsets topic has one partition."""
        return self.get_leader("__consumer_offsets")

    def wait_until_replicated(self):
        """Wait until every partition has a leader and all its replicas are in sync."""

        def is_replicated():
            topics = self.get_metadata().topics.values()
            partitions = [partition for topic in topics for partition in topic.partitions.values()]
            return all(entry.leader >= 0 and len(entry.isrs) == len(entry.replicas) for entry in partitions)

        wait_until(is_replicated, description="all replicas to be in sync")

    def truncate_partition(self, topic, partition, offset):
        """Simulate a power loss that destroys the records of a partition from `offset` on, on every replica.

        All nodes are killed, their logs truncated, and the nodes restarted. Whole record batches are lost, so the new
        end offset, which is returned, can be lower than `offset`.
        """
        self.stop(kill=True)
        directories = [node.data_directory / f"{topic}-{partition}" for node in self.nodes.values()]
        (end_offset,) = {truncate_log(directory, offset) for directory in directories if directory.exists()}
        self.start()
        self.wait_until_replicated()
        return end_offset

    def _build_properties(self, node):
        def format_listeners(host):
            return ",".join(f"{name}://{host}:{port}" for name, port in node.ports.items())

        voters = (f"{voter.node_id}@127.0.0.1:{voter.ports['CONTROLLER']}" for voter in self.nodes.values())
        node_properties = {
            "node.id": node.node_id,
            "log.dirs": node.data_directory,
            "listeners": format_listeners(self._launcher.bind_host),
            "advertised.listeners": format_listeners("127.0.0.1"),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": len(self.nodes),
            "offsets.topic.replication.factor": len(self.nodes),
            "transaction.state.log.replication.factor": len(self.nodes),
        }
        return _BASE_PROPERTIES | node_properties | self.properties


class ReplicatedCluster(KafkaCluster):
    """Three brokers at replication factor 3 with two in-sync replicas required, and topic auto-creation enabled."""

    def __init__(self, properties=None, **options):
        defaults = {"auto.create.topics.enable": "true", "min.insync.replicas": 2}
        super().__init__(defaults | (properties or {}), node_count=3, **options)


def open_shared_kafka(**cluster_options):
    """Return a context manager for the cluster in TEST_KAFKA_BROKERS, or for a new one if that variable is unset."""
    brokers = os.environ.get("TEST_KAFKA_BROKERS")
    return contextlib.nullcontext(KafkaClient(brokers)) if brokers else KafkaCluster(**cluster_options)
