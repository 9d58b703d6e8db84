"""The worker's consumer: Faust's group membership combined with streamrcf's fetcher and offset requests."""

import asyncio
from collections.abc import Collection, Mapping
from datetime import datetime

from aiokafka import OffsetAndMetadata, TopicPartition, errors

from streamrcf.kafka import offsets as offset_requests
from streamrcf.kafka.cluster_client import ClusterClient
from streamrcf.kafka.fetch_result import PollResult
from streamrcf.kafka.fetcher import PartitionFetcher
from streamrcf.worker.client_protocols import FencedError
from streamrcf.worker.faust_adapter.consumer import MembershipConsumer

# A rebalance waits for the poll loop, so no lookup may block it for long.
_LOOKUP_TIMEOUT_S = 5
_FENCING_ERRORS = (
    errors.UnknownMemberIdError,
    errors.IllegalGenerationError,
    errors.RebalanceInProgressError,
    offset_requests.DeletedPartitionError,
)


class GroupConsumer:
    """Implements WorkerConsumer, which documents the methods."""

    def __init__(self, membership: MembershipConsumer, client: ClusterClient, group_id: str) -> None:
        self._membership = membership
        self._client = client
        self._group_id = group_id
        self._partition_fetcher = PartitionFetcher(client)
        membership.add_revocation_listener(self._partition_fetcher.interrupt_wait)

    @property
    def is_revoking(self) -> bool:
        return self._membership.is_revoking

    @property
    def generation(self) -> int:
        return self._membership.generation

    @property
    def is_stalled(self) -> bool:
        """True while a fetch, or any other request of the same client, has been waiting for Kafka for too long."""
        return self._partition_fetcher.is_stalled or self._client.is_stalled

    async def acquire_assignment(self, timeout_s: float) -> set[TopicPartition] | None:
        return await self._membership.acquire_assignment(timeout_s)

    def release_assignment(self) -> None:
        self._partition_fetcher.reset()
        self._membership.release_assignment()

    async def leave_group(self) -> None:
        await self._membership.leave_group()

    async def seek_and_resume(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._partition_fetcher.seek_and_resume(offsets)

    async def pause_partitions(self, partitions: Collection[TopicPartition]) -> None:
        self._partition_fetcher.pause_partitions(partitions)

    async def poll(self, max_records: Mapping[TopicPartition, int], timeout_s: float) -> PollResult:
        await self._membership.check_membership()
        if not self.is_revoking:
            await self._partition_fetcher.wait_for_records(max_records, timeout_s)
        return {} if self.is_revoking else self._partition_fetcher.take_records(max_records)

    async def dispatch_to_agent(self, poll_result: PollResult) -> None:
        await self._membership.dispatch_to_agent(poll_result)

    async def commit_offsets(self, offsets: Mapping[TopicPartition, tuple[int, str]]) -> None:
        membership = self._membership
        try:
            if membership.is_generation_current:
                await offset_requests.commit_offsets(
                    self._client, self._group_id, offsets, generation=self.generation, member_id=membership.member_id
                )
        except _FENCING_ERRORS as error:
            await membership.request_rejoin()
            raise FencedError(str(error)) from None
        if not membership.is_generation_current:
            raise FencedError(f"generation {self.generation} of group {self._group_id} has ended")

    async def fetch_committed_offsets(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
            return await offset_requests.fetch_committed_offsets(self._client, self._group_id, partitions)

    async def fetch_beginning_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
            return await offset_requests.fetch_beginning_offsets(self._client, partitions)

    async def fetch_end_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
            return await offset_requests.fetch_end_offsets(self._client, partitions)

    async def fetch_offsets_for_time(
        self, partitions: Collection[TopicPartition], start_time: datetime
    ) -> dict[TopicPartition, int]:
        time_ms = int(start_time.timestamp() * 1000)
        async with asyncio.timeout(_LOOKUP_TIMEOUT_S):
            return await offset_requests.fetch_offsets_for_time(self._client, partitions, time_ms)
