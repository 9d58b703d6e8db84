"""Record the fixture of version 2 of the manifest and the repartition record.

python -m tests.compatibility.record_format_2 tests/compatibility/format_2
"""

import lzma
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from streamrcf.config.detector import Rule
from streamrcf.points import Points, Series
from streamrcf.processing.manifest import MANIFEST_FORMAT
from streamrcf.processing.mutes import Mute
from streamrcf.processing.payloads import (
    HistoryCommit,
    HistoryPoints,
    MuteCommand,
    ResetCommand,
    RulesChange,
    UnmuteCommand,
)
from streamrcf.processing.repartition_record import REPARTITION_FORMAT, RepartitionRecord
from streamrcf.processing.stored_rules import encode_rules
from streamrcf.time_units import HOUR_MS
from tests.support.partitions import SMALL_DETECTOR, START_TIME_S, Event, PartitionOwner, RepartitionLog

SETTINGS = {
    "detector": SMALL_DETECTOR,
    "worker": {"scores_every": "1s"},
    "derive": [{"name": "jobs", "expr": "sum(rate(jobs_total[3m]))"}],
}


def route_out_of_order_points(log):
    """Route a record with a rejection allowance of 2, in which each series has points 20 s and 10 minutes late."""
    now_s = log.wall_time_s
    events = [Event(name, now_s - age_s) for name in "abc" for age_s in (0, 20, 600)]
    log.route([events], rejection_allowance=2)


def route_member_points(log, times_s):
    """Route the samples at `times_s` of the members of a counter's roll-up, a gauge's roll-up and a rule."""
    events = [
        Event(f'{metric}{{code="200",pod="{pod}"}}', START_TIME_S + time_s, 1000 + time_s)
        for time_s in times_s
        for metric in ("jobs_total", "memory")
        for pod in "ab"
    ]
    record = RepartitionRecord.deserialize(log.route([events])[0])
    record.member_points = record.sourced_points
    start_ms = np.full(len(events), (START_TIME_S - 3600) * 1000, np.int64)
    record.member_points.points = replace(record.member_points.points, start_ms=start_ms)
    log.values[-1:] = record.select_rows(np.empty(0, int)).serialize()


def send_control_records(log):
    """Give every field of the mutes, the backfill and the grouping stage a value. The last alert is held back."""
    now_ms = log.wall_time_s * 1000
    log.send_payload(RulesChange(encode_rules([Rule(match="unused", consecutive=2)])))
    log.send_payload(ResetCommand("unused"))
    for glob in ("b", "ended"):
        log.send_payload(MuteCommand(Mute(glob, now_ms, now_ms + HOUR_MS)))
    log.send_payload(UnmuteCommand("ended"))
    times_ms = (START_TIME_S + 10 * np.arange(-20, 0)) * 1000
    log.send_payload(HistoryPoints(1, Points([Series("c")], np.zeros(20, np.int32), times_ms, np.ones(20))))
    log.send_payload(HistoryCommit(1, ["unused"]))
    log.route([Event(name, log.wall_time_s, 1000) for name in "ab"], after_s=10)
    log.send_heartbeats(2)


def deliver_reports(log, owner):
    """Process the log, and then the reports of evidence that this causes."""
    for report in owner.process(log.values[owner.processor.next_offset :]).reports:
        log.send_payload(report)
    owner.process(log.values[owner.processor.next_offset :])


def record_fixture(directory):
    """Return a checkpoint in the second disorder window, with a reorder wait and a rejection allowance in effect."""
    assert MANIFEST_FORMAT.version == REPARTITION_FORMAT.version == 2
    log = RepartitionLog()
    for step in range(400):
        log.route([Event(name, log.wall_time_s, step % 5) for name in "abc"], after_s=10)
        if step == 50:
            route_member_points(log, range(0, 200, 15))
        if step == 100:
            route_out_of_order_points(log)
    owner = PartitionOwner(directory, **SETTINGS)
    owner.processor.seek(0)
    control_offset = len(log.values)
    send_control_records(log)
    deliver_reports(log, owner)
    log.send_heartbeats(3, after_s=10)
    deliver_reports(log, owner)
    payload_records = [value for value in log.values[control_offset:] if RepartitionRecord.deserialize(value).payload]
    route_out_of_order_points(log)
    owner.process(log.values[owner.processor.next_offset :])
    owner.write_checkpoint()
    checkpoint_offset = len(log.values)
    # Only the stored reorder wait puts these two points in order.
    for age_s in (0, 20):
        log.route([Event("d", log.wall_time_s - age_s)])
    route_member_points(log, range(210, 400, 15))
    log.send_heartbeats(6, after_s=10)
    output = owner.process(log.values[checkpoint_offset:])
    return {
        "settings": SETTINGS,
        "changelog": owner.changelog.records,
        "repartition_topic": log.values[checkpoint_offset - 1 :],
        "payload_records": payload_records,
        "score_ids": sorted(score["id"] for score in output.scores),
        "rejection_ids": sorted(rejection["id"] for rejection in output.rejections),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state_directory:
        fixture = record_fixture(Path(state_directory))
    (Path(sys.argv[1]) / "worker.msgpack.xz").write_bytes(lzma.compress(msgspec.msgpack.encode(fixture)))
