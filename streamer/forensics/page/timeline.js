"use strict";
// Text from the cluster reaches the page only through textContent and attributes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const RANK = { info: 0, warning: 1, critical: 2 };
// What is drawn is bounded, however much the data holds.
const LANES_AT_ONCE = 40, ROWS = 6, MARKS = 200, LISTED = 30;
let view = [data.start, data.end], laneLimit = LANES_AT_ONCE;

function add(parent, tag, text, className) {
  const element = parent.appendChild(document.createElement(tag));
  if (text) element.textContent = text;
  if (className) element.className = className;
  return element;
}

const clock = (time) => new Date(time).toISOString().slice(11, 23);
const percent = (time) => ((time - view[0]) / (view[1] - view[0])) * 100;
const endOf = (mark) => (mark.end === undefined ? mark.start : mark.end ?? data.end);
const inView = (mark) => mark.start <= view[1] && endOf(mark) >= view[0];

function span(ms) {
  if (ms < 1000) return `${ms} ms`;
  return ms < 120000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60000)} min`;
}

function tell(title, changeKey, lines, remedy) {
  const panel = byId("detail"), change = data.changes[changeKey];
  panel.replaceChildren();
  add(panel, "button", "Close").onclick = () => (panel.hidden = true);
  add(panel, "h3", title);
  if (change) {
    add(panel, "p", `Change at ${clock(change.time)}${change.late ? " or earlier" : ""}: ${change.summary}`);
    add(add(panel, "p", "Author: "), "b", change.author || "unknown (no audit event names one)");
    if (change.diff.length) add(panel, "pre", change.diff.join("\n"));
  }
  for (const line of lines.slice(0, LISTED)) add(panel, "p", line);
  if (lines.length > LISTED) add(panel, "p", `… and ${lines.length - LISTED} more; filter to find one.`);
  if (remedy) add(panel, "pre", remedy);
  panel.hidden = false;
}

function place(track, mark, className, label, onclick) {
  const element = add(track, "button", mark.end === undefined ? "" : label, className);
  const left = Math.max(percent(mark.start), 0);
  element.style.left = `${left}%`;
  if (mark.end !== undefined) element.style.width = `${Math.min(percent(endOf(mark)), 100) - left}%`;
  element.title = element.ariaLabel = label;
  element.onclick = onclick;
  return element;
}

function groups(marks, keyOf) {
  const grouped = new Map();
  for (const mark of marks) {
    const key = keyOf(mark);
    if (!grouped.has(key)) grouped.set(key, []);
    grouped.get(key).push(mark);
  }
  return [...grouped.values()];
}

const column = (mark) => Math.round((percent(mark.start) * MARKS) / 100);

function drawViolations(track, violations) {
  let bars = groups(violations, (v) => `${v.incident} ${v.rule}`);
  if (bars.length > MARKS) bars = groups(violations, (v) => `${Math.round(column(v) / 10)} ${v.rule}`);
  const rowEnds = [];
  for (const bar of bars.sort((a, b) => a[0].start - b[0].start)) {
    const first = bar[0], open = bar.filter((v) => v.end === null);
    const mark = { start: first.start, end: open.length ? null : bar.reduce((last, v) => Math.max(last, v.end), 0) };
    let row = rowEnds.findIndex((end) => end < mark.start);
    if (row < 0) row = Math.min(rowEnds.length, ROWS - 1);
    rowEnds[row] = endOf(mark) + (view[1] - view[0]) / 100;
    const label = `#${first.incident} ${bar.length > 1 ? `${bar.length} × ` : ""}${first.rule}${open.length ? "" : ", resolved"}`;
    const lines = () => [first.message, ...bar.map((v) => `${clock(v.start)} ${v.victim}: ${v.end === null ? "still open" : `resolved after ${span(v.end - v.start)}`}`)];
    const className = `bar ${first.severity}${open.length ? "" : " ended"}`;
    place(track, mark, className, label, () => tell(label, first.change, lines(), open[0]?.remedy)).style.top = `${38 + row * 20}px`;
  }
  track.style.height = `${42 + rowEnds.length * 20}px`;
}

