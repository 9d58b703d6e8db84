// The backtest report. Cards are added as the user scrolls, and the charts of a page when it is opened.

const report = JSON.parse(getElement("data").textContent);
const CARD_BATCH_SIZE = 25;
const INITIAL_PAGE_COUNT = 8;
const MAX_LISTED_FILES = 2;
// The window of a page or an incident has at least this many points, and this part of its length, on each side.
const ZOOM_MARGIN_POINTS = 60;
const ZOOM_MARGIN_SHARE = 1 / 3;
// Until an incident is chosen, a multivariate series shows the columns that its alerts name most often.
const DEFAULT_COLUMN_COUNT = 3;
const LEVELS_BY_SEVERITY = ["high", "medium", "low"];

const seriesByName = new Map(report.drawnSeries.map((series) => [series.name, series]));

function formatDailyRate(count, days) {
  return days > 0 ? (count / days).toLocaleString("en-US", { maximumSignificantDigits: 3 }) : "–";
}

function formatPercentage(numerator, denominator) {
  return denominator ? `${Math.round((100 * numerator) / denominator)}%` : "–";
}

const formatPrecision = ({ detectedCount, falseAlertCount }) => formatPercentage(detectedCount, detectedCount + falseAlertCount);
const formatRecall = ({ detectedCount }) => formatPercentage(detectedCount, report.labeledIncidentCount);

function createTile(title, figure, caption) {
  return createElement("div", { className: "card" },
    createElement("span", { className: "muted" }, title),
    createElement("strong", {}, figure),
    createElement("span", { className: "muted note" }, caption));
}

function renderSummary() {
  const { fileNames, coveredDays } = report;
  const totals = report.sensitivityTotals.find(({ sensitivity }) => sensitivity === report.sensitivity);
  getElement("subject").textContent =
    fileNames.length > MAX_LISTED_FILES ? formatCount(fileNames.length, "file") : fileNames.join(" and ");
  getElement("period").textContent =
    `${formatTime(report.firstTime)} to ${formatTime(report.lastTime)} UTC · ${formatCount(report.pointCount, "point")}` +
    ` over ${formatDuration(coveredDays * MS_PER_DAY)}`;
  if (report.pageCount !== null) {
    getElement("tiles").append(createTile("Pages", formatInteger(report.pageCount), `${formatDailyRate(report.pageCount, coveredDays)} a day`));
  }
  getElement("tiles").append(
    createTile("Series", formatInteger(report.seriesCount), `${formatInteger(report.alertingSeriesCount)} with an incident`),
    createTile("Incidents", formatInteger(report.incidentCount), formatCount(totals.alertCount, "alert")),
    createTile("Alerts a day", formatDailyRate(totals.alertCount, coveredDays), `at sensitivity ${totals.sensitivity}`),
  );
  if (!report.hasLabels) return;
  const recallCaption = `${formatInteger(totals.detectedCount)} of ${formatInteger(report.labeledIncidentCount)} labelled`;
  getElement("tiles").append(
    createTile("Precision", formatPrecision(totals), formatCount(totals.falseAlertCount, "false alert")),
    createTile("Recall", formatRecall(totals), recallCaption),
  );
}

