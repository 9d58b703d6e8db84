// One series on a uPlot canvas, with its title and the figures of one point. Times are milliseconds, shown in UTC.
"use strict";

// Lengths in CSS pixels.
const CHART_PIXELS = {
  minValueAxisWidth: 54, axisCharacterWidth: 7, timeAxisHeight: 24, valueTickSpacing: 26, timeTickSpacing: 72,
  padding: 8, labelBarHeight: 4, alertRadius: 4.5, isolatedPointSize: 3, minDrag: 6, snapDistance: 8,
};
// A longer window has years in its tick labels.
const MAX_WINDOW_WITHOUT_YEAR = 300 * MS_PER_DAY;
// A line with more points is drawn thinner.
const DENSE_POINT_COUNT = 600;
// Values are clamped to this magnitude, so that their differences are finite.
const MAX_MAGNITUDE = 1e306;
// An alert score can be a million times the threshold of 1, which must stay visible.
const MAX_DRAWN_SCORE = 5;
// The bar of a score component is full at this multiple of the threshold. base.css marks the threshold on it.
const FULL_BAR_SCORE = 3;
const MAX_LISTED_COMPONENTS = 3;
const POINT_COLUMNS = ["value", "expected", "lower", "upper"];
const DARK_SCHEME_QUERY = matchMedia("(prefers-color-scheme: dark)");

const clampNumber = (number, min, max) => Math.max(min, Math.min(max, number));
const getThemeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Returns the index of the first of the ascending `times` that is at least `targetTime`. */
function findTimeIndex(times, targetTime) {
  let low = 0;
  let high = times.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] < targetTime) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Returns the points of `data` in the window and one beyond each end, with an empty point at each of its gaps. */
function selectVisiblePoints(data, { from, to }) {
  const points = { time: [], value: [], expected: [], lower: [], upper: [] };
  const gapEndIndices = new Set((data.gapStarts ?? []).map((gapStart) => findTimeIndex(data.time, gapStart + 1)));
  const firstIndex = Math.max(0, findTimeIndex(data.time, from) - 1);
  const lastIndex = Math.min(data.time.length - 1, findTimeIndex(data.time, to));
  for (let index = firstIndex; index <= lastIndex; index++) {
    if (index > firstIndex && gapEndIndices.has(index)) {
      points.time.push((data.time[index - 1] + data.time[index]) / 2);
      for (const column of POINT_COLUMNS) points[column].push(null);
    }
    points.time.push(data.time[index]);
    for (const column of POINT_COLUMNS) points[column].push(data[column]?.[index] ?? null);
  }
  return points;
}

/** Returns [min, max] with all values, and with the normal range up to half their extent beyond them. */
function computeValueRange({ value, lower, upper }) {
  const computeExtent = (numbers) => numbers.reduce(
    ([min, max], number) => (number === null ? [min, max] : [Math.min(min, number), Math.max(max, number)]),
    [Infinity, -Infinity],
  );
  const [min, max] = computeExtent(value);
  if (min > max) return [0, 1];
  const [bandMin, bandMax] = computeExtent([min, max, ...lower, ...upper]);
  // A constant series gets a tenth of its value. The other terms keep the ticks distinct in floating point.
  const extent = Math.max(max - min || Math.abs(max) / 10 || 1, Math.abs(max) * 1e-12, 1e-300);
  const padding = extent / 16;
  return [Math.max(bandMin, min - extent / 2) - padding, Math.min(bandMax, max + extent / 2) + padding];
}

function formatTimeTick(time, interval, windowLength) {
  const [isoDate, timeOfDay] = formatTime(time).split(" ");
  if (time % MS_PER_DAY === 0) return windowLength > MAX_WINDOW_WITHOUT_YEAR ? isoDate : DAY_FORMAT.format(time);
  if (interval < MS_PER_SECOND) return new Date(time).toISOString().slice(-"ss.mmmZ".length, -1);
  return interval < MS_PER_MINUTE ? timeOfDay : timeOfDay.replace(/:\d\d$/, "");
}

function createComponentRow([name, score]) {
  const bar = createElement("span", { className: score >= 1 ? "bar alerting" : "bar" });
  bar.style.setProperty("--fill", `${100 * Math.min(1, score / FULL_BAR_SCORE)}%`);
  return createElement("li", { title: "A score component; 1 alerts at the default sensitivity" },
    createElement("span", {}, formatIdentifier(name)), bar, createElement("span", { className: "number" }, formatNumber(+score.toPrecision(2))));
}

