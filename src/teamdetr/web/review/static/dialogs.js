// Questions to the user. Each gives a promise of the answer, or of null if the user cancels.

import { $, clamp, html } from "./dom.js";

const dialog = $("ask");
let answer = () => {};

function open(question, verb, value) {
  $("question").textContent = question;
  $("yes").textContent = verb;
  Object.assign($("answer"), { hidden: value === undefined, value: value ?? "", oninput: null, onkeydown: null });
  $("options").replaceChildren();
  dialog.showModal();
  return new Promise((resolve) => {
    answer = (result) => {
      answer = () => {};
      dialog.close();
      document.activeElement.blur();
      resolve(result);
    };
  });
}

dialog.onclose = () => dialog.open || answer(null);
dialog.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
$("no").onclick = () => answer(null);

function onSubmit(result) {
  dialog.firstElementChild.onsubmit = (event) => {
    event.preventDefault();
    if (result()) answer(result());
  };
}

/** As the server tidies a class's name, so that the page knows which names are the same. */
export const tidyName = (text) =>
  text.replace(/[\s\x00-\x1f\x7f-\x9f\u200b\ufffe\uffff]+/g, " ").trim().toWellFormed().normalize("NFC");

/** Cancel has the focus, so the key that led here cannot also answer. */
export function confirmThat(question, verb) {
  const asked = open(question, verb);
  onSubmit(() => true);
  $("no").focus();
  return asked;
}

export function askText(question, verb, value) {
  const asked = open(question, verb, value);
  onSubmit(() => tidyName($("answer").value));
  $("answer").select();
  return asked;
}

/** One of `names`, or a new name. Enter takes the marked row: a name that fits, unless the user `wantsNew`. */
export function askName(question, names, wantsNew) {
  const asked = open(question, "OK", "");
  let rows = [];
  let marked = 0;

  function draw() {
    const row = (name, index) => {
      const attributes = { type: "button", tabindex: -1, "aria-current": index === marked, onclick: () => answer(name) };
      return html("button", attributes, names.includes(name) ? name : `Add a new class, “${name}”`);
    };
    $("options").replaceChildren(...rows.map(row));
    $("options").children[marked]?.scrollIntoView({ block: "nearest" });
  }

  $("answer").oninput = () => {
    const typed = tidyName($("answer").value);
    const rank = (name) => {
      if (name === typed) return -2;
      return name.toLowerCase() === typed.toLowerCase() ? -1 : name.toLowerCase().indexOf(typed.toLowerCase());
    };
    rows = names.filter((name) => name.toLowerCase().includes(typed.toLowerCase())).sort((a, b) => rank(a) - rank(b));
    const isKnown = rows.length && rank(rows[0]) < 0;
    if (typed && !names.includes(typed)) rows.push(typed);
    marked = wantsNew && !isKnown ? (typed ? rows.length - 1 : -1) : 0;
    draw();
  };
  $("answer").onkeydown = (event) => {
    const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    marked = clamp(marked + by, 0, rows.length - 1);
    draw();
  };
  onSubmit(() => rows[marked]);
  $("answer").oninput();
  $("answer").focus();
  return asked;
}