function renderSensitivityTable() {
  const { sensitivityTotals, hasLabels } = report;
  const columns = [
    { title: "Alerts", formatCell: ({ alertCount }) => formatInteger(alertCount) },
    { title: "A day", formatCell: ({ alertCount }) => formatDailyRate(alertCount, report.coveredDays) },
    report.seriesCount > 1 &&
      { title: "A day, per series", formatCell: ({ alertCount }) => formatDailyRate(alertCount, report.seriesDays) },
    hasLabels && { title: "False alerts", formatCell: ({ falseAlertCount }) => formatInteger(falseAlertCount) },
    hasLabels && { title: "Precision", formatCell: formatPrecision },
    hasLabels && { title: "Recall", formatCell: formatRecall },
  ].filter(Boolean);
  const maxAlertCount = Math.max(1, ...sensitivityTotals.map(({ alertCount }) => alertCount));
  const createRow = (totals) => {
    const isConfigured = totals.sensitivity === report.sensitivity;
    const bar = createElement("div", { style: `width: ${(100 * totals.alertCount) / maxAlertCount}%` });
    return createElement("tr", { className: isConfigured ? "configured" : "" },
      createElement("td", {}, `${totals.sensitivity}`, isConfigured && " · this run"),
      createElement("td", { className: "bar" }, bar),
      ...columns.map(({ formatCell }) => createElement("td", { className: "number" }, formatCell(totals))));
  };
  const headerCells = columns.map(({ title }) => createElement("th", { className: "number" }, title));
  getElement("sensitivities").append(
    createElement("thead", {}, createElement("tr", {}, createElement("th", { colSpan: 2 }, "Sensitivity"), ...headerCells)),
    createElement("tbody", {}, ...sensitivityTotals.map(createRow)),
  );
  getElement("sensitivities-note").textContent =
    "Each row counts the firing alerts of a run with that detector.sensitivity." +
    (hasLabels
      ? ` A labelled incident is detected by an alert inside it or up to ${report.tolerancePointCount} points after.` +
        " Precision is the detected incidents, divided by those plus the alerts outside any incident."
      : " Give --label COLUMN to add precision and recall.");
  getElement("label-key").hidden = !hasLabels;
}

function renderRejectedRows() {
  const rowCount = report.rejectedRows.reduce((sum, { count }) => sum + count, 0);
  getElement("rejected-rows").hidden = !rowCount;
  getElement("rejected-rows").append(
    createElement("summary", {}, `${formatCount(rowCount, "bad row")} left out`),
    ...report.rejectedRows.flatMap(({ fileName, count, examples }) => [
      createElement("h3", { className: "name" }, `${fileName}: ${formatInteger(count)}`),
      createElement("ul", { className: "muted name" }, ...examples.map((text) => createElement("li", {}, text))),
    ]),
  );
}

/** Returns the argument of SeriesChart.setData for `line`, one of `series.charts`. */
function buildChartData(series, line, fields) {
  let timeSum = 0;
  line.time ??= line.timeSteps.map((step) => (timeSum += step));
  // A multivariate series has a line of its alert score, then lines of columns.
  const isScore = line === series.charts[0] && series.charts.length > 1;
  const isColumn = line !== series.charts[0];
  const isNamed = (alert) => !isColumn || !alert.columns || alert.columns.includes(line.title);
  const incidents = series.incidents.filter(({ alerts }) => alerts.some(isNamed));
  const alerts = incidents.flatMap(({ alerts }) => alerts.filter(isNamed)).map((alert) => (line.title ? { ...alert, value: null } : alert));
  const key = JSON.stringify([series.name, line.title, isScore]);
  return { value: [], ...line, key, isScore, alerts, incidents, labels: series.labeledRanges ?? [], caption: { column: line.title }, ...fields };
}

const findColumnLine = (series, column) => series.charts.slice(1).find(({ title }) => title === column);

/** Returns the window of all points of `series`. That of a series that went silent goes on to the end of the backtest. */
function computeSeriesWindow(series) {
  const { time } = buildChartData(series, series.charts[0]);
  const isSilent = series.incidents.some(({ kind, start }) => kind === "silence" && start >= time.at(-1));
  return { from: time[0], to: isSilent ? report.lastTime : time.at(-1) };
}

/** Returns the window that shows the period of a page or an incident of `series`. */
function computePeriodWindow(series, { start, end }) {
  const { from, to } = computeSeriesWindow(series);
  const margin = Math.max(ZOOM_MARGIN_SHARE * ((end ?? to) - start), (ZOOM_MARGIN_POINTS * (to - from)) / series.pointCount);
  return { from: Math.min(start, Math.max(from, start - margin)), to: Math.max(end ?? to, Math.min(to, (end ?? to) + margin)) };
}

const findSuspectIncident = ({ series, incident }) => seriesByName.get(series)?.incidents.find(({ id }) => id === incident);

