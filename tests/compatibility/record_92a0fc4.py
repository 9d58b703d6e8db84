"""Record everything that commit 92a0fc4 stores, with its output on a continuation stream. See README.md.

This script runs only in a checkout of 92a0fc4, so it imports the module and attribute names of that commit.
"""

import lzma
import pickle
import sys
import tempfile
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import orjson
from streamrcf.settings import Settings
from streamrcf.state.packet import Mark, Packet, stable_hash
from streamrcf.state.sequencer import SequencerState
from streamrcf.worker.pacing import Place
from streamrcf.worker.packing import Haul
from tests.state.logs import Changelog, Owner

from streamrcf import Detector, IsolationForest, RandomCutForest, StreamingForest
from streamrcf.detect import history, layout
from streamrcf.detect.model import recipe
from streamrcf.detect.settings import Rule
from streamrcf.formats.decoder import Decoder
from streamrcf.notify import progress as notify_progress
from streamrcf.state import codec, keys
from streamrcf.worker import inputs as worker_inputs

INTERVAL_S = 600
STEPS_PER_DAY = 86_400 // INTERVAL_S
# The stream starts on a Thursday. Five weeks are stored, and the continuation ends after the next weekend.
START_S = int(datetime(2026, 6, 4, tzinfo=UTC).timestamp())
STORED_STEPS = 35 * STEPS_PER_DAY
TOTAL_STEPS = STORED_STEPS + 4 * STEPS_PER_DAY
# The steps from this one to the last stored one are routed one at a time, as live data is.
FIRST_LIVE_STEP = STORED_STEPS - 40
# The series `relearned` gets another tree count at this step, which starts a new history epoch.
RULE_CHANGE_STEP = 21 * STEPS_PER_DAY
# The weekly series are this much higher on Saturdays from 10:00 to 14:00 UTC.
WEEKLY_PEAK_HEIGHT = 60
WEEKLY_SERIES = ['weekly{window="default"}', 'weekly{window="short"}']
TOPIC_ID = "0123456789abcdef0123456789abcdef"

SMALL_FOREST = {"trees": 5, "samples": 32, "window": 256}
RULE_WITHOUT_DEFAULTS = {
    "match": "tuned",
    **SMALL_FOREST,
    "shingle": 4,
    "seed": 7,
    "time_zone": "Europe/Berlin",
    "kind": "counter",
    "aggregate": "sum",
    "interval": 1800,
    "sensitivity": 0.6,
    "direction": "up",
    "min_change": 1.5,
    "min_relative_change": 0.01,
    "consecutive": 2,
    "maintenance": [{"start": "02:00:00", "end": "03:00:00", "days": ["sun"]}],
    "silence": False,
}
INITIAL_RULES = [
    # The history of this series is shorter than a week, so only the snapshot holds its weekly season.
    {"match": WEEKLY_SERIES[1], **SMALL_FOREST},
    {"match": "counter", "kind": "counter", **SMALL_FOREST},
    {"match": "event_count", "aggregate": "count", "interval": 1800, **SMALL_FOREST},
    {"match": "relearned", **SMALL_FOREST},
    {"match": "shifted", "shingle": 4, **SMALL_FOREST},
    {"match": "stopped", **SMALL_FOREST},
    RULE_WITHOUT_DEFAULTS,
]
FINAL_RULES = [*INITIAL_RULES, {"match": "relearned", "trees": 6}]


def is_weekly_peak(step):
    time = datetime.fromtimestamp(START_S + step * INTERVAL_S, UTC)
    return time.isoweekday() == 6 and 10 <= time.hour < 14


