// The selected page or series: its heading, its charts and its incidents.
"use strict";

class DetailPanel {
  #chartGroup;
  #chartDataByKey = new Map();

  /** `onZoom` is that of ChartGroup. */
  constructor(onZoom) {
    this.#chartGroup = new ChartGroup({ onZoom, controls: [getElement("column"), getElement("span")] });
    getElement("charts").prepend(this.#chartGroup.element);
  }

  clearCursor() {
    this.#chartGroup.cursorTime = null;
  }

  /** Shows `detail`, the response of api/selection with the `points` of each chart, or nothing if it is null. */
  showDetail(detail, view, zoomWindow) {
    getElement("detail").hidden = !detail;
    getElement("history").hidden = !detail?.incidents?.length;
    if (!detail) return;
    const { page, series, incident, columns = [], incidents = [], window } = detail;
    updateElement(getElement("detail-heading"), { page, series, incident }, DetailPanel.#fillHeading);
    updateElement(getElement("column"), columns, (select) =>
      select.replaceChildren(new Option("Columns: auto", ""), ...columns.map((column) => new Option(column, column))));
    getElement("column").hidden = columns.length < 2;
    const selectedColumn = columns.includes(view.column) ? view.column : "";
    // Setting the value of an open menu would move its highlight.
    if (getElement("column").value !== selectedColumn) getElement("column").value = selectedColumn;
    showRows(getElement("history-rows"), { ...LIST_TYPES.incidents, getName: null }, incidents, { series: series?.name, incident: incident?.id });
    getElement("charts").hidden = !window;
    const allChartData = detail.charts.map((chart, index) => this.#buildChartData(chart, page && index === 0, Boolean(page), zoomWindow));
    this.#chartDataByKey = new Map(allChartData.map((data) => [data.key, data]));
    if (window) this.#chartGroup.showCharts([...this.#chartDataByKey.values()], window, zoomWindow);
    DetailPanel.#showMissingPoints(detail, allChartData, zoomWindow ?? window);
  }

  static #fillHeading(heading, { page, series, incident }) {
    const createStatus = (...nodes) => createElement("p", { className: "status" }, ...nodes);
    const createTitle = (...nodes) => createElement("h2", { className: "name" }, ...nodes);
    if (page) return heading.replaceChildren(createStatus(...buildStatusBadges(page), formatPageDetails(page)), createTitle(page.summary));
    if (!series) return heading.replaceChildren(createTitle("This page is not known"));
    const reasons = listInactiveReasons(series).map(([text, color]) => createBadge(text, color));
    const progress = series.warmUpProgress !== null && createElement("progress", { value: series.warmUpProgress, ariaLabel: "Warm-up" });
    heading.replaceChildren(
      createTitle(...buildNameNodes(series.name)),
      reasons.length ? createStatus(...reasons, progress) : "",
      incident ? createStatus(...buildStatusBadges(incident), formatPeriod(incident)) : "",
      incident ? createElement("p", { className: "name" }, incident.summary) : "",
    );
  }

  static #showMissingPoints({ page, series, charts }, allChartData, window) {
    const hasPoints = allChartData.some(({ time }) => time[0] <= window?.to && time.at(-1) >= window.from);
    getElement("no-charts").hidden = hasPoints;
    if (hasPoints) return;
    let lines = ["The dashboard keeps only the newest scores, and has none for this time."];
    if (!page && !series) lines = ["It has not arrived yet, or is older than the pages that the dashboard keeps."];
    else if (!window) lines = page ? charts.map(({ name, summary }) => `${name}: ${summary}`) : ["No recent scores of this series."];
    getElement("no-charts").replaceChildren(...lines.map((line) => createElement("span", { className: "name" }, line, createElement("br"))));
  }

  #buildChartData({ points, ...chart }, isFirstSuspect, isSuspect, zoomWindow) {
    const { name, column, incident, summary, focusTime } = chart;
    const key = JSON.stringify([name, column]);
    const badges = [isFirstSuspect && ["likeliest origin", "accent"], ...listInactiveReasons(chart)].filter(Boolean);
    const caption = isSuspect ? { name, column, summary, badges, href: buildLink({ series: name, incident }) } : { column };
    const previousData = zoomWindow && this.#chartDataByKey.get(key);
    return { key, caption, focusTime, ...(previousData ? restoreDroppedPoints(previousData, points, zoomWindow) : points) };
  }
}

/** Returns `points`, preceded by those of `previousPoints` in the window that the server has since dropped. */
function restoreDroppedPoints(previousPoints, points, { from }) {
  const firstTime = points.time[0] ?? Infinity;
  if (firstTime <= from) return points;
  const startIndex = Math.max(0, findTimeIndex(previousPoints.time, from) - 1);
  const endIndex = findTimeIndex(previousPoints.time, firstTime);
  const isDropped = (time) => time < firstTime;
  const columns = ["time", ...POINT_COLUMNS].map((column) => [column, [...previousPoints[column].slice(startIndex, endIndex), ...points[column]]]);
  return {
    ...points,
    ...Object.fromEntries(columns),
    gapStarts: [...previousPoints.gapStarts.filter(isDropped), ...points.gapStarts],
    explanations: [...previousPoints.explanations.filter(({ time }) => isDropped(time)), ...points.explanations],
  };
}
