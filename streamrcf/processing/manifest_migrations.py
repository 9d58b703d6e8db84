"""Migrations of the manifest. They use the stored keys and columns of their own version, never today's structs."""

import msgspec
import numpy as np

from streamrcf.state.serialization import decode_msgpack, encode_msgpack
from streamrcf.time_units import HOUR_MS

# The column of a series' reporting interval in a silence table of version 1.
_SILENCE_INTERVAL_COLUMN = 4
# Version 1 did not record arrival gaps. This one keeps a series for two days, so a daily batch is never replaced.
_ASSUMED_ARRIVAL_GAP_MS = 10 * HOUR_MS


class _SeriesTableVersion1(msgspec.Struct):
    names: list[str]
    store: np.ndarray


def migrate_manifest_version_1(payload: bytes) -> bytes:
    """Add the acknowledged offsets, and the registry's columns for the arrival gap and the first and last event time.

    Every incident that began before the last record counts as announced. The other new fields start with their
    defaults: no observed disorder, and no rejection allowances.
    """
    manifest = _decode_map(payload)
    registry = _decode_map(manifest["roster"])
    table = _decode_table(registry["table"])
    interval_by_name: dict[str, int] = {}
    for input_topic in _decode_map(manifest["feeds"]).values():
        silence_table = _decode_table(_decode_map(_decode_map(input_topic)["series_silence"])["table"])
        intervals_ms = silence_table.store[:, _SILENCE_INTERVAL_COLUMN].tolist()
        interval_by_name.update(zip(silence_table.names, intervals_ms, strict=False))

    # The array has spare rows after those of the series.
    arrival_gaps_ms = np.zeros(len(table.store), np.int64)
    for row, name in enumerate(table.names):
        arrival_gaps_ms[row] = max(interval_by_name.get(name, 0), _ASSUMED_ARRIVAL_GAP_MS)
    unknown_times_ms = np.zeros_like(arrival_gaps_ms)
    table.store = np.column_stack([table.store, arrival_gaps_ms, unknown_times_ms, unknown_times_ms])

    source_count = len(msgspec.msgpack.decode(manifest["sources"]))
    router_times_ms = decode_msgpack(bytes(_decode_map(manifest["clock"])["routers"]), dict[int, tuple[int, int]])
    last_wall_time_ms = max((wall_time_ms for wall_time_ms, _ in router_times_ms.values()), default=0)
    changed_fields = {
        "roster": {**registry, "table": table},
        "acknowledged_offset_by_source": [0] * source_count,
        "mutes": {"untracked_before_ms": last_wall_time_ms},
    }
    return encode_msgpack({**manifest, **changed_fields})


def _decode_map(data: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """Decode the keys of a MessagePack map, and leave its values encoded."""
    return msgspec.msgpack.decode(data, type=dict[str, msgspec.Raw])


def _decode_table(data: msgspec.Raw) -> _SeriesTableVersion1:
    return decode_msgpack(bytes(data), _SeriesTableVersion1)