def generate_events():
    """Return a list of events for each step."""
    random = np.random.default_rng(0)
    counter_total = 0.0
    events_by_step = []
    for step in range(TOTAL_STEPS):
        steps_left = STORED_STEPS - step
        noise = random.normal(0, 1, 10).round(2).tolist()
        daily_wave = 10 * float(np.sin(2 * np.pi * step / STEPS_PER_DAY))
        seasonal_value = round(100 + daily_wave + WEEKLY_PEAK_HEIGHT * is_weekly_peak(step), 2)
        counter_total += round(INTERVAL_S * (100 + noise[2] + 80 * (steps_left == 3)))
        values = {
            WEEKLY_SERIES[0]: round(seasonal_value + noise[0], 2),
            WEEKLY_SERIES[1]: round(seasonal_value + noise[1], 2),
            "counter": counter_total,
            "tuned": counter_total,
            "event_count": 1.0,
            "multivariate": {"a": 50 + noise[3], "b": 20 + noise[4] + 90 * (0 < steps_left <= 2), "c": noise[5]},
            # This incident is resolved before the checkpoint, and still suppresses smaller ones.
            "relearned": 100 + noise[6] - 70 * (steps_left == 110),
            "shifted": 100 + noise[7] + 15 * (steps_left <= 34),
            "stopped": 100 + noise[8],
        }
        if -5 < steps_left < 25:
            del values["stopped"]
        if 3 <= steps_left <= 5:
            # A gap shortly before the checkpoint is stored as a time jump.
            del values["relearned"]
        time_s = START_S + step * INTERVAL_S
        events = [{"series": name, "timestamp": time_s, "value": value} for name, value in values.items()]
        if step == RULE_CHANGE_STEP:
            # This point is 2 s older than the previous one of its series, which counts as a rewind.
            events.insert(0, {"series": "shifted", "timestamp": time_s - INTERVAL_S - 2, "value": 100.0})
        events_by_step.append(events)
    return events_by_step


def flatten(events_by_step):
    return [event for events in events_by_step for event in events]


def find_set_fields(value, found):
    """Record in `found`, for each field of each struct in `value`, whether any instance differs from its default."""
    if isinstance(value, msgspec.Struct):
        for field in msgspec.structs.fields(value):
            field_value = getattr(value, field.name)
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            if default is msgspec.NODEFAULT:
                is_set = bool(field_value.any() if isinstance(field_value, np.ndarray) else field_value)
            else:
                is_set = codec.encode(field_value) != codec.encode(default)
            name = f"{type(value).__name__}.{field.name}"
            found[name] = found.get(name, False) or is_set
            find_set_fields(field_value, found)
    elif isinstance(value, dict):
        find_set_fields(list(value.values()), found)
    elif isinstance(value, list | tuple):
        for item in value:
            find_set_fields(item, found)


def assert_no_default_fields(structs, chunks=()):
    """Fail if a field of `structs`, or of the raw records in `chunks`, has its default in every instance."""
    found = {}
    find_set_fields([structs, chunks], found)
    for attribute, dtype in ("incident", layout.INCIDENT), ("intake", layout.INTAKE):
        for chunk in chunks:
            record = np.frombuffer(getattr(chunk, attribute).ljust(dtype.itemsize, b"\0"), dtype, 1)[0]
            for name in dtype.names:
                found[f"{attribute}.{name}"] = found.get(f"{attribute}.{name}", False) or bool(record[name])
    unset_fields = [name for name, is_set in found.items() if not is_set]
    assert not unset_fields, unset_fields


def find_open_incidents(alerts):
    last_alerts = {alert["incident"]: alert for alert in alerts}
    return {alert["series"]: incident for incident, alert in last_alerts.items() if alert["status"] == "firing"}


def describe_continuation(earlier_alerts, scores, alerts):
    """Return the expected output, and the incidents that are open when the continuation starts."""
    open_incidents = find_open_incidents(earlier_alerts)
    assert {"counter", "multivariate", "shifted"} <= open_incidents.keys(), open_incidents
    assert not set(open_incidents.values()) & set(find_open_incidents(alerts).values())
    peak_times = [
        f"{np.datetime64(START_S + step * INTERVAL_S, 's')}.000Z"
        for step in range(STORED_STEPS, TOTAL_STEPS)
        if is_weekly_peak(step)
    ]
    return {
        "model_version": recipe.VERSION,
        "open_incidents": open_incidents,
        "weekly_peak": {"series": WEEKLY_SERIES, "timestamps": peak_times, "height": WEEKLY_PEAK_HEIGHT},
        "scores": scores,
        "alerts": alerts,
    }


