"""InfluxDB line protocol: measurement,tag=a field=1.5,count=3i,state="open" 1772445600000000000.

No library is used: InfluxDB's clients only write the format, and one invalid line can crash line-protocol-parser.
"""

import re

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.readers.format_reader import FormatReader, ReaderContext
from streamrcf.formats.readers.telegraf import MeasurementSeries, is_histogram_field
from streamrcf.formats.text_values import decode_utf8, format_excerpt
from streamrcf.formats.timestamps import get_record_time
from streamrcf.rejection_causes import RejectionCause

# The series key is the measurement with its tags.
_SERIES_KEY = r"(?:\\ |[^ \n])++"
_STRING_VALUE = r'(?<!\\)="(?:\\[\s\S]|[^"\\])*+"'
# Only a string value may contain a line break. A quote in the series key is an ordinary character.
_LINE_PATTERN = re.compile(rf"#.*|{_SERIES_KEY}(?:{_STRING_VALUE}|.)*+")
_SERIES_KEY_AND_REMAINDER_PATTERN = re.compile(rf"({_SERIES_KEY})([\s\S]*)")
_STRING_VALUE_PATTERN = re.compile(_STRING_VALUE)
_CONTROL_BYTE_PATTERN = re.compile(rb"[\0-\x08]")
_NON_NUMERIC_VALUES = frozenset(["t", "T", "true", "True", "TRUE", "f", "F", "false", "False", "FALSE", '""'])
# Escaped separators are replaced with surrogates, which no decoded text contains.
_PLACEHOLDERS_BY_SEPARATOR = {" ": "\ud800", ",": "\ud801", "=": "\ud802"}
_UNESCAPE_TABLE = str.maketrans({value: key for key, value in _PLACEHOLDERS_BY_SEPARATOR.items()})
# The series key, the fields and the timestamp, which is optional.
_SECTION_COUNT = 3


class LineProtocolReader(FormatReader):
    element_markers = b"\n, "

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._measurements_by_key: dict[str, MeasurementSeries] = {}
        self._last_time_text = ""
        self._last_time_ms = 0

    def read_record(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        try:
            text = decode_utf8(value).strip()
        except InvalidDataError:
            # Binary data is rejected once, not once for each of its line feeds.
            if b"\n" not in value.strip() or _CONTROL_BYTE_PATTERN.search(value):
                raise
            self._add_lines_separately(value, record, batch)
            return
        if not text:
            raise InvalidDataError(RejectionCause.EMPTY, "the record holds only white space")
        if "\n" not in text:
            self._add_line(text, record, batch)
            return
        for line in _LINE_PATTERN.findall(text) if '"' in text else text.split("\n"):
            try:
                self._add_line(line.strip(), record, batch)
            except InvalidDataError as error:
                if "\n" in line and error.cause is RejectionCause.INVALID_LINE:
                    # An unterminated string has consumed the following lines.
                    self._add_lines_separately(line.encode(), record, batch)
                else:
                    batch.reject_point(error)

    def _add_lines_separately(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        """Split `value` at every line feed, even inside a string, and add or reject each line."""
        for line in value.split(b"\n"):
            try:
                self._add_line(decode_utf8(line).strip(), record, batch)
            except InvalidDataError as error:
                batch.reject_point(error)

    def _add_line(self, line: str, record: InputRecord, batch: BatchBuilder) -> None:
        if not line or line[0] == "#":
            return
        sections = (_mask_escapes(line) if "\\" in line or '"' in line else line).split(" ")
        batch_fields = batch.fields
        line_start = len(batch_fields)
        try:
            if len(sections) != _SECTION_COUNT:
                sections = [section for section in sections if section]
                if len(sections) < _SECTION_COUNT:
                    sections.append("")
            series_key, field_set, time_text = sections
            if time_text and time_text != self._last_time_text:
                self._last_time_ms = self._parse_time(int(time_text))
                self._last_time_text = time_text
            time_ms = self._last_time_ms if time_text else get_record_time(record)
            measurement = self._measurements_by_key.get(series_key) or self._register_measurement(series_key)
            histogram_fields: dict[str, float] = {}
            for field in field_set.split(","):
                field_key, value_text = field.split("=")
                if value_text in _NON_NUMERIC_VALUES:
                    batch.skip_point()
                    continue
                value = float(value_text[:-1] if value_text[-1] in "iu" else value_text)
                series_id = measurement.ids_by_field.get(field_key)
                if series_id is None:
                    if is_histogram_field(field_key):
                        histogram_fields[field_key] = value
                        continue
                    series_id = measurement.register_field(field_key, _unescape_name(field_key), batch)
                batch_fields += series_id, time_ms, value
            if histogram_fields:
                measurement.add_histogram_fields(histogram_fields, field_set.count(",") + 1, time_ms, batch)
        except (ValueError, IndexError):
            del batch_fields[line_start:]
            detail = f"{format_excerpt(line)} does not have the form: name,tag=a field=1.5 time"
            raise InvalidDataError(RejectionCause.INVALID_LINE, detail) from None

    def _register_measurement(self, series_key: str) -> MeasurementSeries:
        name, *tag_texts = series_key.split(",")
        tag_pairs = (text.split("=", 1) for text in tag_texts)
        tags = {_unescape_name(key): value.translate(_UNESCAPE_TABLE) for key, value in tag_pairs}
        # A measurement does not escape "=", so a backslash before it is literal.
        name = _unescape_name(name.replace(_PLACEHOLDERS_BY_SEPARATOR["="], "\\="))
        measurement = MeasurementSeries(self._catalog, name, tags)
        size_bytes = measurement.size_bytes + len(series_key)
        return self._catalog.add_to_cache(self._measurements_by_key, series_key, measurement, size_bytes)


def _mask_escapes(line: str) -> str:
    """Return `line` with empty strings and with placeholders for escaped separators, so that it can be split."""
    [(series_key, remainder)] = _SERIES_KEY_AND_REMAINDER_PATTERN.findall(line)
    line = series_key + _STRING_VALUE_PATTERN.sub('=""', remainder)
    for separator, placeholder in _PLACEHOLDERS_BY_SEPARATOR.items():
        line = line.replace("\\" + separator, placeholder)
    return line


def _unescape_name(name: str) -> str:
    if not name:
        raise ValueError("a name is empty")
    return name.translate(_UNESCAPE_TABLE)
