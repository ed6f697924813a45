// Fetches the page again every two seconds, and swaps in the parts that have changed.

const PERIOD = 2000;
const parts = (root) => [...root.querySelectorAll("header, section")];
const drawn = new Map(parts(document).map((part) => [part.id, part.outerHTML]));
const notice = document.getElementById("stale");
let heard = new Date();

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    if (isNaN(at)) continue;
    const day = at.toDateString() === new Date().toDateString() ? {} : { dateStyle: "medium" };
    time.textContent = at.toLocaleString([], { timeStyle: "medium", hourCycle: "h23", ...day });
  }
}

function swap(old, fresh) {
  for (const details of old.querySelectorAll("details")) {
    const twin = fresh.querySelector(`#${CSS.escape(details.id)}`);
    if (twin) twin.open = details.open;
  }
  const turns = new Map([...old.querySelectorAll(".node")].map((node) => [node.dataset.path, node.dataset.turns]));
  for (const node of fresh.querySelectorAll(".node")) {
    node.classList.toggle("active", Number(node.dataset.turns) > Number(turns.get(node.dataset.path)));
  }
  const scrolled = [...old.querySelectorAll(".block")].map((block) => block.scrollLeft);
  const focused = old.contains(document.activeElement) && document.activeElement.closest("details")?.id;
  showLocalTimes(fresh);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".block").forEach((block, index) => (block.scrollLeft = scrolled[index] ?? 0));
  if (focused) document.getElementById(focused)?.firstElementChild.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10_000) });
  if (response.status === 401) throw new Error("This session has ended; run `colony open` again.");
  if (!response.ok) throw new Error(`The colony answers with status ${response.status}.`);
  const fresh = parts(new DOMParser().parseFromString(await response.text(), "text/html"));
  if (fresh.map((part) => part.id).join() !== [...drawn.keys()].join()) return location.reload();
  const selection = getSelection();
  for (const part of fresh) {
    const old = document.getElementById(part.id);
    const beingRead = !selection.isCollapsed && selection.containsNode(old, true);
    if (drawn.get(part.id) === part.outerHTML || beingRead) continue;
    drawn.set(part.id, part.outerHTML);
    swap(old, part);
  }
  heard = new Date();
}

showLocalTimes(document);
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PERIOD));
  if (document.hidden) continue;
  try {
    await refresh();
    notice.hidden = true;
  } catch (error) {
    // A page that has stopped changing must not pass for a quiet colony.
    const why = error.name === "Error" ? error.message : "The colony does not answer.";
    notice.textContent = `${why} What you see is from ${heard.toLocaleTimeString()}.`;
    notice.hidden = false;
  }
}
