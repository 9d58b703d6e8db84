"""The most recent pages, assembled from their records."""

from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime

from streamrcf.kafka.pages import Page

# A record has about 5 KB, and at most 50 KB. Past this limit, the least recently changed resolved page is dropped.
_MAX_PAGE_COUNT = 2000


@dataclass(slots=True)
class LoggedPage:
    # The last record before the resolution, which says what happened.
    record: Page
    resolved_at: datetime | None = None


class PageLog:
    """Pages by id, the least recently changed first."""

    def __init__(self) -> None:
        self.pages: OrderedDict[str, LoggedPage] = OrderedDict()

    def add_record(self, record: Page) -> None:
        """Open, update or resolve the page of `record`."""
        page = self.pages.setdefault(record.page, LoggedPage(record))
        if page.resolved_at:
            return
        if record.is_resolved:
            page.resolved_at = record.timestamp
        else:
            page.record = record
        self.pages.move_to_end(record.page)
        if len(self.pages) > _MAX_PAGE_COUNT:
            resolved_ids = (page_id for page_id, other_page in self.pages.items() if other_page.resolved_at)
            del self.pages[next(resolved_ids, next(iter(self.pages)))]
