"""The demo's own broker, topics and data directory."""

import tempfile
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from confluent_kafka import Producer

from streamrcf.config.settings import Settings
from streamrcf.config.worker import WorkerSettings
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.client_errors import translate_kafka_errors
from streamrcf.kafka.topics import TopicNames, build_input_spec

_APP_ID = "streamrcf-demo"
# Few partitions start sooner, and the demo has few series.
_PARTITION_COUNT = 4
# The broker starts in milliseconds, unless the machine is overloaded.
_BROKER_START_TIMEOUT_S = 30


@contextmanager
def start_embedded_broker() -> Iterator[str]:
    """Yield the address of librdkafka's in-memory broker, which runs as long as the client that started it."""
    client = Producer({"test.mock.num.brokers": 1, "allow.auto.create.topics": False, "log_level": 0})
    (broker,) = client.list_topics(timeout=_BROKER_START_TIMEOUT_S).brokers.values()
    yield f"{broker.host}:{broker.port}"


def build_demo_settings(user_settings: Settings, app_id: str = _APP_ID) -> Settings:
    """Keep only the connection and dashboard settings of `user_settings`, so that no real topic is touched."""
    dashboard = user_settings.dashboard
    return Settings.model_construct(
        brokers=user_settings.brokers,
        security=user_settings.security,
        app_id=app_id,
        topic=(f"{app_id}-metrics",),
        worker=WorkerSettings(partitions=_PARTITION_COUNT, standbys=0, http_port=0),
        dashboard=dashboard if "port" in dashboard.model_fields_set else dashboard.model_copy(update={"port": 0}),
    )


async def create_input_topic(settings: Settings) -> None:
    """Create the demo's input topic unless it exists."""
    async with TopicProvisioner(settings) as provisioner:
        await provisioner.ensure_topic(build_input_spec(settings.topic[0], 1))


@asynccontextmanager
async def create_temporary_app(user_settings: Settings) -> AsyncIterator[Settings]:
    """Yield the settings of an app with a random id. Its topics and data directory are deleted on exit."""
    settings = build_demo_settings(user_settings, f"{_APP_ID}-{uuid.uuid4().hex[:8]}")
    async with TopicProvisioner(settings) as provisioner:
        try:
            await create_input_topic(settings)
            await provisioner.prepare_topics()
            with tempfile.TemporaryDirectory(prefix=f"{_APP_ID}-") as data_directory:
                yield settings.model_copy(update={"data_dir": Path(data_directory)})
        finally:
            with translate_kafka_errors():
                await provisioner.delete_topics([*settings.topic, *TopicNames(settings.app_id).all_names])
