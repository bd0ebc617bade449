// @ts-nocheck
// Settings: the policy, remembered rules, the names of secrets, and this computer's isolation.

import {$, action, badge, call, el, keepFresh, keyed, showText, titles, toast} from "./base.js";

let loads = 0;

// table shows a section's rows, or its problem, or else what to do while it is empty.
function table(id, {rows, problem}, extra, ...whenEmpty) {
  keyed($(id), rows ?? [problem], (row) => {
    if (rows) return el("div", {class: "row"}, titles(row.title, row.detail), extra(row));
    return problem ? el("p", {class: "problem"}, problem) : el("p", {class: "small"}, ...whenEmpty);
  });
}

async function load() {
  const mine = ++loads;
  const {policy, ownPolicy, ownFile, rules, secrets} = await call("settings");
  if (mine !== loads) return;
  for (const choice of document.querySelectorAll("#policy input")) choice.checked = !policy.problem && choice.value === policy.text;
  showText("#policy-problem", policy.problem);
  $("#own-file").textContent = ownFile;
  const text = ownPolicy.text || "You have none.";
  if ($("#own-policy").textContent !== text) $("#own-policy").textContent = text;
  showText("#own-problem", ownPolicy.problem && `No run can start until this is mended.\n${ownPolicy.problem}`);

  table("#rules", rules, (rule) => el("button", {"aria-label": `Forget ${rule.title}`, onclick: action(async () => {
    toast(await call(`rules/${rule.id}/forget`));
    await load();
  })}, "Forget"), "None yet. Choose Approve and remember on a question, or run ", el("code", {}, "kule rules allow HOST"));
  table("#secrets", secrets, () => false, "None yet. Add one with ", el("code", {}, "kule secrets add NAME --host HOST"));
}
keepFresh(() => !$("#settings").hidden && load().catch(() => {})); // the page's top says if the app has stopped

export const showSettings = action(async () => {
  await load();
  const isolation = await call("isolation");
  $("#isolation-summary").textContent = isolation.text
    ? `This computer gives ${isolation.text} isolation.`
    : "This computer lacks what kule needs, so it runs no command here.";
  table("#isolation", isolation, (layer) => layer.missing ? badge("deny", "missing") : badge("pass", "on"));
});

$("#policy").onchange = action(async (event) => {
  loads++;
  toast(await call("policy", {policy: event.target.value}));
});
