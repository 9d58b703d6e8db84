"""The worker's only loop. An iteration polls, routes, scores, checkpoints and commits, so no two of these overlap."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from aiokafka import TopicPartition, errors

from streamrcf.kafka.client_errors import is_retriable
from streamrcf.kafka.fetch_result import PollResult
from streamrcf.kafka.topics import TopicNames
from streamrcf.log_throttling import LogThrottle
from streamrcf.worker.client_protocols import FencedError, WorkerConsumer, WorkerProducer
from streamrcf.worker.clock import Clock
from streamrcf.worker.monitoring.status import WorkerLag, WorkerStatus
from streamrcf.worker.repartition.router import Router
from streamrcf.worker.rules_watcher import RulesWatcher
from streamrcf.worker.scoring.changelog_reader import ChangelogReader
from streamrcf.worker.scoring.scorer import Scorer

log = logging.getLogger(__name__)

# An idle worker notices a stop request or a rebalance within this time.
_IDLE_POLL_TIMEOUT_S = 0.5
# For a poll after which there is other work even if it returns no record.
_BUSY_POLL_TIMEOUT_S = 0.02
# About one round trip to a broker, for records that are known or likely to be there.
_REMAINING_POLL_TIMEOUT_S = 0.03
# A crash repeats about this much output.
_COMMIT_INTERVAL_S = 1
# Routing is cheap: a quarter of the time spent on scoring keeps it ahead of the scorer.
_ROUTING_TIME_RATIO = 0.25

_RecordLimits = Mapping[TopicPartition, int]


class _PollPlan(NamedTuple):
    """How many records to take from each stage's partitions, and how long to wait for the first."""

    input_limits: _RecordLimits
    repartition_limits: _RecordLimits
    timeout_s: float


