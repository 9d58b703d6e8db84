import msgspec

from streamrcf.dashboard import page_log
from streamrcf.kafka.pages import Page
from tests.support.page_records import build_page


def list_summaries(*records):
    log = page_log.PageLog()
    for fields in records:
        log.add_record(msgspec.convert(fields, Page))
    return [page.record.summary for page in log.pages.values()]


def test_resolved_page_keeps_its_last_description():
    records = [
        build_page(),
        build_page(status="updated", summary="spread"),
        build_page(status="resolved"),
        build_page(),
    ]
    assert list_summaries(*records) == ["spread"]


def test_resolved_pages_are_dropped_before_open_ones(monkeypatch):
    monkeypatch.setattr(page_log, "_MAX_PAGE_COUNT", 2)
    records = [
        build_page(name, status, summary=name)
        for name, status in zip("abc", ["firing", "resolved", "firing"], strict=True)
    ]
    assert list_summaries(*records) == ["a", "c"]
