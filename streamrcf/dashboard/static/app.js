// Polls the server for the visible data. The whole view is in the URL fragment, so it can be reloaded and linked.
"use strict";

// The rows of a list at first, and the server's limit.
const INITIAL_ROW_COUNT = 50;
const MAX_ROW_COUNT = 1000;
const REFRESH_INTERVAL_MS = 1000;
// A hidden tab only keeps its title up to date.
const HIDDEN_REFRESH_INTERVAL_MS = 10_000;
// A server that is suspended keeps its connections open, so only a timeout detects it.
const REQUEST_TIMEOUT_MS = 5000;
const LIST_NAMES = Object.keys(LIST_TYPES);
const EMPTY_LIST_MESSAGES = { pages: "No pages. Nothing has needed a person.", incidents: "No incidents.", series: "No scores have arrived yet." };

const detailPanel = new DetailPanel((window) => changeView({ ...shownSelection, from: window?.from, to: window?.to }));
let rowCount = INITIAL_ROW_COUNT;
// The page, or the series and incident, that the detail panel shows.
let shownSelection = {};
let shouldFocusDetail = false;
let appId = "streamrcf";
let lastResponseTime = Date.now();
let refreshController = new AbortController();
let refreshTimer = 0;

function changeView(changes) {
  history.replaceState(null, "", `#${formatQuery({ ...readView(), ...changes })}`);
  refreshViews();
}