function drawLane(lane, violations) {
  const row = add(byId("lanes"), "div", "", "lane");
  add(row, "div", lane.name, "name");
  const track = add(row, "div", "", "track");
  for (const [blind] of groups(data.blind.filter(inView), column)) {
    const line = `${clock(blind.start)} to ${clock(blind.end)}: ${blind.what}`;
    place(track, blind, "blind", "", () => tell("Not watched", null, [line])).title = line;
  }
  for (const [gap] of groups(lane.gaps.filter(inView), column)) {
    const label = gap.end === null ? "no guard, to the end" : `no guard for ${span(gap.end - gap.start)}`;
    place(track, gap, "gap", label, () => tell(`${lane.name}: ${label}`, gap.change, []));
  }
  for (const [first, ...others] of groups(lane.changes.filter(inView), column)) {
    const describe = ({ change }) => `Then, at ${clock(data.changes[change].time)}: ${data.changes[change].summary}, by ${data.changes[change].author || "an unknown author"}`;
    place(track, first, "change", data.changes[first.change].summary, () => tell(lane.name, first.change, others.map(describe)));
  }
  for (const pods of groups(lane.pods.filter(inView), column)) {
    const label = pods.length > 1 ? `${pods.length} pods arrive` : `${pods[0].name} arrives`;
    const cause = () => lane.violations.find((v) => v.victim.startsWith(`${pods[0].name} `))?.change;
    place(track, pods[0], "pod", label, () => tell(label, cause(), pods.map((pod) => `${clock(pod.start)} ${pod.name}`)));
  }
  drawViolations(track, violations.filter(inView));
}

function drawAxis() {
  const axis = byId("axis"), length = view[1] - view[0];
  const steps = [10, 50, 100, 500, 1e3, 2e3, 5e3, 15e3, 3e4, 6e4, 3e5, 9e5, 36e5, 216e5, 864e5, 1728e5];
  const step = steps.find((candidate) => length / candidate <= 9) ?? Math.ceil(length / 7776e5) * 864e5;
  axis.replaceChildren();
  for (let time = Math.ceil(view[0] / step) * step; time <= view[1]; time += step) {
    const text = step >= 216e5 ? new Date(time).toISOString().slice(5, 16).replace("T", " ") : clock(time).slice(0, step < 1e3 ? 12 : 8);
    add(axis, "span", text).style.left = `${percent(time)}%`;
  }
}

function draw() {
  const words = byId("search").value.toLowerCase(), least = Number(byId("severity").value), onlyOpen = byId("only-open").checked;
  const wanted = (lane, v) => RANK[v.severity] >= least && (!onlyOpen || v.end === null) &&
    (!words || `${lane.name} ${v.victim} ${v.rule} ${data.changes[v.change]?.author ?? ""}`.toLowerCase().includes(words));
  const lanes = data.lanes
    .map((lane) => [lane, lane.violations.filter((v) => wanted(lane, v))])
    .filter(([lane, violations]) => violations.length || (!lane.violations.length && !words));
  drawAxis();
  byId("lanes").replaceChildren();
  for (const [lane, violations] of lanes.slice(0, laneLimit)) drawLane(lane, violations);
  byId("shown").textContent = `${Math.min(lanes.length, laneLimit)} of ${lanes.length} lanes.`;
  byId("more").hidden = lanes.length <= laneLimit;
}

function look(start, end) {
  const length = Math.min(Math.max(end - start, 50), data.end - data.start);
  start = Math.min(Math.max(start, data.start), data.end - length);
  view = [start, start + length];
  draw();
}

function zoom(factor) {
  // Toward the first violation in view, since the middle of a report is often empty.
  const starts = data.lanes.flatMap((lane) => lane.violations.map((v) => v.start)).filter((time) => time >= view[0] && time <= view[1]);
  const focus = starts.length ? starts.reduce((a, b) => Math.min(a, b)) : (view[0] + view[1]) / 2;
  look(focus - (focus - view[0]) * factor, focus + (view[1] - focus) * factor);
}

function pan(direction) {
  const shift = (direction * (view[1] - view[0])) / 2;
  look(view[0] + shift, view[1] + shift);
}

byId("axis").onpointerdown = (down) => {
  const box = byId("axis").getBoundingClientRect();
  const timeAt = (x) => view[0] + ((x - box.left) / box.width) * (view[1] - view[0]);
  addEventListener("pointerup", (up) => {
    const xs = [down.clientX, up.clientX].sort((a, b) => a - b);
    if (xs[1] - xs[0] > 4) look(timeAt(xs[0]), timeAt(xs[1]));
  }, { once: true });
};
byId("zoom-in").onclick = () => zoom(0.4);
byId("zoom-out").onclick = () => zoom(2.5);
byId("earlier").onclick = () => pan(-1);
byId("later").onclick = () => pan(1);
byId("reset").onclick = () => look(data.start, data.end);
byId("more").onclick = () => { laneLimit += LANES_AT_ONCE; draw(); };
for (const id of ["search", "severity", "only-open"]) byId(id).oninput = draw;
draw();
