// @ts-nocheck
// The Review panel: changes with their verdicts and diffs, and what can be done with them.

import {$, action, badge, call, confirmed, el, keepFresh, longList, plural, showBusy, showText, toast} from "./base.js";
import {ask} from "./dialog.js";
import {diffView} from "./diff.js";

const nothing = {changes: [], fingerprint: "", lastCommit: ""};
const signs = {created: "+", modified: "~", deleted: "−", renamed: "→"};
const badges = {ask: ["ask", "waits"], deny: ["deny", "denied"], conflict: ["deny", "conflict"], left: ["", "left behind"]};

let taskID = "";
let review = nothing; // as shown: a commit or rollback sends its fingerprint, and is refused if the copy has changed since
let problem = "";
let shown = [];
let selected;
let diffFor; // the row whose diff is in view
let loads = 0;
let seen = new Set(); // the ids of the rows that were there when the user began to read
const unticked = new Set(); // by key, so that a row stays so when its contents change

const keyOf = (change) => JSON.stringify(change?.paths ?? change?.label); // a file can be named like any other row
const asShown = () => ({fingerprint: review.fingerprint, ignored: review.includeIgnored});
const inView = () => $("#review").checkVisibility();
const isUnseen = (change) => seen.size > 0 && !seen.has(change.id);
const showDiff = diffView($("#diff"));

const changeList = longList($("#changes"), 32, (change, i) => el("div", {
  class: "change", id: `change-${i}`, role: "option", title: change.label,
  "aria-selected": String(change === selected), onmousedown: (event) => event.target.matches("input") || select(change),
},
el("input", {
  type: "checkbox", tabindex: -1, "aria-label": `Commit ${change.label}`, onchange: () => toggle(change),
  checked: change.state !== "left" && !unticked.has(keyOf(change)), disabled: change.state === "left",
}),
el("span", {class: `sign ${change.change}`}, signs[change.change] ?? "~"),
el("div", {class: "titles"}, el("span", {}, el("bdi", {dir: "ltr"}, change.label))),
isUnseen(change) && badge("ask", "changed"),
change.merged && badge("", "merged"),
change.shared && badge("", "overlaps"),
change.state !== "pass" && badge(...badges[change.state])));

export function reset(id) {
  taskID = id;
  loads++;
  [review, problem, seen] = [nothing, "Looking for changes…", new Set()];
  unticked.clear();
  $("#filter").value = "";
  $("#ignored input").checked = false;
  draw();
}

// load follows the task. Rows that come or change under someone who is reading are marked, and hold a commit back until
// the user has taken note, unless the user has asked for this look.
export async function load(asked = false) {
  if (!taskID) return;
  const mine = ++loads;
  const includeIgnored = $("#ignored input").checked;
  let fresh = nothing, failure = "";
  if (asked || !inView()) seen = new Set();
  try {
    fresh = {...await call(`tasks/${taskID}/review`, {ignored: includeIgnored, seen: inView() && !seen.size}), includeIgnored};
  } catch (error) {
    failure = error.message;
  }
  if (mine !== loads) return;
  const same = failure === problem && JSON.stringify(fresh) === JSON.stringify(review);
  if (!seen.size && inView()) seen = new Set(fresh.changes.map((change) => change.id));
  if (!same) [review, problem] = [fresh, failure];
  if (!same || asked || diffFor === undefined) draw();
}

// ignoredNote says what a review leaves out.
export const ignoredNote = ({ignored, ignoredIn}) => ignored ? `${plural(ignored, "ignored change")}, in ${ignoredIn}` : "";

// chosen gives the rows that a commit would carry. Git's changes go only with the whole task.
function chosen() {
  const carried = (rows) => rows.filter((change) => change.state !== "left");
  const rows = carried(shown).filter((change) => !unticked.has(keyOf(change)));
  if (rows.length === carried(review.changes).length) return {rows};
  const files = rows.filter((change) => change.paths);
  return {rows: files, paths: files.flatMap((change) => change.paths)};
}

