// @ts-nocheck
// The Live panel: runs, their servers and connections, and the cards of questions.

import {$, action, badge, call, el, endTyping, keyIsInRow, keyed, settleMilliseconds, toast} from "./base.js";
import * as composer from "./composer.js";
import * as output from "./output.js";

const loneKeyMilliseconds = 700; // a letter may be the start of a word until this long after its release

let taskID = "";
const seenServers = new Map(); // by task and port, so that one which has ended is still listed

export function reset(id) {
  output.reset(id !== taskID);
  if (id === taskID) return;
  taskID = id;
  showConnections([]);
  composer.reset(id);
}

export function showQuestions(questions, runs) {
  const askedBy = (question) => runs.length > 1 ? runs.find((run) => run.pid === question.pid)?.label : undefined;
  keyed($("#questions"), questions, questionCard);
  [...$("#questions").children].forEach((card, i) => { card.querySelector(".whose").textContent = askedBy(questions[i]) ?? ""; });
  [...$("#questions").children].forEach((card, place) => {
    if (card.place !== place) Object.assign(card, {place, settled: performance.now() + settleMilliseconds});
  });
  countDown();
}

function questionCard(question) {
  const button = (answer, label, key, tone) => el("button", {
    class: tone, "data-answer": answer, "aria-keyshortcuts": key,
    onclick: action(() => performance.now() >= card.settled && call(`questions/${question.id}`, {answer})),
  }, label, el("kbd", {}, key));
  const host = question.host.includes(":") ? `[${question.host}]` : question.host;
  const card = el("article", {class: "question row"},
    el("div", {class: "titles"},
      el("h2", {}, `Connect to ${host}:${question.port}?`),
      el("p", {}, "Refused in ", el("time", {datetime: question.deadline, "aria-live": "off"}), ` · ${question.rule}`),
      el("p", {class: "whose"})),
    el("div", {class: "row"},
      button("approve", "Approve", "Y", "primary"),
      button("remember", "Approve and remember", "R", false),
      button("deny", "Deny", "N", false)));
  return card;
}

function countDown() {
  for (const time of document.querySelectorAll(".question time")) {
    const left = Math.max(0, Date.parse(time.dateTime) - Date.now());
    time.textContent = new Date(left).toISOString().slice(11, 19).replace(/^(00:)?0?/, "");
  }
}
setInterval(countDown, 500);

let loneKey; // {button, timer}: the answer that a letter gives if nothing follows it

/**
 * dropLoneKey takes back the answer of a letter that something has followed.
 * @returns {void}
 */
function dropLoneKey() {
  clearTimeout(loneKey?.timer);
  loneKey = undefined;
}
for (const event of ["pointerdown", "hashchange", "blur"]) addEventListener(event, dropLoneKey);

addEventListener("keydown", (event) => {
  dropLoneKey();
  if (event.key === "Escape" && event.target === $("#prompt")) $("#output-scroll").focus();
  const answer = {y: "approve", r: "remember", n: "deny"}[event.key?.toLowerCase()];
  const chord = composer.hasMod(event) && event.shiftKey && answer !== "remember";
  const plain = !event.ctrlKey && !event.metaKey && !event.target.matches("input:not([type=checkbox], [type=radio]), textarea, select");
  const button = $(`.question [data-answer=${answer}]`);
  if (!button || !(chord || plain) || event.altKey || event.repeat || $("dialog[open]")) return;
  event.preventDefault();
  if (plain && keyIsInRow()) return toast("Typed text answers no question. Press Escape, then Y, R or N alone.");
  // A card that is scrolled out of view is shown, not answered.
  if ($("#questions").scrollTop > 20) $("#questions").scrollTop = 0;
  else if (chord) button.click();
  else if (performance.now() >= button.closest(".question").settled) loneKey = {button};
});

addEventListener("keyup", () => {
  if (!loneKey) return;
  loneKey.timer ??= setTimeout(() => {
    endTyping();
    if (loneKey.button.isConnected) loneKey.button.click();
  }, loneKeyMilliseconds);
});

export function showRuns(runs) {
  keyed($("#runs"), runs.map(({id, label}) => ({id, label})), (run) => el("div", {class: "run row"},
    el("span", {class: "dot"}),
    el("div", {class: "titles small"}, el("span", {title: run.label}, `Running ${run.label}`)),
    el("button", {onclick: action(() => call(`tasks/${taskID}/stop`, {run: run.id}))}, "Stop")));
  for (const server of seenServers.values()) if (server.taskID === taskID) server.live = false;
  for (const run of runs) for (const server of run.servers ?? []) seenServers.set(`${taskID} ${server.port}`, {...server, taskID, run: run.id, live: true});
  const servers = [...seenServers.values()].filter((s) => s.taskID === taskID).map((s) => ({...s, runGoesOn: runs.some((run) => run.id === s.run)}));
  $("#servers").hidden = !servers.length;
  keyed($("#servers div"), servers, ({port, host, hostPort, live, runGoesOn}) => {
    const href = `http://${host === "::1" ? "[::1]" : "127.0.0.1"}:${Number(hostPort)}`;
    if (live) return el("p", {class: "small"}, el("a", {href, target: "_blank", rel: "noopener noreferrer"}, href), `port ${port} in the task`);
    return el("p", {class: "small"}, `The server on port ${port} ${runGoesOn ? "has closed" : "ended with its run. A shell command can keep one running"}.`);
  });
}

export function showConnections(connections) {
  $("#connections-empty").hidden = connections.length > 0;
  keyed($("#connections"), connections, (c) => el("div", {class: "connection"},
    el("div", {class: "row"},
      el("b", {}, c.target),
      c.count > 1 && el("span", {class: "small"}, `×${c.count.toLocaleString("en")}`),
      badge(c.outcome === "tunneled" ? "last pass" : "last deny", c.outcome)),
    el("p", {class: "small"}, c.detail)));
}
