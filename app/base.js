// @ts-nocheck
// What every view uses: calls to kule, and elements. Text only ever enters the page as text nodes.

export const $ = (selector) => document.querySelector(selector);

/**
 * find gives the page's one element for a selector, as the kind of element that it is.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(selector, kind) {
  const node = document.querySelector(selector);
  if (node instanceof kind) return node;
  throw new Error(`the page has no ${selector}`);
}

/**
 * messageOf gives the text of whatever was thrown.
 * @param {unknown} error
 * @returns {string}
 */
export const messageOf = (error) => error instanceof Error ? error.message : String(error);

/**
 * showText shows text in an element, which is hidden while there is none.
 * @param {string} selector
 * @param {string} text
 * @returns {void}
 */
export function showText(selector, text) {
  Object.assign($(selector), {textContent: text, hidden: !text});
}

export function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

export const titles = (title, detail) => el("div", {class: "titles"}, el("b", {}, title), el("span", {}, detail));
export const badge = (tone, text) => el("span", {class: `badge ${tone}`}, text);
export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

// The token comes in the fragment, which no request carries. It stays in sessionStorage, which unlike a cookie is
// not shared with other ports.
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return false;
  sessionStorage.token = location.hash.slice("#token=".length);
  history.replaceState(null, "", "/");
  return true;
}

export const appStopped = "kule app has stopped. Start it again in a terminal, and open the address that it prints.";

export async function request(path, options) {
  const response = await fetch(`/api/${path}`, {...options, headers: {Authorization: `Bearer ${sessionStorage.token}`}})
    .catch((error) => Promise.reject(error.name === "AbortError" ? error : new Error(appStopped)));
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), {status: response.status});
  return response;
}

export const call = async (path, body = {}, signal = undefined) => (await request(path, {method: "POST", body: JSON.stringify(body), signal})).json();

/**
 * keepFresh calls load again and again while the page is in view, so that it follows changes made elsewhere. It pauses
 * ten times as long as a call took.
 * @param {() => Promise<unknown> | false} load
 * @returns {void}
 */
export function keepFresh(load) {
  const again = async () => {
    const began = performance.now();
    if (!document.hidden) await load();
    setTimeout(again, Math.min(30_000, Math.max(1000, 10 * (performance.now() - began))));
  };
  setTimeout(again, 1000);
}

let toastTimer;

// toast shows a message. A problem stays until it is dismissed, and so do notes, which may say where files were kept.
export function toast(text, isProblem = false) {
  clearTimeout(toastTimer);
  $("#toast p").textContent = text;
  $("#toast p").className = isProblem ? "problem" : "";
  $("#toast").hidden = !text;
  if (!isProblem && !text.includes("\n")) toastTimer = setTimeout(() => toast(""), 4000 + 30 * text.length);
}

addEventListener("hashchange", () => $("#toast .problem") && toast("")); // it was about the view that is gone

let typing = false; // text has been typed since the last click, Escape or Tab
let inRow = false;

/** @returns {boolean} whether the latest key was held down or followed other text, and so is no command */
export const keyIsInRow = () => inRow;

/**
 * endTyping lets the next key be a command.
 * @returns {void}
 */
export function endTyping() {
  typing = false;
}

addEventListener("pointerdown", endTyping, true);
addEventListener("keydown", (event) => {
  inRow = typing || event.repeat;
  const pressesButton = event.key === " " && event.target.matches("button");
  if (event.key === "Escape" || event.key === "Tab") endTyping();
  else if (event.key?.length === 1 && !event.ctrlKey && !event.metaKey && !pressesButton) typing = true;
}, true);

// No button takes the second half of a double click, a held key, or a space or Enter in the middle of text.
// Each would act on whatever the first press has only just brought up.
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const byKey = event.detail === 0 && button === document.activeElement;
  if (event.detail > 1 || byKey && inRow) {
    event.preventDefault();
    event.stopPropagation();
  }
  if (event.detail > 0) button.blur(); // or a space typed next would press it again
}, true);

// A card or a dialog takes no answer in its first moment in a place: that click or key was meant for something else.
export const settleMilliseconds = 500;

// action makes an event handler that runs once at a time and reports its failure.
export function action(work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await work(event);
    } catch (error) {
      toast(error.message, true);
    }
    busy = false;
  };
}

/**
 * confirmed asks about the task in view, and names it. Leaving the view counts as Cancel.
 * @param {string} taskID the task that the caller will act on
 * @param {string} title
 * @param {string} text
 * @param {string} verb the label of the button that agrees
 * @returns {Promise<boolean>}
 */
export async function confirmed(taskID, title, text, verb) {
  const dialog = $("#confirm"), yes = $("#confirm-yes");
  if (dialog.open || location.hash.split("/")[0] !== `#${taskID}`) return false;
  $("#confirm-title").textContent = title;
  $("#confirm-task").textContent = `${$("#task-title").textContent} · ${$("#task-folder").textContent}`;
  $("#confirm-text").textContent = text;
  yes.textContent = verb;
  yes.disabled = true;
  const settling = setTimeout(() => { yes.disabled = false; }, settleMilliseconds);
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => { dialog.onclose = resolve; });
  clearTimeout(settling);
  return dialog.returnValue === "yes";
}
addEventListener("hashchange", () => $("#confirm").close());

/**
 * showBusy says what is under way, and for how long, until work is done. Meanwhile the buttons that change a task are off.
 * @template T
 * @param {string} doing
 * @param {Promise<T>} work
 * @returns {Promise<T>}
 */
export async function showBusy(doing, work) {
  const began = Date.now(), line = el("p", {}, `${doing}…`);
  const counting = setInterval(() => { line.textContent = `${doing}… ${Math.round((Date.now() - began) / 1000)} s`; }, 1000);
  const update = () => {
    $("#busy").hidden = !$("#busy p");
    for (const buttons of document.querySelectorAll("fieldset.changes-task")) buttons.disabled = !$("#busy").hidden;
  };
  $("#busy span").before(line);
  update();
  try {
    return await work;
  } finally {
    clearInterval(counting);
    line.remove();
    update();
  }
}

// keyed shows items in parent and leaves the unchanged ones in place, so that focus and a click under way survive.
export function keyed(parent, items, render) {
  const old = new Map([...parent.children].map((node) => [node.key, node]));
  const nodes = items.map((item) => {
    const key = JSON.stringify(item);
    return old.get(key) ?? Object.assign(render(item), {key});
  });
  const wanted = new Set(nodes);
  for (const node of old.values()) if (!wanted.has(node)) node.remove();
  nodes.forEach((node, i) => parent.children[i] === node || parent.insertBefore(node, parent.children[i] ?? null));
}

// longList draws only the rows in view, so a list of any length costs the same.
export function longList(view, rowHeight, render) {
  const rows = view.appendChild(el("div", {}));
  let items = [];
  const draw = () => {
    rows.style.height = `${items.length * rowHeight}px`;
    rows.style.paddingTop = 0;
    const first = Math.max(0, Math.floor(view.scrollTop / rowHeight) - 20);
    const shown = items.slice(first, first + Math.ceil(view.clientHeight / rowHeight) + 40);
    rows.style.paddingTop = `${first * rowHeight}px`;
    rows.replaceChildren(...shown.map((item, i) => render(item, first + i)));
  };
  view.onscroll = draw;
  new ResizeObserver(draw).observe(view);
  return {
    show(list) {
      items = list;
      draw();
    },
    reveal(i) {
      view.scrollTop = Math.min(i * rowHeight, Math.max(view.scrollTop, (i + 1) * rowHeight - view.clientHeight));
      draw();
    },
  };
}
