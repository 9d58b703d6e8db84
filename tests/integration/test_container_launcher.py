"""The launcher that runs the test brokers in Docker, on machines that have no Java."""

import os
import signal

import pytest
from testcontainers.core.container import Reaper

from tests.support.docker_engine import DockerEngineStandIn
from tests.support.kafka_cluster import ReplicatedCluster
from tests.support.launchers import KAFKA_IMAGE, ContainerLauncher, has_java


@pytest.fixture
def engine_stand_in(monkeypatch):
    with DockerEngineStandIn() as engine:
        monkeypatch.setenv("DOCKER_HOST", engine.url)
        monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
        monkeypatch.delenv("DOCKER_CERT_PATH", raising=False)
        # The reaper is a singleton, which belongs to one engine.
        monkeypatch.setattr(Reaper, "_instance", None)
        monkeypatch.setattr(Reaper, "_container", None)
        monkeypatch.setattr(Reaper, "_socket", None)
        yield engine
        Reaper.delete_instance()


@pytest.fixture
def docker_engine(request):
    """The stand-in where Java can run its brokers. Without Java, the tests already use a real engine."""
    if has_java():
        request.getfixturevalue("engine_stand_in")


def test_cluster_in_containers_keeps_records_across_freeze_and_restart(docker_engine):
    with ReplicatedCluster(launcher_factory=ContainerLauncher) as cluster:
        topic = cluster.create_topic()
        cluster.produce(topic, [b"first"])
        leader = cluster.get_leader(topic)
        with leader.freeze():
            assert leader.is_running
        leader.stop()
        cluster.produce(topic, [b"second"])
        leader.start()
        assert [record.value() for record in cluster.read_records(topic)] == [b"first", b"second"]


def start_and_remove_node(directory, ports):
    launcher = ContainerLauncher(directory, ports, [])
    launcher.start_node(directory / "server.properties", directory / "data", directory / "log").stop(signal.SIGKILL)
    launcher.close()


def test_ports_are_published_on_loopback_only(engine_stand_in, tmp_path):
    start_and_remove_node(tmp_path, [19092])
    network_request, _ = (request for request in engine_stand_in.create_requests if request["Image"] == KAFKA_IMAGE)
    assert network_request["HostConfig"]["PortBindings"] == {
        "19092/tcp": [{"HostIp": "127.0.0.1", "HostPort": "19092"}]
    }


def test_node_shares_network_directory_and_user_with_cluster(engine_stand_in, tmp_path):
    start_and_remove_node(tmp_path, [19092])
    node_request = engine_stand_in.create_requests[-1]
    assert node_request["HostConfig"]["NetworkMode"].startswith("container:")
    assert node_request["HostConfig"]["Binds"] == [f"{tmp_path}:{tmp_path}:rw"]
    assert node_request["User"] == f"{os.getuid()}:{os.getgid()}"


def test_close_removes_all_kafka_containers(engine_stand_in, tmp_path):
    start_and_remove_node(tmp_path, [19092])
    assert KAFKA_IMAGE not in {request["Image"] for request in engine_stand_in.containers.values()}
