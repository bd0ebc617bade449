// The Review panel: changes with their verdicts and diffs, and what can be done with them.

import {$, action, badge, call, confirmed, el, longList, plural, toast} from "./base.js";

const maxDiffRows = 500_000; // browsers limit the height of an element
const maxRowLength = 400;
const nothing = {changes: [], fingerprint: "", canUndo: false};
const signs = {created: "+", modified: "~", deleted: "−"};
const badges = {ask: ["ask", "waits"], deny: ["deny", "denied"], conflict: ["deny", "conflict"], left: ["", "left behind"]};

let taskID = "";
let review = nothing; // as shown: a commit or rollback sends its fingerprint, and is refused if the copy has changed since
let shown = [];
let selected;
let loads = 0;

const asShown = () => ({fingerprint: review.fingerprint, ignored: review.includeIgnored});

const changeList = longList($("#changes"), 32, (change, i) => el("div", {
  class: "change", id: `change-${i}`, role: "option", title: change.label,
  "aria-selected": String(change === selected), onmousedown: () => select(change),
},
el("span", {class: `sign ${change.change}`}, signs[change.change] ?? "~"),
el("div", {class: "titles"}, el("span", {}, el("bdi", {dir: "ltr"}, change.label))),
change.state !== "pass" && badge(...badges[change.state])));

const diffList = longList($("#diff"), 20, (line) =>
  el("div", {class: `line ${line.kind}`}, el("span", {}, String(line.before ?? "")), el("span", {}, String(line.after ?? "")), line.text));

export function reset(id) {
  taskID = id;
  loads++;
  review = nothing;
  $("#filter").value = "";
  $("#ignored input").checked = false;
  draw("Looking for changes…");
}

// freshen never swaps the changes under someone who is reading them. It shows the notice instead, if there is one.
export function freshen(notice) {
  if (!taskID) return;
  if ($("#review").hidden || !review.changes.length) load();
  else if (notice) $("#review-summary").textContent = notice;
}

export async function load() {
  const mine = ++loads;
  const includeIgnored = $("#ignored input").checked;
  let fresh = nothing, problem;
  try {
    fresh = {...await call(`tasks/${taskID}/review`, {ignored: includeIgnored}), includeIgnored};
  } catch (error) {
    problem = error.message;
  }
  if (mine !== loads) return;
  review = fresh;
  draw(problem);
}

function draw(message) {
  const {changes} = review;
  const count = (state) => changes.filter((c) => c.state === state).length;
  const waiting = count("ask"), blocked = count("deny") + count("conflict");
  $("#review-summary").replaceChildren(...message ? [message] : [
    el("b", {}, plural(changes.length, "change")),
    blocked ? ` · ${blocked.toLocaleString("en")} to roll back first` : waiting ? ` · ${waiting.toLocaleString("en")} to approve` : ""]);
  $("#ignored").hidden = !review.ignored && !review.includeIgnored;
  $("#ignored span").textContent = `Include ${review.ignored || ""} ignored`;
  $("#change-count").textContent = changes.length.toLocaleString("en");
  $("#change-count").hidden = $("#review-body").hidden = $("#rollback").disabled = !changes.length;
  $("#review-empty").hidden = changes.length > 0 || !!message;
  $("#undo").disabled = !review.canUndo;
  $("#commit").disabled = !count("pass") || waiting + blocked > 0;
  $("#commit").className = waiting ? "" : "primary";
  $("#approve-commit").hidden = !waiting;
  $("#approve-commit").disabled = blocked > 0;
  filter();
}

function filter() {
  const text = $("#filter").value.toLowerCase();
  shown = review.changes.filter((change) => change.label.toLowerCase().includes(text));
  changeList.show(shown);
  select(shown.find((change) => change.label === selected?.label) ?? shown[0]);
}

async function select(change) {
  if (change && change === selected) return;
  selected = change;
  $("#diff-title").textContent = change?.label ?? "No change matches";
  $("#diff-verdict").textContent = change?.reason ?? "";
  $("#rollback-one").hidden = !change?.path;
  diffList.show([]);
  if (!change) return;
  changeList.reveal(shown.indexOf(change));
  $("#changes").setAttribute("aria-activedescendant", `change-${shown.indexOf(change)}`);
  const diff = change.detail ?? await call(`tasks/${taskID}/diff`, {...asShown(), path: change.path}).catch((error) => error.message);
  if (selected !== change) return;
  $("#diff").scrollTo(0, 0);
  diffList.show(diffLines(diff));
}

// diffLines numbers the lines of a unified diff, and drops the headings that only repeat the file's name.
function diffLines(diff) {
  const lines = [];
  let before, after;
  for (const text of diff.replace(/\n$/, "").split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (text.startsWith("diff ")) before = undefined;
    if (before === undefined && /^(diff|index|---|\+\+\+) /.test(text)) continue;
    if (before === undefined || !"+- ".includes(text[0])) lines.push({kind: "about", text});
    else if (text[0] === "+") lines.push({kind: "added", text, after: after++});
    else if (text[0] === "-") lines.push({kind: "removed", text, before: before++});
    else lines.push({kind: "", text, before: before++, after: after++});
  }
  const rows = lines.flatMap(foldLine);
  if (rows.length <= maxDiffRows) return rows;
  return [{kind: "about", text: `Only the first ${plural(maxDiffRows, "line")} are shown. kule diff shows all.`}, ...rows.slice(0, maxDiffRows)];
}

// foldLine spreads a very long line, as in a minified file, over several rows.
function foldLine(line) {
  if (line.text.length <= maxRowLength) return line;
  return line.text.match(new RegExp(`.{1,${maxRowLength}}`, "gsu")).map((text, i) => i ? {kind: line.kind, text: `↪${text}`} : {...line, text});
}

/**
 * change makes a call that changes a task, then shows its message and the review as it is afterwards.
 * @param {string} id the task
 * @param {"commit" | "undo" | "rollback" | "sync"} verb
 * @param {{fingerprint?: string, ignored?: boolean, approve?: boolean, path?: string, commit?: string}} [body]
 * @returns {Promise<void>}
 */
export async function change(id, verb, body) {
  try {
    toast(await call(`tasks/${id}/${verb}`, body));
  } finally {
    if (id === taskID) await load();
  }
}

/**
 * rollBack asks first, and then rolls back the task and the review that were shown when it asked.
 * @param {string} title
 * @param {string} text
 * @param {string} [path] one file, in place of every change
 * @returns {Promise<void>}
 */
async function rollBack(title, text, path) {
  const id = taskID, body = {...asShown(), path};
  if (await confirmed(id, title, `${text} This cannot be undone.`, "Roll back")) await change(id, "rollback", body);
}

$("#filter").oninput = filter;
$("#changes").onkeydown = (event) => {
  const step = {ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15, End: Infinity, Home: -Infinity}[event.key];
  if (!step) return;
  event.preventDefault();
  select(shown[Math.max(0, Math.min(shown.length - 1, shown.indexOf(selected) + step))]);
};
$("#refresh").onclick = $("#ignored input").onchange = load;
$("#commit").onclick = action(() => change(taskID, "commit", asShown()));
$("#approve-commit").onclick = action(() => change(taskID, "commit", {...asShown(), approve: true}));
$("#undo").onclick = action(() => change(taskID, "undo", {commit: review.lastCommit}));
$("#rollback").onclick = action(() =>
  rollBack(`Roll back ${plural(review.changes.length, "change")}?`, "All of the task's work is discarded from the copy."));
$("#rollback-one").onclick = action(() =>
  rollBack(`Roll back ${selected.label}?`, "This change is discarded from the copy.", selected.path));
