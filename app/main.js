// @ts-nocheck
// The task list, the choice of view, and the stream of updates that feeds them.

import {$, action, appStopped, badge, call, confirmed, el, keyed, request, showBusy, showText, takeToken, titles, toast} from "./base.js";
import {loadAgents} from "./composer.js";
import * as live from "./live.js";
import * as output from "./output.js";
import * as review from "./review.js";
import {showSettings} from "./settings.js";
import * as steps from "./steps.js";

let tasks = null;
let questions = [];
let taskID = "";
let stream;
let wasRunning = false;

const currentTask = () => tasks?.find((task) => task.id === taskID);
const taskTitle = (task) => task.name || task.folder.split("/").pop();

// The fragment is #settings, #TASK, #TASK/review or #TASK/steps. Any page can link here and calls are addressed by
// TASK, so only an id is taken for one.
function route() {
  if (takeToken()) return location.reload();
  const [place, tab] = location.hash.slice(1).split("/");
  const id = /^[0-9a-f]+$/.test(place) ? place : "";
  const isNew = id !== taskID || !stream;
  if (isNew) {
    taskID = id;
    wasRunning = false;
    review.reset(id);
    steps.reset(id);
    watch();
  }
  $("#live").hidden = tab === "review" || tab === "steps";
  $("#review").hidden = tab !== "review";
  $("#steps").hidden = tab !== "steps";
  $("#tab-live").href = `#${id}`;
  $("#tab-review").href = `#${id}/review`;
  $("#tab-steps").href = `#${id}/steps`;
  draw();
  if (place === "settings") showSettings();
  else if (id && (isNew || tab === "review")) review.load(true);
  if (id && tab === "steps") steps.load();
}

function draw() {
  if (!tasks) return;
  const inSettings = location.hash === "#settings";
  const task = currentTask();
  if (!task && !inSettings && (tasks.length || taskID)) {
    return location.replace(`#${questions[0]?.task ?? tasks[0]?.id ?? ""}`);
  }
  $("#settings").hidden = !inSettings;
  $("#task").hidden = !task;
  $("#welcome").hidden = inSettings || !!task;
  document.title = questions.length ? `(${questions.length}) kule` : "kule";

  const items = tasks.map((t) => ({...t, waiting: questions.filter((q) => q.task === t.id).length}));
  for (const [section, needsYou] of [[$("#needs-you"), true], [$("#other-tasks"), false]]) {
    const shown = items.filter((t) => t.waiting > 0 === needsYou);
    section.hidden = !shown.length;
    keyed(section.lastChild, shown, taskItem);
  }
  for (const link of document.querySelectorAll("nav a")) {
    const here = link.hash === location.hash || link.matches(".nav-item") && link.hash === `#${taskID}`;
    link.ariaCurrent = here ? "page" : null;
  }

  live.showQuestions(questions.filter((q) => q.task === taskID), task?.runs ?? []);
  if (!task) return;
  $("#task-title").textContent = taskTitle(task);
  $("#task-folder").textContent = `${task.folder} · task ${task.id}`;
  live.showRuns(task.runs);
  if (wasRunning && !task.runs.length) refresh();
  wasRunning = task.runs.length > 0;
}

function refresh() {
  review.load();
  loadAgents();
}

function taskItem(task) {
  const detail = task.name ? task.folder.split("/").pop() : task.id;
  return el("a", {class: "nav-item", href: `#${task.id}`, title: task.folder},
    titles(taskTitle(task), `${detail} · ${task.runs.length ? "running" : task.age}`),
    task.waiting ? badge("ask", String(task.waiting)) : task.runs.length > 0 && el("span", {class: "dot"}));
}

