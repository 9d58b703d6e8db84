// The rows of the lists of pages, incidents and series. Names and summaries only ever become text nodes.
"use strict";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
// The size of `.row.series svg` in app.css.
const SPARKLINE_WIDTH_PX = 72;
const SPARKLINE_HEIGHT_PX = 24;

/** Returns the view in the URL fragment: search, list, span, page, series, incident, column, from and to. */
const readView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const formatQuery = (parameters) => `${new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""))}`;

/** Returns a link to `selection` that keeps the search, the list and the span. */
function buildLink(selection) {
  const { search, list, span } = readView();
  return `#${formatQuery({ search, list, span, ...selection })}`;
}

/** Returns the level of a page or an incident, and whether and how it has resolved. */
function buildStatusBadges({ end, level, reason }) {
  const isOpen = end === null;
  return [createBadge(isOpen ? `open · ${level}` : level, level), !isOpen && createBadge(formatIdentifier(reason ?? "resolved"))];
}

/** Returns [text, color] for each reason why a series cannot alert. */
function listInactiveReasons({ warmUpProgress, silenceMs, mutedUntil }) {
  return [
    silenceMs > 0 && [`silent for ${formatDuration(silenceMs)}`, "medium"],
    Number.isFinite(warmUpProgress) && [`warming up · ${Math.floor(100 * warmUpProgress)}%`],
    Number.isFinite(mutedUntil) && [`muted until ${formatDayAndTime(mutedUntil)}`],
  ].filter(Boolean);
}

/**
 * Returns the metric and the labels of each of `names`. A row has room for only some labels, so those that the fewest
 * of the names with that metric share come first, and those that not all of them share are `isDistinctive`.
 */
function orderLabelsByRarity(names) {
  const parsedNames = [...new Set(names)].map((name) => ({ name, ...splitSeriesName(name) }));
  const counts = new Map();
  for (const { metric, labels } of parsedNames) {
    for (const label of ["", ...labels]) counts.set(`${metric}{${label}`, (counts.get(`${metric}{${label}`) ?? 0) + 1);
  }
  return new Map(parsedNames.map(({ name, metric, labels }) => {
    const getCount = (label) => counts.get(`${metric}{${label}`);
    const orderedLabels = labels.sort((first, second) => getCount(first) - getCount(second));
    return [name, { metric, labels: orderedLabels.map((text) => ({ text, isDistinctive: getCount(text) < getCount("") })) }];
  }));
}

function buildTitleNodes({ metric, labels }) {
  const labelNodes = labels.flatMap(({ text, isDistinctive }) => [isDistinctive ? createElement("b", {}, text) : text, " "]);
  return [createElement("span", { className: "name title" }, metric), createElement("span", { className: "name labels" }, ...labelNodes)];
}

function createSparkline(values) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const path = document.createElementNS(SVG_NAMESPACE, "path");
  const min = Math.min(...values.filter(Number.isFinite));
  const max = Math.max(...values.filter(Number.isFinite));
  const commands = values.map((value, index) => {
    if (value === null) return "";
    const left = SPARKLINE_WIDTH_PX * (index / (values.length - 1) || 0);
    // A margin of one pixel keeps the stroke inside the element.
    const top = SPARKLINE_HEIGHT_PX - 1 - (SPARKLINE_HEIGHT_PX - 2) * ((value - min) / (max - min) || 0);
    return `${Number.isFinite(values[index - 1]) ? "L" : "M"}${left} ${top}h0`;
  });
  path.setAttribute("d", commands.join(""));
  svg.append(path);
  return svg;
}

const createStatusLine = (item) => createElement("span", { className: "status" }, ...buildStatusBadges(item), formatPeriod(item));

function fillPageRow(row, page) {
  row.replaceChildren(createStatusLine(page), createElement("span", { className: "name title clamped" }, page.summary));
}

function fillIncidentRow(row, incident) {
  const titleNodes = incident.title ? buildTitleNodes(incident.title) : [];
  row.replaceChildren(createStatusLine(incident), ...titleNodes, createElement("span", { className: "name description clamped" }, incident.summary));
}

function fillSeriesRow(row, series) {
  const { level, sparkline } = series;
  const reasons = listInactiveReasons(series);
  row.className = `row series ${level ?? (reasons.length ? "inactive" : "")}`;
  row.replaceChildren(
    createElement("i", { role: "img", ariaLabel: level ? `open incident, ${level}` : reasons.length ? "cannot alert" : "normal" }),
    ...buildTitleNodes(series.title),
    createSparkline(sparkline),
    createElement("span", { className: "number muted" }, formatNumber(sparkline.at(-1))),
    createElement("span", { className: "status" }, ...reasons.map(([text, color]) => createBadge(text, color))),
  );
}

// For each list: what a row selects, the series that titles it, and how it is drawn.
const LIST_TYPES = {
  pages: { getSelection: ({ id }) => ({ page: id }), fillRow: fillPageRow },
  incidents: { getSelection: ({ id, series }) => ({ series, incident: id }), getName: ({ series }) => series, fillRow: fillIncidentRow },
  series: { getSelection: ({ name }) => ({ series: name }), getName: ({ name }) => name, fillRow: fillSeriesRow },
};

/** Shows a row for each of `items`, and marks that of `currentSelection`. The list is one stop of the Tab key. */
function showRows(parent, { getSelection, getName, fillRow }, items, currentSelection) {
  const titleByName = orderLabelsByRarity(getName ? items.map(getName) : []);
  const rowByKey = new Map([...parent.children].map((row) => [row.key, row]));
  const rows = items.map((item) => {
    const selection = getSelection(item);
    const key = JSON.stringify(selection);
    const row = rowByKey.get(key) ?? createElement("a", { key, className: "row", title: getName?.(item) ?? "" });
    row.href = buildLink(selection);
    row.ariaCurrent = String(Object.entries(selection).every(([name, value]) => currentSelection[name] === value));
    updateElement(row, { ...item, title: titleByName.get(getName?.(item)) }, fillRow);
    return row;
  });
  const focusedRow = rows.find((row) => row === document.activeElement);
  arrangeChildren(parent, rows);
  // A row that has moved has lost the focus.
  focusedRow?.focus({ preventScroll: true });
  const tabStop = focusedRow ?? rows.find((row) => row.ariaCurrent === "true") ?? rows[0];
  for (const row of rows) row.tabIndex = row === tabStop ? 0 : -1;
}

/** Moves the focus between the rows of a list with the arrow keys, Home and End. */
function handleListKey(event) {
  const { target: row, currentTarget: list } = event;
  const nextRow = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling, Home: list.firstChild, End: list.lastChild }[event.key];
  if (!nextRow) return;
  event.preventDefault();
  row.tabIndex = -1;
  nextRow.tabIndex = 0;
  nextRow.focus();
}