function draw() {
  const {changes} = review;
  $("#ignored").hidden = !review.ignored && !review.includeIgnored;
  $("#ignored span").textContent = `Include ${review.ignored || ""} ignored`;
  $("#change-count").textContent = changes.length.toLocaleString("en");
  $("#change-count").hidden = $("#review-body").hidden = $("#rollback").disabled = !changes.length;
  $("#review-empty").hidden = changes.length > 0 || !!problem;
  $("#review-empty p").textContent = review.ignored ? `The task holds ${ignoredNote(review)}. Those stay behind unless you include them.`
    : `${review.behind ? "The task has changed nothing" : "The copy matches the folder"}. Whatever a run changes shows up here, with the policy's verdict on it.`;
  showText("#behind", review.behind ? `The task is behind the folder, which has ${review.behind}. Sync catches up.` : "");
  $("#undo").disabled = !review.lastCommit;
  filter();
}

function drawChoice() {
  const {rows, paths} = chosen();
  const count = (test) => rows.filter(test).length;
  const waiting = count((c) => c.verdict === "ask"), denied = count((c) => c.verdict === "deny"), conflicts = count((c) => c.state === "conflict");
  const unseen = review.changes.filter(isUnseen).length;
  $("#review-summary").replaceChildren(...problem ? [problem] : [el("b", {}, plural(review.changes.length, "change")), ...[
    conflicts && plural(conflicts, "conflict"), denied && `${denied.toLocaleString("en")} denied`, waiting && `${waiting.toLocaleString("en")} to approve`,
    paths && review.changes.some((c) => !c.paths && c.state !== "left") && "git's changes go only with all the rest",
  ].filter(Boolean).map((text) => ` · ${text}`)]);
  $("#unseen").hidden = !unseen;
  $("#unseen span").textContent = `${plural(unseen, "change")} came or changed while you were looking.`;
  $("#commit").textContent = rows.length ? `Commit ${plural(rows.length, "change")}` : "Commit";
  $("#approve-commit").textContent = `Approve and commit ${plural(rows.length, "change")}`;
  $("#commit-branch").disabled = !rows.length || denied + unseen > 0;
  $("#commit").disabled = $("#approve-commit").disabled = $("#commit-branch").disabled || conflicts > 0;
  $("#commit").hidden = waiting > 0;
  $("#approve-commit").hidden = !waiting;
  const ticked = shown.filter((change) => !unticked.has(keyOf(change))).length;
  Object.assign($("#tick-all"), {checked: ticked > 0, indeterminate: ticked > 0 && ticked < shown.length});
  changeList.show(shown);
}

function toggle(change) {
  if (!unticked.delete(keyOf(change))) unticked.add(keyOf(change));
  drawChoice();
}

function filter() {
  const text = $("#filter").value.toLowerCase();
  shown = review.changes.filter((change) => change.label.toLowerCase().includes(text));
  select(shown.find((change) => keyOf(change) === keyOf(selected)) ?? shown[0]);
  drawChoice();
}

async function select(change) {
  const moved = keyOf(change) !== keyOf(selected);
  selected = change;
  $("#diff-title").textContent = change?.label ?? "No change matches";
  $("#diff-verdict").textContent = change?.reason ?? "";
  $("#rollback-one").hidden = !change?.paths;
  $("#resolve").hidden = !change?.resolve;
  for (const button of $("#resolve").children) button.hidden = !change?.resolve?.includes(button.value);
  changeList.show(shown);
  if (change && moved) changeList.reveal(shown.indexOf(change));
  $("#changes").setAttribute("aria-activedescendant", `change-${shown.indexOf(change)}`);
  const mine = change ? `${taskID} ${change.id} ${change.reason}` : "";
  if (diffFor === mine) return;
  diffFor = mine;
  showDiff("");
  if (!change) return;
  try {
    const diff = await call(`tasks/${taskID}/diff`, {...asShown(), path: change.paths?.[0], row: change.id});
    if (diffFor === mine) showDiff(diff, change.label);
  } catch (error) {
    if (diffFor !== mine) return;
    showDiff(error.message);
    diffFor = undefined; // the next look tries again
  }
}

