// A report has no server, so its filters are applied here. They live in the address all the same.
const form = document.querySelector("#filters form");
const overview = document.getElementById("overview");
const utc = (text) => Date.parse(/(Z|[+-]\d\d:\d\d)$/i.test(text) || text.length <= 10 ? text : `${text.replace(" ", "T")}Z`);
const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

const found = document.getElementById("found");
const EXACT = ["cluster", "severity", "rule", "namespace", "node", "state"];
const SHOWN = 100;

// The page lists only so many. Every violation is in this attribute, compressed, as a line of JSON.
async function unpack() {
  const bytes = Uint8Array.from(atob(found.dataset.violations), (character) => character.charCodeAt(0));
  const text = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
  return text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}
let unpacked;
const everyViolation = () => (unpacked ??= unpack());

function matches(violation, wanted) {
  const has = (text, part) => text.toLowerCase().includes((part ?? "").trim().toLowerCase());
  const { id, incident, rule, victim, message, cause, actor, start, end } = violation;
  return EXACT.every((name) => !wanted[name] || wanted[name].trim() === violation[name])
    && has(actor, wanted.actor) && has([id, incident, rule, victim, message, cause].join(" "), wanted.q)
    && !(end && end < utc(wanted.since ?? "")) && !(start > utc(wanted.until ?? ""));
}

function cardOf(violation) {
  const card = found.querySelector("template").content.firstElementChild.cloneNode(true);
  const texts = { ...violation, since: `${stamp(violation.start)} UTC` };
  for (const part of all("[data-show]", card)) part.textContent = texts[part.dataset.show];
  for (const part of all(".if-open", card)) part.hidden = !violation.fix;
  card.classList.add(violation.end ? "good" : violation.severity);
  card.querySelector(".tag").classList.add(violation.severity);
  card.querySelector("a").href = `#violation-${violation.id}`;
  card.querySelector("pre").textContent = violation.fix;
  return card;
}

function showFound(violations, total) {
  const more = violations.length > SHOWN ? ` These are the first ${SHOWN}; narrow the filters for the rest.` : "";
  found.querySelector("p").textContent = `${violations.length} of ${total} violations match.${more}`;
  found.querySelector("div").replaceChildren(...violations.slice(0, SHOWN).map(cardOf));
  offerCopying();
}

function drawOverview(wanted, incidents) {
  const from = utc(wanted.since ?? "") || Number(overview.dataset.start);
  const to = utc(wanted.until ?? "") || Number(overview.dataset.end);
  const percent = (time) => (100 * Math.min(Math.max(time - from, 0), to - from)) / Math.max(to - from, 1);
  const [left, middle, right] = all(".ruler span", overview);
  [left.textContent, right.textContent] = [stamp(from), `${stamp(to)} UTC`];
  middle.hidden = Boolean(wanted.since || wanted.until);
  for (const row of all("li", overview)) {
    const { card, start, end } = row.dataset;
    const width = Math.max(percent(end) - percent(start), 0.5);
    row.hidden = card ? Boolean(incidents) && !incidents.has(card) : end < from || start > to;
    row.querySelector("rect").setAttribute("x", `${Math.min(percent(start), 100 - width)}%`);
    row.querySelector("rect").setAttribute("width", `${width}%`);
  }
}

async function applyFilters() {
  const violations = await everyViolation();
  const given = [...new FormData(form)].filter(([, value]) => value.trim());
  const wanted = Object.fromEntries(given);
  const unreadable = ["since", "until"].filter((name) => wanted[name] && Number.isNaN(utc(wanted[name])));
  const matching = given.length ? violations.filter((violation) => matches(violation, wanted)) : [];
  showFound(matching, violations.length);
  found.hidden = !given.length;
  const open = matching.filter(({ end }) => !end).length;
  document.getElementById("matching").textContent = given.length ? ` · the filters leave ${matching.length}, ${open} open` : "";
  document.getElementById("incidents").hidden = !found.hidden;
  drawOverview(wanted, given.length ? new Set(matching.map(({ incident }) => `incident-${incident}`)) : null);
  const notice = document.getElementById("filtered");
  notice.hidden = !given.length;
  notice.querySelector("span").textContent = given
    .map(([name, value]) => `${name} = ${value}${unreadable.includes(name) ? " (no time, so ignored)" : ""}`).join(", ");
  history.replaceState(null, "", `?${new URLSearchParams(given)}${location.hash}`);
}

// A link may name what the filters hide, or a violation that is past the page's limits.
async function followLink() {
  const id = location.hash.slice(1);
  if (!/^(violation|incident)-/.test(id)) return;
  const target = document.getElementById(id);
  if (target && found.hidden) return;
  form.reset();
  if (!target) form.elements.q.value = id.replace("violation-", "");
  await applyFilters();
  if (target) revealTarget();
  else found.scrollIntoView();
}

function readAddress() {
  form.reset();
  for (const [name, value] of new URLSearchParams(location.search)) {
    if (form.elements.namedItem(name)) form.elements.namedItem(name).value = value;
  }
}

if (form) {
  addEventListener("hashchange", followLink);
  addEventListener("popstate", () => {
    readAddress();
    applyFilters();
  });
  readAddress();
  form.oninput = applyFilters;
  form.onsubmit = (event) => event.preventDefault();
  for (const button of all(".zoom")) {
    button.hidden = false;
    button.onclick = () => {
      const { start, end } = button.closest("li").dataset;
      const margin = Math.max((end - start) / 20, 1000);
      form.elements.since.value = new Date(start - margin).toISOString();
      form.elements.until.value = new Date(Number(end) + margin).toISOString();
      document.getElementById("filters").open = true;
      applyFilters();
    };
  }
  if (location.search.length > 1) applyFilters();
  else followLink();
}
