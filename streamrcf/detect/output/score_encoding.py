"""The JSON of score records. orjson formats their names and numbers in bulk, and a kernel joins the fragments."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.calendar import to_civil_date
from streamrcf.detect.output.score_details import encode_details
from streamrcf.detect.structs import NO_COLUMN, Sample
from streamrcf.jit.decorators import jit_helper, jit_inline, jit_kernel
from streamrcf.jit.keyed_hash import compute_keyed_hash
from streamrcf.jit.record_types import ByteArray, Float64Array, Int64Array, RecordArray
from streamrcf.records import encode_json
from streamrcf.time_units import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS


def _to_byte_array(text: str) -> ByteArray:
    return np.frombuffer(text.encode(), np.uint8).copy()


_HEX_DIGITS = _to_byte_array("0123456789abcdef")
_ID_START = _to_byte_array('{"id":"')
_ID_END = _to_byte_array('",')
_TIMESTAMP_TEXT = ',"timestamp":"0000-00-00T00:00:00.000Z"'
_TIMESTAMP_TEMPLATE = _to_byte_array(_TIMESTAMP_TEXT)
# The offset in the template of the last digit of each part.
_YEAR_END, _MONTH_END, _DAY_END, _HOUR_END, _MINUTE_END, _SECOND_END, _MILLISECOND_END = (
    offset for offset, character in enumerate(_TIMESTAMP_TEXT) if character == "0" != _TIMESTAMP_TEXT[offset + 1]
)
_VALUE_KEY, _EXPECTED_KEY, _LOWER_KEY, _UPPER_KEY, _SCORE_KEY, _SEVERITY_KEY, _ANOMALOUS_KEY, _WARMING_UP_KEY = (
    _to_byte_array(f',"{name}":')
    for name in ("value", "expected", "lower", "upper", "score", "severity", "anomalous", "warming_up")
)
_PROGRESS_TEMPLATE = _to_byte_array(',"warm_up_progress":0.00')
# The distance from the end of that template to its digit of units.
_UNITS_DISTANCE = 4
_HUNDREDTHS = 100
_TRUE = _to_byte_array("true")
_FALSE = _to_byte_array("false")
_RECORD_END = _to_byte_array("}\n")
_COMMA, _CLOSING_BRACKET, _ZERO_DIGIT = b",]0"
# An upper bound for the bytes of a record other than its fragments and numbers.
_MAX_FIXED_BYTES = 224
_NUMBERS_PER_RECORD = 6
_WORD_BYTES = 8
_HEX_DIGITS_PER_WORD = 16
_NO_DETAIL_FRAGMENTS = np.zeros(0, np.int64)
# The powers of ten that a float64 holds exactly, so that a division by one gives the float nearest to the decimal.
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])


def encode_samples(
    samples: NDArray[np.void],
    sample_values: Float64Array,
    score_prefixes: Sequence[bytes],
    columns_by_series: Mapping[int, tuple[str, ...]],
) -> bytes:
    """Return the score records of `samples` as JSON Lines.

    `score_prefixes` has the `SeriesState.score_prefix`, and `columns_by_series` the column names, by `series_index`.
    """
    if not len(samples):
        return b""
    fragments = [*score_prefixes, b""]
    detail_fragments = _NO_DETAIL_FRAGMENTS
    has_details = samples["is_explained"]
    if columns_by_series:
        has_details = has_details | (samples["column"] != NO_COLUMN)
    if len(detail_rows := has_details.nonzero()[0]):
        detail_fragments = np.full(len(samples), len(fragments) - 1)
        detail_fragments[detail_rows] = np.arange(len(fragments), len(fragments) + len(detail_rows))
        fragments += encode_details(samples[detail_rows], sample_values, columns_by_series)
    fragment_offsets = np.cumsum([0, *map(len, fragments)])
    numbers = np.empty(_NUMBERS_PER_RECORD * len(samples))
    fragment_bytes = gather_numbers(samples, fragment_offsets, detail_fragments, numbers)
    numbers_json = np.frombuffer(encode_json(numbers), np.uint8)
    output = np.empty(_MAX_FIXED_BYTES * len(samples) + fragment_bytes + len(numbers_json), np.uint8)
    fragment_data = np.frombuffer(b"".join(fragments), np.uint8)
    byte_count = write_scores(samples, fragment_data, fragment_offsets, detail_fragments, numbers_json, output)
    return output[:byte_count].tobytes()


@jit_kernel
def gather_numbers(
    samples: RecordArray[Sample], fragment_offsets: Int64Array, detail_fragments: Int64Array, numbers: Float64Array
) -> int:
    """Fill `numbers` in the order in which the records have them, and return the bytes of the records' fragments."""
    fragment_bytes = 0
    for row in range(len(samples)):
        sample = samples[row]
        record_numbers = (
            sample.value,
            sample.expected,
            sample.lower,
            sample.upper,
            _shorten_float32(sample.score),
            _shorten_float32(sample.severity),
        )
        for index in range(_NUMBERS_PER_RECORD):
            numbers[_NUMBERS_PER_RECORD * row + index] = record_numbers[index]
        fragment_bytes += fragment_offsets[sample.series_index + 1] - fragment_offsets[sample.series_index]
        if len(detail_fragments):
            fragment_bytes += fragment_offsets[detail_fragments[row] + 1] - fragment_offsets[detail_fragments[row]]
    return fragment_bytes


