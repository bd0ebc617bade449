// Settings: the policy, remembered rules, the names of secrets, and this computer's isolation.

import {$, action, badge, call, el, titles, toast} from "./base.js";

function table(id, rows, ...whenEmpty) {
  $(id).replaceChildren(...rows.length ? rows : [el("p", {class: "small"}, ...whenEmpty)]);
}

export const showSettings = action(async () => {
  const settings = await call("settings");
  $(`#policy [value=${settings.policy}]`).checked = true;

  table("#rules", (settings.rules ?? []).map((rule) => el("div", {class: "row"}, titles(rule.title, rule.detail),
    el("button", {"aria-label": `Forget ${rule.title}`, onclick: action(async () => {
      toast(await call(`rules/${rule.id}/forget`));
      await showSettings();
    })}, "Forget"))),
  "None yet. Choose Approve and remember on a question, or run ", el("code", {}, "kule rules allow HOST"));

  table("#secrets", (settings.secrets ?? []).map((secret) => el("div", {class: "row"}, titles(secret.title, secret.detail))),
    "None yet. Add one with ", el("code", {}, "kule secrets add NAME --host HOST"));

  $("#isolation-summary").textContent = settings.isolation
    ? `This computer gives ${settings.isolation} isolation.`
    : "This computer lacks what kule needs, so it runs no command here.";
  table("#isolation", settings.layers.map((layer) => el("div", {class: "row"}, titles(layer.title, layer.detail),
    layer.missing ? badge("deny", "missing") : badge("pass", "on"))));
});

$("#policy").onchange = action(async (event) => {
  toast(await call("policy", {policy: event.target.value}));
});
