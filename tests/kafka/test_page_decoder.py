from types import SimpleNamespace

import orjson
import pytest

from streamrcf.kafka.pages import PageDecoder
from tests.support.output_records import build_alert
from tests.support.page_records import build_page


def decode_values(*values):
    decoder = PageDecoder()
    return [decoder.decode_record(SimpleNamespace(topic="pages", value=orjson.dumps(value))) for value in values]


def test_updated_page_is_neither_firing_nor_resolved():
    [page] = decode_values(build_page(status="updated", suspects=['errors{service="db"}', "latency"]))
    assert (page.is_firing, page.is_resolved) == (False, False)
    assert (page.series, page.suspects[0].labels) == ('errors{service="db"}', {"service": "db"})


def test_duplicate_page_is_dropped():
    record = build_page()
    first, duplicate = decode_values(record, record)
    assert (first.page, duplicate) == (record["page"], None)


@pytest.mark.parametrize("value", [build_alert(), build_page() | {"suspects": []}, build_page(status="open"), None])
def test_invalid_page_is_skipped(value):
    assert decode_values(value) == [None]
