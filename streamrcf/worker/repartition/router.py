"""The work of the `route` agent: from the input topics to the repartition topic."""

import logging
import math
from collections.abc import Awaitable, Callable, Collection, Mapping
from itertools import groupby

import msgspec
from aiokafka import TopicPartition

from streamrcf.formats.decode_errors import RegistryUnavailableError
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.kafka.admin.client import TopicInfo
from streamrcf.kafka.fetch_result import PollResult
from streamrcf.log_throttling import LogThrottle
from streamrcf.processing.member_routing import MemberRouter
from streamrcf.worker.client_protocols import WorkerConsumer
from streamrcf.worker.clock import Clock
from streamrcf.worker.offsets.cursor import LogCursor, OffsetGap
from streamrcf.worker.offsets.metadata import decode_offset_metadata, encode_offset_metadata
from streamrcf.worker.offsets.validator import OffsetValidator
from streamrcf.worker.repartition.input_partition import InputPartition
from streamrcf.worker.repartition.start_offsets import StartOffsetResolver
from streamrcf.worker.repartition.topic_router import TopicRouter
from streamrcf.worker.repartition.writer import RepartitionWriter
from streamrcf.worker.stored_progress import StoredProgress

log = logging.getLogger(__name__)

# A topic cannot be deleted, recreated, filled past the old offset and fetched again in less time.
_TOPIC_CHECK_INTERVAL_S = 0.5
# How often partitions without new records are checked for truncation. It costs one request to each leader.
_IDLE_CHECK_INTERVAL_S = 5
# How often a missing topic or an unavailable schema registry is tried again.
_RETRY_INTERVAL_S = 2