@jit_kernel
def write_scores(
    samples: RecordArray[Sample],
    fragment_data: ByteArray,
    fragment_offsets: Int64Array,
    detail_fragments: Int64Array,
    numbers_json: ByteArray,
    output: ByteArray,
) -> int:
    """Write the records to `output` as JSON Lines, and return their length in bytes.

    Fragment i is `fragment_data[fragment_offsets[i]:fragment_offsets[i + 1]]`. A sample's `series_index` selects the
    fragment of its series, and `detail_fragments`, unless it is empty, that of its details. `numbers_json` is the JSON
    array of the numbers from `gather_numbers`.
    """
    offset = 0
    number_offset = 1
    for row in range(len(samples)):
        sample = samples[row]
        prefix = fragment_data[fragment_offsets[sample.series_index] : fragment_offsets[sample.series_index + 1]]
        high_word, low_word = compute_keyed_hash(
            _read_word(prefix, 0), _read_word(prefix, _WORD_BYTES), np.uint64(sample.time_ms), np.uint64(sample.rank)
        )
        offset = _write_bytes(output, offset, _ID_START)
        offset = _write_hex_word(output, offset, high_word)
        offset = _write_hex_word(output, offset, low_word)
        offset = _write_bytes(output, offset, _ID_END)
        offset = _write_bytes(output, offset, prefix[2 * _WORD_BYTES :])
        offset = _write_timestamp(output, offset, sample.time_ms)
        if len(detail_fragments):
            index = detail_fragments[row]
            offset = _write_bytes(output, offset, fragment_data[fragment_offsets[index] : fragment_offsets[index + 1]])
        offset, number_offset = _write_number_field(output, offset, _VALUE_KEY, numbers_json, number_offset)
        offset, number_offset = _write_number_field(output, offset, _EXPECTED_KEY, numbers_json, number_offset)
        offset, number_offset = _write_number_field(output, offset, _LOWER_KEY, numbers_json, number_offset)
        offset, number_offset = _write_number_field(output, offset, _UPPER_KEY, numbers_json, number_offset)
        offset, number_offset = _write_number_field(output, offset, _SCORE_KEY, numbers_json, number_offset)
        offset, number_offset = _write_number_field(output, offset, _SEVERITY_KEY, numbers_json, number_offset)
        offset = _write_bytes(output, offset, _ANOMALOUS_KEY)
        offset = _write_bytes(output, offset, _TRUE if sample.is_anomalous else _FALSE)
        offset = _write_bytes(output, offset, _WARMING_UP_KEY)
        offset = _write_bytes(output, offset, _TRUE if sample.is_warming_up else _FALSE)
        if sample.is_warming_up:
            offset = _write_progress(output, offset, sample.warm_up_progress)
        offset = _write_bytes(output, offset, _RECORD_END)
    return offset


