// A dialog that asks for a few words before something is done.

import {el, find, messageOf, showText} from "./base.js";

/** @typedef {{label: string, value?: string, required?: boolean, long?: boolean}} Field */

const dialog = find("#ask", HTMLDialogElement), yes = find("#ask-yes", HTMLButtonElement), no = find("#ask-no", HTMLButtonElement);
const form = find("#ask form", HTMLFormElement);

/**
 * ask stays open, with the reason, if work fails. Leaving the view counts as Cancel.
 * @param {{title: string, text: string, verb: string, fields: Field[]}} question
 * @param {(answers: string[]) => Promise<void> | void} work
 * @returns {void}
 */
export function ask({title, text, verb, fields}, work) {
  /** @type {(HTMLInputElement | HTMLTextAreaElement)[]} */
  const inputs = fields.map(({value = "", required = false, long}) =>
    Object.assign(el(long ? "textarea" : "input", {autocomplete: "off"}), {value, required, ...required && !long && {pattern: ".*\\S.*"}}));
  find("#ask-title", HTMLElement).textContent = title;
  find("#ask-text", HTMLElement).textContent = text;
  find("#ask-fields", HTMLElement).replaceChildren(...fields.map(({label}, i) => el("label", {}, label, inputs[i])));
  yes.textContent = verb;
  showText("#ask-error", "");
  form.onsubmit = async (event) => {
    event.preventDefault();
    yes.disabled = no.disabled = true;
    try {
      await work(inputs.map((input) => input.value.trim()));
      dialog.close();
    } catch (error) {
      showText("#ask-error", messageOf(error));
    }
    yes.disabled = no.disabled = false;
  };
  dialog.showModal();
}

no.onclick = () => dialog.close();
dialog.oncancel = (/** @type {Event} */ event) => no.disabled && event.preventDefault(); // work that has begun cannot be taken back
addEventListener("hashchange", () => dialog.close());