/** Returns when the last incident of `page` ended, or when it resolved if not all of them are drawn. */
function findPageEnd(page) {
  const ends = page.suspects.map((suspect) => findSuspectIncident(suspect)?.end).filter(Number.isFinite);
  return page.end !== null && ends.length >= Math.max(1, page.incidentCount) ? Math.max(...ends) : page.end;
}

/** Returns the charts of the suspects of `page` on one time axis, and a list of those that the report does not draw. */
function buildSuspectNodes(page) {
  const isDrawn = (suspect) => seriesByName.has(suspect.series);
  const drawnSuspects = page.suspects.filter(isDrawn);
  const group = new ChartGroup();
  const allChartData = drawnSuspects.map((suspect) => {
    const series = seriesByName.get(suspect.series);
    const line = findColumnLine(series, suspect.column) ?? series.charts[0];
    const badges = suspect === page.suspects[0] ? [["likeliest origin", "accent"]] : [];
    const focusTime = findSuspectIncident(suspect)?.alerts.at(-1).time ?? suspect.start;
    return buildChartData(series, line, { focusTime, caption: { name: series.name, column: line.title, summary: suspect.summary, badges } });
  });
  if (drawnSuspects.length) group.showCharts(allChartData, computePeriodWindow(seriesByName.get(drawnSuspects[0].series), page));
  const createEntry = ({ series, summary }) => createElement("p", { className: "name muted" }, `Not drawn: ${series}: ${summary}`);
  return [drawnSuspects.length ? group.element : "", ...page.suspects.filter((suspect) => !isDrawn(suspect)).map(createEntry)];
}

function createPageEntry(listedPage, index) {
  const page = { ...listedPage, end: findPageEnd(listedPage) };
  const entry = createElement("details", { open: index === 0 },
    createElement("summary", {},
      createBadge(page.level, page.level), " ",
      createElement("strong", { className: "name" }, page.summary),
      createElement("small", { className: "muted" }, formatPageDetails(page))));
  entry.addEventListener("toggle", () => entry.append(...buildSuspectNodes(page)), { once: true });
  return entry;
}

function renderPages() {
  const entries = report.pages.map(createPageEntry);
  const omittedCount = report.pageCount - entries.length;
  getElement("pages-card").hidden = report.pageCount === null;
  getElement("pages-note").textContent = entries.length
    ? `What would have interrupted a person, the most severe first.${omittedCount ? ` ${formatInteger(omittedCount)} more are not listed.` : ""}`
    : "Nothing would have interrupted a person.";
  getElement("pages").append(...entries.slice(0, INITIAL_PAGE_COUNT));
  getElement("more-pages").hidden = entries.length <= INITIAL_PAGE_COUNT;
  getElement("more-pages").onclick = ({ target }) => {
    getElement("pages").append(...entries.slice(INITIAL_PAGE_COUNT));
    entries[INITIAL_PAGE_COUNT].firstChild.focus();
    target.hidden = true;
  };
}

const listIncidentColumns = ({ alerts }) => [...new Set(alerts.flatMap(({ columns }) => columns ?? []))];

function createIncidentTable(series, showIncident) {
  const createRow = (incident) => {
    const { start, end, level, kind, reason, alerts } = incident;
    const columns = listIncidentColumns(incident);
    return createElement("tr", { onclick: () => showIncident(incident) },
      createElement("td", {}, createElement("button", { title: "Show in the chart" }, formatTime(start))),
      createElement("td", {}, createBadge(level, level)),
      createElement("td", {}, formatIdentifier(kind)),
      createElement("td", { className: "name" },
        ...alerts.map(({ summary }) => createElement("div", {}, summary)),
        columns.length > 1 && createElement("div", { className: "muted" }, `Columns: ${columns.join(", ")}`)),
      createElement("td", { className: "muted" }, end === null ? "still open" : `${formatIdentifier(reason)} after ${formatDuration(end - start)}`));
  };
  const body = createElement("tbody", {}, ...series.incidents.map(createRow));
  return createElement("div", { className: "scroll" }, createElement("table", {}, body));
}