@jit_inline
def _shorten_float32(value: float) -> float:
    """Return the shortest decimal that rounds to the float32 `value`, so that 0.1 is not written 0.10000000149."""
    exact_value = np.float64(value)
    for scale in _POWERS_OF_TEN:
        rounded = np.rint(exact_value * scale) / scale
        if np.float32(rounded) == value:
            return rounded
    return exact_value


# The functions below return the offset after what they wrote. They index with np.uintp, for which numba emits no test
# for a negative index.


@jit_inline
def _write_bytes(output: ByteArray, offset: int, data: ByteArray) -> int:
    for index in range(len(data)):
        output[np.uintp(offset + index)] = data[np.uintp(index)]
    return offset + len(data)


@jit_inline
def _write_number_field(
    output: ByteArray, offset: int, key: ByteArray, numbers_json: ByteArray, number_offset: int
) -> tuple[int, int]:
    """Write `key` and the number at `number_offset`. Also return the offset of the next number."""
    return _copy_number(output, _write_bytes(output, offset, key), numbers_json, number_offset)


@jit_helper
def _copy_number(output: ByteArray, offset: int, numbers_json: ByteArray, number_offset: int) -> tuple[int, int]:
    byte = numbers_json[np.uintp(number_offset)]
    while byte != _COMMA and byte != _CLOSING_BRACKET:
        output[np.uintp(offset)] = byte
        offset += 1
        number_offset += 1
        byte = numbers_json[np.uintp(number_offset)]
    return offset, number_offset + 1


@jit_inline
def _write_hex_word(output: ByteArray, offset: int, word: np.uint64) -> int:
    for index in range(_HEX_DIGITS_PER_WORD):
        shift = np.uint64(4 * (_HEX_DIGITS_PER_WORD - 1 - index))
        output[np.uintp(offset + index)] = _HEX_DIGITS[np.uint64(word) >> shift & np.uint64(0xF)]
    return offset + _HEX_DIGITS_PER_WORD


@jit_inline
def _write_timestamp(output: ByteArray, offset: int, time_ms: int) -> int:
    """Write the `timestamp` field."""
    end_offset = _write_bytes(output, offset, _TIMESTAMP_TEMPLATE)
    days, time_of_day_ms = divmod(time_ms, DAY_MS)
    year, month, day_of_month = to_civil_date(days)
    _write_digits(output, offset + _YEAR_END, year)
    _write_digits(output, offset + _MONTH_END, month)
    _write_digits(output, offset + _DAY_END, day_of_month)
    _write_digits(output, offset + _HOUR_END, time_of_day_ms // HOUR_MS)
    _write_digits(output, offset + _MINUTE_END, time_of_day_ms % HOUR_MS // MINUTE_MS)
    _write_digits(output, offset + _SECOND_END, time_of_day_ms % MINUTE_MS // SECOND_MS)
    _write_digits(output, offset + _MILLISECOND_END, time_of_day_ms % SECOND_MS)
    return end_offset


@jit_inline
def _write_progress(output: ByteArray, offset: int, progress: float) -> int:
    """Write the `warm_up_progress` field with two decimal digits."""
    end_offset = _write_bytes(output, offset, _PROGRESS_TEMPLATE)
    units, hundredths = divmod(int(np.rint(progress * _HUNDREDTHS)), _HUNDREDTHS)
    _write_digits(output, end_offset - _UNITS_DISTANCE, units)
    _write_digits(output, end_offset - 1, hundredths)
    return end_offset


@jit_inline
def _write_digits(output: ByteArray, last_digit_offset: int, number: int) -> None:
    """Write `number` right-aligned over the zeros of a template."""
    while number:
        output[np.uintp(last_digit_offset)] = _ZERO_DIGIT + number % 10
        last_digit_offset -= 1
        number //= 10


@jit_inline
def _read_word(data: ByteArray, offset: int) -> np.uint64:
    """Return the little-endian uint64 at `offset`."""
    word = np.uint64(0)
    for index in range(_WORD_BYTES):
        word |= np.uint64(data[offset + index]) << np.uint64(8 * index)
    return word
