"""Simulate the request counters of three services, for the tutorial.

python simulate_requests.py history > history.txt      prints two weeks of samples as OpenMetrics
python simulate_requests.py live BROKERS TOPIC         continues them as prometheus-kafka-adapter would

While a file named outage-SERVICE exists in the working directory, a quarter of that service's live requests fail.
"""

import argparse
import itertools
import json
import math
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Producer

METRIC = "http_requests_total"
MEAN_RATE_BY_SERVICE = {"cart": 30, "checkout": 10, "search": 50}  # Requests per second of one pod.
PODS_PER_SERVICE = 2
SCRAPE_INTERVAL_S = 30
DAY_S = 86_400
HISTORY_DAYS = 14
DAILY_AMPLITUDE = 0.6  # Fraction of the mean rate; traffic peaks at noon UTC.
NORMAL_ERROR_RATIO = 0.002
OUTAGE_ERROR_RATIO = 0.25


class CounterLabels(NamedTuple):
    code: str
    pod: str
    service: str


class RequestSimulator:
    """Counters that are seeded and start at a midnight, so that `live` continues the values of `history`."""

    def __init__(self) -> None:
        self.start_time_s = (int(time.time()) // DAY_S - HISTORY_DAYS) * DAY_S
        self.totals: Counter[CounterLabels] = Counter()
        self._generator = np.random.default_rng(0)

    def add_requests(self, time_s: int, failing_services: set[str]) -> None:
        """Add the requests of the scrape interval that ends at `time_s` to `totals`."""
        daily_factor = 1 - DAILY_AMPLITUDE * math.cos(math.tau * time_s / DAY_S)
        for service, mean_rate in MEAN_RATE_BY_SERVICE.items():
            error_ratio = OUTAGE_ERROR_RATIO if service in failing_services else NORMAL_ERROR_RATIO
            for pod_index in range(PODS_PER_SERVICE):
                pod = f"{service}-{pod_index}"
                request_count = self._generator.poisson(mean_rate * daily_factor * SCRAPE_INTERVAL_S)
                error_count = self._generator.binomial(request_count, error_ratio)
                self.totals[CounterLabels("200", pod, service)] += request_count - error_count
                self.totals[CounterLabels("500", pod, service)] += error_count


def print_history() -> None:
    """Print every scrape up to now in the OpenMetrics text format."""
    simulator = RequestSimulator()
    for time_s in range(simulator.start_time_s, int(time.time()), SCRAPE_INTERVAL_S):
        simulator.add_requests(time_s, failing_services=set())
        for labels, total in simulator.totals.items():
            print(f'{METRIC}{{code="{labels.code}",pod="{labels.pod}",service="{labels.service}"}} {total} {time_s}')
    print("# EOF")


def produce_live_records(brokers: str, topic: str) -> None:
    """Produce every scrape from now on to `topic`, until the process is interrupted."""
    producer = Producer({"bootstrap.servers": brokers})
    simulator = RequestSimulator()
    first_live_time_s = time.time() - SCRAPE_INTERVAL_S
    for time_s in itertools.count(simulator.start_time_s, SCRAPE_INTERVAL_S):
        if time_s < first_live_time_s:
            simulator.add_requests(time_s, failing_services=set())
            continue
        time.sleep(max(time_s - time.time(), 0))
        failing_services = {service for service in MEAN_RATE_BY_SERVICE if Path(f"outage-{service}").exists()}
        simulator.add_requests(time_s, failing_services)
        for labels, total in simulator.totals.items():
            record = {
                "timestamp": datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "value": str(total),
                "name": METRIC,
                "labels": {"__name__": METRIC, **labels._asdict()},
            }
            producer.produce(topic, json.dumps(record))
        producer.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("history")
    live_parser = commands.add_parser("live")
    live_parser.add_argument("brokers")
    live_parser.add_argument("topic")
    arguments = parser.parse_args()
    if arguments.command == "history":
        print_history()
    else:
        produce_live_records(arguments.brokers, arguments.topic)


if __name__ == "__main__":
    main()
