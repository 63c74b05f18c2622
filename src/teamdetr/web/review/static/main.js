// Starts the page, and draws its frame.

import { $, countOf, notify } from "./dom.js";
import "./keys.js";
import { requeue } from "./queue.js";
import { imageOf, isSaved, onChange, refresh, state } from "./store.js";
import { isBusy } from "./training.js";

onChange(() => {
  const { name, images, accepted } = state.status;
  document.title = `${name} · teamdetr review`;
  $("name").textContent = name;
  $("accepted").textContent = `${accepted.toLocaleString("en")} of ${countOf(images, "image")} accepted`;
  $("accepted-bar").value = accepted / images;
  $("saved").textContent = isSaved() ? "Saved" : state.isFailing ? "Not saved" : "Saving…";
  $("saved").classList.toggle("failing", state.isFailing);
  $("grid").hidden = state.mode !== "grid";
  $("editor").hidden = $("queue").hidden = state.mode === "grid";

  const image = imageOf();
  const standing = image?.accepted ? "✓ accepted" : image?.model_labelled ? "model-labelled" : "to review";
  $("file").textContent = $("file").title = state.place?.file ?? "";
  $("standing").textContent = image ? standing : "";
  $("standing").classList.toggle("accepted", Boolean(image?.accepted));
  const address = `#${state.mode}/${state.place?.id ?? ""}`; // so that a reload comes back here
  if (state.place && location.hash !== address) location.replace(address);
});

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  notify(event.reason.message, 10);
});
addEventListener("beforeunload", (event) => isSaved() || event.preventDefault());

const [mode, id] = location.hash.slice(1).split("/");
if (["grid", "audit"].includes(mode)) state.mode = mode;
await refresh();
await requeue(() => ({ id }));
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, isBusy() ? 700 : 2000));
  if (!document.hidden) await refresh().catch(() => {}); // an edit will say so if the server is gone
}
