// The task list, the choice of view, and the stream of updates that feeds them.

import {$, action, badge, call, confirmed, el, keyed, request, takeToken, titles, toast} from "./base.js";
import * as live from "./live.js";
import * as review from "./review.js";
import {showSettings} from "./settings.js";

let tasks = null;
let questions = [];
let taskID = "";
let stream;
let wasRunning = false;

const currentTask = () => tasks?.find((task) => task.id === taskID);
const taskTitle = (task) => task.name || task.folder.split("/").pop();

// The fragment is #settings, #TASK or #TASK/review. Any page can link here and calls are addressed by TASK,
// so only an id is taken for one.
function route() {
  if (takeToken()) return location.reload();
  const [place, tab] = location.hash.slice(1).split("/");
  const id = /^[0-9a-f]+$/.test(place) ? place : "";
  const isNew = id !== taskID || !stream;
  if (isNew) {
    taskID = id;
    wasRunning = false;
    review.reset(id);
    watch();
  }
  $("#live").hidden = tab === "review";
  $("#review").hidden = tab !== "review";
  $("#tab-live").href = `#${id}`;
  $("#tab-review").href = `#${id}/review`;
  draw();
  if (place === "settings") showSettings();
  else if (id && (isNew || tab === "review")) review.load();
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

  live.showQuestions(questions.filter((q) => q.task === taskID));
  if (!task) return;
  $("#task-title").textContent = taskTitle(task);
  $("#task-folder").textContent = `${task.folder} · task ${task.id}`;
  live.showRuns(task.runs);
  if (wasRunning && !task.runs.length) review.freshen("A run has ended. Refresh to see its changes.");
  wasRunning = task.runs.length > 0;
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
  let problem = "kule app has stopped. Start it again in a terminal, and open the address that it prints.";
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
  showProblem(problem);
  setTimeout(() => signal.aborted || watch(), 2000);
}

function showProblem(text) {
  $("#offline").textContent = text;
  $("#offline").hidden = !text;
}

function apply(update) {
  if (update.state) {
    ({tasks, questions} = update.state);
    showProblem(update.state.problem);
    draw();
  }
  if (update.output) live.showOutput(update.output, update.outputCut);
  // A run can start and end between two updates. Its closing note still comes.
  if (update.output?.at(-1).kind === "note") review.freshen();
  if (update.connections) live.showConnections(update.connections);
}

// While this request is open, kule sends no system notifications.
let front;
function reportFocus() {
  front?.abort();
  front = new AbortController();
  if (document.hasFocus() && !document.hidden) request("front", {signal: front.signal}).then((response) => response.text()).catch(() => {});
}

$("#new-task").onclick = $("#first-task").onclick = action(async () => {
  $("#new-folder").value = currentTask()?.folder ?? await call("folder");
  $("#new-name").value = "";
  $("#new-error").hidden = true;
  $("#known-folders").replaceChildren(...[...new Set(tasks.map((t) => t.folder))].map((value) => el("option", {value})));
  $("#new-dialog").showModal();
});
$("#new-cancel").onclick = () => $("#new-dialog").close();
$("#new-dialog form").onsubmit = action(async () => {
  $("#new-create").textContent = "Copying…";
  try {
    const {task, notes} = await call("tasks", {folder: $("#new-folder").value, name: $("#new-name").value});
    if (!tasks.some((t) => t.id === task.id)) tasks.unshift(task);
    $("#new-dialog").close();
    history.pushState(null, "", `#${task.id}`);
    route();
    $("#prompt").focus();
    toast(notes);
  } catch (error) {
    $("#new-error").textContent = error.message;
    $("#new-error").hidden = false;
  }
  $("#new-create").textContent = "Make task";
});

$("#sync").onclick = action(() => review.change(taskID, "sync"));
$("#show-copy").onclick = action(() => call(`tasks/${taskID}/open`));
$("#delete-task").onclick = action(async () => {
  const task = currentTask();
  const title = `Delete ${taskTitle(task)}?`;
  if (!await confirmed(task.id, title, "The task's copy and logs are deleted, and its commits can no longer be undone. Your folder stays as it is.", "Delete")) return;
  let result = await call(`tasks/${task.id}/delete`);
  if (result.unsaved && await confirmed(task.id, "This work is not committed", result.unsaved, "Delete anyway")) {
    result = await call(`tasks/${task.id}/delete`, {force: true, fingerprint: result.fingerprint});
  }
  toast(result.message);
});
$("#toast button").onclick = () => toast("");

takeToken();
addEventListener("focus", () => review.freshen());
addEventListener("hashchange", route);
for (const event of ["focus", "blur", "visibilitychange"]) addEventListener(event, reportFocus);
route();
reportFocus();