const doing = {commit: "Committing", undo: "Undoing", rollback: "Rolling back", sync: "Syncing", resolve: "Resolving"};

/**
 * change makes a call that changes a task, then shows its message and the review as it is afterwards.
 * @param {string} id the task
 * @param {keyof typeof doing} verb
 * @param {{fingerprint?: string, ignored?: boolean, approve?: boolean, paths?: string[], commit?: string, keep?: string, branch?: string, message?: string}} [body]
 * @returns {Promise<void>}
 */
export function change(id, verb, body) {
  toast("");
  return showBusy(doing[verb], (async () => {
    let message;
    try {
      message = await call(`tasks/${id}/${verb}`, body);
    } finally {
      if (id === taskID) await load(message !== undefined);
    }
    return message;
  })()).then(toast);
}

/**
 * rollBack asks first, and then rolls back the task and the review that were shown when it asked.
 * @param {string} title
 * @param {string} text
 * @param {string[]} [paths] one row's, in place of every change
 * @returns {Promise<void>}
 */
async function rollBack(title, text, paths) {
  const id = taskID, body = {...asShown(), paths};
  if (await confirmed(id, title, `${text} Rewind, under Steps, takes that back.`, "Roll back")) await change(id, "rollback", body);
}

function commitToBranch() {
  const id = taskID, {rows, paths} = chosen(), approve = rows.some((c) => c.verdict === "ask"), body = {...asShown(), paths, approve};
  ask({title: `Commit ${plural(rows.length, "change")} to a new branch`, text: "Your files, your index and the branch that you are on stay as they are.",
    verb: approve ? "Approve and commit" : "Commit", fields: [{label: "Branch", required: true}, {label: "Message, for what the task has not committed (optional)"}]},
  ([branch, message]) => change(id, "commit", {...body, branch, message}));
}

async function resolve({target}) {
  const id = taskID, {paths} = selected;
  if (!target.value) return;
  if (paths || await confirmed(id, "Put the task's commits on top of the folder's?",
    `Every conflict is then settled by “${target.textContent}”. Rewind, under Steps, takes that back.`, "Resolve")) await change(id, "resolve", {keep: target.value, paths});
}

$("#filter").oninput = filter;
$("#changes").onkeydown = (event) => {
  if (event.key === " " && selected && !event.target.matches("input")) {
    event.preventDefault();
    toggle(selected);
  }
  const step = {ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15, End: Infinity, Home: -Infinity}[event.key];
  if (!step) return;
  event.preventDefault();
  select(shown[Math.max(0, Math.min(shown.length - 1, shown.indexOf(selected) + step))]);
};
$("#tick-all").onchange = ({target}) => {
  for (const change of shown) unticked[target.checked ? "delete" : "add"](keyOf(change));
  drawChoice();
};
$("#refresh").onclick = $("#ignored input").onchange = () => load(true);
$("#unseen button").onclick = () => {
  seen = new Set(review.changes.map((change) => change.id));
  drawChoice();
};
$("#commit").onclick = action(() => change(taskID, "commit", {...asShown(), paths: chosen().paths}));
$("#approve-commit").onclick = action(() => change(taskID, "commit", {...asShown(), paths: chosen().paths, approve: true}));
$("#commit-branch").onclick = commitToBranch;
$("#resolve").onclick = action(resolve);
$("#undo").onclick = action(() => change(taskID, "undo", {commit: review.lastCommit}));
$("#rollback").onclick = action(() =>
  rollBack(`Roll back ${plural(review.changes.length, "change")}?`, "All of the task's work is discarded from the copy."));
$("#rollback-one").onclick = action(() =>
  rollBack(`Roll back ${selected.label}?`, "This change is discarded from the copy.", selected.paths));

let looks = 0; // out of view, only the number on the tab has to follow
keepFresh(() => $("#busy").hidden && (inView() || ++looks % 5 === 0) && load());