class Router:
    """Routes the assigned input partitions. `decoders` has the decoder of each input topic, by name."""

    def __init__(
        self,
        decoders: Mapping[str, TopicDecoder],
        member_router: MemberRouter,
        describe_topics: Callable[[Collection[str]], Awaitable[dict[str, TopicInfo]]],
        resolver: StartOffsetResolver,
        validator: OffsetValidator,
        consumer: WorkerConsumer,
        writer: RepartitionWriter,
        clock: Clock,
    ) -> None:
        self._decoders = decoders
        self._member_router = member_router
        self._describe_topics = describe_topics
        self._resolver = resolver
        self._validator = validator
        self._consumer = consumer
        self._writer = writer
        self._clock = clock
        self._log_throttle = LogThrottle(clock=clock.get_monotonic_s)
        self._assigned_partitions: Collection[TopicPartition] = ()
        self._topics: dict[str, TopicInfo] = {}
        self._topic_routers: list[TopicRouter] = []
        self._cursors: dict[TopicPartition, LogCursor] = {}
        self._last_topic_check_s = clock.get_monotonic_s()
        self._last_idle_check_s = clock.get_monotonic_s()
        self._last_caught_up_s = clock.get_monotonic_s()
        # True from `assign_partitions` until `open_with_progress`, if the committed offsets do not tell where to start.
        self.needs_stored_progress = False
        # True if the next owner could misread the stored progress unless the offsets are committed before routing.
        self.should_commit = False

    @property
    def is_lagging(self) -> bool:
        return any(topic_router.is_lagging for topic_router in self._topic_routers)

    @property
    def has_peers(self) -> bool:
        """True if another worker routes a partition of a topic that this worker routes."""
        return any(topic_router.peer_metadata for topic_router in self._topic_routers)

    @property
    def lag_records(self) -> int:
        return sum(input_partition.lag_records for input_partition in self._get_inputs())

    @property
    def lag_s(self) -> float:
        """The time since every partition was last caught up."""
        return self._clock.get_monotonic_s() - self._last_caught_up_s if self.is_lagging else 0

    async def assign_partitions(self, partitions: Collection[TopicPartition]) -> None:
        """Resume `partitions` at their committed offsets, or set `needs_stored_progress`."""
        self._assigned_partitions = partitions
        self._topic_routers = []
        self._cursors = {}
        self._topics = await self._describe_topics(self._decoders)
        for name in self._decoders.keys() - self._topics.keys():
            log.warning("Input topic %s does not exist; waiting until it is created", name)
        inputs = await self._resolver.resolve_committed(self._get_existing_partitions(), self._topics)
        # After a leader change, records that were routed and not committed may have been truncated.
        self.needs_stored_progress = inputs is None or bool(await self._validator.update_log_ends(_get_cursors(inputs)))
        if inputs is not None and not self.needs_stored_progress:
            await self._start_routing(inputs)

    async def open_with_progress(self, progress: StoredProgress) -> None:
        """Complete an assignment that has set `needs_stored_progress`."""
        inputs = await self._resolver.resolve_with_progress(self._get_existing_partitions(), self._topics, progress)
        await self._validator.update_log_ends(_get_cursors(inputs))
        await self._start_routing(inputs)
        self.needs_stored_progress = False

    async def open_created_partitions(self) -> None:
        """Open the partitions that were missing at their assignment: they can appear without another rebalance."""
        has_missing = not self.needs_stored_progress and len(self._cursors) < len(self._assigned_partitions)
        if has_missing and self._is_topic_check_due(_RETRY_INTERVAL_S):
            await self._reassign_if_topics_changed()

    def get_max_poll_records(self) -> dict[TopicPartition, int]:
        """Return how many records the next poll may take from each input partition."""
        return {
            partition: limit
            for topic_router in self._topic_routers
            for partition, limit in topic_router.get_max_poll_records().items()
        }

    def get_poll_timeout_s(self) -> float:
        """Return the time after which `get_max_poll_records` must be called again."""
        return min((topic_router.get_poll_timeout_s() for topic_router in self._topic_routers), default=math.inf)

    def get_commit_offsets(self) -> dict[TopicPartition, tuple[int, str]]:
        """Return the offset and the metadata of each input. They may be committed once the producer is flushed."""
        offsets = {}
        for input_partition in self._get_inputs():
            metadata = msgspec.structs.replace(input_partition.metadata, log_end=input_partition.cursor.log_end)
            offsets[input_partition.partition] = input_partition.cursor.offset, encode_offset_metadata(metadata)
        return offsets

    def record_commit(self) -> None:
        """Note that the result of `get_commit_offsets` is committed."""
        self.should_commit = False

    async def route_records(self, poll_result: PollResult) -> None:
        """Write the records of `poll_result`, which has every open input, and wait until Kafka has them."""
        # The check follows the fetch, so that the records of a recreated topic never pass for the old topic's.
        is_check_due = self._is_topic_check_due(_TOPIC_CHECK_INTERVAL_S)
        should_check_idle = self._clock.get_monotonic_s() - self._last_idle_check_s > _IDLE_CHECK_INTERVAL_S
        should_check = should_check_idle or any(
            result.is_out_of_range or (is_check_due and result.records) for result in poll_result.values()
        )
        if should_check and await self._reassign_if_topics_changed():
            return
        poll_result = await self._validate_poll(poll_result, should_check_idle=should_check_idle)
        for topic_router in self._topic_routers:
            await self._route_topic(topic_router, poll_result)
        await self._writer.flush()
        for topic_router in self._topic_routers:
            for input_partition in topic_router.inputs:
                if gap := input_partition.cursor.reached_gap:
                    await self._skip_gap(topic_router, input_partition, gap)
                input_partition.acknowledged_offset = input_partition.cursor.offset
        await self._update_peer_metadata()
        if not self.is_lagging:
            self._last_caught_up_s = self._clock.get_monotonic_s()

    async def _start_routing(self, inputs: list[InputPartition]) -> None:
        self._cursors = _get_cursors(inputs)
        await self._consumer.seek_and_resume({partition: cursor.offset for partition, cursor in self._cursors.items()})
        self._topic_routers = [
            TopicRouter(
                list(group),
                self._topics[name].partition_count,
                self._decoders[name],
                self._member_router,
                self._writer,
                self._clock,
            )
            for name, group in groupby(inputs, lambda input_partition: input_partition.partition.topic)
        ]
        self.should_commit = True

    async def _validate_poll(self, poll_result: PollResult, *, should_check_idle: bool) -> PollResult:
        if should_check_idle:
            self._last_idle_check_s = self._clock.get_monotonic_s()
        previous_epochs = self._get_leader_epochs()
        validated = await self._validator.validate_poll(self._cursors, poll_result, should_check_idle=should_check_idle)
        self.should_commit |= self._get_leader_epochs() != previous_epochs
        return validated

    async def _route_topic(self, topic_router: TopicRouter, poll_result: PollResult) -> None:
        try:
            await topic_router.route_records(poll_result)
        except RegistryUnavailableError as error:
            if self._log_throttle.should_log(topic_router.topic):
                log.warning("Topic %s is paused: %s", topic_router.topic, error)
            topic_router.pause_polling(_RETRY_INTERVAL_S)
            cursors = _get_cursors(topic_router.inputs)
            await self._consumer.seek_and_resume({partition: cursor.offset for partition, cursor in cursors.items()})

    async def _skip_gap(self, topic_router: TopicRouter, input_partition: InputPartition, gap: OffsetGap) -> None:
        partition = input_partition.partition
        cursor = input_partition.cursor
        await topic_router.write_gap_rejection(input_partition, gap)
        await self._writer.flush()
        if gap.is_truncation:
            has_topic_id = any(self._topics[partition.topic].topic_id)
            if not has_topic_id and gap.log_end.leader_epoch <= cursor.log_end.leader_epoch:
                # On a broker without topic ids, a shorter log under no newer leader is a recreated topic.
                gap = gap._replace(resume_offset=(await self._consumer.fetch_beginning_offsets([partition]))[partition])
            input_partition.start_new_generation()
        await self._validator.skip_gap(partition, cursor, gap)
        self.should_commit = True

    async def _update_peer_metadata(self) -> None:
        """Read how far the other workers have advanced in each topic that this worker lags in."""
        lagging_routers = [router for router in self._topic_routers if router.peer_metadata and router.is_lagging]
        if peers := [peer for topic_router in lagging_routers for peer in topic_router.peer_metadata]:
            commits = await self._consumer.fetch_committed_offsets(peers)
            for topic_router in lagging_routers:
                topic_router.peer_metadata = {
                    peer: decode_offset_metadata(commits.get(peer)) for peer in topic_router.peer_metadata
                }

    def _is_topic_check_due(self, interval_s: float) -> bool:
        return self._clock.get_monotonic_s() - self._last_topic_check_s > interval_s

    async def _reassign_if_topics_changed(self) -> bool:
        """Return True, after reopening every input, if an input topic was created, deleted or resized."""
        self._last_topic_check_s = self._clock.get_monotonic_s()
        if await self._describe_topics(self._decoders) == self._topics:
            return False
        await self.assign_partitions(self._assigned_partitions)
        return True

    def _get_existing_partitions(self) -> list[TopicPartition]:
        return [
            partition
            for partition in self._assigned_partitions
            if partition.topic in self._topics and partition.partition < self._topics[partition.topic].partition_count
        ]

    def _get_inputs(self) -> list[InputPartition]:
        return [input_partition for topic_router in self._topic_routers for input_partition in topic_router.inputs]

    def _get_leader_epochs(self) -> list[int]:
        return [cursor.log_end.leader_epoch for cursor in self._cursors.values()]


def _get_cursors(inputs: Collection[InputPartition]) -> dict[TopicPartition, LogCursor]:
    return {input_partition.partition: input_partition.cursor for input_partition in inputs}
