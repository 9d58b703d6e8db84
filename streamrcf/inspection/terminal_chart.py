"""A chart of a series and its normal range, drawn with text."""

from collections.abc import Sequence
from itertools import groupby

from streamrcf.inspection.published_records import PublishedScore

CHART_LEGEND = "░ normal range   • value   x anomalous   ◆ this point"
# With the axis labels and the text around it, the chart fits a terminal of 80 by 24 characters.
_ROW_COUNT = 9
_COLUMN_COUNT = 64
_AXIS_LABEL_WIDTH = 10
_TIME_FORMAT = "%m-%d %H:%M"


def draw_chart(scores: Sequence[PublishedScore], selected: PublishedScore) -> list[str]:
    """Return the lines of a chart of `scores`, which are in time order and include `selected`.

    A column that covers several scores shows `selected` if it is among them, and otherwise the most severe one.
    """
    column_count = min(len(scores), _COLUMN_COUNT)
    columns = [
        max((score for _, score in group), key=lambda score: (score is selected, score.severity))
        for _, group in groupby(enumerate(scores), lambda entry: entry[0] * column_count // len(scores))
    ]
    minimum = min(min(score.value, score.lower) for score in columns)
    maximum = max(max(score.value, score.upper) for score in columns)

    def get_row(value: float) -> int:
        # Halving keeps the difference of two large values finite.
        value_range = maximum / 2 - minimum / 2
        return round((maximum / 2 - value / 2) / value_range * (_ROW_COUNT - 1)) if value_range else 0

    cells = [[" "] * column_count for _ in range(_ROW_COUNT)]
    for column, score in enumerate(columns):
        if not score.warming_up:
            for row in range(get_row(score.upper), get_row(score.lower) + 1):
                cells[row][column] = "░"
        cells[get_row(score.value)][column] = "◆" if score is selected else "x" if score.anomalous else "•"
    axis_labels = {0: f"{maximum:.4g}", _ROW_COUNT - 1: f"{minimum:.4g}"}
    lines = [f"{axis_labels.get(row, ''):>{_AXIS_LABEL_WIDTH}} │{''.join(cells[row])}" for row in range(_ROW_COUNT)]
    start_text = scores[0].timestamp.strftime(_TIME_FORMAT)
    end_text = scores[-1].timestamp.strftime(_TIME_FORMAT)
    time_axis = f"{start_text} {end_text:>{max(column_count - len(start_text) - 1, 0)}} UTC"
    return [*(line.rstrip() for line in lines), f"{'':{_AXIS_LABEL_WIDTH}}  {time_axis}"]