function createSeriesCard(series) {
  const { incidents, incidentCount, charts: [mainLine, ...columnLines] } = series;
  const maxLevel = LEVELS_BY_SEVERITY.find((level) => incidents.some((incident) => incident.level === level));
  const captions = [
    formatCount(series.pointCount, "point") + (mainLine.isDownsampled ? ", downsampled for drawing" : ""),
    series.labeledRanges &&
      `${formatInteger(series.detectedCount)} of ${formatInteger(series.labeledIncidentCount)} labelled incidents detected`,
  ];
  const group = new ChartGroup();
  const card = createElement("article", { className: "card", chartGroup: group },
    createElement("header", {},
      createElement("h3", { className: "name" }, ...buildNameNodes(series.name)),
      createBadge(maxLevel ? formatCount(incidentCount, "incident") : "no incidents", maxLevel ?? "good"),
      createElement("p", { className: "muted" }, captions.filter(Boolean).join(" · "))),
    group.element);
  const showLines = (lines, focusTime, zoomWindow) =>
    group.showCharts([mainLine, ...lines].map((line) => buildChartData(series, line, { focusTime })), computeSeriesWindow(series), zoomWindow);
  const defaultLines = columnLines.slice(0, DEFAULT_COLUMN_COUNT);
  showLines(defaultLines, incidents.find(({ level }) => level === maxLevel)?.alerts[0].time);
  const showIncident = (incident) => {
    const lines = listIncidentColumns(incident).map((column) => findColumnLine(series, column)).filter(Boolean);
    group.cursorTime = null;
    showLines(lines.length ? lines : defaultLines, incident.alerts[0].time, computePeriodWindow(series, incident));
    group.element.querySelector(".plot").focus({ preventScroll: true });
    group.element.scrollIntoView({ block: "nearest" });
  };
  if (maxLevel) {
    const title = incidents.length < incidentCount ? `The ${incidents.length} most severe incidents` : "Incidents";
    card.append(createElement("details", { open: report.drawnSeries.length === 1 },
      createElement("summary", {}, title), createIncidentTable(series, showIncident)));
  }
  return card;
}

// The series are in order of severity already.
const SERIES_COMPARATORS = {
  severity: () => 0,
  alerts: (first, second) => second.alertCount - first.alertCount,
  name: (first, second) => first.name.localeCompare(second.name, "en", { numeric: true }),
};
let matchingSeries = [];
const listEndObserver = new IntersectionObserver(([entry]) => entry.isIntersecting && appendCards(), { rootMargin: "900px" });

function appendCards() {
  const cardCount = getElement("series").children.length;
  getElement("series").append(...matchingSeries.slice(cardCount, cardCount + CARD_BATCH_SIZE).map(createSeriesCard));
}

function renderSeriesList() {
  const normalizeText = (text) => text.toLowerCase().replaceAll('"', "");
  const words = normalizeText(getElement("search").value).split(/\s+/);
  matchingSeries = report.drawnSeries
    .filter(({ name }) => words.every((word) => normalizeText(name).includes(word)))
    .sort(SERIES_COMPARATORS[getElement("order").value]);
  for (const card of getElement("series").children) card.chartGroup.destroy();
  getElement("series").replaceChildren();
  appendCards();
  const omittedCount = report.seriesCount - report.drawnSeries.length;
  getElement("list-end").textContent =
    (matchingSeries.length ? "" : "No series has such a name. ") +
    (omittedCount
      ? `The figures also count ${formatCount(omittedCount, "series", "series")} with less severe alerts or none, not drawn here.`
      : "");
}

renderSummary();
renderPages();
renderSensitivityTable();
renderRejectedRows();
renderSeriesList();
listEndObserver.observe(getElement("list-end"));
getElement("search").oninput = getElement("order").onchange = renderSeriesList;
getElement("search").hidden = getElement("order").hidden = report.drawnSeries.length < 2;
