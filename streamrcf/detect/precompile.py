"""Compilation of the detector's kernels ahead of the first point."""

from collections.abc import Callable
from typing import cast

from numba import from_dtype, types
from numba.core.dispatcher import Dispatcher

from streamrcf.config.detector import SilenceSettings
from streamrcf.detect.alerting.incidents import Incident, update_incidents
from streamrcf.detect.alerting.silence import SilenceMonitor
from streamrcf.detect.detector import Detector
from streamrcf.detect.engine.journal import read_entries
from streamrcf.detect.engine.preprocessing import BatchCounts, SeriesBinding, preprocess_points
from streamrcf.detect.engine.scoring import fit_series
from streamrcf.detect.model.pipeline import FIRST_FIT_COUNT
from streamrcf.detect.output.score_encoding import gather_numbers, write_scores
from streamrcf.detect.structs import Sample


def compile_kernels() -> None:
    """Compile every kernel of the detector, or load it from the cache, by running each on a small series."""
    detector = Detector(journal=True)
    point_count = 2 * FIRST_FIT_COUNT
    detector.update([1.0] * point_count, range(point_count)).scores.encode()
    for change in detector.drain():
        detector.load(change.series, change.snapshot, [change.chunk])
    SilenceMonitor(SilenceSettings(), detector.rule_set).advance_watermark([0])


def compile_small_kernels() -> None:
    """Put the kernels other than `score_samples` in the cache, while another process compiles that largest one."""
    for kernel, signature in get_small_kernel_signatures().items():
        cast(Dispatcher, kernel).compile(signature)


def get_small_kernel_signatures() -> dict[Callable[..., object], tuple[types.Type, ...]]:
    """Return the argument types of the kernels of `compile_small_kernels`, in the order that a worker needs them."""
    integer = types.int64
    integers = types.int64[::1]
    floats = types.float64[::1]
    byte_array = types.uint8[::1]
    readonly_bytes = byte_array.copy(readonly=True)
    samples, bindings, counts, incidents = (
        from_dtype(record.dtype)[::1] for record in (Sample, SeriesBinding, BatchCounts, Incident)
    )
    points = (types.int32[::1], integers, integers, integers, floats)
    return {
        preprocess_points: (integer, *points, bindings, integers, byte_array, samples, floats, counts),
        fit_series: (integer, byte_array),
        update_incidents: (integer, samples, integer, types.float64, integers, incidents),
        write_scores: (samples, readonly_bytes, integers, integers, readonly_bytes, byte_array),
        gather_numbers: (samples, integers, integers, floats),
        read_entries: (
            readonly_bytes,
            integers,
            types.float64[:, ::1],
            types.float32[:, ::1],
            *[types.float32[::1]] * 2,
        ),
    }
