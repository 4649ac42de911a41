"use strict";
const REFRESH_MS = 3000;
const PATIENCE_MS = 10000;
const SPANS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const sections = (page) => [...page.querySelectorAll("[data-live]")];
// As the server sent them, so that a section with no news is left alone, and keeps its selection.
const sent = new Map(sections(document).map((section) => [section.id, section.innerHTML]));

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const seconds = (Date.parse(time.dateTime) - Date.now()) / 1000;
    const [unit, length] = SPANS.find(([, span]) => Math.abs(seconds) >= span) ?? [];
    time.textContent = unit ? relative.format(Math.trunc(seconds / length), unit) : "now";
  }
}

function replace(fresh) {
  const stale = document.getElementById(fresh.id);
  const folds = new Map([...stale.querySelectorAll("details")].map((fold) => [fold.dataset.key, fold]));
  let focused;
  sent.set(fresh.id, fresh.innerHTML);
  for (const fold of fresh.querySelectorAll("details")) {
    const before = folds.get(fold.dataset.key);
    if (before) fold.open = before.open;
    if (before?.firstElementChild === document.activeElement) focused = fold.firstElementChild;
  }
  stale.replaceWith(fresh);
  focused?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !sections(page).length) throw new Error("not the status page");
  const news = sections(page).filter((section) => sent.get(section.id) !== section.innerHTML);
  if (!news.length) return;
  // The section at the top of the window stays where it is, whatever grows above it.
  const box = (id) => document.getElementById(id).getBoundingClientRect();
  const anchor = [...sent.keys()].find((id) => box(id).height && box(id).bottom > 0) ?? "about";
  const top = box(anchor).top;
  news.forEach(replace);
  document.title = page.title;
  showTimes();
  scrollBy(0, box(anchor).top - top);
}

async function keepFresh() {
  if (!document.hidden) {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
    showTimes();
  }
  setTimeout(keepFresh, REFRESH_MS);
}

showTimes();
setTimeout(keepFresh, REFRESH_MS);
