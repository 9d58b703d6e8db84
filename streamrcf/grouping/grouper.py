"""The grouper: evidence of all series in, page records out."""

from streamrcf.config.pages import PagesSettings
from streamrcf.detect.rules import RuleSet
from streamrcf.errors import check_format_version
from streamrcf.grouping.buffer import EvidenceBuffer, iter_windows
from streamrcf.grouping.census import Census
from streamrcf.grouping.clock import advance_clock
from streamrcf.grouping.clustering import Cluster, build_clusters
from streamrcf.grouping.decisions import DecisionOutcome, IncidentDecision, record_decision
from streamrcf.grouping.evidence import Evidence, EvidenceRow, IncidentDetails, RowType
from streamrcf.grouping.identity import SeriesIdentity, identify_series
from streamrcf.grouping.open_pages import OpenPages, has_ended, update_ranking
from streamrcf.grouping.page_output import PageWriter, get_due_status
from streamrcf.grouping.pool import SignalPool
from streamrcf.grouping.signals import is_grave
from streamrcf.grouping.state import GROUPING_STATE_VERSION, GroupingState, OpenPage, Signal
from streamrcf.grouping.threshold import PagingThreshold
from streamrcf.page_records import PageRecord
from streamrcf.records import HIGH_SEVERITY
from streamrcf.time_units import HOUR_MS

# In a fleet of up to this many series every alert is rare, so every incident pages.
MAX_SMALL_FLEET_SIZE = 12


