// DOM and formatting functions that the report and the dashboard share. Times are milliseconds, shown in UTC.
"use strict";

const MS_PER_SECOND = 1000;
const MS_PER_MINUTE = 60 * MS_PER_SECOND;
const MS_PER_HOUR = 60 * MS_PER_MINUTE;
const MS_PER_DAY = 24 * MS_PER_HOUR;

const getElement = (id) => document.getElementById(id);
const formatInteger = (number) => number.toLocaleString("en-US");
/** Returns a value such as "level_shift" with spaces. */
const formatIdentifier = (identifier) => identifier.replaceAll("_", " ");

/** Returns an element with `properties`. A string among `children` is always text, never markup. */
function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

// Creating a format takes far longer than using one.
const NUMBER_FORMAT_CACHE = {};
const DAY_FORMAT = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
const MIN_SIGNIFICANT_DIGITS = 4;
// A double has 15 exact digits.
const MAX_SIGNIFICANT_DIGITS = 15;

function selectNotation(magnitude) {
  if (magnitude >= 1e15 || (magnitude > 0 && magnitude < 1e-4)) return "scientific";
  return magnitude >= 1e5 ? "compact" : "standard";
}

/** Returns `number` with four significant digits, or with as many as distinguish numbers that differ by `step`. */
function formatNumber(number, step = 0) {
  if (!Number.isFinite(number)) return "–";
  const magnitude = Math.abs(number);
  const requiredDigits = step > 0 && magnitude > 0 ? Math.floor(Math.log10(magnitude)) - Math.floor(Math.log10(step)) + 1 : 0;
  const digits = Math.min(MAX_SIGNIFICANT_DIGITS, Math.max(MIN_SIGNIFICANT_DIGITS, requiredDigits));
  const notation = selectNotation(magnitude);
  NUMBER_FORMAT_CACHE[notation + digits] ??= new Intl.NumberFormat("en-US", { notation, maximumSignificantDigits: digits });
  return NUMBER_FORMAT_CACHE[notation + digits].format(number);
}

/** Returns `time` as "YYYY-MM-DD hh:mm:ss". */
function formatTime(time) {
  return new Date(time).toISOString().replace("T", " ").replace(/\.\d+Z$/, "");
}

const DURATION_UNITS = [
  { label: "days", length: MS_PER_DAY, minDuration: 2 * MS_PER_DAY },
  { label: "h", length: MS_PER_HOUR, minDuration: 2 * MS_PER_HOUR },
  { label: "min", length: MS_PER_MINUTE, minDuration: MS_PER_MINUTE },
  { label: "s", length: MS_PER_SECOND, minDuration: -Infinity },
];

function formatDuration(milliseconds) {
  const { label, length } = DURATION_UNITS.find(({ minDuration }) => milliseconds >= minDuration) ?? DURATION_UNITS.at(-1);
  return `${+(milliseconds / length).toFixed(1)} ${label}`;
}


function formatDayAndTime(time) {
  return `${DAY_FORMAT.format(time)} ${formatTime(time).split(" ")[1]}`;
}

function formatCount(count, noun, plural = `${noun}s`) {
  return `${formatInteger(count)} ${count === 1 ? noun : plural}`;
}

/** Returns when a page or an incident began, and how long it lasted. */
function formatPeriod({ start, end }) {
  return `${formatDayAndTime(start)} · ${end === null ? "ongoing" : `lasted ${formatDuration(end - start)}`}`;
}

const TRIGGER_DESCRIPTIONS = {
  rule: "A rule says that it always pages",
  grave: "Paged as a grave event",
  small_fleet: "Every incident pages in a fleet this small",
  rare: "Paged as rare for this fleet",
};

/** Returns the period of `page`, its size and why it opened. */
function formatPageDetails(page) {
  return [formatPeriod(page), formatCount(page.incidentCount, "incident"), TRIGGER_DESCRIPTIONS[page.trigger]].filter(Boolean).join(" · ");
}

const createBadge = (text, color = "") => createElement("span", { className: `badge ${color}` }, text);

// A label of a series name, as series_names.py writes it.
const LABEL_PATTERN = /(?:"(?:[^"\\]|\\.)*"|[^=,{"]+)="(?:[^"\\]|\\.)*"/g;

/** Returns the metric of the series `name` and its labels as text. A name without a valid label set has no labels. */
function splitSeriesName(name) {
  const metric = name.split("{", 1)[0];
  const labels = name.slice(metric.length).match(LABEL_PATTERN) ?? [];
  return metric && name === `${metric}{${labels.join(",")}}` ? { metric, labels } : { metric: name, labels: [] };
}

/** Returns the nodes of the whole series `name`, with the labels styled apart from the metric. */
function buildNameNodes(name) {
  const { metric, labels } = splitSeriesName(name);
  return labels.length ? [metric, createElement("wbr"), createElement("span", { className: "labels" }, name.slice(metric.length))] : [name];
}

/** Calls `fillElement(element, item)` unless `element` already shows `item`, which keeps the focus and selected text. */
function updateElement(element, item, fillElement) {
  const renderedJson = JSON.stringify(item);
  if (element.renderedJson !== renderedJson) fillElement(Object.assign(element, { renderedJson }), item);
}

/** Makes `children` the children of `parent`. Those that are at their index already stay, and keep the focus. */
function arrangeChildren(parent, children) {
  const keptChildren = new Set(children);
  for (const child of [...parent.children]) if (!keptChildren.has(child)) child.remove();
  children.forEach((child, index) => parent.children[index] !== child && parent.insertBefore(child, parent.children[index] ?? null));
}
