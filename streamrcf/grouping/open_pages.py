"""The open pages: which one a cluster joins, how its members change it, and when it ends."""

from streamrcf.grouping.census import Census
from streamrcf.grouping.clustering import (
    MIN_COMMON_CAUSE_COUNT,
    Cluster,
    has_common_location,
    is_consequence,
    merge_footprint,
)
from streamrcf.grouping.evidence import EvidenceRow, RowType
from streamrcf.grouping.identity import SeriesIdentity, identify_series
from streamrcf.grouping.ranking import rank_signals
from streamrcf.grouping.signals import MAX_SAMPLE_WEIGHT, get_fresh_duration, is_grave, update_signal
from streamrcf.grouping.state import OpenPage
from streamrcf.page_records import MAX_SUSPECT_COUNT, PageTrigger
from streamrcf.records import MEDIUM_SEVERITY, compute_record_id
from streamrcf.time_units import DAY_MS, HOUR_MS, MINUTE_MS

# An outage spreads within this long, or this many intervals, of the last cluster that joined its page.
SPREAD_MS = 15 * MINUTE_MS
SPREAD_INTERVALS = 3
# A weaker consequence can take this long to become evident.
CONSEQUENCE_MS = HOUR_MS
# After its start, a page takes no cluster whose score is this many times that of its strongest: that is a new outage.
NEW_OUTAGE_FACTOR = 1.5
# A member of a page has become worse if it deviates this many times as far as before.
WORSE_FACTOR = 2.0
# While this many pages are spreading, or the second number are open, further clusters join the newest.
MAX_SPREADING_COUNT = 4
MAX_OPEN_COUNT = 100
# More signals than suspects are kept, since the rank of an entity depends on all of its signals.
_MAX_SIGNAL_COUNT = 10 * MAX_SUSPECT_COUNT
# An incident with no row for this many intervals and this long has stopped, or its resolution is lost. The series of a
# pod ends when the pod is replaced, which is the usual cure. A silence has no rows, and ends after a few hours.
_EXPIRY_INTERVALS = 10
EXPIRY_MS = 2 * HOUR_MS
POD_EXPIRY_MS = 15 * MINUTE_MS
SILENCE_EXPIRY_MS = 2 * DAY_MS
# The least severity of a page. Pooled evidence is of the level "medium" and a grave event "high". Otherwise it is that
# of an alert at the default threshold, which `notify` delivers.
_MIN_SEVERITIES: dict[PageTrigger, float] = {"rare": MEDIUM_SEVERITY, "grave": 0.9, "rule": 1 / 3, "small_fleet": 0.0}