class TopicRouter:
    """Writes the records of one input topic to a shared repartition topic, with the worker's own packing code."""

    def __init__(self, repartition_records, router_id, topic, partition_count, is_keyed):
        self._repartition_records = repartition_records
        self._router_id = router_id
        self._topic = topic
        self._is_keyed = is_keyed
        self._next_offsets = [1000] * partition_count
        self._decoder = Decoder(Settings().input, topic)

    def route_events(self, events, wall_time_s):
        partition_count = len(self._next_offsets)
        marks = [Mark(partition, f"{TOPIC_ID[:16]}.1", self._is_keyed, 20) for partition in range(partition_count)]
        wall_ms = int(wall_time_s * 1000)
        packet = Packet(self._router_id, wall_ms, self._topic, partition_count, marks, [], False, None, None, [])
        batches = [events[partition::partition_count] for partition in range(partition_count)]
        records = []
        for partition, batch in enumerate(batches):
            for event in batch:
                value = event if isinstance(event, bytes) else orjson.dumps(event)
                offset = self._next_offsets[partition]
                records.append(SimpleNamespace(key=None, value=value, timestamp=0, headers=(), offset=offset))
                self._next_offsets[partition] += 1
        if records:
            haul = Haul(records, list(map(len, batches)), self._decoder.decode(records), wall_ms)
            packet.ticks = haul.ticks()
            packet.active = True
            packet = haul.packets(packet, 1)[0]
        self._repartition_records.extend(packet.records())


def build_repartition_topic(events_by_step):
    """Return the records, and the offsets of the rule change, of the aborted checkpoint and of the last checkpoint."""
    records = []
    metrics = TopicRouter(records, 7, "metrics", 2, is_keyed=False)
    audit = TopicRouter(records, 8, "audit", 1, is_keyed=True)

    def route_steps(start, end, extra_events=(), should_release=True):
        wall_time_s = START_S + (end - 1) * INTERVAL_S + 1
        metrics.route_events([*flatten(events_by_step[start:end]), *extra_events], wall_time_s)
        if should_release:
            metrics.route_events([], wall_time_s + 1)
        return wall_time_s

    def route_audit_events(wall_time_s):
        events = [{"series": "audit", "timestamp": wall_time_s - age_s, "value": 1} for age_s in (3, 2, 1, 0)]
        audit.route_events(events, wall_time_s)

    for start in range(0, FIRST_LIVE_STEP, STEPS_PER_DAY):
        if start == RULE_CHANGE_STEP:
            rule_change_offset = len(records)
        wall_time_s = route_steps(start, min(start + STEPS_PER_DAY, FIRST_LIVE_STEP))
    aborted_offset = len(records)
    # The topic `audit` is active for a short time and then stops, which opens an input silence incident.
    for second in range(2, 30, 4):
        route_audit_events(wall_time_s + second)
    for step in range(FIRST_LIVE_STEP, STORED_STEPS):
        audit.route_events([], route_steps(step, step + 1) + 1)
    # The gap before these points keeps them in the reorder buffer.
    route_steps(STORED_STEPS + 1, STORED_STEPS + 3, should_release=False)
    checkpoint_offset = len(records)

    # The continuation starts with a duplicate, and with the points that precede the buffered ones.
    records.append(records[-1])
    future_event = {"series": "shifted", "timestamp": "2099-01-01T00:00:00Z", "value": 1}
    wall_time_s = START_S + (STORED_STEPS + 2) * INTERVAL_S + 1.1
    metrics.route_events([*events_by_step[STORED_STEPS], b"not json", future_event], wall_time_s)
    metrics.route_events([], wall_time_s + 1)
    route_audit_events(wall_time_s + 2)
    for start in range(STORED_STEPS + 3, TOTAL_STEPS, 36):
        wall_time_s = route_steps(start, min(start + 36, TOTAL_STEPS))
    metrics.route_events([{"series": "shifted", "timestamp": START_S, "value": 1}], wall_time_s + 2)
    metrics.route_events([], wall_time_s + 3)
    return records, rule_change_offset, aborted_offset, checkpoint_offset


