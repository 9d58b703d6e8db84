"""A Faust app that does not fetch, and with a table that the worker restores itself."""

import asyncio
from pathlib import Path

import faust
from faust.app import base
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from streamrcf.config.settings import Settings
from streamrcf.worker.faust_adapter.consumer import MembershipConsumer

# Agents register their topics within a few iterations of the event loop.
_AGENT_START_POLL_INTERVAL_S = 0.001


class _SubscribingTableManager(TableManager):
    """Subscribes to the changelog, so that Faust assigns its active and standby partitions, and never opens a table."""

    async def wait_until_tables_registered(self) -> None:
        # Faust subscribes as soon as this returns, and adds an agent's topic that comes later only after 45 s.
        while len(self.app.topics) < len(self.app.agents):
            await asyncio.sleep(_AGENT_START_POLL_INTERVAL_S)
        for table in self.values():
            self.app.topics.add(table.changelog_topic)

    async def on_start(self) -> None:
        """Do not start Faust's recovery."""

    def on_partitions_revoked(self, revoked: set[TP]) -> None:
        """Do not start Faust's recovery."""

    async def on_rebalance(
        self, assigned: set[TP], revoked: set[TP], newly_assigned: set[TP], generation_id: int = 0
    ) -> None:
        """Do not start Faust's recovery."""

    async def wait_until_recovery_completed(self) -> bool:
        """Return False at once, which means that the app has not stopped."""
        return False


class _BatchTransport(driver.Transport):
    Consumer = MembershipConsumer


class BatchApp(faust.App):
    """Has no producer, web server or leader topic, and creates no topic."""

    class BootStrategy(base.BootStrategy):
        enable_kafka_producer = False
        enable_web = False

    def __init__(self, settings: Settings, data_directory: Path) -> None:
        # The consumer thread reads this.
        self.worker_settings = settings
        super().__init__(
            settings.app_id,
            broker=[f"kafka://{address}" for address in settings.brokers],
            broker_session_timeout=settings.worker.session_timeout,
            # Faust joins a relative `tabledir` to `datadir`.
            datadir=data_directory.absolute(),
            tabledir=data_directory.absolute(),
            TableManager=_SubscribingTableManager,
            table_standby_replicas=settings.worker.standbys,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            loop=asyncio.get_running_loop(),
        )
        self.transport = _BatchTransport(self.conf.broker_consumer, self)
