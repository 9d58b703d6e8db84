"""Commands and changes of the rules. Each is followed by a crash, so that its records are replayed."""

import asyncio

import numpy as np

from streamrcf.config.loader import load_settings
from streamrcf.control import commands
from streamrcf.control.backfill_writer import open_backfill_writer
from streamrcf.points import Points, Series
from streamrcf.time_units import MINUTE_MS, SECOND_MS
from tests.support.events import START_TIME_S
from tests.support.faults.worker_faults import kill_and_restart_worker

_GLOBS = ("s1*", "s2*", "memory*")
# Some mutes end during the crash that follows, and some during later faults.
_MUTE_DURATIONS_MS = (2 * SECOND_MS, 20 * SECOND_MS, MINUTE_MS)
_UNMUTE_PROBABILITY = 0.3
_RULES_HEADER = "\n[[rules]]\n"
_HISTORY_POINT_COUNT = 3000


def mute_series(harness):
    settings = load_settings(harness.app.config_path)
    glob = harness.rng.choice(_GLOBS)
    duration_ms = harness.rng.choice(_MUTE_DURATIONS_MS)
    asyncio.run(commands.mute_series(settings, glob, duration_ms))
    kill_and_restart_worker(harness)
    if harness.rng.random() < _UNMUTE_PROBABILITY:
        # The mute is renewed first, since it is an error to end one that has expired.
        asyncio.run(commands.mute_series(settings, glob, MINUTE_MS))
        asyncio.run(commands.unmute_series(settings, glob))


def reset_series(harness):
    asyncio.run(commands.reset_series(load_settings(harness.app.config_path), harness.rng.choice(_GLOBS)))
    kill_and_restart_worker(harness)


def change_rules(harness):
    """Replace the rules with one that makes some series relearn."""
    path = harness.app.config_path
    seed = harness.rng.getrandbits(32)
    rule = f'match = "{harness.rng.choice(_GLOBS)}"\nsensitivity = 0.6\nseed = {seed}\n'
    end_offsets = harness.kafka.get_end_offsets(harness.app.topic_names.repartition)
    path.write_text(path.read_text().partition(_RULES_HEADER)[0] + _RULES_HEADER + rule)

    def has_rules_record():
        records = harness.kafka.read_records(harness.app.topic_names.repartition, end_offsets)
        return any(b'"seed":%d' % seed in record.value() for record in records)

    harness.wait_until(has_rules_record, "a record with the new rules")
    kill_and_restart_worker(harness)


def backfill_series(harness):
    """Send history that precedes the traffic for one of its series."""
    times_ms = START_TIME_S * SECOND_MS + np.arange(-_HISTORY_POINT_COUNT, 0) * MINUTE_MS
    values = np.random.default_rng(harness.rng.getrandbits(32)).normal(100, 1, len(times_ms))
    series = Series(f"s{harness.rng.randrange(10, 20)}")

    async def write_history():
        async with open_backfill_writer(load_settings(harness.app.config_path)) as writer:
            await writer.write_points(Points([series], np.zeros(len(times_ms), np.int32), times_ms, values))
            await writer.finish()

    asyncio.run(write_history())
    kill_and_restart_worker(harness)
