"""Scores the points that the sequencer releases, expires the series that it removes, and rejects what it refuses."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from streamrcf.derive.derived_batch import DerivedBatch
from streamrcf.derive.explanation import explain_alert
from streamrcf.derive.plan import DerivePlan
from streamrcf.processing.manifest import Manifest
from streamrcf.processing.outputs import ProcessorOutput
from streamrcf.processing.publisher import Publisher
from streamrcf.processing.rejection_limiter import RejectionLimiter
from streamrcf.processing.rejections import EncodedRejection, OmittedRejections, build_point_fields, encode_rejection
from streamrcf.processing.sequencer import SequencerResult
from streamrcf.processing.series_cache import SeriesCache
from streamrcf.processing.sourced_points import SourcedPoints
from streamrcf.rejection_causes import RejectionCause


class PointScorer:
    """Collects points over many records, so that a series is loaded once for all of them.

    `max_series` is the setting that a rejection names. Each method does its work as its iterator is consumed.
    """

    def __init__(
        self, plan: DerivePlan, manifest: Manifest, series_cache: SeriesCache, publisher: Publisher, max_series: int
    ) -> None:
        self._plan = plan
        self._manifest = manifest
        self._series_cache = series_cache
        self._publisher = publisher
        self._max_series = max_series
        self._rejection_limiter = RejectionLimiter(manifest)
        # Released points that have not been scored yet, each with its index among all points from the sequencer.
        self._pending_batches: list[SourcedPoints] = []
        self._pending_stream_indices: list[NDArray[np.intp]] = []
        self._next_stream_index = 0
        # The members' values for the derived points among them.
        self._derived_batches: list[DerivedBatch] = []
        self._generated_count = 0

    def apply_result(self, result: SequencerResult, wall_time_ms: int) -> Iterator[ProcessorOutput]:
        """Apply `result`, which a record with `wall_time_ms` has caused. Its points may remain pending."""
        yield from result.routed_rejections
        for batch in result.unregistered_batches:
            yield from self._reject_unregistered_points(batch)
        if result.refused_member_points:
            yield from self._reject_member_points(result.refused_member_points)
        if result.silence_alerts:
            # The order of a series' alerts must not depend on where a batch ends.
            yield from self._score_points(result.expired_series_ids)
            yield from self._publisher.publish_alerts(result.silence_alerts)
        if derived_batch := result.derived_batch:
            self._derived_batches.append(derived_batch)
            self._generated_count += len(derived_batch.points)
            if derived_batch.late_count:
                yield OmittedRejections(RejectionCause.LATE, derived_batch.late_count)
        for batch in result.released_batches:
            self._pending_batches.append(batch)
            self._pending_stream_indices.append(self._allocate_stream_indices(len(batch)))
        if result.expired_series_ids:
            yield from self._score_points(result.expired_series_ids)
            yield from self._expire_series(result.expired_series_ids, wall_time_ms)

    def score_pending_points(self) -> Iterator[ProcessorOutput]:
        return self._score_points({})

    def pop_generated_count(self) -> int:
        """Return the derived points, scores of filled gaps and expiries since the last call."""
        generated_count = self._generated_count
        self._generated_count = 0
        return generated_count

    def remove_finished_allowances(self) -> None:
        self._rejection_limiter.remove_finished_allowances()

    def _score_points(self, expired_series_ids: Mapping[str, int]) -> Iterator[ProcessorOutput]:
        if self._pending_batches:
            batch = SourcedPoints.concatenate(self._pending_batches)
            stream_indices = np.concatenate(self._pending_stream_indices)
            self._pending_batches = []
            self._pending_stream_indices = []
            score_count = 0
            for slice_rows, result in self._series_cache.score_points(batch.points, expired_series_ids):
                alerts = [explain_alert(self._plan, alert, self._derived_batches) for alert in result.alerts]
                yield from self._publisher.publish_alerts(alerts)
                for slice_row, cause, detail in result.rejected:
                    row = int(slice_rows[slice_row])
                    stream_index = int(stream_indices[row])
                    if rejection := self._rejection_limiter.reject_point(batch, row, stream_index, cause, detail):
                        yield rejection
                score_count += len(result.scores)
                yield from self._publisher.publish_scores(result.scores)
            self._generated_count += max(score_count - len(batch), 0)
        self._derived_batches = []
        yield from self._rejection_limiter.flush_rejections()

    def _expire_series(self, expired_series_ids: Mapping[str, int], wall_time_ms: int) -> Iterator[ProcessorOutput]:
        alerts = []
        for name, series_id in expired_series_ids.items():
            alerts += self._series_cache.expire_series(name, series_id, wall_time_ms)
            self._publisher.remove_series(name)
        self._generated_count += len(expired_series_ids)
        yield from self._publisher.publish_alerts(alerts)

    def _allocate_stream_indices(self, point_count: int) -> NDArray[np.intp]:
        self._next_stream_index += point_count
        return np.arange(self._next_stream_index - point_count, self._next_stream_index)

    def _reject_unregistered_points(self, batch: SourcedPoints) -> Iterator[EncodedRejection]:
        cause = RejectionCause.TOO_MANY_SERIES
        detail = f"the series is new, worker.max_series ({self._max_series}) is reached, and no series is long idle"
        for row, stream_index in enumerate(self._allocate_stream_indices(len(batch)).tolist()):
            if rejection := self._rejection_limiter.reject_point(batch, row, stream_index, cause, detail):
                yield rejection

    def _reject_member_points(self, batch: SourcedPoints) -> Iterator[EncodedRejection | OmittedRejections]:
        """Yield one rejection for `batch`, the points of one repartition record whose members do not fit."""
        cause = RejectionCause.TOO_MANY_SERIES
        detail = (
            f"the series would be a new member, and rollup.max_members ({self._plan.settings.max_members})"
            f" is reached; {len(batch)} such points that arrived together are left out of derived series"
        )
        source = self._manifest.sources[batch.source_indices[0]]
        fields = build_point_fields(batch.points, 0)
        yield encode_rejection(source, int(batch.sequence_numbers[0]), cause, detail, fields, "member rejected")
        if len(batch) > 1:
            yield OmittedRejections(cause, len(batch) - 1)
