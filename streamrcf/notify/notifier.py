"""Runs the receivers. Each has its own readers, so one that is down delays no other."""

import logging
import math
import time
from contextlib import suppress

import aiohttp
from aiokafka import TopicPartition
from aiokafka.errors import TopicAuthorizationFailedError

from streamrcf.config.notify import DeliveredRecords, ReceiverType
from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.client import AdminClient
from streamrcf.kafka.client_errors import translate_kafka_errors
from streamrcf.kafka.offsets import fetch_committed_offsets
from streamrcf.kafka.task_group import open_task_group
from streamrcf.kafka.topic_reader import open_topic_reader
from streamrcf.kafka.topics import TopicNames
from streamrcf.notify.delivery import TopicDelivery
from streamrcf.notify.endpoint import Endpoint
from streamrcf.notify.offset_store import (
    ReceiverOffsetMetadata,
    ReceiverOffsetStore,
    decode_receiver_metadata,
    is_selected_at,
)
from streamrcf.notify.receivers.alertmanager import AlertmanagerReceiver
from streamrcf.notify.receivers.pagerduty import PagerDutyReceiver
from streamrcf.notify.receivers.receiver import Receiver
from streamrcf.notify.receivers.slack import SlackReceiver
from streamrcf.notify.receivers.teams import TeamsReceiver
from streamrcf.notify.receivers.webhook import WebhookReceiver

log = logging.getLogger(__name__)

RECEIVER_CLASSES: dict[ReceiverType, type[Receiver]] = {
    "alertmanager": AlertmanagerReceiver,
    "pagerduty": PagerDutyReceiver,
    "slack": SlackReceiver,
    "teams": TeamsReceiver,
    "webhook": WebhookReceiver,
}
# A record that was published before a switch of topics can still be in the worker's producer for this long.
_SWITCH_GRACE_S = 60


async def run_notifier(settings: Settings) -> None:
    """Deliver to all receivers in `settings.notify` until cancelled."""
    if not settings.notify.receivers:
        raise StreamrcfError(
            "no receiver is set: give --alertmanager, --pagerduty-key, --slack, --teams or --webhook, "
            "or [notify.receivers.NAME]"
        )
    async with (
        aiohttp.ClientSession(trust_env=True, cookie_jar=aiohttp.DummyCookieJar()) as session,
        open_task_group() as tasks,
    ):
        for name, receiver_settings in settings.notify.receivers.items():
            receiver = RECEIVER_CLASSES[receiver_settings.type](Endpoint(name, receiver_settings, session), settings)
            tasks.create_task(_ReceiverService(receiver).run())


class _ReceiverService:
    """Delivers the topic that the `deliver` setting selects, and the remaining incidents of the other topic.

    The receiver switches once the selected topic exists. Until then a receiver that has offsets in the other topic
    takes new incidents from it, so `notify` can be upgraded before the workers.
    """

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._settings = receiver.settings
        self._name = receiver.endpoint.name
        self._group_id = f"{self._settings.app_id}-notify-{self._name}"
        names = TopicNames(self._settings.app_id)
        self._topics: dict[DeliveredRecords, str] = {"pages": names.pages, "alerts": names.alerts}
        self._selected = self._settings.notify.get_delivered_records(self._name)
        self._other: DeliveredRecords = "alerts" if self._selected == "pages" else "pages"
        # The Unix time at which the selected topic was first opened.
        self._switch_time_s: float | None = None

    async def run(self) -> None:
        """Deliver until cancelled."""
        min_severity = self._settings.notify.get_min_severity(self._name)
        log.info("Receiver %s: sending %s of severity %g and above", self._name, self._selected, min_severity)
        other_metadata = await self._fetch_other_metadata()
        async with open_task_group() as tasks:
            if other_metadata:
                tasks.create_task(self._drain_other_topic())
            is_switching = other_metadata is not None and is_selected_at(other_metadata.switch_times_s, math.inf)
            await self._deliver_selected_topic(is_switching)

    async def _fetch_other_metadata(self) -> ReceiverOffsetMetadata | None:
        """Return the receiver's metadata in the other topic, or None if it has no offset there or may not read it."""
        partition = TopicPartition(self._topics[self._other], 0)
        async with AdminClient(self._settings) as admin:
            with translate_kafka_errors(), suppress(TopicAuthorizationFailedError):
                commits = await fetch_committed_offsets(admin.cluster_client, self._group_id, [partition])
                if partition in commits:
                    return decode_receiver_metadata(commits[partition].metadata)
        return None

    async def _deliver_selected_topic(self, is_switching: bool) -> None:
        """Deliver without end. The reader is opened again whenever the topic is recreated or gains partitions."""
        while True:
            async with open_topic_reader(self._settings, self._topics[self._selected], self._group_id) as reader:
                offset_store = ReceiverOffsetStore(reader, await reader.fetch_committed_offsets())
                if self._switch_time_s is None:
                    self._switch_time_s = time.time()
                    if is_switching:
                        offset_store.mark_past_as_unselected()
                offset_store.set_selected(True, self._switch_time_s)
                delivery = TopicDelivery(self._receiver, self._selected, reader, offset_store)
                await delivery.commit_offsets()
                async for records in reader:
                    await delivery.process_records(records)
                await delivery.reduce_pending_bytes(0)

    async def _drain_other_topic(self) -> None:
        """Return when all incidents that opened in the other topic before the switch have ended."""
        while True:
            async with open_topic_reader(self._settings, self._topics[self._other], self._group_id) as reader:
                offset_store = ReceiverOffsetStore(reader, await reader.fetch_committed_offsets())
                delivery = TopicDelivery(self._receiver, self._other, reader, offset_store)
                async for records in reader:
                    switch_time_s = self._switch_time_s
                    if switch_time_s and offset_store.set_selected(False, switch_time_s):
                        log.info("Receiver %s: %s that are open continue until they resolve", self._name, self._other)
                        await delivery.commit_offsets()
                    await delivery.process_records(records)
                    has_grace_ended = switch_time_s and time.time() > switch_time_s + _SWITCH_GRACE_S
                    if has_grace_ended and not records and delivery.is_idle:
                        await delivery.commit_offsets()
                        return
                await delivery.reduce_pending_bytes(0)