class PollLoop:
    """Drives the stages of the worker through each assignment of the consumer group."""

    def __init__(
        self,
        topic_names: TopicNames,
        consumer: WorkerConsumer,
        producer: WorkerProducer,
        router: Router,
        scorer: Scorer,
        changelog_reader: ChangelogReader,
        rules_watcher: RulesWatcher,
        status: WorkerStatus,
        clock: Clock,
    ) -> None:
        self._topic_names = topic_names
        self._consumer = consumer
        self._producer = producer
        self._router = router
        self._scorer = scorer
        self._changelog_reader = changelog_reader
        self._rules_watcher = rules_watcher
        self._status = status
        self._clock = clock
        self._log_throttle = LogThrottle(clock=clock.get_monotonic_s)
        self._last_commit_s = -math.inf
        self._route_only_until_s = -math.inf

    @property
    def _can_write(self) -> bool:
        """False until a first partition is restored, so that state of a newer release is refused unchanged."""
        return self._scorer.has_tasks or not self._scorer.is_restoring

    async def run(self, stop_event: asyncio.Event) -> None:
        """Process one assignment after another until `stop_event` is set, and then checkpoint."""
        while not stop_event.is_set():
            if (assignment := await self._consumer.acquire_assignment(_IDLE_POLL_TIMEOUT_S)) is None:
                continue
            try:
                await self._process_assignment(assignment, stop_event)
            except FencedError:
                log.warning("Removed from the consumer group (generation %d); rejoining", self._consumer.generation)
            finally:
                self._status.record_interruption()
                self._consumer.release_assignment()

    async def assign_partitions(self, assignment: Collection[TopicPartition]) -> None:
        """Give each stage its partitions, and seek to the positions that are known to be durable."""
        partitions_by_topic: dict[str, list[TopicPartition]] = {}
        for partition in assignment:
            partitions_by_topic.setdefault(partition.topic, []).append(partition)
        repartition_partitions = partitions_by_topic.pop(self._topic_names.repartition, [])
        changelog_partitions = partitions_by_topic.pop(self._topic_names.changelog, [])
        self._status.record_assignment(len(repartition_partitions))
        await self._scorer.assign_partitions(repartition_partitions)
        await self._changelog_reader.assign_partitions(changelog_partitions)
        input_partitions = [partition for group in partitions_by_topic.values() for partition in group]
        await self._router.assign_partitions(input_partitions)
        self._last_commit_s = -math.inf

    async def run_iteration(self) -> None:
        """Poll once, and pass the records through every stage."""
        await self._open_inputs()
        plan = await self._plan_poll()
        changelog_limits = self._changelog_reader.get_max_poll_records()
        limits = {**plan.input_limits, **plan.repartition_limits, **changelog_limits}
        poll_result = await self._consumer.poll(limits, plan.timeout_s)

        # Left to the next iteration, each of these two polls would add an iteration to the delay of an alert.
        is_live = _is_live(poll_result, plan.input_limits)
        if is_live:
            poll_result = await self._poll_remaining_records(poll_result, plan.input_limits)
        await self._route_inputs(_select_results(poll_result, plan.input_limits))
        if is_live:
            poll_result = await self._poll_remaining_records(poll_result, plan.repartition_limits)
        await self._score_repartition_records(_select_results(poll_result, plan.repartition_limits))
        await self._changelog_reader.apply_poll(poll_result)
        await self._scorer.open_restored_tasks()

        self._rules_watcher.check_file()
        await self._scorer.request_rules(self._rules_watcher.rules_json, self._commit_offsets)
        await self._scorer.skip_gaps(self._commit_offsets)
        await self._scorer.checkpoint_next_due_task(self._commit_offsets)
        is_commit_due = self._clock.get_monotonic_s() - self._last_commit_s > _COMMIT_INTERVAL_S
        # Workers that share a backlog align their partitions through the metadata of their commits.
        if is_commit_due or (self._router.is_lagging and self._router.has_peers):
            await self._commit_offsets()
        self._update_status()

    async def _process_assignment(self, assignment: Collection[TopicPartition], stop_event: asyncio.Event) -> None:
        is_assigned = False
        while not (stop_event.is_set() or self._consumer.is_revoking):
            try:
                if not is_assigned:
                    await self.assign_partitions(assignment)
                    is_assigned = True
                await self.run_iteration()
            except (TimeoutError, errors.KafkaError) as error:
                if not (isinstance(error, TimeoutError) or is_retriable(error)):
                    raise
                if self._log_throttle.should_log():
                    log.warning("Waiting for Kafka: %r", error)
                # Records may have been polled and not processed, so every stage seeks again.
                is_assigned = False
                self._status.record_interruption()
                await self._clock.sleep(_IDLE_POLL_TIMEOUT_S)
        if is_assigned:
            # Without this checkpoint the next owner replays more, and loses nothing.
            with contextlib.suppress(TimeoutError):
                await self._scorer.checkpoint_changed_tasks(self._commit_offsets)
                await self._commit_offsets()

    async def _open_inputs(self) -> None:
        await self._router.open_created_partitions()
        if self._router.needs_stored_progress and (progress := self._scorer.get_stored_progress()):
            await self._router.open_with_progress(progress)
        if self._router.should_commit:
            await self._commit_offsets()

    async def _plan_poll(self) -> _PollPlan:
        router = self._router
        scorer = self._scorer
        input_limits = router.get_max_poll_records() if self._can_write else {}
        if router.is_lagging and self._clock.get_monotonic_s() <= self._route_only_until_s:
            return _PollPlan(input_limits, {}, _BUSY_POLL_TIMEOUT_S)
        timeout_s = min(router.get_poll_timeout_s(), _IDLE_POLL_TIMEOUT_S)
        if scorer.has_queued_records:
            timeout_s = 0
        elif scorer.is_restoring or router.needs_stored_progress:
            timeout_s = _BUSY_POLL_TIMEOUT_S
        elif input_limits and not any(input_limits.values()) and not router.has_peers:
            # Every input lingers and no other worker routes it, so a poll would only fetch its records one by one.
            await self._clock.sleep(timeout_s)
            input_limits = router.get_max_poll_records()
            timeout_s = 0
        return _PollPlan(input_limits, scorer.get_max_poll_records(), timeout_s)

    async def _poll_remaining_records(self, poll_result: PollResult, limits: _RecordLimits) -> PollResult:
        """Return `poll_result` with the records that have arrived since its fetch, which can be an iteration old."""
        remaining_limits = {key: limit - len(poll_result[key].records) for key, limit in limits.items()}
        if not any(remaining_limits.values()):
            return poll_result
        later_results = await self._consumer.poll(remaining_limits, _REMAINING_POLL_TIMEOUT_S)
        return {**poll_result, **{key: poll_result[key].merge_later(result) for key, result in later_results.items()}}

    async def _route_inputs(self, input_results: PollResult) -> None:
        """Pass `input_results` to the `route` agent."""
        if input_results:
            await self._consumer.dispatch_to_agent(input_results)

    async def _score_repartition_records(self, repartition_results: PollResult) -> None:
        """Pass `repartition_results` to the `score` agent, and reserve a share of the time it took for routing."""
        if repartition_results:
            start_s = self._clock.get_monotonic_s()
            await self._consumer.dispatch_to_agent(repartition_results)
            now_s = self._clock.get_monotonic_s()
            self._route_only_until_s = now_s + (now_s - start_s) * _ROUTING_TIME_RATIO

    async def _commit_offsets(self) -> None:
        """Commit how far each input is routed, and how far the output of each repartition partition is sent."""
        if not self._can_write:
            return
        await self._producer.flush()
        offsets = self._router.get_commit_offsets() | await self._scorer.prepare_commit_offsets()
        await self._consumer.commit_offsets(offsets)
        self._router.record_commit()
        self._last_commit_s = self._clock.get_monotonic_s()

    def _update_status(self) -> None:
        router = self._router
        scorer = self._scorer
        is_processing = not (scorer.is_restoring or router.needs_stored_progress)
        if self._status.should_update_metrics(is_processing=is_processing):
            lag = WorkerLag(router.lag_records, scorer.lag_records, router.lag_s + scorer.lag_s)
            self._status.update_metrics(lag, is_processing=is_processing)


def _select_results(poll_result: PollResult, partitions: Collection[TopicPartition]) -> PollResult:
    """Return the results of `partitions`, also those without records. There are none during a rebalance."""
    return {partition: poll_result[partition] for partition in partitions if partition in poll_result}


def _is_live(poll_result: PollResult, input_limits: _RecordLimits) -> bool:
    """Return True if the poll has input records, and no partition has reached its limit as it does in a backlog."""
    record_counts = {key: len(poll_result[key].records) for key, limit in input_limits.items() if limit and poll_result}
    return any(record_counts.values()) and all(count < input_limits[key] for key, count in record_counts.items())
