// What every view uses: calls to kule, and elements. Text only ever enters the page as text nodes.

export const $ = (selector) => document.querySelector(selector);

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

export async function request(path, options) {
  const response = await fetch(`/api/${path}`, {...options, headers: {Authorization: `Bearer ${sessionStorage.token}`}});
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), {status: response.status});
  return response;
}

export const call = async (path, body = {}) => (await request(path, {method: "POST", body: JSON.stringify(body)})).json();

let toastTimer;

// toast shows a message. A problem stays until it is dismissed.
export function toast(text, isProblem) {
  clearTimeout(toastTimer);
  $("#toast p").textContent = text;
  $("#toast p").className = isProblem ? "problem" : "";
  $("#toast").hidden = !text;
  if (!isProblem) toastTimer = setTimeout(() => toast(""), 4000 + 30 * text.length);
}

// action makes an event handler that runs once at a time and reports its failure. A double click counts once:
// its second half would undo one more commit, or commit changes that a refusal has only just brought up.
export function action(work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy || event?.detail > 1) return;
    busy = true;
    try {
      await work(event);
    } catch (error) {
      toast(error.message, true);
    }
    busy = false;
  };
}

export function confirmed(title, text, verb) {
  const dialog = $("#confirm");
  $("#confirm-title").textContent = title;
  $("#confirm-text").textContent = text;
  $("#confirm-yes").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => { dialog.onclose = () => resolve(dialog.returnValue === "yes"); });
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
