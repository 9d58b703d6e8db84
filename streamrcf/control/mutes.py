"""Reads the active mutes, which the owner of partition 0 commits with its offset."""

import asyncio

import msgspec
from aiokafka import TopicPartition

from streamrcf.kafka.admin.client import AdminClient
from streamrcf.kafka.client_errors import translate_kafka_errors
from streamrcf.kafka.offsets import fetch_committed_offsets
from streamrcf.kafka.topics import TopicNames
from streamrcf.processing.mutes import Mute

# Every partition has the same mutes, so one partition's offset metadata lists them.
MUTE_LISTING_PARTITION = 0
# Long enough for the election of another group coordinator.
_FETCH_TIMEOUT_S = 10


class _MuteListing(msgspec.Struct):
    """The one field of the worker's offset metadata that other programs read."""

    mutes: list[Mute] = []


async def fetch_active_mutes(admin: AdminClient, app_id: str) -> list[Mute]:
    """Return the mutes as of the worker's last commit, with one request. Raise TimeoutError if Kafka is unavailable."""
    partition = TopicPartition(TopicNames(app_id).repartition, MUTE_LISTING_PARTITION)
    with translate_kafka_errors():
        async with asyncio.timeout(_FETCH_TIMEOUT_S):
            commits = await fetch_committed_offsets(admin.cluster_client, app_id, [partition])
    try:
        return msgspec.json.decode(commits[partition].metadata, type=_MuteListing).mutes
    except (KeyError, msgspec.DecodeError):
        # No worker has committed yet, or a tool has reset the offset.
        return []
