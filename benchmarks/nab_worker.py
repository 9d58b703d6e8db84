"""The NAB corpus through the worker on real Kafka, with default settings.

python -m benchmarks.nab_worker CORPUS_DIRECTORY
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.grading import grade_alerts, read_corpus
from benchmarks.measurements import Measurement, print_measurements
from tests.support.application import DEFAULT_WORKER_SETTINGS, Application
from tests.support.events import encode_keyed
from tests.support.kafka_cluster import open_shared_kafka

_NAB_SCORE_TARGET = 64


def run_benchmark(corpus_directory: Path) -> Iterator[Measurement]:
    corpus = read_corpus(corpus_directory / "nab")
    with (
        open_shared_kafka() as kafka,
        tempfile.TemporaryDirectory() as directory,
        Application(kafka, Path(directory), input_partitions=6, worker=DEFAULT_WORKER_SETTINGS) as app,
    ):
        for series in corpus:
            points = zip(series.times_s.tolist(), series.values["value"].tolist(), strict=True)
            events = ({"series": series.name, "timestamp": time_s, "value": value} for time_s, value in points)
            app.send_records(encode_keyed(events))
        app.start_worker()
        output = app.assert_output_matches_replay()
    alerts = output["alerts"]
    nab_score = grade_alerts(corpus, alerts).nab_score
    yield Measurement("NAB score through the worker", nab_score, "", target=_NAB_SCORE_TARGET, higher_is_better=True)
    yield Measurement("Points scored", len(output["scores"]), "")
    yield Measurement("Points rejected", len(output["rejected"]), "")
    yield Measurement("Silence alerts, which are not graded", sum(alert["kind"] == "silence" for alert in alerts), "")


if __name__ == "__main__":
    print_measurements(run_benchmark(Path(sys.argv[1])))
