"""The model of a whole series, apart from its forest: how one point passes through its columns and is judged."""

from typing import Annotated, NamedTuple

import numpy as np

from streamrcf.detect.model import alert_score
from streamrcf.detect.model.clock import Clock, get_point_duration
from streamrcf.detect.model.column import Column, learn_value, observe_value, skip_value, start_excursion
from streamrcf.detect.model.constants import WARM_UP_POINTS
from streamrcf.detect.model.fixed_shingle import DistanceMoments, FixedScale, compute_fixed_novelty
from streamrcf.detect.model.report import compute_severity, write_forecast
from streamrcf.detect.model.seasons import Workspace
from streamrcf.detect.model.shingles import FeaturePeaks
from streamrcf.detect.structs import COMPONENT_COUNT, JUMP, NOVELTY, Sample
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import (
    FieldShape,
    Float32Array,
    Float64Array,
    Int64,
    KernelRecord,
    RecordArray,
)

# Keeps the alert score finite as a float32.
_MAX_ALERT_SCORE = 1e6
# The largest float32 below 1.
_BELOW_THRESHOLD = 1 - 2.0**-24


class Summary(KernelRecord):
    """What the model holds for the series as a whole."""

    clock: Clock
    novelty: alert_score.Novelty
    # The column whose excursion decides when the series has recovered.
    fault_column: Int64
    # The columns that had features at the last fit.
    fitted_column_count: Int64
    fixed_moments: DistanceMoments
    # Working memory.
    scores: Annotated[Float64Array, FieldShape(COMPONENT_COUNT)]
    workspace: Workspace
    feature_peaks: FeaturePeaks


class ModelState(NamedTuple):
    """Views of a series' buffer. Entry n of its history is in row `n % len(values)` of `values` and `residuals`."""

    summary: Summary
    columns: RecordArray[Column]
    values: Float64Array
    residuals: Float32Array
    window_size: int
    # Empty unless the `shingle` setting is above 0.
    fixed_scales: RecordArray[FixedScale]


@jit_helper
def observe_values(summary: Summary, columns: RecordArray[Column], values: Float64Array, standard_error: float) -> None:
    """Compare the `values` of the point that `summary.clock` is at with their columns' forecasts."""
    for index in range(len(columns)):
        if np.isnan(values[index]):
            skip_value(columns[index])
        else:
            observe_value(columns[index], summary.workspace, summary.clock, values[index], standard_error)


@jit_helper
def judge_point(summary: Summary, columns: RecordArray[Column], distance: float, fixed_window_size: int) -> float:
    """Set `summary.scores` and the score of each column for the observed point, and return its alert score.

    `distance` is the forest's, or NaN before the first fit. `fixed_window_size` is 0 for the multi-scale shingle.
    """
    scores = summary.scores
    for component in range(COMPONENT_COUNT):
        scores[component] = 0.0
    if not np.isnan(distance):
        _weigh_distance(summary, columns, distance, fixed_window_size)
    count_factor = alert_score.get_column_count_factor(len(columns))
    for index in range(len(columns)):
        column = columns[index]
        column.score = alert_score.weigh_evidence(column)
        for component in range(COMPONENT_COUNT):
            scores[component] = max(scores[component], column.evidence.scores[component] / count_factor)
    fault = columns[summary.fault_column]
    # The forest's distance outlasts a fault, so a normal value after an abnormal one is not anomalous.
    is_recovering = fault.excursion.is_open and fault.excursion.recovery_step > 0 and not fault.point.is_outlier
    if len(columns) > 1:
        is_recovering &= fault.excursion.mean_deviation > fault.evidence.open_deviation and scores[JUMP] < 1
    max_score = 0.0 if summary.clock.point_count <= WARM_UP_POINTS else _MAX_ALERT_SCORE
    score = 0.0
    for component in range(COMPONENT_COUNT):
        is_capped = is_recovering and (len(columns) == 1 or component == NOVELTY)
        scores[component] = np.float32(min(scores[component], max_score, _BELOW_THRESHOLD if is_capped else np.inf))
        score = max(score, scores[component])
    return score


@jit_helper
def learn_values(
    summary: Summary, columns: RecordArray[Column], values: Float64Array, score: float, sample: Sample, top_column: int
) -> int:
    """Learn the judged `values`, whose alert score is `score`. Fill `sample`, and return the column that it describes.

    That is the column at fault while the series recovers, and else `top_column`.
    """
    clock = summary.clock
    fault = columns[summary.fault_column]
    if score >= 1 and not (fault.excursion.is_open and fault.excursion.recovery_step < 0):
        summary.fault_column = _find_highest_score(columns, values)
        fault = columns[summary.fault_column]
    was_open = fault.excursion.is_open
    if score < 1 and was_open and not np.isnan(values[summary.fault_column]):
        top_column = summary.fault_column
    for component in range(COMPONENT_COUNT):
        sample.components[component] = summary.scores[component]
    sample.alert_score = score
    sample.recovery_step = fault.excursion.recovery_step
    sample.duration_ms = get_point_duration(clock)
    sample.is_jump = columns[top_column].point.is_outlier and summary.scores[JUMP] >= 1
    sample.warm_up_progress = min((clock.point_count - 1) / WARM_UP_POINTS, 1.0)
    sample.is_warming_up = clock.point_count <= WARM_UP_POINTS
    for index in range(len(columns)):
        column = columns[index]
        if not np.isnan(values[index]):
            is_anomalous = score >= 1 if index == summary.fault_column else column.score >= 1
            if is_anomalous:
                start_excursion(column, clock)
            if index == top_column:
                write_forecast(sample, column, values[index])
                sample.severity = compute_severity(sample, column, clock)
            learn_value(column, summary.workspace, clock, values[index], is_anomalous)
    sample.is_new_normal = fault.is_new_normal
    if was_open and not fault.excursion.is_open:
        summary.novelty.recent_distance = summary.novelty.typical_distance
    return top_column


@jit_inline
def _weigh_distance(summary: Summary, columns: RecordArray[Column], distance: float, fixed_window_size: int) -> None:
    """Learn the forest's `distance`, and apply it to the scores."""
    if fixed_window_size:
        summary.scores[NOVELTY] = compute_fixed_novelty(summary.fixed_moments, distance, fixed_window_size)
        return
    alert_score.learn_distance(summary.novelty, distance, len(columns))
    if len(columns) == 1:
        alert_score.weigh_single_column(summary.novelty, columns[0], summary.clock.interval_ms)
    else:
        alert_score.combine_columns(summary.novelty, columns, distance, summary.scores)


@jit_inline
def _find_highest_score(columns: RecordArray[Column], values: Float64Array) -> int:
    """Return the column with the highest score of those that have a value."""
    top_column = 0
    for index in range(len(columns)):
        if not np.isnan(values[index]) and (
            np.isnan(values[top_column]) or columns[index].score > columns[top_column].score
        ):
            top_column = index
    return top_column
