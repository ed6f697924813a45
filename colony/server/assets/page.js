// Keeps the page current, and sends the commands of its buttons. The server draws everything.

const page = () => document.getElementById("page");
const stale = document.getElementById("stale");
const result = document.getElementById("result");
const all = (selector) => [...document.querySelectorAll(selector)];

// A refresh changes neither what the reader has opened nor what they have typed.
const keepReadersChanges = {
  beforeAttributeUpdated: (name) => name !== "open",
  beforeNodeMorphed: (node) => node.id !== "search",
};

// Idiomorph would match the white space between entries and move the entries, which clears a text selection.
function trimAroundEntries(root) {
  for (const element of root.querySelectorAll("div[id], section[id]")) {
    for (const side of ["previousSibling", "nextSibling"]) {
      while (element[side]?.nodeType === Node.TEXT_NODE && !element[side].data.trim()) element[side].remove();
    }
  }
}

function show(fresh) {
  [document, fresh].forEach(trimAroundEntries);
  const turns = new Map(all(".node").map((node) => [node.dataset.path, Number(node.dataset.turns)]));
  const place = (button) => `${button.getBoundingClientRect().top} ${button.dataset.command}`;
  const places = new Set(all("[data-command]").map(place));
  Idiomorph.morph(page(), fresh.getElementById("page"), { callbacks: keepReadersChanges });
  document.title = fresh.title;
  // Briefly disable a button that has just moved, so that it does not get a click meant for another.
  for (const button of all("[data-command]").filter((button) => !places.has(place(button)))) {
    button.classList.add("moved");
    setTimeout(() => button.classList.remove("moved"), 600);
  }
  for (const node of all(".node")) {
    if (node.dataset.turns > turns.get(node.dataset.path)) node.classList.add("active");
  }
}

// What the page showed no longer exists, as after an approval. Remove its buttons too.
function showGone(fresh) {
  fresh.querySelector("h2").textContent = "This is no longer there";
  Idiomorph.morph(document.getElementById("content"), [...fresh.querySelector("main").children], { morphStyle: "innerHTML" });
}

let timer;
let latest = 0;

async function refresh() {
  clearTimeout(timer);
  const thisRefresh = ++latest;
  let [seconds, trouble] = [2, ""];
  try {
    const response = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(10_000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const cause = fresh.getElementById("cause")?.textContent;
    if (thisRefresh !== latest) return;
    if (fresh.getElementById("page")) show(fresh);
    else if (response.status === 404 && cause) showGone(fresh);
    else trouble = `${cause?.replace(/\.$/, "") ?? `The server answers with status ${response.status}`}.`;
    seconds = Number(response.headers.get("Refresh-After") ?? seconds);
  } catch {
    if (thisRefresh !== latest) return;
    trouble = "The colony does not answer.";
  }
  // Warn when a refresh fails, or a stale page would look like a quiet colony.
  stale.textContent = trouble && `${trouble} What you see is from ${page().dataset.asOf}.`;
  stale.hidden = !trouble;
  if (trouble || "live" in page().dataset) refreshAfter(seconds);
}

function refreshAfter(seconds) {
  timer = setTimeout(() => document.hidden || refresh(), 1000 * seconds);
}

function report(text, tone) {
  result.firstElementChild.textContent = text;
  result.className = tone;
  result.hidden = false;
}

async function act({ command, confirm: question }) {
  if (result.className === "busy" || (question && !confirm(question))) return;
  report("Working…", "busy");
  try {
    const grant = localStorage.getItem(`colony-grant ${new URL(".", location).pathname}`);
    const signal = AbortSignal.timeout(35_000); // The server gives up after 30 s, if it still can.
    const response = await fetch("act", { method: "POST", headers: { "Colony-Grant": grant }, body: command, signal });
    const { message } = await response.json();
    const unknown = response.status >= 500;
    report(response.ok ? message : `${unknown ? "Not confirmed" : "Refused"}: ${message}`, response.ok ? "good" : "bad");
  } catch {
    report("Not confirmed: the colony does not answer. Check whether it happened before you try again.", "bad");
  }
  await refresh();
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.command) act(target.dataset);
  else if (target === result.lastElementChild) result.hidden = true;
});

if ("live" in page().dataset) {
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  refreshAfter(2);
}

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zone !== page().dataset.zone) {
  document.cookie = `colony-zone=${zone}; SameSite=Lax`;
  refresh();
}
