// The form that chooses which images are listed.

import { get } from "./api.js";
import { classNames } from "./classes.js";
import { $, html, redraw, write } from "./dom.js";
import { need } from "./server.js";
import { NO_FILTER, onChange, state, update } from "./state.js";

const form = $("filter");
const FURTHER = ["label", "boxes", "folder", "split", "lowest", "highest"];

const show = (filter) => update({ filter, image: null, selected: null, page: 0 });

function fill(name, everything, values) {
  const select = form.elements[name];
  const options = [["", everything], ...values.map((value) => [value, value])];
  redraw(select, options, () => options.map(([value, text]) => html("option", { value }, text)));
  select.hidden = values.length < 2 && !state.filter[name];
}

onChange(() => {
  const { folders = [], splits = [] } = need("facets", null, state.status.listing, () => get("facets")).value ?? {};
  fill("label", "Any class", classNames());
  fill("folder", "Any folder", folders);
  fill("split", "Any split", splits);
  for (const [name, value] of Object.entries(state.filter)) {
    const field = form.elements[name];
    if (field.value !== value && !field.validity.badInput) field.value = value;
  }
  const used = FURTHER.filter((name) => state.filter[name] !== NO_FILTER[name]).length;
  write("filter-title", used ? `More filters (${used} set)` : "More filters");
  form.hidden = state.mode === "audit";
});

form.oninput = ({ target }) => show({ ...state.filter, [target.name]: target.value });
form.onsubmit = (event) => event.preventDefault();
$("no-filter").onclick = () => show({ ...NO_FILTER, order: state.filter.order });
