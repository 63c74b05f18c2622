// Running commands from keys and buttons, and showing which there are.

import { GESTURES, GROUPS } from "./commands.js";
import { $, html, redraw } from "./dom.js";
import { cancelDrag, isDragging, toolOf } from "./pointer.js";
import { onChange, state } from "./state.js";

const COMMANDS = Object.assign({}, ...Object.values(GROUPS), GESTURES);
const SIGNS = { Comma: ",", Period: ".", BracketLeft: "[", BracketRight: "]" };

const shownKey = ({ shown, keys }) => shown ?? keys?.[0].replace("Escape", "Esc");

/** A Latin letter counts wherever the layout has it. Other scripts, and AZERTY's digits, go by the key's place. */
function characterOf({ key, code, shiftKey }) {
  if (/^Digit\d$/.test(code) && !shiftKey) return code.at(-1);
  if (/^[ -~]$/.test(key)) return key.toUpperCase();
  const isNamed = key.length > 1 && !["Dead", "Process", "Unidentified"].includes(key);
  return isNamed ? key : (/^Key(\w)$/.exec(code)?.[1] ?? SIGNS[code] ?? key);
}

function nameOf(event) {
  const key = characterOf(event);
  const isSign = !/^[A-Z]/.test(key); // for a sign, Shift and AltGr only served to type it
  if (isSign && event.getModifierState("AltGraph")) return key;
  const held = { Ctrl: event.ctrlKey || event.metaKey, Alt: event.altKey, Shift: event.shiftKey && !isSign };
  return [...Object.keys(held).filter((name) => held[name]), key].join("+");
}

addEventListener("keydown", (event) => {
  if (!state.status || event.target.closest("dialog") || document.querySelector("dialog[open]")) return;
  const { target } = event;
  const key = nameOf(event);
  if (isDragging()) return key === "Escape" && cancelDrag();
  if (target.matches("input, select, button, summary")) {
    const isTyping = target.matches("select, [type=search], [type=number]");
    if (key === "Escape" || (key === "Enter" && target.matches("input"))) return target.blur();
    if (key === "Enter" && event.repeat) return event.preventDefault();
    if (isTyping || /Tab|Enter| /.test(key) || (target.matches("input") && /Arrow/.test(key))) return;
  }
  const command = Object.values(COMMANDS).find(({ keys, when }) => keys?.includes(key) && when());
  if (command && ((event.repeat && !command.repeats) || command.run(event, key) !== false)) event.preventDefault();
});

// A control that was used with the pointer gives the keys back.
addEventListener("click", ({ target, detail }) => {
  if (detail && !target.closest("dialog")) target.closest("button, summary, [type=checkbox]")?.blur();
});
addEventListener("pointerup", ({ target }) => target.matches("[type=range]") && target.blur());
addEventListener("change", ({ target }) => target.matches("select") && target.blur());

const buttons = [...document.querySelectorAll("[data-do]")].map((button) => [button, COMMANDS[button.dataset.do]]);
for (const [button, command] of buttons) {
  const key = shownKey(command);
  button.title = key ? `${command.text} (${key})` : command.text;
  button.onclick = (event) => {
    // The second half of a double click is meant only by those who step through something.
    const isEcho = event.detail === 2 && !command.repeats && !["undo", "redo"].includes(button.dataset.do);
    if (command.when() && !isEcho) command.run(event);
  };
  if ("key" in button.dataset) button.append(html("kbd", {}, key));
}

for (const title of ["Boxes", "Rotated boxes and keypoints", "Outlines", "Classes", "Images", "Video", "View", "Sheet and class grid", "Audit", "Anywhere"]) {
  const commands = Object.values(GROUPS[title]).filter(shownKey);
  const lines = commands.map((command) => html("p", {}, command.text, html("kbd", {}, shownKey(command))));
  $("keys").append(html("div", {}, html("h2", {}, title), ...lines));
}

onChange(() => {
  for (const [button, { when, isOn }] of buttons) {
    button["hides" in button.dataset ? "hidden" : "disabled"] = !when();
    if (isOn) button.ariaPressed = isOn();
  }
  const hints = toolOf().hints().map((name) => COMMANDS[name]).filter(({ when }) => when());
  const facts = hints.map((command) => [shownKey(command), command.text.split(/[;,]/)[0]]);
  redraw($("hints"), facts, () => facts.flatMap(([key, text]) => [html("kbd", {}, key), html("span", {}, text)]));
});
