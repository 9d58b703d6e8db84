"""The kernels that pass samples to the model of their series and append them to its journal."""

import numpy as np

from streamrcf.detect.engine.journal import get_max_entry_bytes, write_entry
from streamrcf.detect.model import pipeline
from streamrcf.detect.structs import Sample, SeriesHeader, StopReason, get_header
from streamrcf.jit.decorators import jit_inline, jit_kernel
from streamrcf.jit.pointers import get_array_view, get_pointer_at
from streamrcf.jit.record_types import ByteArray, Float32Array, Float64Array, Int64Array, RecordArray


@jit_kernel
def score_samples(
    start_index: int,
    order: Int64Array,
    samples: RecordArray[Sample],
    sample_values: Float64Array,
    scratch: ByteArray,
    is_replay: bool,
) -> tuple[int, StopReason]:
    """Score and learn `samples[order[start_index:]]`. The returned index refers to `order`.

    A replay reads each sample's `distance` and does not traverse the forest, which is the most expensive step. It
    writes no journal.
    """
    index = start_index
    while index < len(order):
        header_address = samples[int(order[index])].header_address
        header = get_header(header_address)
        progress = header.progress
        model = pipeline.open_model(header)
        pipeline.prefetch_model(header, scratch)
        while index < len(order) and samples[int(order[index])].header_address == header_address:
            sample = samples[int(order[index])]
            values = sample_values[sample.value_offset : sample.value_offset + header.column_count]
            if pipeline.score_sample(header, model, sample, values, scratch, is_replay):
                if header.journal_limit and not is_replay:
                    _append_entry(header, sample, values, model.residuals[progress.entry_count % header.ring_size])
                progress.entry_count += 1
                progress.last_entry_ms = sample.time_ms
            index += 1
            if progress.entry_count == header.next_fit_count or header.journal_bytes > header.journal_limit:
                return index, StopReason.FLUSH_OR_FIT_DUE
    return index, StopReason.DONE


@jit_kernel
def fit_series(header_address: int, scratch: ByteArray) -> None:
    """Fit the model of the series at `header_address` again, from its model state and ring buffers alone."""
    pipeline.fit_model(get_header(header_address), scratch)


@jit_inline
def _append_entry(header: SeriesHeader, sample: Sample, values: Float64Array, residuals: Float32Array) -> None:
    """Append `sample` to the journal buffer of its series."""
    progress = header.progress
    start_offset = header.journal_bytes
    step_ms = sample.time_ms - progress.last_entry_ms if progress.entry_count else 0
    capacity = header.journal_limit + get_max_entry_bytes(header.column_count)
    journal = get_array_view(get_pointer_at(header.journal_address, np.uint8, capacity), (capacity,))
    header.journal_bytes = write_entry(
        journal, start_offset, step_ms, values, residuals, sample.distance, sample.standard_error
    )
    progress.entry_bytes += header.journal_bytes - start_offset