class Grouper:
    """Updates `state` in place. Its output is a function of its calls, whenever `state` was stored and restored.

    If no evidence arrives after its window has been released, the output is a function of the set of rows alone.
    """

    def __init__(self, settings: PagesSettings, rule_set: RuleSet, state: GroupingState | None = None) -> None:
        self._state = state = state or GroupingState()
        check_format_version("the grouping state", state.version, GROUPING_STATE_VERSION)
        self._rule_set = rule_set
        self._group_by = settings.group_by
        self._buffer = EvidenceBuffer(state.pending)
        self._census = Census(state.sites)
        self._pool = SignalPool(state, self._census, settings.group_by)
        self._threshold = PagingThreshold(settings.per_day, state.peaks_by_hour)
        self._open_pages = OpenPages(state.open_pages, self._census, settings.group_by)
        self._writer = PageWriter(rule_set, settings.group_by)

    def add_evidence(self, evidence: Evidence, arrival_time_ms: int) -> list[PageRecord]:
        """Buffer `evidence`, which arrived at the running time `arrival_time_ms`. Only an overflow has records."""
        return self.group_evidence(self._buffer.add_evidence(evidence, arrival_time_ms))

    def advance_time(self, complete_time_ms: int, now_ms: int) -> list[PageRecord]:
        """Group the buffered evidence that is due at the running time `now_ms`.

        Every partition has delivered the evidence of all input that existed at the running time `complete_time_ms`.
        """
        return self.group_evidence(self._buffer.release_due_evidence(complete_time_ms, now_ms))

    def flush(self) -> list[PageRecord]:
        """Group all buffered evidence. Pages whose incidents are open stay open."""
        return self.group_evidence(self._buffer.release_all_evidence())

    def group_evidence(self, evidence: Evidence | None) -> list[PageRecord]:
        """Group `evidence` at once. It must hold all rows of its windows."""
        return [record for rows in iter_windows(evidence) for record in self._process_window(rows)] if evidence else []

    def _process_window(self, rows: list[EvidenceRow]) -> list[PageRecord]:
        clock = self._state.clock
        time_ms = rows[-1].time_ms
        previous_hour = clock.elapsed_ms // HOUR_MS
        advance_clock(clock, time_ms, max(row.interval_ms for row in rows))
        elapsed_ms = clock.elapsed_ms
        self._pool.remove_expired_signals(elapsed_ms)
        if self._apply_rows(rows, elapsed_ms):
            self._page_clusters(elapsed_ms)
            self._pool.remove_excess_signals(elapsed_ms)
        if elapsed_ms // HOUR_MS != previous_hour:
            self._census.remove_expired_sites(elapsed_ms)
            self._pool.remove_decayed_activity(elapsed_ms)
            self._threshold.remove_expired_peaks(elapsed_ms)
        return self._write_due_records(time_ms, elapsed_ms)

    def _apply_rows(self, rows: list[EvidenceRow], elapsed_ms: int) -> bool:
        """Apply the `rows` of a window to the census, the pages and the pool. Return True if the pool has changed."""
        signal_rows = []
        has_new_silence = False
        for row in rows:
            identity = identify_series(row.series, self._group_by)
            if row.row_type == RowType.CENSUS:
                self._census.count_series(identity, row, elapsed_ms)
            elif row.incident and row.incident.kind == "silence":
                self._census.count_silence(identity, row.row_type == RowType.FIRING, elapsed_ms)
                has_new_silence |= row.row_type == RowType.FIRING
                signal_rows.append((~identity.key, row, identity))
            else:
                signal_rows.append((identity.key, row, identity))
        # The census is complete first, so that its summary is computed once for the window.
        has_pool_changed = False
        for key, row, identity in signal_rows:
            if row.row_type == RowType.RESOLVED and (signal := self._state.pool.get(key)) and signal.trigger:
                # The incident has fired in this same window, and must page before it resolves.
                self._page_clusters(elapsed_ms)
            if not self._open_pages.apply_row(key, row, identity, elapsed_ms):
                has_pool_changed |= self._add_to_pool(key, row, identity, elapsed_ms)
        if has_new_silence:
            self._pool.mark_silent_scopes(elapsed_ms)
        return has_pool_changed

    def _add_to_pool(self, key: int, row: EvidenceRow, identity: SeriesIdentity, elapsed_ms: int) -> bool:
        """Apply `row` to the pool as the rules say, and return True if its signal is there afterwards."""
        if row.row_type == RowType.ANOMALY and self._should_reopen(key, row, identity):
            details = IncidentDetails("", "spike" if row.value > row.expected else "dip", row.time_ms, "", None)
            row = row._replace(row_type=RowType.FIRING, incident=details)
        if row.row_type != RowType.FIRING or row.incident is None:
            return self._pool.apply_row(key, row, identity, elapsed_ms) is not None
        paging_rule = self._rule_set.resolve_settings(row.series).settings.page
        if paging_rule == "never":
            decision = IncidentDecision(row.series, row.incident.incident_id, row.incident.started_ms, "never")
            record_decision(self._state.decisions, decision)
            return False
        signal = self._pool.apply_row(key, row, identity, elapsed_ms)
        assert signal
        if signal.is_silence and row.severity >= HIGH_SEVERITY:
            # A whole input topic is silent.
            signal.entity = row.series
            signal.trigger = "grave"
        elif paging_rule == "always":
            signal.trigger = signal.trigger or "rule"
        elif not signal.is_silence and self._census.series_count <= MAX_SMALL_FLEET_SIZE:
            signal.trigger = signal.trigger or "small_fleet"
        return True

    def _should_reopen(self, key: int, row: EvidenceRow, identity: SeriesIdentity) -> bool:
        """Return True if `row` must page whatever its weight, and its incident has left the pool and the pages.

        The incident was then held back before it became grave, or has outlasted a mute.
        """
        if (signal := self._state.pool.get(key)) and signal.incident:
            return False
        paging_rule = self._rule_set.resolve_settings(row.series).settings.page
        if paging_rule != "auto":
            return paging_rule == "always"
        return self._census.series_count <= MAX_SMALL_FLEET_SIZE or is_grave(row, identity)

    def _page_clusters(self, elapsed_ms: int) -> None:
        """Add each cluster of the pool to the page of its outage, open a page for it, or leave it in the pool."""
        threshold = self._threshold.compute_threshold(self._census.series_count, elapsed_ms)
        signals = self._state.pool
        # No pooled score exceeds the sum of the weights, so most windows need no clustering.
        min_score = min(threshold, self._threshold.get_current_peak(elapsed_ms))
        has_incident = any(signal.incident for signal in signals.values())
        if not has_incident and sum(signal.weight for signal in signals.values()) < min_score:
            return
        for cluster in build_clusters(signals, self._census, self._group_by, elapsed_ms):
            can_page = cluster.trigger is not None or cluster.score > threshold
            page = self._select_page(cluster, can_page, threshold, elapsed_ms)
            for signal in cluster.signals.values():
                self._record_decision(signal, page, cluster.score, threshold)
            if page is None:
                self._threshold.record_score(cluster.score, elapsed_ms)
                continue
            self._open_pages.add_cluster(page, cluster, can_page, elapsed_ms)
            self._pool.remove_signals(cluster.signals, elapsed_ms)
            # A page takes its signals at the threshold. Their later growth counts too, or it could only rise slowly.
            if page.opened_elapsed_ms // HOUR_MS == elapsed_ms // HOUR_MS:
                self._threshold.record_score(page.score, elapsed_ms)

    def _select_page(self, cluster: Cluster, can_page: bool, threshold: float, elapsed_ms: int) -> OpenPage | None:
        """Return the page of the outage of `cluster`, or if there is none and it `can_page`, a new one."""
        if not can_page and not any(signal.incident for signal in cluster.signals.values()):
            return None
        page = self._open_pages.find_related_page(cluster, can_page, elapsed_ms)
        if page or not can_page:
            return page
        page = self._open_pages.find_storm_page(elapsed_ms)
        return page or self._open_pages.open_page(cluster, threshold, elapsed_ms)

    def _record_decision(self, signal: Signal, page: OpenPage | None, score: float, threshold: float) -> None:
        if (incident := signal.incident) and incident.incident_id:
            outcome: DecisionOutcome = "paged" if page else "held_back"
            page_id = page.page_id if page else None
            decision = IncidentDecision(
                signal.series, incident.incident_id, incident.started_ms, outcome, page_id, score, threshold
            )
            record_decision(self._state.decisions, decision)

    def _write_due_records(self, time_ms: int, elapsed_ms: int) -> list[PageRecord]:
        records = []
        for page in list(self._state.open_pages):
            update_ranking(page, elapsed_ms)
            self._open_pages.remove_expired_incidents(page, elapsed_ms)
            status = get_due_status(page, elapsed_ms)
            is_over = has_ended(page, elapsed_ms)
            if status and (not is_over or not page.record_count):
                records.append(self._writer.write_record(page, status, time_ms, elapsed_ms))
            if is_over:
                records.append(self._writer.write_record(page, "resolved", time_ms, elapsed_ms))
                self._open_pages.remove_page(page)
        return records