// watch follows kule's updates, one JSON object a line, and connects again when they break off.
async function watch() {
  stream?.abort();
  const {signal} = stream = new AbortController();
  live.reset(taskID);
  let problem = appStopped;
  try {
    const response = await request(`watch?task=${encodeURIComponent(taskID)}`, {signal});
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done && !signal.aborted;) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      lines.forEach((line) => apply(JSON.parse(line)));
    }
  } catch (error) {
    if (error.status) problem = error.message;
  }
  if (signal.aborted) return;
  showText("#offline", problem);
  // Nothing is known to run or wait any more.
  tasks &&= tasks.map((task) => ({...task, runs: []}));
  [questions, wasRunning] = [[], false];
  draw();
  setTimeout(() => signal.aborted || watch(), 2000);
}

function apply(update) {
  if (update.state) {
    ({tasks, questions} = update.state);
    showText("#offline", update.state.problem);
    showText("#busy span", update.state.progress);
    draw();
  }
  if (update.output) output.show(update.output, update.outputCut);
  // A run can start and end between two updates. Its closing note still comes.
  if (update.output?.at(-1).kind === "note") refresh();
  if (update.connections) live.showConnections(update.connections);
}

// While this request is open, kule sends no system notifications.
let front;
function reportFocus() {
  front?.abort();
  front = new AbortController();
  if (document.hasFocus() && !document.hidden) request("front", {signal: front.signal}).then((response) => response.text()).catch(() => {});
}

function showNewTask({task, notes}) {
  if (!tasks.some((t) => t.id === task.id)) tasks.unshift(task);
  $("dialog[open]")?.close();
  history.pushState(null, "", `#${task.id}`);
  route();
  $("#prompt").focus();
  toast(notes);
}
addEventListener("newtask", (event) => showNewTask(event.detail));

$("#new-task").onclick = $("#first-task").onclick = action(async () => {
  $("#new-folder").value = currentTask()?.folder ?? await call("folder");
  $("#new-name").value = "";
  $("#new-error").hidden = true;
  $("#known-folders").replaceChildren(...[...new Set(tasks.map((t) => t.folder))].map((value) => el("option", {value})));
  $("#new-dialog").showModal();
});
let copying; // closing the dialog gives the call up, and kule then makes no task
$("#new-cancel").onclick = () => $("#new-dialog").close();
$("#new-dialog").onclose = () => copying?.abort();
$("#new-dialog form").onsubmit = action(async () => {
  Object.assign($("#new-create"), {textContent: "Copying…", disabled: true});
  copying = new AbortController();
  try {
    showNewTask(await call("tasks", {folder: $("#new-folder").value, name: $("#new-name").value}, copying.signal));
  } catch (error) {
    showText("#new-error", error.message);
  }
  Object.assign($("#new-create"), {textContent: "Make task", disabled: false});
});

$("#sync").onclick = action(() => review.change(taskID, "sync"));
$("#show-copy").onclick = action(() => call(`tasks/${taskID}/open`));
$("#delete-task").onclick = action(async () => {
  const task = currentTask();
  const title = `Delete ${taskTitle(task)}?`;
  const held = await call(`tasks/${task.id}/review`).then(review.ignoredNote, () => ""); // a damaged task can be deleted too
  const ignored = held && `\n\nIt holds ${held}. kule keeps those that no tool would make again for 30 days, and deletes the rest.`;
  if (!await confirmed(task.id, title, `The task's copy and logs are deleted, and its commits can no longer be undone. Your folder stays as it is.${ignored}`, "Delete")) return;
  let result = await showBusy("Deleting", call(`tasks/${task.id}/delete`));
  if (result.unsaved && await confirmed(task.id, "This work is not committed", result.unsaved, "Delete anyway")) {
    result = await showBusy("Deleting", call(`tasks/${task.id}/delete`, {force: true, fingerprint: result.fingerprint}));
  }
  if (result.message) toast(result.message);
});
$("#toast button").onclick = () => toast("");

takeToken();
addEventListener("focus", refresh);
addEventListener("hashchange", route);
for (const event of ["focus", "blur", "visibilitychange"]) addEventListener(event, reportFocus);
route();
reportFocus();
