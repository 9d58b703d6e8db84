"""Reads what the charts of the dashboard and the report have drawn. `chart` is a locator of one `.chart`."""

from tests.support.waiting import wait_until

# The line is the only opaque blue on the canvas.
_HAS_LINE_SCRIPT = """(chart, [startShare, endShare]) => {
    const canvas = chart.querySelector("canvas");
    const plotArea = chart.querySelector(".u-over");
    if (!plotArea?.offsetWidth) return false;
    const left = plotArea.offsetLeft + startShare * plotArea.offsetWidth;
    const width = (endShare - startShare) * plotArea.offsetWidth;
    const { data } = canvas.getContext("2d").getImageData(left, 0, width, canvas.height);
    return data.some((alpha, index) => index % 4 === 3 && alpha > 128 && data[index - 1] - data[index - 3] > 100);
}"""


def has_line_between(chart, start_share, end_share):
    """Return True if the line is drawn anywhere between two fractions of the chart's width."""
    return chart.evaluate(_HAS_LINE_SCRIPT, [start_share, end_share])


def wait_for_line(chart):
    chart.scroll_into_view_if_needed()
    wait_until(lambda: has_line_between(chart, 0, 1), description="the chart's line")


def read_window(container):
    """Return the start and the end of the time axis in `container`, as in "Mar 2 10:00:00"."""
    return container.locator(".window").inner_text().removesuffix(" UTC").split(" to ")
