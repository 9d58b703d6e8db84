"""Delivers one topic to one receiver."""

import asyncio
import logging
import time

from streamrcf.config.notify import DeliveredRecords
from streamrcf.http_retry import MAX_RETRY_DELAY_S
from streamrcf.kafka.alerts import AlertDecoder
from streamrcf.kafka.fetch_result import KafkaRecord
from streamrcf.kafka.pages import PageDecoder
from streamrcf.kafka.topic_reader import TopicReader
from streamrcf.notify.incident_tracker import IncidentTracker, PublishedEvent
from streamrcf.notify.message_schedule import MessageSchedule
from streamrcf.notify.offset_store import ReceiverOffsetStore
from streamrcf.notify.receivers.receiver import Receiver
from streamrcf.time_units import SECOND_MS

log = logging.getLogger(__name__)

# Past this size, reading pauses until the pending events are delivered. It holds about 50,000 alerts.
_MAX_PENDING_BYTES = 32 << 20


class TopicDelivery:
    """Takes the records of `reader` from its start, to restore the open incidents, and delivers the new events."""

    def __init__(
        self, receiver: Receiver, records: DeliveredRecords, reader: TopicReader, offset_store: ReceiverOffsetStore
    ) -> None:
        self._receiver = receiver
        self._reader = reader
        self._offset_store = offset_store
        self._decoder = PageDecoder() if records == "pages" else AlertDecoder()
        settings = receiver.settings.notify
        self._tracker = IncidentTracker(
            settings.get_min_severity(receiver.endpoint.name),
            settings.max_age.total_seconds(),
            offset_store.first_start_s,
            offset_store.is_selected_at,
        )
        # Pages are grouped already, so a longer interval would only delay one.
        should_space_messages = records == "alerts" and receiver.should_space_messages
        max_interval = settings.group_interval if should_space_messages else settings.group_wait
        self._schedule = MessageSchedule(settings.group_wait.total_seconds(), max_interval.total_seconds())
        self._resend_interval_s = settings.resend_every.total_seconds()
        self._next_resend_s = 0.0

    @property
    def is_idle(self) -> bool:
        """True if the topic is read to its end, and no incident is open or waits for delivery."""
        return self._reader.is_caught_up and self._reader.is_connected and self._tracker.is_empty

    async def process_records(self, records: list[KafkaRecord]) -> None:
        """Apply the result of one poll, which may be empty, and send whatever is due."""
        for record in records:
            is_new = self._offset_store.advance_offset(record)
            if event := self._decoder.decode_record(record):
                published_s = record.timestamp / SECOND_MS if record.timestamp else event.timestamp.timestamp()
                published = PublishedEvent(event, record.value, published_s, record.partition, record.offset)
                self._tracker.add_event(published, is_delivered=not is_new)
        await self.reduce_pending_bytes(_MAX_PENDING_BYTES)
        # In the middle of the topic, incidents that ended long ago still appear open.
        if not self._reader.is_caught_up:
            return
        self._tracker.release_deferred_incidents(time.time())
        if self._tracker.pending_bytes and self._schedule.is_due(time.monotonic()):
            await self._deliver_pending()
        if time.monotonic() >= self._next_resend_s:
            await self._resend_open_incidents()

    async def reduce_pending_bytes(self, max_bytes: int) -> None:
        """Deliver, without reading further records, until at most `max_bytes` are pending."""
        while self._tracker.pending_bytes > max_bytes:
            await self._deliver_pending()
            if self._tracker.pending_bytes > max_bytes:
                await asyncio.sleep(MAX_RETRY_DELAY_S)

    async def commit_offsets(self) -> None:
        """Commit the position, unless a notification is pending."""
        if not self._tracker.pending_bytes:
            await self._offset_store.commit_offsets(self._tracker.get_first_deferred_offsets())

    async def _deliver_pending(self) -> None:
        """Send, then commit: a crash in between repeats a message and loses none.

        Refused notifications stay pending and later ones follow them, so one that the receiver cannot take does not
        block the topic.
        """
        notifications = self._tracker.get_pending_notifications()
        kept_notifications = await self._receiver.deliver_notifications(notifications)
        self._schedule.record_message(time.monotonic())
        self._tracker.mark_delivered(kept_notifications)
        if processed_count := len(notifications) - len(kept_notifications):
            log.info("Receiver %s: %d records processed", self._receiver.endpoint.name, processed_count)
        await self.commit_offsets()

    async def _resend_open_incidents(self) -> None:
        await self._receiver.resolve_expired_incidents(self._tracker.expire_incidents(time.time()))
        await self._receiver.resend_open_incidents(self._tracker.get_delivered_states())
        # Kafka expires offsets that are not committed again.
        await self.commit_offsets()
        self._next_resend_s = time.monotonic() + self._resend_interval_s
