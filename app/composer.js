// The prompt box. Each task has its own draft, agent, options and comments, which last as long as the tab.

import {action, call, el, find, messageOf, plural, showText, toast} from "./base.js";
import {scrollToEnd} from "./output.js";

/** @typedef {{path: string, line: number, side: string, code: string, text: string}} LineComment */
/** @typedef {{prompt: string, agent?: string, wait: string, publish: boolean, fresh: boolean, comments: LineComment[]}} Draft */

const isMac = navigator.platform.startsWith("Mac");
const form = find("#composer", HTMLFormElement), box = find("#prompt", HTMLTextAreaElement), runButton = find("#run", HTMLButtonElement);
const agentChoice = find("#agent", HTMLSelectElement), conversation = find("#conversation", HTMLSelectElement);
const wait = find("#wait", HTMLSelectElement), publish = find("#publish", HTMLInputElement);

let taskID = "";
/** @type {Agent[] | undefined} */
let agents;

/** @type {(event: KeyboardEvent) => boolean} */
export const hasMod = (event) => isMac ? event.metaKey : event.ctrlKey;

/** @type {(id: string) => Draft} */
const draftOf = (id) => ({prompt: "", wait: "15m", publish: false, fresh: false, comments: [], ...JSON.parse(sessionStorage.getItem(`draft ${id}`) ?? "{}")});

/**
 * @param {string} id
 * @param {Partial<Draft>} changes
 * @returns {void}
 */
function changeDraft(id, changes) {
  sessionStorage.setItem(`draft ${id}`, JSON.stringify({...draftOf(id), ...changes}));
  if (id === taskID) draw();
  if (changes.comments) dispatchEvent(new Event("comments"));
}

/**
 * @param {string} id the task that has come into view, or ""
 * @returns {void}
 */
export function reset(id) {
  [taskID, agents] = [id, undefined];
  agentChoice.replaceChildren();
  showText("#run-problem", "");
  draw();
  loadAgents();
}

/**
 * loadAgents also finds out whether there is a conversation to continue, which any run may have changed.
 * @returns {Promise<void>}
 */
export async function loadAgents() {
  const id = taskID;
  if (!id) return;
  /** @type {Agent[]} */
  let found = agents ?? [];
  try {
    found = await call(`tasks/${id}/agents`) ?? [];
  } catch (error) {
    if (id === taskID && !agents) showText("#run-problem", messageOf(error));
  }
  if (id !== taskID || JSON.stringify(found) === JSON.stringify(agents)) return;
  agents = found;
  agentChoice.replaceChildren(
    ...found.map((a) => el("option", {value: a.name}, a.ready ? a.name : `${a.name} (${a.installed ? "cannot start" : "not installed"})`)),
    el("option", {value: ""}, "Shell command"));
  draw();
}

/** @returns {void} */
function draw() {
  const draft = draftOf(taskID), ready = agents?.filter((a) => a.ready) ?? [];
  if (box.value !== draft.prompt) box.value = draft.prompt;
  agentChoice.value = draft.agent ?? (ready.find((a) => a.default) ?? ready[0])?.name ?? "";
  const agent = agents?.find((a) => a.name === agentChoice.value);
  wait.value = draft.wait;
  publish.checked = draft.publish;
  conversation.options[0].disabled = !agent?.canContinue;
  conversation.value = agent?.canContinue && !draft.fresh ? "continue" : "new";
  runButton.disabled = agentChoice.selectedIndex < 0; // a prompt must never be taken for a shell command
  box.placeholder = agent ? "Describe the job…" : "A shell command, such as npm test";
  box.required = !agent || !draft.comments.length;
  showText("#agent-problem", agent && !agent.ready ? [agent.detail, agent.hint].filter(Boolean).join("\n") : "");
  for (const label of form.querySelectorAll(".for-agent")) label.toggleAttribute("hidden", !agent);
  showText("#comment-count", draft.comments.length ? plural(draft.comments.length, "comment") : "");
  find("#comments", HTMLElement).replaceChildren(...draft.comments.length ? [
    el("p", {class: "small"}, `${plural(draft.comments.length, "comment")} for the agent's next prompt`), ...draft.comments.map(commentRow)] : []);
}

/** @type {(comment: LineComment) => HTMLElement} */
const commentRow = (comment) => el("div", {class: "row"},
  el("div", {class: "titles"}, el("span", {title: comment.text}, el("code", {}, `${comment.path}:${comment.line} `), comment.text)),
  el("button", {type: "button", class: "quiet", "aria-label": "Remove this comment", onclick: () => setComment({...comment, text: ""})}, "✕"));

/** @type {(a: LineComment, b: LineComment) => boolean} */
export const onSameLine = (a, b) => a.path === b.path && a.line === b.line && a.side === b.side;

/** @returns {LineComment[]} */
export const comments = () => draftOf(taskID).comments;

/**
 * setComment replaces the comment on its line. One without text removes it.
 * @param {LineComment} comment
 * @returns {void}
 */
export function setComment(comment) {
  changeDraft(taskID, {comments: [...comments().filter((other) => !onSameLine(other, comment)), ...comment.text ? [comment] : []]});
}

/** @type {(draft: Draft) => string} */
const withComments = ({prompt, comments}) => [prompt, comments.length && "My comments on your changes:",
  ...comments.map((c) => `${c.path}, ${c.side}line ${c.line}:\n> ${c.code}\n${c.text}`)].filter(Boolean).join("\n\n");

/** @returns {Promise<void>} */
async function run() {
  const id = taskID, draft = draftOf(id), agent = agentChoice.value;
  if (runButton.disabled) return;
  box.focus(); // what is typed next is the next prompt
  showText("#run-problem", "");
  toast("");
  scrollToEnd();
  // The box is cleared at once, and a prompt that could not start is put back.
  changeDraft(id, {prompt: ""});
  try {
    if (agent) await loadAgents();
    const continues = !draft.fresh && Boolean(agents?.find((a) => a.name === agent)?.canContinue);
    if (id !== taskID) throw new Error("the run was not started, since you left its task");
    await call(`tasks/${id}/run`, {prompt: agent ? withComments(draft) : draft.prompt, agent, wait: draft.wait, continue: continues, publish: draft.publish});
    loadAgents(); // there is a conversation now
    if (agent) changeDraft(id, {fresh: false, comments: draftOf(id).comments.filter((c) => !draft.comments.some((sent) => onSameLine(c, sent)))});
  } catch (error) {
    changeDraft(id, {prompt: [draft.prompt, draftOf(id).prompt].filter(Boolean).join("\n")});
    if (id === taskID) showText("#run-problem", messageOf(error));
    else toast(messageOf(error), true);
  }
}

find("#run kbd", HTMLElement).textContent = isMac ? "⌘↵" : "Ctrl ↵";
// Text is bound to the agent that it was written for.
box.oninput = () => changeDraft(taskID, {prompt: box.value, ...agentChoice.selectedIndex >= 0 && {agent: agentChoice.value}});
agentChoice.onchange = () => changeDraft(taskID, {agent: agentChoice.value});
wait.onchange = () => changeDraft(taskID, {wait: wait.value});
publish.onchange = () => changeDraft(taskID, {publish: publish.checked});
conversation.onchange = () => changeDraft(taskID, {fresh: conversation.value === "new"});
box.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key === "Enter" && hasMod(event) && !event.repeat) form.requestSubmit();
};
form.onsubmit = action(run);
