// Starts the page, and draws its frame. state.js says how the parts fit together.

import "./address.js";
import "./filters.js";
import "./keys.js";
import "./stage.js";
import { $, countOf, formatted, notify, write } from "./dom.js";
import { imageOf, isSaved, refresh } from "./saving.js";
import { isEditor, onChange, state } from "./state.js";
import { isBusy } from "./training.js";

function drawTrouble() {
  const { outage, problem } = state;
  const isStuck = !isSaved() && Boolean(outage || problem);
  write("saved", isSaved() ? "Saved" : isStuck ? "Not saved" : "Saving…");
  $("saved").classList.toggle("failing", isStuck);
  write("trouble-text", problem ? `Not saved. ${problem.message}` : (outage ?? ""));
  $("trouble").hidden = !(outage || problem);
}

onChange(() => {
  const { name, images, accepted } = state.status;
  document.title = `${name} · teamdetr review`;
  document.body.dataset.mode = state.mode;
  document.body.dataset.tool = state.tool;
  write("name", name);
  write("accepted", `${formatted(accepted)} of ${countOf(images, "image")} accepted`);
  $("accepted-bar").value = accepted / images;
  drawTrouble();

  const image = isEditor() && imageOf();
  write("file", image ? image.file : "");
  write("standing", !image ? "" : image.accepted ? "✓ accepted" : image.model_labelled ? "model-labelled" : "to review");
  $("file").title = $("file").textContent;
  $("standing").classList.toggle("accepted", Boolean(image?.accepted));
});

addEventListener("unhandledrejection", (event) => {
  if (event.reason.status === undefined) return; // a fault of the page's own belongs in the console
  event.preventDefault();
  notify(event.reason.message, 10);
});
addEventListener("beforeunload", (event) => isSaved() || event.preventDefault());

for (;;) {
  if (!document.hidden || !isSaved() || !state.status) await refresh();
  drawTrouble();
  await new Promise((resolve) => setTimeout(resolve, state.outage || isBusy() ? 500 : 1500));
}
