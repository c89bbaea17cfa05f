
// The page asks for itself again, and changes only what differs. So the focus, a selection and a form stay as they are.
const EVERY = 3000;
const PATIENCE = 15000;
const live = document.getElementById("live");
let heard = new Date();

function sayLost(why) {
  const notice = document.getElementById("lost");
  const since = heard.toISOString().slice(0, 19).replace("T", " ");
  const text = why ? `${why} This page is from ${since} UTC, and may be out of date.` : "";
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !why;
  document.documentElement.classList.toggle("lost", Boolean(why));
}

function updateAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue; // the reader folds and unfolds
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    else if (shown.getAttribute(name) !== fresh.getAttribute(name)) shown.setAttribute(name, fresh.getAttribute(name));
  }
}

const sort = (node) => `${node.nodeName} ${node.id ?? ""}`;

// Pairs each fresh child with one that is shown: one that is the same if there is any, or else the next of its sort.
function pairUp(shown, fresh) {
  const pairs = new Map();
  const unused = new Set(shown.children);
  for (const keyOf of [(node) => node.id || `${sort(node)} ${node.textContent}`, sort]) {
    const waiting = new Map();
    for (const node of unused) (waiting.get(keyOf(node)) ?? waiting.set(keyOf(node), []).get(keyOf(node))).push(node);
    for (const node of fresh.children) {
      const partner = pairs.has(node) ? null : waiting.get(keyOf(node))?.shift();
      if (partner) {
        pairs.set(node, partner);
        unused.delete(partner);
      }
    }
  }
  for (const node of unused) node.remove();
  return pairs;
}

function update(shown, fresh) {
  if (shown.isEqualNode(fresh) || shown.matches(".copy")) return;
  updateAttributes(shown, fresh);
  const pairs = pairUp(shown, fresh);
  let next = shown.firstChild;
  for (const node of [...fresh.childNodes]) {
    const partner = pairs.get(node);
    while (partner && next?.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
      (next?.previousSibling ?? shown.lastChild).remove();
    }
    if (partner) update(partner, node);
    if (node.nodeType === Node.TEXT_NODE && next?.nodeType === Node.TEXT_NODE) {
      if (next.data !== node.data) next.data = node.data;
      next = next.nextSibling;
    } else if (partner && partner === next) {
      next = next.nextSibling;
    } else {
      shown.insertBefore(partner ?? node, next);
    }
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

function swapIn(fresh) {
  const focused = document.activeElement;
  update(live, fresh);
  offerCopying();
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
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
  if (live && !document.hidden && new Date() - heard > PATIENCE) sayLost("Catching up.");
});
if (live) setTimeout(refresh, EVERY);

// A finger cannot hover, so a tap on any time shows them all exactly.
addEventListener("click", ({ target }) => {
  if (target.closest("time[title]")) document.documentElement.classList.toggle("exactly");
});

// The server never sees the part of a link that follows the #.
const afterSigningIn = document.querySelector("form[action='/login'] [name=next]");
if (afterSigningIn && !afterSigningIn.value.includes("#")) afterSigningIn.value += location.hash;
