"""Two ways to run Apache Kafka nodes: from Kafka's jars with the local Java, or in Docker containers."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.programs import find_maven_jars

KAFKA_VERSION = "4.1.1"
KAFKA_IMAGE = f"apache/kafka:{KAFKA_VERSION}"
IMAGE_JAR_DIRECTORY = "/opt/kafka/libs"
# Required by Kafka 4 brokers.
_MIN_JAVA_VERSION = 17
_CLUSTER_ID = "c3RyZWFtcmNmLXRlc3RzLg"
_FAST_START_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xss512k")


def create_launcher(directory, ports, java_options):
    """Return a launcher for the nodes of one cluster, whose files are in `directory` and which listen on `ports`."""
    if has_java():
        return JarLauncher(java_options)
    if _has_docker_engine():
        return ContainerLauncher(directory, ports, java_options)
    raise RuntimeError(f"tests that use Kafka need Java {_MIN_JAVA_VERSION} or later on PATH, or a Docker engine")


@functools.cache
def has_java():
    """Return True if PATH has a Java that can run the broker. On macOS, `java` exists even when no JDK does."""
    if not shutil.which("java"):
        return False
    output = subprocess.run(["java", "-version"], capture_output=True, text=True, check=False).stderr
    match = re.search(r'version "(\d+)', output)
    return match is not None and int(match[1]) >= _MIN_JAVA_VERSION


def find_kafka_jars():
    """Return the directory of the broker's jars, which Maven downloads on first use."""
    return find_maven_jars("kafka", KAFKA_VERSION, Path(__file__).with_name("pom.xml"))


class JarLauncher:
    bind_host = "127.0.0.1"

    def __init__(self, java_options):
        self._java_command = _build_java_command(java_options, find_kafka_jars())

    def start_node(self, properties_path, data_directory, log_path):
        return LocalProcess(_build_start_script(self._java_command, properties_path, data_directory, log_path))

    def close(self):
        """Do nothing: local processes share no resource."""


class LocalProcess:
    def __init__(self, script):
        self._process = subprocess.Popen(["sh", "-c", script], stdin=subprocess.DEVNULL)

    def is_running(self):
        return self._process.poll() is None

    def send_signal(self, signal_number):
        self._process.send_signal(signal_number)

    def stop(self, signal_number):
        self.send_signal(signal_number)
        self._process.wait()


class ContainerLauncher:
    """Runs each node in a container. All join the network namespace of an idle container that publishes the ports.

    Paths and 127.0.0.1 addresses are therefore the same on the host and in every node, as they are with JarLauncher.
    """

    # Published ports reach the container through its external interface, not through its loopback interface.
    bind_host = ""

    def __init__(self, directory, ports, java_options):
        self._directory = str(directory)
        self._ports = ports
        self._java_command = _build_java_command(java_options, IMAGE_JAR_DIRECTORY)
        self._network_container = None

    def start_node(self, properties_path, data_directory, log_path):
        if self._network_container is None:
            self._network_container = self._start_network_container()
        network = self._network_container.get_wrapped_container()
        is_rootless = "name=rootless" in network.client.info()["SecurityOptions"]
        container = _create_container(
            _build_start_script(self._java_command, properties_path, data_directory, log_path),
            network_mode=f"container:{network.id}",
            # The node's files must belong to the host user, which a rootless engine maps to root.
            user="0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
        )
        return ContainerProcess(container.with_volume_mapping(self._directory, self._directory, "rw").start())

    def close(self):
        if self._network_container is not None:
            self._network_container.stop()

    def _start_network_container(self):
        container = _create_container("exec tail -f /dev/null")
        # with_bind_ports() accepts no host address, and would expose the unauthenticated broker on every interface.
        # The `ports` mapping is passed unchanged to the Docker SDK, which accepts (address, port).
        container.ports.update({f"{port}/tcp": ("127.0.0.1", port) for port in self._ports})
        return container.start()


class ContainerProcess:
    def __init__(self, container):
        self._container = container
        self._engine_container = container.get_wrapped_container()

    def is_running(self):
        self._engine_container.reload()
        return self._engine_container.status in ("created", "running")

    def send_signal(self, signal_number):
        # By name, because signal numbers on a macOS host differ from those in the Linux container.
        self._engine_container.kill(signal_number.name)

    def stop(self, signal_number):
        if self.is_running():
            self.send_signal(signal_number)
            self._engine_container.wait()
        self._container.stop()


def _create_container(script, **engine_options):
    from testcontainers.core.container import DockerContainer

    return DockerContainer(KAFKA_IMAGE).with_kwargs(entrypoint=["sh", "-c"], **engine_options).with_command([script])


def _has_docker_engine():
    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        # Unlike docker.from_env(), this client honors the current Docker context, as the containers will.
        return DockerClient().client.ping()
    except DockerException:
        return False


def _build_java_command(java_options, jar_directory):
    return ["java", *_FAST_START_OPTIONS, *java_options, "-cp", f"{jar_directory}/*"]


def _build_start_script(java_command, properties_path, data_directory, log_path):
    """Return a shell script that formats `data_directory` if it is missing, then replaces itself with the broker."""
    format_command = [*java_command, "kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", str(properties_path)]
    return (
        f"cd {shlex.quote(str(properties_path.parent))}; exec >>{shlex.quote(str(log_path))} 2>&1; "
        f"[ -d {shlex.quote(str(data_directory))} ] || {shlex.join(format_command)}; "
        f"exec {shlex.join([*java_command, 'kafka.Kafka', str(properties_path)])}"
    )
