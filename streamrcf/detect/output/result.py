"""The result of one call to the detector."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.output.scores import Scores
from streamrcf.detect.structs import NO_ROW
from streamrcf.points import Points
from streamrcf.records import AlertRecord, format_timestamp
from streamrcf.rejection_causes import RejectionCause

if TYPE_CHECKING:
    import pandas

_DETAIL_BY_CAUSE = {
    RejectionCause.VALUE_NOT_FINITE: "the value is NaN or infinite",
    RejectionCause.TIME_OUT_OF_RANGE: "the time, in Unix seconds, is outside the years 1 to 9999",
    RejectionCause.TOO_MANY_COLUMNS: "the series would have more columns than its settings allow",
}
# A stream that is read correctly still has such points now and then, even a few in a row.
_TRANSIENT_CAUSES = frozenset({RejectionCause.LATE, RejectionCause.VALUE_NOT_FINITE, RejectionCause.MISSING_VALUE})
_MAX_TRANSIENT_REJECTIONS = 9
# The number of frames from `check_rejections` up to the code that called the detector.
_CALLER_STACK_LEVEL = 4


class RejectedPoint(NamedTuple):
    """A point that was not scored. `row` is its position in the input of the call."""

    row: int
    cause: RejectionCause
    detail: str


@dataclass(slots=True)
class DetectionResult:
    """The scores, alerts and rejections of one call, each in the order in which the points were processed."""

    scores: Scores
    alerts: list[AlertRecord]
    rejected: list[RejectedPoint]
    # The alerts at each of the detector's `extra_sensitivities`.
    extra_alerts: list[list[AlertRecord]]
    # The positions in the input of the points that this result covers.
    rows: range
    # The index of a pandas input.
    pandas_index: object = field(default=None, repr=False)

    def relate_to_input(
        self, input_rows: NDArray[np.int64] | None, input_rejections: list[RejectedPoint], pandas_index: object
    ) -> None:
        """Number the rows as the caller did; the arguments are the fields of a `ConvertedInput`."""
        self.pandas_index = pandas_index
        if input_rows is not None:
            score_rows = self.scores.row
            score_rows[:] = np.where(score_rows == NO_ROW, NO_ROW, input_rows[score_rows])
            self.rejected = [rejection._replace(row=int(input_rows[rejection.row])) for rejection in self.rejected]
        if input_rejections:
            # The engine saw only the NaN or the invalid time that stands for an unreadable row.
            rejection_by_row = {rejection.row: rejection for rejection in input_rejections}
            self.rejected = [rejection_by_row.get(rejection.row, rejection) for rejection in self.rejected]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a data frame with one row for each input point, in the input's order and with its index.

        A rejected point has its cause in the column `rejected`, NaN in the numbers and False in the flags.
        """
        import pandas

        score_rows = self.scores.row
        if np.count_nonzero(score_rows != NO_ROW) + len(self.rejected) != len(self.rows):
            raise ValueError(
                "with `aggregate`, a score belongs to an interval and not to an input row; "
                "use result.scores.to_pandas()"
            )
        frame = self.scores.to_pandas().set_axis(score_rows)
        flags = frame[["anomalous", "warming_up"]].reindex(self.rows, fill_value=False)
        frame = frame.reindex(self.rows).assign(**flags)
        frame["rejected"] = pandas.Series({row: str(cause) for row, cause, _ in self.rejected}, dtype=object)
        return frame if self.pandas_index is None else frame.set_axis(self.pandas_index)


def build_rejections(points: Points, causes_by_row: list[tuple[int, RejectionCause]]) -> list[RejectedPoint]:
    """Return a rejection, with its detail, for each row of `points` that the engine rejected."""
    return [
        RejectedPoint(
            row,
            cause,
            f"the series has already been scored past {format_timestamp(points.time_ms[row])}"
            if cause is RejectionCause.LATE
            else _DETAIL_BY_CAUSE[cause],
        )
        for row, cause in causes_by_row
    ]


def check_rejections(result: DetectionResult) -> None:
    """Keep rejected input from looking like input with no anomalies.

    Raises ValueError if all of several points were rejected, unless they are a few with transient causes. Otherwise
    warns if more than half of the points were rejected.
    """
    point_count = len(result.rows)
    rejected_count = len(result.rejected)
    if 2 * rejected_count <= point_count:
        return
    count_by_cause = Counter(rejection.cause for rejection in result.rejected)
    example = next(rejection for rejection in result.rejected if rejection.cause == count_by_cause.most_common(1)[0][0])
    causes = ", ".join(f"{count:,} {cause}" for cause, count in count_by_cause.most_common())
    message = f"all {point_count:,} points were rejected ({causes}); row {example.row}: {example.detail}"
    is_transient = point_count <= _MAX_TRANSIENT_REJECTIONS and not _TRANSIENT_CAUSES.isdisjoint(count_by_cause)
    if rejected_count == point_count > 1 and not is_transient:
        raise ValueError(message)
    # The text has no counts or values, so that Python's default filter shows it once and not for every call.
    cause_names = ", ".join(sorted(count_by_cause))
    warning = f"most points of this call were rejected ({cause_names}); see result.rejected"
    warnings.warn(warning, RuntimeWarning, stacklevel=_CALLER_STACK_LEVEL)
