// Charts on one time axis. They share a window {from, to}, a cursor and the buttons that zoom and pan.
"use strict";

const ZOOM_FACTOR = 2;
// A step of panning, as a part of the window.
const PAN_SHARE = 1 / 3;
const MIN_WINDOW_LENGTH_MS = 20;
// A window without length, as of a single point, is widened by this on each side.
const EMPTY_WINDOW_MARGIN_MS = MS_PER_MINUTE;
// The times that a point can have.
const MIN_TIME = Date.parse("0001-01-01T00:00:00Z");
const MAX_TIME = Date.parse("9999-12-31T23:59:59Z");

/** Returns `window` in whole milliseconds, within the valid times and at least MIN_WINDOW_LENGTH_MS long. */
function normalizeWindow({ from, to }) {
  const margin = to > from ? 0 : EMPTY_WINDOW_MARGIN_MS;
  const start = clampNumber(Math.floor(from - margin), MIN_TIME, MAX_TIME - MIN_WINDOW_LENGTH_MS);
  return { from: start, to: clampNumber(Math.ceil(to + margin), start + MIN_WINDOW_LENGTH_MS, MAX_TIME) };
}

class ChartGroup {
  // The time that the user points at, or null.
  cursorTime = null;
  #windowLabel = createElement("span", { className: "window muted" });
  #resetButton = createElement("button", { onclick: () => this.resetZoom() }, "Reset");
  #chartList = createElement("div");
  #chartByKey = new Map();
  #allChartData = [];
  #defaultWindow = null;
  #zoomWindow = null;
  #onZoom;
  element;

  /** `onZoom` is called with the window that the user chose, or with null at a reset. `controls` join the toolbar. */
  constructor({ onZoom = () => {}, controls = [] } = {}) {
    this.#onZoom = onZoom;
    const createButton = (symbol, label, onclick) => createElement("button", { ariaLabel: label, title: label, onclick }, symbol);
    const buttons = createElement("span", { className: "buttons" },
      createButton("‹", "Earlier", () => this.pan(-1)),
      createButton("−", "Zoom out", () => this.zoomOut()),
      createButton("+", "Zoom in", () => this.zoomIn()),
      createButton("›", "Later", () => this.pan(1)),
      this.#resetButton);
    const toolbar = createElement("div", { className: "chart-toolbar" }, this.#windowLabel, ...controls, buttons);
    this.element = createElement("div", { className: "chart-group" }, toolbar, this.#chartList);
  }

  get window() {
    return this.#zoomWindow ?? this.#defaultWindow;
  }

  /** Shows a chart for each of `allChartData`, which are arguments of SeriesChart.setData with a unique `key`. */
  showCharts(allChartData, defaultWindow, zoomWindow = null) {
    this.#allChartData = allChartData;
    this.#defaultWindow = normalizeWindow(defaultWindow);
    this.#zoomWindow = zoomWindow && normalizeWindow(zoomWindow);
    const previousCharts = this.#chartByKey;
    this.#chartByKey = new Map(allChartData.map(({ key }) => [key, previousCharts.get(key) ?? new SeriesChart(this)]));
    for (const [key, chart] of previousCharts) if (!this.#chartByKey.has(key)) chart.destroy();
    arrangeChildren(this.#chartList, [...this.#chartByKey.values()].map(({ element }) => element));
    this.#redraw();
  }

  setCursorTime(time) {
    this.cursorTime = time;
    for (const chart of this.#chartByKey.values()) chart.showCursor();
  }

  zoomTo(window) {
    this.#zoomWindow = window && normalizeWindow(window);
    this.#redraw();
    this.#onZoom(this.#zoomWindow);
  }

  resetZoom() {
    this.zoomTo(null);
  }

  zoomIn() {
    this.#scaleWindow(1 / ZOOM_FACTOR);
  }

  zoomOut() {
    this.#scaleWindow(ZOOM_FACTOR);
  }

  /** Moves the window one step to earlier times if `direction` is -1, and to later ones if it is 1. */
  pan(direction) {
    const { from, to } = this.window;
    const shift = direction * PAN_SHARE * (to - from);
    this.zoomTo({ from: from + shift, to: to + shift });
  }

  destroy() {
    for (const chart of this.#chartByKey.values()) chart.destroy();
  }

  /** Multiplies the window's length by `factor`. The cursor, else the first chart's alert, keeps its position. */
  #scaleWindow(factor) {
    const { from, to } = this.window;
    const candidates = [this.cursorTime, this.#allChartData[0]?.focusTime];
    const anchor = candidates.find((time) => (time ?? NaN) >= from && time <= to) ?? (from + to) / 2;
    this.zoomTo({ from: anchor - (anchor - from) * factor, to: anchor + (to - anchor) * factor });
  }

  #redraw() {
    const { from, to } = this.window;
    this.#windowLabel.textContent = `${formatDayAndTime(from)} to ${formatDayAndTime(to)} UTC`;
    // A disabled button would lose the focus.
    this.#resetButton.ariaDisabled = String(!this.#zoomWindow);
    for (const data of this.#allChartData) this.#chartByKey.get(data.key).setData(data);
  }
}