def record_worker_state(events_by_step, directory):
    records, rule_change_offset, aborted_offset, checkpoint_offset = build_repartition_topic(events_by_step)
    changelog = Changelog()
    earlier_alerts = []

    def process_until(owner, end_offset):
        while owner.partition.offset < end_offset:
            earlier_alerts.extend(owner.process(records[owner.partition.offset : end_offset][:16]).alerts)
            owner.checkpoint()

    def abort_checkpoint(owner):
        """Process records ahead of the committed state, and write a checkpoint without its commit marker."""
        owner.process(records[owner.partition.offset :][:30])
        list(islice(owner.checkpoint_steps(), 2))

    first_owner = Owner(directory / "first", changelog, rules=INITIAL_RULES)
    first_owner.partition.store.head.points_topic_id = TOPIC_ID
    process_until(first_owner, rule_change_offset)
    second_owner = Owner(directory / "second", changelog, rules=FINAL_RULES)
    process_until(second_owner, aborted_offset)
    abort_checkpoint(second_owner)
    third_owner = Owner(directory / "third", changelog, rules=FINAL_RULES)
    process_until(third_owner, checkpoint_offset)
    abort_checkpoint(third_owner)
    changelog_records = list(changelog.records)

    owner = Owner(directory / "last", changelog, rules=FINAL_RULES)
    store = owner.partition.store
    state = codec.decode(store.manifest(), SequencerState)
    histories = [store.history(number) for number in state.roster.numbers()]
    stored_head = codec.decode(owner.disk.scan(keys.HEAD)[-1][1], type(store.head))
    packets = [codec.decode(record, Packet) for record in records]
    snapshots = [history.unpack(snapshot, history.Snapshot) for snapshot, _ in histories if snapshot]
    chunks = [history.unpack(chunk, history.Chunk) for _, series_chunks in histories for chunk in series_chunks]
    assert_no_default_fields([state, stored_head, packets, snapshots], chunks)
    buffered_count = owner.partition.sequencer.held_points
    output = owner.process(records[checkpoint_offset:])
    continuation = describe_continuation(earlier_alerts, output.scores, output.alerts)
    assert {"stopped", 'input{topic="audit"}'} <= continuation["open_incidents"].keys()
    assert len(output.rejected) == 3

    replayed = Owner(directory / "replay", rules=FINAL_RULES).process(records)
    sorted_scores = sorted(replayed.scores, key=lambda score: score["id"])
    return {
        "settings": {"rules": FINAL_RULES},
        "repartition_topic": records,
        "changelog": changelog_records,
        "checkpoint_offset": checkpoint_offset,
        "series_names": state.roster.table.names,
        "buffered_count": buffered_count,
        "continuation": {**continuation, "rejections": output.rejected},
        "full_replay": {
            "score_count": len(sorted_scores),
            "scores_sha256": sha256(orjson.dumps(sorted_scores, option=orjson.OPT_SORT_KEYS)).hexdigest(),
            "alerts": replayed.alerts,
        },
    }


