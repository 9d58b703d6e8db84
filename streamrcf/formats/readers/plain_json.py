"""Plain JSON, such as the default event: {"series": "api.latency", "timestamp": 1772445600, "value": 17.2}."""

from typing import cast

import msgspec

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.input_record import InputRecord
from streamrcf.formats.readers.format_reader import ReaderContext
from streamrcf.formats.readers.json_reader import JSON_ERRORS, JsonReader
from streamrcf.formats.readers.row_reader import RowReader
from streamrcf.formats.row_layout import Row
from streamrcf.formats.timestamps import get_record_time


class _DefaultEvent(msgspec.Struct, gc=False):
    value: float
    series: str = ""
    timestamp: int | float | str | None = None


_decode_default_event = msgspec.json.Decoder(_DefaultEvent).decode


class PlainJsonReader(JsonReader[Row]):
    """Reads each JSON object as a row."""

    document_type = cast("type[Row]", dict)

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._add_row = RowReader(context).add_row

    def add_document(self, document: Row, record: InputRecord, batch: BatchBuilder) -> None:
        self._add_row(document, record, batch)


class DefaultEventReader(PlainJsonReader):
    """Adds a fast path for events with a series name and one number. It applies if the settings name no paths."""

    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._ids_by_name: dict[str, int] = {}

    def read_record(self, value: bytes, record: InputRecord, batch: BatchBuilder) -> None:
        try:
            event = _decode_default_event(value)
        except JSON_ERRORS:
            super().read_record(value, record, batch)
            return
        name = event.series
        series_id = self._ids_by_name.get(name)
        if series_id is None:
            if not name:
                super().read_record(value, record, batch)
                return
            series_id = self._catalog.register_series(name)
            self._catalog.add_to_cache(self._ids_by_name, name, series_id, len(name))
        time = event.timestamp
        batch.fields += series_id, get_record_time(record) if time is None else self._parse_time(time), event.value


def create_plain_json_reader(context: ReaderContext) -> PlainJsonReader:
    settings = context.settings
    has_paths = settings.metric or settings.time or settings.values or settings.labels or settings.multivariate
    return PlainJsonReader(context) if has_paths else DefaultEventReader(context)
