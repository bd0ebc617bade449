// The output of a task's runs.

import {el, find} from "./base.js";

const maxEntries = 1000;
const view = find("#output-scroll", HTMLElement), output = find("#output", HTMLElement);
const cutNote = find("#output-cut", HTMLElement), emptyNote = find("#output-empty", HTMLElement);

/** @type {Entry[]} output that has come since the last drawing */
let unshown = [];
/** @type {Map<number | undefined, string>} each run's prompt or command */
const titles = new Map();
/** @type {Map<number | undefined, HTMLElement>} each run's line that has not ended */
const openLines = new Map();
/** @type {number | undefined} the run of the last entry */
let lastRun;
let following = true; // the end stays in view, until the user scrolls away
let startsOver = false;

/**
 * reset prepares for a stream that repeats the output, or for another task's.
 * @param {boolean} otherTask
 * @returns {void}
 */
export function reset(otherTask) {
  startsOver = true;
  unshown = [];
  if (!otherTask) return;
  following = true;
  output.replaceChildren();
  cutNote.hidden = true;
  emptyNote.hidden = false;
}

/**
 * show draws at its own pace, however fast output comes.
 * @param {Entry[]} entries
 * @param {boolean} cut whether earlier ones were skipped
 * @returns {void}
 */
export function show(entries, cut) {
  if (!unshown.length) setTimeout(draw, entries.length > 100 ? 200 : 0);
  unshown = unshown.concat(entries);
  if (cut) cutNote.hidden = false;
}

/** @returns {void} */
function draw() {
  if (!unshown.length) return;
  if (startsOver) {
    output.replaceChildren();
    openLines.clear();
    lastRun = undefined;
  }
  for (const entry of unshown) if (startsRun(entry)) titles.set(entry.pid, entry.text);
  unshown.slice(-maxEntries).forEach(drawEntry);
  const extra = [...output.children].slice(0, -maxEntries);
  extra.forEach((node) => node.remove());
  if (extra.length || unshown.length > maxEntries) cutNote.hidden = false;
  emptyNote.hidden = true;
  if (following) scrollToEnd();
  [unshown, startsOver] = [[], false];
}

/** @type {(entry: Entry) => boolean} */
const startsRun = ({kind}) => kind === "prompt" || kind === "command";

/**
 * drawEntry names the run whenever it is another than the one before.
 * @param {Entry} entry
 * @returns {void}
 */
function drawEntry(entry) {
  const earlier = openLines.get(entry.pid), title = titles.get(entry.pid);
  const line = el("div", {class: entry.kind}, entry.text);
  if (entry.open) openLines.set(entry.pid, line);
  else openLines.delete(entry.pid);
  if (earlier?.isConnected && earlier.className === entry.kind) return earlier.replaceWith(line);
  if (title && lastRun !== undefined && entry.pid !== lastRun && !startsRun(entry)) output.append(el("div", {class: "whose", title}, title));
  output.append(line);
  lastRun = entry.pid;
}

/** @returns {void} */
export const scrollToEnd = () => view.scrollTo(0, view.scrollHeight);

view.onscroll = () => { following = view.scrollHeight - view.scrollTop - view.clientHeight < 40; };
new ResizeObserver(() => following && scrollToEnd()).observe(view);