def record_detector(events_by_step):
    rule = Rule(**RULE_WITHOUT_DEFAULTS)
    assert all(getattr(rule, name) != field.default for name, field in Rule.model_fields.items())
    detector = Detector(rules=INITIAL_RULES, journal=True)
    changes = []
    earlier_alerts = []
    for start in range(0, STORED_STEPS, 7 * STEPS_PER_DAY):
        changes += detector.drain()
        if start == RULE_CHANGE_STEP:
            names = list(detector)
            detector = Detector(rules=FINAL_RULES, journal=True, also=[0.8])
            for name in names:
                own_changes = [change for change in changes if change.series == name]
                snapshot = [change.snapshot for change in own_changes if change.snapshot][-1]
                detector.load(name, snapshot, [change.chunk for change in own_changes])
        earlier_alerts += detector.process(flatten(events_by_step[start : start + 7 * STEPS_PER_DAY])).alerts
    # The pickle holds a week of entries that have not been drained.
    pickled = pickle.dumps(detector)
    last_changes = detector.drain()
    changes += last_changes
    assert_no_default_fields(
        [history.unpack(change.snapshot, history.Snapshot) for change in changes if change.snapshot],
        [history.unpack(change.chunk, history.Chunk) for change in last_changes],
    )
    events = flatten(events_by_step[STORED_STEPS:])
    result = detector.process(events)
    return {
        "rules": FINAL_RULES,
        "changes": [change._asdict() for change in changes],
        "pickle": pickled,
        "undrained_change_count": len(last_changes),
        "series_names": list(detector),
        "events": events,
        "continuation": describe_continuation(earlier_alerts, list(result.scores), result.alerts),
        "extra_sensitivity_alerts": result.also,
    }


def record_forests():
    random = np.random.default_rng(1)
    training_rows = random.normal(0, 1, (700, 3))
    new_rows = random.normal(0, 2, (300, 3))
    forest = StreamingForest(dimensions=3, trees=9, samples=32, window=128, seed=5)
    forest.learn(training_rows)
    fixture = {"rows": new_rows.tolist()}
    fixture["StreamingForest"] = {
        "pickle": pickle.dumps(forest),
        "learned": forest.learned,
        "attribution": forest.attribution(new_rows).tolist(),
        "update": forest.update(new_rows).tolist(),
    }
    shared_parameters = {"contamination": 0.05, "n_jobs": 1, "random_state": 3}
    isolation_parameters = {"max_features": 0.7, "bootstrap": True, "verbose": 1, "warm_start": True}
    for estimator in (
        RandomCutForest(num_trees=9, num_samples_per_tree=32, **shared_parameters),
        IsolationForest(n_estimators=9, max_samples=32, **isolation_parameters, **shared_parameters),
    ):
        defaults = type(estimator)().get_params()
        assert all(value != defaults[name] for name, value in estimator.get_params().items())
        estimator.fit(training_rows).predict(new_rows)
        fixture[type(estimator).__name__] = {
            "pickle": pickle.dumps(estimator),
            "parameters": estimator.get_params(),
            "offset": float(estimator.offset_),
            "score_samples": estimator.score_samples(new_rows).tolist(),
            "predict": estimator.predict(new_rows).tolist(),
            "attribution": estimator.attribution(new_rows).tolist(),
            "score_samples_after_partial_fit": estimator.partial_fit(new_rows).score_samples(new_rows).tolist(),
        }
    return fixture


def record_offset_metadata():
    time_ms = START_S * 1000
    position = Place(time_ms, {stable_hash(name): time_ms - 1000 for name in WEEKLY_SERIES})
    input_note = worker_inputs.Note(TOPIC_ID[:16], TOPIC_ID[:16][::-1], 2, position, time_ms + 500)
    repartition_note = worker_inputs.Note(first_seen={stable_hash("metrics"): (stable_hash(TOPIC_ID), 12)})
    notify_note = notify_progress.Note(notify_progress.VERSION, START_S + 0.25, TOPIC_ID)
    assert_no_default_fields([input_note, repartition_note])
    assert_no_default_fields([notify_note])
    return {
        "worker_input_topic": str(input_note),
        "worker_repartition_topic": str(repartition_note),
        "notify": msgspec.json.encode(notify_note).decode(),
    }


def write_fixtures(output_directory):
    events_by_step = generate_events()
    with tempfile.TemporaryDirectory() as directory:
        fixtures = {"worker": record_worker_state(events_by_step, Path(directory))}
    fixtures["detector"] = record_detector(events_by_step)
    fixtures["forests"] = record_forests()
    for name, fixture in fixtures.items():
        (output_directory / f"{name}.msgpack.xz").write_bytes(lzma.compress(msgspec.msgpack.encode(fixture)))
    metadata = orjson.dumps(record_offset_metadata(), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    (output_directory / "offset_metadata.json").write_bytes(metadata)


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
