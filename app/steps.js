// The Steps panel: what each command or prompt changed, and going back to any of them.

import {action, call, confirmed, el, find, keepFresh, keyed, messageOf, plural, showBusy, showText, titles, toast} from "./base.js";
import {ask} from "./dialog.js";
import {diffView} from "./diff.js";

const panel = find("#steps", HTMLElement), list = find("#step-list", HTMLElement), rewind = find("#rewind", HTMLButtonElement);
const showDiff = diffView(find("#step-diff", HTMLElement));

let taskID = "";
/** @type {Step[]} newest first */
let steps = [];
/** @type {Step | undefined} */
let selected;

/**
 * @param {string} id the task that has come into view, or ""
 * @returns {void}
 */
export function reset(id) {
  [taskID, steps] = [id, []];
  select(undefined);
}

/** @returns {Promise<void>} */
export async function load() {
  const id = taskID;
  try {
    /** @type {Step[]} */
    const found = await call(`tasks/${id}/steps`);
    if (id !== taskID) return;
    steps = found.reverse();
    showText("#steps-problem", "");
    await select(steps.find(({step}) => step === selected?.step) ?? steps[0]);
  } catch (error) {
    if (id === taskID) showText("#steps-problem", messageOf(error));
  }
}

/**
 * @param {Step | undefined} step
 * @returns {Promise<void>}
 */
async function select(step) {
  const id = taskID, isNew = step?.step !== selected?.step;
  selected = step;
  keyed(list, steps, (/** @type {Step} */ s) => el("button", {class: "step", onclick: () => select(s)},
    el("span", {class: "count"}, String(s.step)), titles(s.what, s.changes ? `${plural(s.changes, "change")} · ${s.age}` : s.age)));
  [...list.children].forEach((row, i) => { row.ariaCurrent = steps[i].step === step?.step ? "true" : null; });
  find("#step-title", HTMLElement).textContent = step ? `Step ${step.step}` : "";
  find("#step-what", HTMLElement).textContent = step?.what ?? "";
  rewind.disabled = !step || step.step === steps[0].step;
  if (!isNew) return;
  showDiff("");
  if (!step?.changes) return;
  const patch = await call(`tasks/${id}/step`, {step: step.step}).catch(messageOf);
  if (id === taskID && selected?.step === step.step) showDiff(patch);
}

rewind.onclick = action(async () => {
  const id = taskID, step = selected?.step;
  if (!await confirmed(id, `Rewind to step ${step}?`, "The task's files and git state go back to how that step left them. " +
    "The rewind is a step too, so nothing is lost. Ignored files stay as they are.", "Rewind")) return;
  toast(await showBusy("Rewinding", call(`tasks/${id}/rewind`, {step})));
  await load();
  await select(steps[0]);
});

find("#fork", HTMLButtonElement).onclick = () => {
  const id = taskID, step = selected?.step;
  if (step === undefined) return;
  ask({title: `Start a new task from step ${step}`, text: "This task stays as it is. The new one has no conversation yet.", verb: "Make task",
    fields: [{label: "Name (optional)"}]}, async ([name]) => {
    dispatchEvent(new CustomEvent("newtask", {detail: await showBusy("Copying", call(`tasks/${id}/fork`, {step, name}))}));
  });
};

keepFresh(() => panel.checkVisibility() && load());
