"""The Faust consumer, which handles rebalances and passes poll results to the agents, and the agents' body."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Protocol, TypeVar, runtime_checkable

import faust
from aiokafka import TopicPartition
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from streamrcf.config.settings import Settings
from streamrcf.kafka.fetch_result import PollResult
from streamrcf.worker.faust_adapter.group_member import GroupMember

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# A shutdown does not wait longer for an unavailable coordinator.
_LEAVE_TIMEOUT_S = 5
# Each health check costs a switch to the consumer thread.
_HEALTH_CHECK_INTERVAL_S = 0.5
_NO_GENERATION = -1


@runtime_checkable
class _HasWorkerSettings(Protocol):
    worker_settings: Settings


class _PollResultMessage(ConsumerMessage):
    """One Faust event that carries a whole poll result."""

    __slots__ = ("completion", "poll_result")
    completion: asyncio.Future[None]
    poll_result: PollResult


class _MembershipThread(driver.AIOKafkaConsumerThread):
    """Runs the GroupMember on its own event loop, so that heartbeats continue during a long batch."""

    logger = log
    member: GroupMember

    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> GroupMember:
        assert isinstance(self.app, _HasWorkerSettings)
        self.member = GroupMember(self.app.worker_settings, self.app.assignor)
        return self.member

    def close(self) -> None:
        """Do nothing. The worker calls `leave_group`, and the process then exits."""

    async def run_coroutine(self, coroutine: Coroutine[object, object, _Result]) -> _Result:
        """Return the result of running `coroutine` on this thread's event loop."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self.thread_loop))


class MembershipConsumer(driver.Consumer):
    """Faust's consumer without fetching. A rebalance waits until the worker has released its assignment."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.is_revoking = False
        # The generation and member id under which the latest assignment was received.
        self.generation = _NO_GENERATION
        self.member_id = ""
        self._revocation_listeners: list[Callable[[], None]] = []
        self._assignment_offered = asyncio.Event()
        self._assignment_released = asyncio.Event()
        self._assignment_released.set()
        self._health_check_time = -math.inf

    @property
    def is_generation_current(self) -> bool:
        """False once this worker has been removed from the group, or has joined a newer generation."""
        return self._membership_thread.member.generation == self.generation

    def add_revocation_listener(self, listener: Callable[[], None]) -> None:
        self._revocation_listeners.append(listener)

    def _new_consumer_thread(self) -> _MembershipThread:
        self._membership_thread = _MembershipThread(self, loop=self.loop, beacon=self.beacon)
        return self._membership_thread

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Do nothing. Faust would report every partition as stuck, because it sees no acknowledgements."""

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.is_revoking = True
        self._assignment_offered.clear()
        for listener in self._revocation_listeners:
            listener()
        await self._assignment_released.wait()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await super().on_partitions_assigned(assigned, generation_id)
        self.app.flow_control.resume()
        self.app.on_rebalance_end()
        self.generation = generation_id
        self.member_id = self._membership_thread.member.member_id
        self.is_revoking = False
        self._assignment_offered.set()

    async def acquire_assignment(self, timeout_s: float) -> set[TopicPartition] | None:
        await self.check_membership()
        try:
            await asyncio.wait_for(self._assignment_offered.wait(), timeout_s)
        except TimeoutError:
            return None
        if self.is_revoking:
            return None
        self._assignment_offered.clear()
        self._assignment_released.clear()
        return self._membership_thread.member.assignment()

    def release_assignment(self) -> None:
        self._assignment_released.set()

    async def request_rejoin(self) -> None:
        thread = self._membership_thread
        await thread.run_coroutine(thread.member.request_rejoin(self.generation))

    async def leave_group(self) -> None:
        """Tell the coordinator, so that the other members need not wait for the session timeout."""
        thread = self._membership_thread
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(thread.run_coroutine(thread.member.leave_group()), _LEAVE_TIMEOUT_S)

    async def dispatch_to_agent(self, poll_result: PollResult) -> None:
        # Faust routes the message by its topic, and uses none of its other fields.
        partition = TP(*next(iter(poll_result)))
        message = _PollResultMessage(
            topic=partition.topic,
            partition=partition.partition,
            offset=0,
            timestamp=0,
            timestamp_type=0,
            headers=None,
            key=b"",
            value=b"",
            checksum=None,
            tp=partition,
            generation_id=self.generation,
        )
        message.poll_result = poll_result
        message.completion = self.loop.create_future()
        await self.callback(message)
        await message.completion

    async def check_membership(self) -> None:
        """Raise any fatal error of the group member. The worker must call this regularly to stay in the group."""
        if time.monotonic() - self._health_check_time > _HEALTH_CHECK_INTERVAL_S:
            self._health_check_time = time.monotonic()
            await self._membership_thread.run_coroutine(self._membership_thread.member.check_health())


async def process_poll_results(stream: faust.StreamT, handler: Callable[[PollResult], Awaitable[None]]) -> None:
    """Run an agent. An error of `handler` is raised by `dispatch_to_agent`, where Faust would restart the agent."""
    assert isinstance(stream, faust.Stream)
    async for event in stream.noack().events():
        message = event.message
        assert isinstance(message, _PollResultMessage)
        try:
            await handler(message.poll_result)
        except Exception as error:
            message.completion.set_exception(error)
        else:
            message.completion.set_result(None)


def _is_not_keepalive_warning(record: logging.LogRecord) -> bool:
    return "Thread keepalive is not responding" not in str(record.msg)


# Faust logs this as an error whenever the process was paused or the main event loop was busy for three seconds.
log.addFilter(_is_not_keepalive_warning)
