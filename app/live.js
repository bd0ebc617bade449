// The Live panel: the prompt box, output, connections, and the cards of questions.

import {$, action, badge, call, el, endTyping, keyIsInRow, keyed, settleMilliseconds, toast} from "./base.js";

const maxOutputEntries = 1000;
const loneKeyMilliseconds = 700; // a letter may be the start of a word until this long after its release
const isMac = navigator.platform.startsWith("Mac");
const hasMod = (event) => isMac ? event.metaKey : event.ctrlKey;

let taskID = "";
let agents = [];
let unshown = []; // output that has come since the last drawing
let following = true; // the output's end stays in view, until the user scrolls away
let startsOver = false; // a stream that is opened again repeats the output

export function reset(id) {
  startsOver = true;
  if (id === taskID) return;
  taskID = id;
  [unshown, following] = [[], true];
  $("#output").replaceChildren();
  $("#output-cut").hidden = true;
  $("#output-empty").hidden = false;
  $("#continue").checked = false;
  showConnections([]);
  if (id) loadAgents(id);
}

export function showQuestions(questions) {
  keyed($("#questions"), questions, questionCard);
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
      el("p", {}, "Refused in ", el("time", {datetime: question.deadline, "aria-live": "off"}), ` · ${question.rule}`)),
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
  const chord = hasMod(event) && event.shiftKey && answer !== "remember";
  const plain = !event.ctrlKey && !event.metaKey && !event.target.matches("input, textarea, select");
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
    el("div", {class: "titles small"}, el("span", {}, `Running ${run.label}`)),
    el("button", {onclick: action(() => call(`tasks/${taskID}/stop`, {run: run.id}))}, "Stop")));
  const ports = [...new Set(runs.flatMap((run) => run.ports))];
  $("#servers").hidden = !ports.length;
  keyed($("#servers div"), ports, (port) => {
    const href = `http://127.0.0.1:${Number(port)}`;
    return el("a", {href, target: "_blank", rel: "noopener noreferrer"}, href);
  });
}

// showOutput draws at its own pace, however fast output comes.
export function showOutput(entries, cut) {
  if (!unshown.length) setTimeout(drawOutput, entries.length > 100 ? 200 : 0);
  unshown = unshown.concat(entries);
  if (cut) $("#output-cut").hidden = false;
}

function drawOutput() {
  if (!unshown.length) return;
  const output = $("#output");
  if (startsOver) output.replaceChildren();
  output.append(...unshown.slice(-maxOutputEntries).map((entry) => el("div", {class: entry.kind}, entry.text)));
  const extra = [...output.children].slice(0, -maxOutputEntries);
  extra.forEach((node) => node.remove());
  if (extra.length || unshown.length > maxOutputEntries) $("#output-cut").hidden = false;
  $("#output-empty").hidden = true;
  if (following) scrollToEnd();
  [unshown, startsOver] = [[], false];
}

const scrollToEnd = () => $("#output-scroll").scrollTo(0, $("#output-scroll").scrollHeight);

export function showConnections(connections) {
  $("#connections-empty").hidden = connections.length > 0;
  keyed($("#connections"), connections, (c) => el("div", {class: "connection"},
    el("div", {class: "row"},
      el("b", {}, c.target),
      c.count > 1 && el("span", {class: "small"}, `×${c.count.toLocaleString("en")}`),
      badge(c.outcome === "tunneled" ? "last pass" : "last deny", c.outcome)),
    el("p", {class: "small"}, c.detail)));
}

function pickAgent() {
  const agent = agents.find((a) => a.name === $("#agent").value);
  $("#prompt").placeholder = agent ? "Describe the job…" : "A shell command, such as npm test";
  $("#agent-problem").textContent = [agent?.detail, agent?.hint].filter(Boolean).join("\n");
  $("#agent-problem").hidden = !agent || agent.ready;
  for (const label of document.querySelectorAll(".for-agent")) label.hidden = !agent;
}

async function loadAgents(id) {
  const found = await call(`tasks/${id}/agents`).catch((error) => {
    if (id === taskID && error.status === 400) toast(error.message, true);
  });
  if (id !== taskID) return;
  agents = found ?? [];
  $("#agent").replaceChildren(
    ...agents.map((a) => el("option", {value: a.name}, a.ready ? a.name : `${a.name} (${a.installed ? "no key" : "not installed"})`)),
    el("option", {value: ""}, "Shell command"));
  $("#agent").value = (agents.find((a) => a.default && a.ready) ?? agents.find((a) => a.ready))?.name ?? "";
  pickAgent();
}

$("#output-scroll").onscroll = ({target: view}) => { following = view.scrollHeight - view.scrollTop - view.clientHeight < 40; };
new ResizeObserver(() => following && scrollToEnd()).observe($("#output-scroll"));
$("#agent").onchange = pickAgent;
$("#run kbd").textContent = isMac ? "⌘↵" : "Ctrl ↵";
$("#prompt").onkeydown = (event) => {
  if (event.key === "Enter" && hasMod(event) && !event.repeat) $("#composer").requestSubmit();
};
$("#composer").onsubmit = action(async () => {
  const box = $("#prompt"), prompt = box.value;
  box.focus(); // what is typed next is the next prompt
  await call(`tasks/${taskID}/run`, {
    prompt, agent: $("#agent").value, wait: $("#wait").value,
    continue: $("#continue").checked, publish: $("#publish").checked,
  });
  // An agent that was not ready may still not be, and the prompt is then needed again.
  if ($("#agent-problem").hidden && box.value.startsWith(prompt)) box.value = box.value.slice(prompt.length);
  toast("");
  scrollToEnd();
});
