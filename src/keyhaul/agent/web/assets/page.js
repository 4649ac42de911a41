"use strict";
const REFRESH_MS = 3000;
const HIDDEN_REFRESH_MS = 10000; // a hidden tab still shows its title and icon
const PATIENCE_MS = 5000;
const TYPING_MS = 150;
const SPANS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const byId = (id) => document.getElementById(id);
const icon = document.querySelector("link[rel=icon]");
const search = byId("search");
const unsearched = new URLSearchParams(location.search).has("q") ? "?" : location.search || "?";
// By the agent's clock. Failures up to then were there when the page opened, or have been dismissed.
let seenUntil = Number(byId("page").dataset.now);
let skew = seenUntil * 1000 - Date.now();
let heardAt = Date.now();
let latest = 0;
let timer;

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const seconds = (Date.parse(time.dateTime) - Date.now() - skew) / 1000;
    const [unit, length] = SPANS.find(([, span]) => Math.abs(seconds) >= span) ?? [];
    const text = unit ? relative.format(Math.trunc(seconds / length), unit) : "now";
    if (time.textContent !== text) time.textContent = text;
  }
}

function keyed(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const name = `${node.nodeName} ${node.id || (node.dataset?.key ?? node.classList?.[0] ?? "")}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${counts.get(name)} ${name}`, node];
  }));
}

// Changes only what differs, so that focus, typed text, a selection and open folds all stay.
function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "value" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.localName !== "time") morphChildren(node.content ?? node, fresh.content ?? fresh);
}

function morphChildren(parent, fresh) {
  const present = keyed(parent);
  const wanted = keyed(fresh);
  for (const [key, child] of present) if (!wanted.has(key)) child.remove();
  const isInUse = (child) => child.contains(document.activeElement) || child.contains(getSelection().anchorNode);
  let next = parent.firstChild;
  for (const [key, successor] of wanted) {
    const child = present.get(key);
    if (child) morph(child, successor);
    // To move a node would take its focus, so those before it make way. They are put back in their turn.
    while (child?.parentNode && child !== next && isInUse(child)) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child ?? successor, next);
  }
}

function showNews() {
  const news = document.createElement("div");
  for (const each of byId("broken").content.children) {
    if (Number(each.dataset.since) > seenUntil) news.append(each.cloneNode(true));
  }
  byId("news").hidden = !news.firstChild;
  morphChildren(byId("news").firstElementChild, news);
}

function showOffline() {
  const words = "The agent does not answer";
  document.body.classList.add("offline");
  byId("offline").hidden = false;
  document.title = `${words} · ${byId("page").dataset.name} · keyhaul`;
  icon.href = icon.dataset.unsure;
  byId("verdict").className = "pill unsure";
  byId("verdict").textContent = words;
  if (byId("headline")) {
    byId("headline").className = "unsure";
    byId("headline").lastElementChild.textContent = words;
    document.querySelector("#summary .explanation")?.remove();
  }
}

function show(page) {
  morph(byId("page"), page.getElementById("page"));
  document.body.classList.remove("offline");
  byId("offline").hidden = true;
  document.title = page.title;
  const href = page.querySelector("link[rel=icon]").href;
  if (icon.href !== href) icon.href = href;
  heardAt = Date.now();
  skew = byId("page").dataset.now * 1000 - heardAt;
  showNews();
}

async function load() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !page.getElementById("page")?.dataset.now) throw new Error("not the status page");
  return page;
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const page = await load().catch(() => null);
  if (turn !== latest) return;
  timer = setTimeout(refresh, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  if (page) show(page);
  else showOffline();
  showTimes();
}

// After a sleep, or the back button, what is shown may be hours old.
function wake() {
  if (document.hidden) return;
  if (Date.now() - heardAt > HIDDEN_REFRESH_MS + PATIENCE_MS) byId("page").classList.add("doubted");
  refresh();
}

function follow() {
  const words = search.value.toWellFormed?.() ?? search.value;
  const query = new URLSearchParams(search.dataset.scope || (words.trim() ? "" : unsearched));
  if (words.trim()) query.set("q", words);
  // The first search from another view is a step that the back button undoes.
  const isFirst = !search.dataset.scope && !new URLSearchParams(location.search).has("q");
  history[isFirst ? "pushState" : "replaceState"](null, "", `?${query}`);
  return refresh();
}

let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(follow, TYPING_MS);
});
search.addEventListener("keydown", async (event) => {
  if (event.key !== "Enter") return;
  clearTimeout(typing);
  await follow();
  document.querySelector("#results .row a")?.focus();
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
addEventListener("popstate", () => {
  search.value = new URLSearchParams(location.search).get("q") ?? "";
  refresh();
});
addEventListener("pageshow", (event) => event.persisted && wake());
document.addEventListener("visibilitychange", wake);
byId("news").lastElementChild.addEventListener("click", () => {
  seenUntil = Number(byId("page").dataset.now);
  showNews();
});

// On a narrow screen the picture scrolls, and starts at its own unit.
const own = document.querySelector(".picture [aria-current]")?.getBoundingClientRect();
if (own) document.querySelector(".scroll").scrollLeft = own.left + (own.width - innerWidth) / 2;
showTimes();
timer = setTimeout(refresh, REFRESH_MS);
