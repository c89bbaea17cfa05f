
// The page asks for itself again, and swaps in the part that the server has rendered anew.
const EVERY = 3000;
const PATIENCE = 15000;
let shown = document.getElementById("live")?.innerHTML;
let heard = new Date();

function sayLost(why) {
  const notice = document.getElementById("lost");
  const since = heard.toISOString().slice(0, 19).replace("T", " ");
  const text = why ? `${why} This page is from ${since} UTC, and may be out of date.` : "";
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !why;
  document.documentElement.classList.toggle("lost", Boolean(why));
}

function swapIn(fresh) {
  const live = document.getElementById("live");
  const selection = getSelection();
  if (fresh.innerHTML === shown || (!selection.isCollapsed && live.contains(selection.anchorNode))) return;
  shown = fresh.innerHTML;
  for (const details of all("details[id]", live)) {
    fresh.ownerDocument.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  const controls = "a, button, summary";
  const focused = live.contains(document.activeElement) && document.activeElement;
  const sameAsFocused = (control) => control.tagName === focused.tagName && control.href === focused.href
    && control.parentElement.closest("[id]").id === place;
  const place = focused && focused.parentElement.closest("[id]").id;
  live.replaceChildren(...fresh.childNodes);
  offerCopying();
  if (focused) all(controls, live).find(sameAsFocused)?.focus({ preventScroll: true });
}

async function refresh() {
  const slow = setTimeout(sayLost, PATIENCE, "The server is not answering.");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(8 * PATIENCE) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live");
    if (fresh) {
      swapIn(fresh);
      [document.title, heard] = [page.title, new Date()];
    }
    sayLost(fresh ? "" : response.status === 401 ? "You are signed out: reload." : `The server answers ${response.status}.`);
  } catch {
    sayLost("The server cannot be reached.");
  }
  clearTimeout(slow);
  setTimeout(refresh, EVERY);
}

// A phone stops a page that is out of sight.
document.addEventListener("visibilitychange", () => {
  if (shown && !document.hidden && new Date() - heard > PATIENCE) sayLost("Catching up.");
});
if (shown) setTimeout(refresh, EVERY);
