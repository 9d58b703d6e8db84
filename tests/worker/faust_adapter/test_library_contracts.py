"""One test for each private name of Faust and aiokafka that streamrcf relies on, and for each replaced interface.

If a release renamed one of them, the override would silently stop working.
"""

import asyncio
import inspect
import logging
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import faust
import pytest
from aiokafka.consumer import group_coordinator
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.threads import ServiceThread

from streamrcf.config.loader import load_settings
from streamrcf.worker import faust_adapter
from streamrcf.worker.faust_adapter.app import BatchApp
from streamrcf.worker.faust_adapter.consumer import MembershipConsumer
from streamrcf.worker.faust_adapter.group_member import CoordinatorTransport, GroupMember

PRIVATE_NAMES = {"_new_consumer_thread", "_create_consumer", "_coordinator", "_maybe_wait_metadata"}


def run_with_consumer_thread(directory, operation):
    """Return `await operation(thread)` for the consumer thread of an app that is not started."""

    async def run_operation():
        consumer = BatchApp(load_settings(), directory).consumer
        assert isinstance(consumer, MembershipConsumer)
        return await operation(consumer._thread)

    return asyncio.run(run_operation())


def test_faust_creates_its_thread_with_new_consumer_thread(tmp_path):
    async def get_module_name(thread):
        return type(thread).__module__

    assert run_with_consumer_thread(tmp_path, get_module_name) == MembershipConsumer.__module__


def test_faust_starts_the_result_of_create_consumer(tmp_path):
    async def start_and_stop(thread):
        thread.thread_loop = asyncio.get_running_loop()
        await thread.on_start()
        member = thread._ensure_consumer()
        await member.stop()
        return member

    assert isinstance(run_with_consumer_thread(tmp_path, start_and_stop), GroupMember)


def test_faust_reads_the_generation_from_coordinator():
    member = SimpleNamespace(_coordinator=SimpleNamespace(generation=7))
    thread = Mock(_ensure_consumer=lambda: member, on_partitions_assigned=AsyncMock())
    asyncio.run(driver.ConsumerRebalanceListener(thread).on_partitions_assigned([]))
    thread.on_partitions_assigned.assert_awaited_once_with(set(), 7)


def test_transport_has_every_client_attribute_that_the_coordinator_uses():
    used_names = set(re.findall(r"\b_?client\.(\w+)", inspect.getsource(group_coordinator)))
    transport = CoordinatorTransport(client=None)
    assert "_maybe_wait_metadata" in used_names
    assert [name for name in used_names if not hasattr(transport, name)] == []


def test_keepalive_filter_matches_the_message_of_the_library(tmp_path, caplog):
    (message,) = re.findall(r'log\.error\("(Thread keepalive[^"]*)"', inspect.getsource(ServiceThread))

    async def log_errors(thread):
        thread.log.error(message)
        thread.log.error("another error")

    with caplog.at_level(logging.ERROR):
        run_with_consumer_thread(tmp_path, log_errors)
    assert "another error" in caplog.text
    assert message not in caplog.text


@pytest.mark.parametrize(
    ("library_class", "method_names"),
    [
        (TableManager, "on_start on_rebalance on_partitions_revoked"),
        (TableManager, "wait_until_tables_registered wait_until_recovery_completed"),
        (driver.Consumer, "verify_event_path on_partitions_revoked on_partitions_assigned"),
        (driver.AIOKafkaConsumerThread, "close"),
    ],
)
def test_overridden_public_methods_exist(library_class, method_names):
    assert [name for name in method_names.split() if not hasattr(library_class, name)] == []


def test_adapter_uses_no_other_private_name_of_its_base_classes():
    source = "".join(path.read_text() for path in Path(faust_adapter.__file__).parent.glob("*.py"))
    base_classes = (faust.App, TableManager, driver.Consumer, driver.AIOKafkaConsumerThread)
    library_names = {name for base in base_classes for name in dir(base) if re.match(r"_[a-z]", name)}
    assert library_names & set(re.findall(r"(?:\.|def )(_\w+)", source)) <= PRIVATE_NAMES
