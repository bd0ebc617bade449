// A patch as numbered rows, each of which can take a comment for the agent's next prompt.

import {el, longList, plural} from "./base.js";
import {comments, onSameLine, setComment} from "./composer.js";
import {ask} from "./dialog.js";

/** @typedef {{kind: string, text: string, path?: string, before?: number, after?: number}} Row */

const maxRows = 500_000; // browsers limit the height of an element
const maxRowLength = 400;

/**
 * parse numbers the lines of a patch. Of a file's headings it keeps only the name.
 * @param {string} patch
 * @param {string} title above the view, which no heading repeats
 * @returns {Row[]}
 */
function parse(patch, title) {
  /** @type {Row[]} */
  const rows = [];
  let path = "", before = 0, after = 0, inHunk = false;
  for (const text of patch ? patch.replace(/\n$/, "").split("\n") : []) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (hunk) [before, after, inHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    if (/^(diff|commit) /.test(text)) inHunk = false;
    if (text.startsWith("diff ")) {
      // A name may hold " b/" too. Unless the file is renamed, both names are the same.
      path = (/^diff --git a\/(.*) b\/\1$/.exec(text) ?? /.* "?b\/(.*?)"?$/.exec(text))?.[1] ?? "";
      if (path !== title) rows.push({kind: "heading", text: path});
    } else if (!inHunk && /^(index|---|\+\+\+) /.test(text)) continue;
    else if (!inHunk || !"+- ".includes(text[0])) rows.push({kind: text.startsWith("commit ") ? "heading" : "about", text});
    else if (text[0] === "+") rows.push({kind: "added", text, path, after: after++});
    else if (text[0] === "-") rows.push({kind: "removed", text, path, before: before++});
    else rows.push({kind: "", text, path, before: before++, after: after++});
  }
  return rows;
}

/**
 * fold spreads a very long line, as in a minified file, over several rows.
 * @param {Row} row
 * @returns {Row[]}
 */
function fold(row) {
  if (row.text.length <= maxRowLength) return [row];
  return [...row.text.matchAll(new RegExp(`.{1,${maxRowLength}}`, "gsu"))].map(([text], i) => i ? {kind: row.kind, text: `↪${text}`} : {...row, text});
}

/** @type {(row: Row) => import("./composer.js").LineComment} */
const commentOn = ({path = "", before = 0, after, text}) =>
  ({path, line: after ?? before, side: after === undefined ? "removed " : "", code: text.slice(1, 200), text: ""});

/**
 * diffView draws patches in view.
 * @param {HTMLElement} view
 * @returns {(patch: string, title?: string) => void}
 */
export function diffView(view) {
  /** @type {Row[]} */
  let rows = [];
  const list = longList(view, 20, (/** @type {Row} */ row) => el("div", {class: `line ${row.kind}`},
    el("span", {}, String(row.before ?? "")), el("span", {}, String(row.after ?? "")),
    row.path && el("button", {"aria-label": `Comment on line ${row.after ?? row.before}`, onclick: () => edit(row)}, "+"), row.text));

  const draw = () => {
    const all = comments();
    list.show(!all.length ? rows : rows.flatMap((row) => [row, ...all.filter((c) => row.path && onSameLine(c, commentOn(row)))
      .flatMap((c) => c.text.split("\n").map((text) => ({kind: "comment", text})))]));
  };
  const edit = (/** @type {Row} */ row) => {
    const comment = commentOn(row), value = comments().find((c) => onSameLine(c, comment))?.text;
    ask({title: `Comment on ${comment.path}, line ${comment.line}`, text: comment.code, verb: "Add to the next prompt",
      fields: [{label: "Comment", value, long: true}]}, ([text]) => setComment({...comment, text}));
  };
  addEventListener("comments", draw);

  return (patch, title = "") => {
    rows = parse(patch, title).flatMap(fold);
    if (rows.length > maxRows) rows = [{kind: "about", text: `Only the first ${plural(maxRows, "line")} are shown. kule diff shows all.`}, ...rows.slice(0, maxRows)];
    view.scrollTo(0, 0);
    draw();
  };
}