class OpenPages:
    """Updates `pages` in place."""

    def __init__(self, pages: list[OpenPage], census: Census, group_by: tuple[str, ...]) -> None:
        self._group_by = group_by
        self._pages = pages
        self._census = census
        self._page_by_key = {key: page for page in pages for key in page.deadlines_by_key}

    def apply_row(self, key: int, row: EvidenceRow, identity: SeriesIdentity, elapsed_ms: int) -> bool:
        """Apply `row` and return True, if a page holds the open incident `key`."""
        page = self._page_by_key.get(key)
        if page is None:
            return False
        if row.row_type == RowType.RESOLVED:
            del page.deadlines_by_key[key]
            del self._page_by_key[key]
            return True
        if row.row_type == RowType.DEVIATION:
            # Normal noise has such rows too, so they do not show that the incident is still open.
            return True
        page.deadlines_by_key[key] = max(
            page.deadlines_by_key[key], _compute_deadline(identity, False, row.interval_ms, elapsed_ms)
        )
        if signal := page.signals.get(key):
            # An alert's severity also grows with time. Pooled evidence interrupts again only for a larger deviation.
            is_worse = abs(row.value - row.expected) > WORSE_FACTOR * abs(signal.value - signal.expected)
            if is_worse and row.incident and not _is_newly_opened(page, elapsed_ms):
                page.missing_weight -= MAX_SAMPLE_WEIGHT
            update_signal(signal, row if is_worse or page.trigger != "rare" else row._replace(severity=0.0), elapsed_ms)
        if row.row_type == RowType.FIRING:
            if page.trigger != "rare":
                page.severity = max(page.severity, row.severity)
            page.has_changed = True
        elif page.trigger != "grave" and is_grave(row, identity):
            page.trigger = "grave"
            page.severity = max(page.severity, _MIN_SEVERITIES["grave"])
            page.has_changed = True
        return True

    def find_related_page(self, cluster: Cluster, can_page: bool, elapsed_ms: int) -> OpenPage | None:
        """Return the page of the outage that `cluster` is a part of. `can_page` says whether it would open its own.

        A cluster that would not is related by a symptom only at the start of a page, or noise would keep a page open.
        """
        footprint = cluster.footprint
        similar_pages = []
        for page in self._pages:
            is_newly_opened = _is_newly_opened(page, elapsed_ms)
            if not is_newly_opened and cluster.score > NEW_OUTAGE_FACTOR * page.peak_score and page.trigger == "rare":
                continue
            if _is_spreading(page, elapsed_ms) and has_common_location(footprint, page.footprint, self._census):
                return page
            if (can_page or is_newly_opened) and not footprint.symptoms.keys().isdisjoint(page.footprint.symptoms):
                similar_pages.append(page)
        spreading_pages = [page for page in similar_pages if _is_spreading(page, elapsed_ms)]
        component_count = footprint.component_count + sum(page.footprint.component_count for page in spreading_pages)
        if spreading_pages and component_count >= MIN_COMMON_CAUSE_COUNT:
            return spreading_pages[0]
        for page in similar_pages:
            is_recent = elapsed_ms - page.spread_elapsed_ms <= CONSEQUENCE_MS and cluster.trigger is None
            if (is_recent or _is_spreading(page, elapsed_ms)) and is_consequence(footprint, page.footprint):
                return page
        return None

    def find_storm_page(self, elapsed_ms: int) -> OpenPage | None:
        """Return the page that takes all further clusters, if so many have opened that another would help nobody."""
        spreading_pages = [page for page in self._pages if _is_spreading(page, elapsed_ms)]
        if spreading_pages and spreading_pages[-1].is_storm:
            return spreading_pages[-1]
        if len(spreading_pages) < MAX_SPREADING_COUNT and len(self._pages) < MAX_OPEN_COUNT:
            return None
        page = (spreading_pages or self._pages)[-1]
        page.is_storm = True
        return page

    def open_page(self, cluster: Cluster, threshold: float, elapsed_ms: int) -> OpenPage:
        """Return a new, empty page for `cluster`. Its id depends on the first suspect and its start alone."""
        (suspect,) = rank_signals(cluster.signals, 1).values()
        page_id = compute_record_id(suspect.series, suspect.started_ms, suspect.is_silence, "page")
        page = OpenPage(
            page_id, cluster.trigger or "rare", cluster.footprint, suspect.started_ms, elapsed_ms, elapsed_ms
        )
        page.missing_weight = threshold
        self._pages.append(page)
        return page

    def add_cluster(self, page: OpenPage, cluster: Cluster, can_page: bool, elapsed_ms: int) -> None:
        """Add `cluster` to `page`. Only if it `can_page` by itself does it prolong the spread."""
        entity_count = len(page.footprint.entities)
        merge_footprint(page.footprint, cluster.footprint)
        page.has_changed |= len(page.footprint.entities) > entity_count
        if not _is_newly_opened(page, elapsed_ms):
            page.missing_weight -= cluster.score
        if can_page:
            page.spread_elapsed_ms = elapsed_ms
            page.score += cluster.score
            page.peak_score = max(page.peak_score, cluster.score)
        if cluster.trigger == "grave":
            page.trigger = "grave"
        page.severity = max(page.severity, _MIN_SEVERITIES[page.trigger])
        for key, signal in cluster.signals.items():
            page.interval_ms = max(page.interval_ms, signal.interval_ms)
            if signal.incident:
                if page.trigger != "rare":
                    page.severity = max(page.severity, signal.severity)
                page.incident_count += 1
                page.has_changed = True
                identity = identify_series(signal.series, self._group_by)
                page.deadlines_by_key[key] = _compute_deadline(
                    identity, signal.is_silence, signal.interval_ms, elapsed_ms
                )
                self._page_by_key[key] = page
            else:
                page.deviation_elapsed_ms = elapsed_ms
            if signal.incident or key not in page.signals:
                page.signals[key] = signal

    def remove_expired_incidents(self, page: OpenPage, elapsed_ms: int) -> None:
        for key in [key for key, deadline_ms in page.deadlines_by_key.items() if deadline_ms < elapsed_ms]:
            del page.deadlines_by_key[key]
            del self._page_by_key[key]

    def remove_page(self, page: OpenPage) -> None:
        """Remove `page`, which has no open incident."""
        self._pages[:] = [open_page for open_page in self._pages if open_page is not page]


def update_ranking(page: OpenPage, elapsed_ms: int) -> None:
    """Drop the least suspect signals of `page` beyond its capacity, and raise its severity to that of its origin.

    Among many members one or another is always getting worse, so those of other entities do not raise the level.
    After the start of a page, a rise also takes as much new evidence as a page does.
    """
    if page.has_changed or len(page.signals) > _MAX_SIGNAL_COUNT:
        page.signals = rank_signals(page.signals, _MAX_SIGNAL_COUNT)
        origin = next(iter(page.signals.values())).entity
        severities = (signal.severity for signal in page.signals.values() if signal.entity == origin)
        if _is_newly_opened(page, elapsed_ms) or page.missing_weight < 0:
            page.severity = max(page.severity, *severities)


def has_ended(page: OpenPage, elapsed_ms: int) -> bool:
    """Return True if all incidents of `page` have resolved and its other signals have stopped."""
    if page.deadlines_by_key:
        return False
    if page.deviation_elapsed_ms is None:
        return True
    return elapsed_ms - page.deviation_elapsed_ms > get_fresh_duration(page.interval_ms)


def _is_newly_opened(page: OpenPage, elapsed_ms: int) -> bool:
    return elapsed_ms - page.opened_elapsed_ms <= _get_spread_duration(page)


def _is_spreading(page: OpenPage, elapsed_ms: int) -> bool:
    return elapsed_ms - page.spread_elapsed_ms <= _get_spread_duration(page)


def _get_spread_duration(page: OpenPage) -> int:
    return max(SPREAD_MS, SPREAD_INTERVALS * page.interval_ms)


def _compute_deadline(identity: SeriesIdentity, is_silence: bool, interval_ms: int, elapsed_ms: int) -> int:
    """Return the elapsed time at which an incident expires whose last row is at `elapsed_ms`."""
    min_timeout_ms = SILENCE_EXPIRY_MS if is_silence else POD_EXPIRY_MS if identity.instance else EXPIRY_MS
    return elapsed_ms + max(min_timeout_ms, _EXPIRY_INTERVALS * interval_ms)
