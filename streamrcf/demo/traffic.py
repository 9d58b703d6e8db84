"""Sends the simulated shop's metrics to Kafka."""

import asyncio
import time

import numpy as np
import orjson
from aiokafka import TopicPartition

from streamrcf.config.settings import Settings
from streamrcf.demo.shop import ShopSimulation, Timestamps
from streamrcf.kafka.client_errors import translate_kafka_errors
from streamrcf.kafka.cluster_client import ClusterClient
from streamrcf.kafka.offsets import fetch_end_offsets
from streamrcf.kafka.producer import BatchProducer


async def send_traffic(settings: Settings) -> None:
    """Send the history if the input topic is empty, then one point a second for each series, until cancelled."""
    (topic,) = settings.topic
    partition = TopicPartition(topic, 0)
    with translate_kafka_errors():
        async with ClusterClient(settings) as client:
            producer = BatchProducer(client)
            shop = ShopSimulation(int(time.time()))

            async def send_events(times_s: Timestamps) -> None:
                events = shop.generate_events(times_s)
                producer.add_records(partition, [(None, orjson.dumps(event), None) for event in events])
                await producer.flush()

            if not (await fetch_end_offsets(client, [partition]))[partition]:
                await send_events(shop.build_history_times())
            next_time_s = shop.start_s
            while True:
                await asyncio.sleep(1 - time.time() % 1)
                if len(times_s := np.arange(next_time_s, int(time.time()) + 1)):
                    await send_events(times_s)
                    next_time_s += len(times_s)