class SeriesChart {
  // A report can have thousands of charts, so only those near the viewport have a canvas.
  static #visibilityObserver = new IntersectionObserver(
    (entries) => entries.forEach(({ target, isIntersecting }) => target.setVisible(isIntersecting)),
    { rootMargin: "600px" },
  );

  #caption = createElement("figcaption");
  #plotContainer = createElement("div", {
    className: "plot", tabIndex: 0, role: "application",
    ariaLabel: "Chart. The arrow keys select a point, or pan with Shift. Plus and minus zoom, and 0 resets.",
  });
  #readout = createElement("div", { className: "readout" });
  element = createElement("figure", { className: "chart" }, this.#caption, this.#plotContainer, this.#readout);
  #cursorLine = createElement("div", { className: "cursor" });
  #resizeObserver = new ResizeObserver(() => this.#plot?.setSize(this.#measurePlot()));
  #redrawPlot = () => this.#plot?.redraw(false, true);
  #group;
  #plot = null;
  #data;
  #points;
  #drawnPoints;
  #valueRange;

  /** `group` is the ChartGroup that has the time window and the cursor. Call `setData` next. */
  constructor(group) {
    this.#group = group;
    this.#plotContainer.setVisible = (isVisible) => (isVisible ? this.#createPlot() : this.#destroyPlot());
    this.#plotContainer.onkeydown = (event) => this.#handleKey(event);
    this.#plotContainer.onfocus = () => (this.#readout.ariaLive = "polite");
    this.#plotContainer.onblur = () => (this.#readout.ariaLive = "off");
    SeriesChart.#visibilityObserver.observe(this.#plotContainer);
  }

  /**
   * Replaces the data and redraws.
   *
   * `time` (ascending) and `value` are arrays of one length, as are the optional `expected`, `lower` and `upper`; null is
   * unknown. `gapStarts` are the times of the points that a gap follows. `alerts` are [{time, value, level, components}],
   * and `explanations` [{time, components}]. `incidents` and `labels` are [{start, end}]; a null end is open.
   * `caption` is {name, column, href, summary, badges: [[text, color]]}. The figures are those of the point at
   * `focusTime` while the group has no cursor. With `isScore`, the values are alert scores.
   */
  setData(data) {
    this.#data = data;
    this.#points = selectVisiblePoints(data, this.#group.window);
    const limit = data.isScore ? MAX_DRAWN_SCORE : MAX_MAGNITUDE;
    const clampColumn = (column) => [column, this.#points[column].map((number) => number && clampNumber(number, -limit, limit))];
    this.#drawnPoints = Object.fromEntries(POINT_COLUMNS.map(clampColumn));
    this.#valueRange = computeValueRange(this.#drawnPoints);
    updateElement(this.#caption, data.caption, SeriesChart.#fillCaption);
    this.#updatePlot();
    this.showCursor();
  }

  /** Shows the figures of the point at the group's cursor, else at `focusTime`, else of the last visible point. */
  showCursor() {
    const { from, to } = this.#group.window;
    const targetTime = this.#getCursorTime();
    const index = this.#findPointIndex(targetTime);
    const point = Object.fromEntries(Object.entries(this.#points).map(([column, numbers]) => [column, numbers[index] ?? null]));
    point.time ??= targetTime;
    const explainedPoints = [...(this.#data.alerts ?? []), ...(this.#data.explanations ?? [])];
    point.components = explainedPoints.find(({ time, components }) => time === point.time && components)?.components ?? {};
    updateElement(this.#readout, point, () => this.#fillReadout(point));
    this.#cursorLine.hidden = point.time < from || point.time > to;
    this.#cursorLine.style.left = `${(100 * (point.time - from)) / (to - from)}%`;
  }

  destroy() {
    SeriesChart.#visibilityObserver.unobserve(this.#plotContainer);
    this.#plotContainer.setVisible = () => {};
    this.#destroyPlot();
  }

  static #fillCaption(element, { name, column, href, summary, badges = [] }) {
    const nameNodes = [...(name ? buildNameNodes(name) : []), name && column && " · ", column].filter(Boolean);
    element.hidden = !nameNodes.length;
    element.replaceChildren(
      createElement(href ? "a" : "strong", { className: "name", ...(href && { href }) }, ...nameNodes),
      ...badges.map(([text, color]) => createBadge(text, color)),
      summary ? createElement("span", { className: "name muted" }, summary) : "",
    );
  }

  #fillReadout({ time, value, expected, lower, upper, components }) {
    const [min, max] = this.#valueRange;
    const formatValue = (number) => formatNumber(number, this.#data.isScore ? 0 : (max - min) / 100);
    const largestComponents = Object.entries(components).sort(([, first], [, second]) => second - first).slice(0, MAX_LISTED_COMPONENTS);
    this.#readout.replaceChildren(
      createElement("div", {},
        createElement("time", { className: "muted" }, formatDayAndTime(time)),
        createElement("strong", {}, value === null ? "No point" : formatValue(value)),
        expected !== null && createElement("span", { className: "muted" }, `expected ${formatValue(expected)}`),
        lower !== null && createElement("span", { className: "muted" }, `normal ${formatValue(lower)} to ${formatValue(upper)}`)),
      createElement("ul", { className: "components", ariaLabel: "Score components" }, ...largestComponents.map(createComponentRow)),
    );
  }

  #getCursorTime() {
    const { from, to } = this.#group.window;
    const lastPointTime = this.#points.time.findLast((time, index) => time <= to && this.#points.value[index] !== null);
    return [this.#group.cursorTime, this.#data.focusTime, lastPointTime].find((time) => (time ?? NaN) >= from && time <= to) ?? to;
  }

  /** Returns the index of the point nearest to `targetTime`, or -1 if no line is drawn near that time. */
  #findPointIndex(targetTime) {
    const { time, value } = this.#points;
    const nextIndex = findTimeIndex(time, targetTime);
    const getDistance = (index) => Math.abs(time[index] - targetTime);
    const neighbors = [nextIndex, nextIndex - 1].filter((index) => Number.isFinite(value[index]));
    const [nearestIndex = -1] = neighbors.sort((first, second) => getDistance(first) - getDistance(second));
    return neighbors.length === 2 || getDistance(nearestIndex) <= this.#getSnapDuration() ? nearestIndex : -1;
  }

  #getSnapDuration() {
    const { from, to } = this.#group.window;
    return (CHART_PIXELS.snapDistance * (to - from)) / (this.#plotContainer.clientWidth || innerWidth);
  }

  #handleKey(event) {
    const { from, to } = this.#group.window;
    const times = this.#points.time.filter((time, index) => time >= from && time <= to && this.#points.value[index] !== null);
    const moveCursor = (time) => time !== undefined && this.#group.setCursorTime(time);
    const cursorTime = this.#points.time[this.#findPointIndex(this.#getCursorTime())] ?? this.#getCursorTime();
    const action = {
      ArrowLeft: () => (event.shiftKey ? this.#group.pan(-1) : moveCursor(times.findLast((time) => time < cursorTime))),
      ArrowRight: () => (event.shiftKey ? this.#group.pan(1) : moveCursor(times.find((time) => time > cursorTime))),
      Home: () => moveCursor(times[0]),
      End: () => moveCursor(times.at(-1)),
      "+": () => this.#group.zoomIn(),
      "=": () => this.#group.zoomIn(),
      "-": () => this.#group.zoomOut(),
      0: () => this.#group.resetZoom(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  #handlePointer({ clientX }) {
    const pointerTime = this.#plot.posToVal(clientX - this.#plot.over.getBoundingClientRect().left, "x");
    const nearAlert = this.#data.alerts?.find(({ time }) => Math.abs(time - pointerTime) < this.#getSnapDuration());
    this.#group.setCursorTime(nearAlert?.time ?? pointerTime);
  }

  #handleSelection(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 0) this.#group.zoomTo({ from: plot.posToVal(left, "x"), to: plot.posToVal(left + width, "x") });
  }

  #measurePlot() {
    return { width: this.#plotContainer.clientWidth, height: this.#plotContainer.clientHeight };
  }

  #createPlot() {
    if (this.#plot) return;
    this.#plot = new uPlot(this.#buildPlotOptions(), [[], [], [], []], this.#plotContainer);
    const { over } = this.#plot;
    over.append(this.#cursorLine);
    over.onpointerdown = over.onpointermove = (event) => this.#handlePointer(event);
    // A finger leaves the chart when it lifts, and its point must stay selected.
    over.onpointerleave = ({ pointerType }) => pointerType === "mouse" && this.#group.setCursorTime(null);
    over.ondblclick = () => this.#group.resetZoom();
    this.#resizeObserver.observe(this.#plotContainer);
    DARK_SCHEME_QUERY.addEventListener("change", this.#redrawPlot);
    this.#updatePlot();
  }

  #destroyPlot() {
    this.#resizeObserver.disconnect();
    DARK_SCHEME_QUERY.removeEventListener("change", this.#redrawPlot);
    this.#plot?.destroy();
    this.#plot = null;
  }

  #updatePlot() {
    const plot = this.#plot;
    const { value, lower, upper } = this.#drawnPoints;
    plot?.batch(() => {
      plot.series[1].width = value.length > DENSE_POINT_COUNT ? 1 : 1.5;
      plot.setData([this.#points.time, value, upper, lower], false);
      plot.setScale("x", { min: this.#group.window.from, max: this.#group.window.to });
      plot.setScale("y", { min: this.#valueRange[0], max: this.#valueRange[1] });
    });
  }

  #buildPlotOptions() {
    const pixels = CHART_PIXELS;
    const getWindow = () => this.#group.window;
    const getAccentColor = () => getThemeColor("accent");
    const axis = { stroke: () => getThemeColor("muted"), font: `11px ${getComputedStyle(document.body).fontFamily}`, ticks: { show: false } };
    const bandEdge = { width: 0, stroke: "transparent", points: { show: false } };
    // A point between two gaps has no line.
    const findIsolatedPoints = ({ data: [, values] }) =>
      values.flatMap((value, index) => (value !== null && (values[index - 1] ?? values[index + 1] ?? null) === null ? [index] : []));
    return {
      ...this.#measurePlot(),
      ms: 1,
      tzDate: (time) => uPlot.tzDate(new Date(time), "Etc/UTC"),
      padding: [pixels.padding, 2 * pixels.padding, 0, 0],
      legend: { show: false },
      cursor: { x: false, y: false, points: { show: false }, drag: { setScale: false, dist: pixels.minDrag } },
      scales: { x: { range: () => [getWindow().from, getWindow().to] }, y: { range: () => this.#valueRange } },
      series: [
        {},
        { stroke: getAccentColor, points: { show: false, filter: findIsolatedPoints, size: pixels.isolatedPointSize, fill: getAccentColor } },
        bandEdge,
        { ...bandEdge },
      ],
      bands: [{ series: [2, 3], fill: () => getThemeColor("band") }],
      axes: [
        {
          ...axis, grid: { show: false }, size: pixels.timeAxisHeight, space: pixels.timeTickSpacing,
          values: (plot, ticks, axisIndex, space, interval) => ticks.map((tick) => formatTimeTick(tick, interval, getWindow().to - getWindow().from)),
        },
        {
          ...axis, grid: { stroke: () => getThemeColor("border"), width: 1 }, space: pixels.valueTickSpacing,
          size: (plot, labels) => Math.max(pixels.minValueAxisWidth, ...(labels ?? []).map(({ length }) => (length + 1) * pixels.axisCharacterWidth)),
          // Adding 0 turns -0 into 0.
          values: (plot, ticks, axisIndex, space, step) => ticks.map((tick) => formatNumber(tick + 0, step)),
        },
      ],
      hooks: {
        drawAxes: [(plot) => this.#drawPeriods(plot)],
        draw: [(plot) => this.#drawAlerts(plot)],
        setSelect: [(plot) => this.#handleSelection(plot)],
      },
    };
  }

  #drawPeriods(plot) {
    const { ctx: context, bbox: { top, height } } = plot;
    const { from, to } = this.#group.window;
    const fillPeriods = (periods = [], colorName, periodTop, periodHeight) => {
      context.fillStyle = getThemeColor(colorName);
      for (const { start, end } of periods.filter(({ start, end }) => start <= to && (end ?? to) >= from)) {
        const [left, right] = [start, end ?? to].map((time) => plot.valToPos(clampNumber(time, from, to), "x", true));
        // One more pixel on each side makes a period of one point visible.
        context.fillRect(left - 1, periodTop, right - left + 2, periodHeight);
      }
    };
    context.save();
    fillPeriods(this.#data.incidents, "incident", top, height);
    fillPeriods(this.#data.labels, "good", top + height, CHART_PIXELS.labelBarHeight * devicePixelRatio);
    context.restore();
  }

  #drawAlerts(plot) {
    const { ctx: context } = plot;
    const { from, to } = this.#group.window;
    context.save();
    for (const { time, value, level } of this.#data.alerts?.filter(({ time }) => time >= from && time <= to) ?? []) {
      const drawnValue = value ?? this.#drawnPoints.value[this.#points.time.indexOf(time)] ?? Infinity;
      const [left, top] = [plot.valToPos(time, "x", true), plot.valToPos(clampNumber(drawnValue, ...this.#valueRange), "y", true)];
      Object.assign(context, { fillStyle: getThemeColor(level), strokeStyle: getThemeColor("card"), lineWidth: 1.5 * devicePixelRatio });
      context.beginPath();
      context.arc(left, top, CHART_PIXELS.alertRadius * devicePixelRatio, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    }
    context.restore();
  }
}