async function fetchJson(path, parameters, signal) {
  const response = await fetch(`api/${path}?${formatQuery(parameters)}`, { signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

function parseZoomWindow({ from, to }) {
  return Number(from) < Number(to) ? normalizeWindow({ from: Number(from), to: Number(to) }) : null;
}

/** Fetches the overview and the selection of `view`. Without one, the first row of the list is selected. */
async function fetchViews(view, signal) {
  const limits = LIST_NAMES.map((name) => [name, document.hidden ? 0 : name === view.list || !view.list ? rowCount : 0]);
  const overview = await fetchJson("overview", { search: view.search, ...Object.fromEntries(limits) }, signal);
  if (document.hidden) return { overview };
  const listName = view.list ?? LIST_NAMES.find((name) => overview.found[name]) ?? LIST_NAMES[0];
  const [firstRow] = overview[listName];
  const { page, series, incident, column, span } = view;
  const selection = page || series ? { page, series, incident } : firstRow && LIST_TYPES[listName].getSelection(firstRow);
  if (!selection) return { overview, listName, selection: {}, detail: null };
  const detail = await fetchJson("selection", { ...selection, column, span }, signal);
  const window = parseZoomWindow(view) ?? detail.window;
  await Promise.all(detail.charts.map(async (chart) => {
    chart.points = await fetchJson("series", { name: chart.name, column: chart.column, ...window }, signal);
  }));
  return { overview, listName, selection, detail };
}

/** Returns the view of the URL without the values that no control offers, and sets the controls to it. */
function restoreControls() {
  const view = readView();
  if (!LIST_NAMES.includes(view.list)) delete view.list;
  if (![...getElement("span").options].some(({ value }) => value === view.span)) delete view.span;
  for (const id of ["search", "span"]) if (getElement(id).value !== (view[id] ?? "")) getElement(id).value = view[id] ?? "";
  return view;
}

async function refreshViews() {
  clearTimeout(refreshTimer);
  refreshController.abort();
  refreshController = new AbortController();
  const { signal } = refreshController;
  const view = restoreControls();
  const views = await fetchViews(view, signal).catch(() => null);
  if (signal.aborted) return;
  refreshTimer = setTimeout(refreshViews, document.hidden ? HIDDEN_REFRESH_INTERVAL_MS : REFRESH_INTERVAL_MS);
  showStatus(views?.overview);
  if (!views?.listName) return;
  const { overview, listName, selection, detail } = views;
  if (formatQuery(selection) !== formatQuery(shownSelection)) detailPanel.clearCursor();
  shownSelection = selection;
  showTotals(overview);
  updateElement(getElement("mutes"), overview.mutes, fillMutes);
  showList(overview, listName, view.search);
  detailPanel.showDetail(detail, view, parseZoomWindow(view));
  if (shouldFocusDetail) focusDetail();
}

/** Returns the badge for `overview`, which is undefined if the server did not answer, and a warning unless it is live. */
function describeStatus(overview) {
  if (!overview) {
    return { text: "No connection", warning: `The dashboard's server does not answer. This is the state of ${formatDayAndTime(lastResponseTime)} UTC.` };
  }
  if (overview.state === "offline") return { text: "Kafka is unavailable", warning: "Kafka is unavailable, so new scores, incidents and pages are not shown." };
  if (overview.state === "waiting") return { text: "Waiting for a worker", color: "low" };
  if (overview.workerCount === 0) return { text: "No worker", warning: "No worker is running, so nothing is being detected." };
  if (overview.stalenessMs) {
    return { text: "No new scores", warning: `No score has arrived for ${formatDuration(overview.stalenessMs)}: the worker or its input has stopped.` };
  }
  return overview.state === "loading" ? { text: "Reading history", color: "low" } : { text: "Live", color: "good" };
}

function showStatus(overview) {
  const { text, color = "high", warning = "" } = describeStatus(overview);
  if (overview) {
    lastResponseTime = Date.now();
    appId = overview.app;
  }
  updateElement(getElement("state"), text, (badge) => Object.assign(badge, { className: `badge ${color}`, textContent: text }));
  updateElement(getElement("warning"), warning, (banner) => Object.assign(banner, { hidden: !warning, textContent: `Not live. ${warning}` }));
  if (warning) document.title = `⚠ ${text} · ${appId}`;
  else document.title = overview.totals.pages ? `(${formatInteger(overview.totals.pages)}) ${appId}` : appId;
}

function showTotals({ totals }) {
  getElement("app").textContent = appId === "streamrcf" ? "" : appId;
  for (const name of LIST_NAMES) getElement(`total-${name}`).textContent = formatInteger(totals[name]);
  getElement("total-pages").classList.toggle("firing", totals.pages > 0);
  getElement("total-warming-up").textContent = formatInteger(totals.warmingUp);
  getElement("total-rate").textContent = totals.rate === null ? "–" : formatInteger(Number(totals.rate.toPrecision(2)));
}

function fillMutes(section, mutes) {
  const createEntry = ({ glob, end }) => createElement("span", { className: "name" },
    createElement("code", {}, glob), createElement("span", { className: "muted" }, ` until ${formatDayAndTime(end)} UTC`));
  const unknownNote = createElement("span", { className: "muted" }, "Unknown: Kafka is unavailable, or the dashboard's user lacks an ACL.");
  section.hidden = mutes?.length === 0;
  section.replaceChildren(createElement("strong", {}, "Muted"), ...(mutes?.map(createEntry) ?? [unknownNote]));
}

function showList(overview, listName, search) {
  for (const name of LIST_NAMES) {
    getElement(`tab-${name}`).ariaPressed = String(name === listName);
    getElement(`tab-${name}`).firstElementChild.textContent = formatInteger(overview.found[name]);
  }
  const items = overview[listName];
  showRows(getElement("rows"), LIST_TYPES[listName], items, shownSelection);
  getElement("no-rows").hidden = items.length > 0;
  getElement("no-rows").textContent =
    (listName === "pages" && overview.pageError) || (search ? `No ${listName} match.` : EMPTY_LIST_MESSAGES[listName]);
  getElement("more-rows").hidden = items.length >= Math.min(overview.found[listName], MAX_ROW_COUNT);
}

/** Scrolls the detail panel into view, which on a phone is below the list, and continues the Tab order there. */
function focusDetail() {
  shouldFocusDetail = false;
  getElement("detail").focus({ preventScroll: true });
  const { top } = getElement("detail").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 3) getElement("detail").scrollIntoView();
}

for (const list of LIST_NAMES) getElement(`tab-${list}`).onclick = () => changeView({ list });
for (const id of ["rows", "history-rows"]) getElement(id).onkeydown = handleListKey;
document.onclick = ({ target }) => {
  const link = target.closest("a");
  shouldFocusDetail ||= link !== null;
  // A link to the current view fires no hashchange.
  if (link?.href === location.href) refreshViews();
};
getElement("more-rows").onclick = () => {
  rowCount = Math.min(MAX_ROW_COUNT, rowCount * 2);
  refreshViews();
};
getElement("search").oninput = ({ target }) => changeView({ search: target.value });
getElement("span").onchange = ({ target }) => changeView({ span: target.value, from: null, to: null });
getElement("column").onchange = ({ target }) => changeView({ ...shownSelection, column: target.value });
window.onhashchange = document.onvisibilitychange = refreshViews;
// A link from a notification opens at its charts.
shouldFocusDetail = Boolean(readView().page || readView().series);
refreshViews();
