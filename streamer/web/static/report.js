// A report has no server, so its filters are applied here. They live in the address all the same.
const form = document.querySelector("#filters form");
const overview = document.getElementById("overview");
const utc = (text) => Date.parse(/(Z|[+-]\d\d:\d\d)$/i.test(text) || text.length <= 10 ? text : `${text.replace(" ", "T")}Z`);
const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

function matches(row, card, wanted) {
  const [cluster, severity, rule, namespace, node, ...rest] = row.dataset.facts.split("|");
  const [start, end] = rest.splice(-2);
  const exact = { cluster, severity, rule, namespace, node, state: end ? "resolved" : "open" };
  const text = [...all("h3, dl", card), row].map((part) => part.textContent).concat(rule, rest).join(" ").toLowerCase();
  return Object.entries(exact).every(([name, value]) => !wanted[name] || wanted[name] === value)
    && rest.join("|").toLowerCase().includes((wanted.actor ?? "").toLowerCase())
    && text.includes((wanted.q ?? "").toLowerCase())
    && !(end && end < utc(wanted.since ?? "")) && !(start > utc(wanted.until ?? ""));
}

function drawOverview(wanted) {
  const from = utc(wanted.since ?? "") || Number(overview.dataset.start);
  const to = utc(wanted.until ?? "") || Number(overview.dataset.end);
  const percent = (time) => (100 * Math.min(Math.max(time - from, 0), to - from)) / Math.max(to - from, 1);
  const [left, middle, right] = all(".ruler span", overview);
  [left.textContent, right.textContent] = [stamp(from), `${stamp(to)} UTC`];
  middle.hidden = Boolean(wanted.since || wanted.until);
  for (const row of all("li", overview)) {
    const { card, start, end } = row.dataset;
    const width = Math.max(percent(end) - percent(start), 0.5);
    row.hidden = card ? document.getElementById(card).hidden : end < from || start > to;
    row.querySelector("rect").setAttribute("x", `${Math.min(percent(start), 100 - width)}%`);
    row.querySelector("rect").setAttribute("width", `${width}%`);
  }
}

function applyFilters() {
  const given = [...new FormData(form)].filter(([, value]) => value.trim());
  const wanted = Object.fromEntries(given);
  const unreadable = ["since", "until"].filter((name) => wanted[name] && Number.isNaN(utc(wanted[name])));
  for (const card of all("#incidents article")) {
    const rows = all("li[data-facts]", card);
    for (const row of rows) row.hidden = !matches(row, card, wanted);
    card.hidden = rows.every((row) => row.hidden);
  }
  drawOverview(wanted);
  const notice = document.getElementById("filtered");
  notice.hidden = !given.length;
  notice.querySelector("span").textContent = given
    .map(([name, value]) => `${name} = ${value}${unreadable.includes(name) ? " (no time, so ignored)" : ""}`).join(", ");
  history.replaceState(null, "", `?${new URLSearchParams(given)}${location.hash}`);
}

if (form) {
  for (const [name, value] of new URLSearchParams(location.search)) {
    if (form.elements.namedItem(name)) form.elements.namedItem(name).value = value;
  }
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
}
