// The page's state. Four rules hold, and each has one home:
//
// 1. Only what the user chose and saw is changed: seeing.js.
// 2. Every edit goes through one queue, and "Saved" is true: saving.js.
// 3. The page shows the server's true state: server.js.
// 4. The user keeps their place: address.js.
//
// Modules change `state` through `update`, and draw themselves from it in `onChange`.

export const NO_FILTER = {
  show: "all",
  order: "queue",
  search: "",
  folder: "",
  split: "",
  label: "",
  boxes: "any",
  lowest: "",
  highest: "",
};

export const state = {
  // The user's place, which the address holds.
  mode: "label", // or "sheet", "grid" or "audit"
  image: null, // the id of the open image
  finding: null, // the key of the open finding
  page: 0, // of the sheet or the grid
  label: null, // the class of new boxes, and of the grid
  threshold: null, // null until the user moves the slider
  filter: NO_FILTER,
  tool: "box", // or "rotated", "keypoints", "click", "points" or "brush"
  showsNames: true,
  showsMasks: true,

  // What lasts only a moment.
  selected: null, // an object's key
  isNew: false, // it was just drawn, or followed to this frame, so a class is meant for the next one
  copied: null, // {found, width, height}: an object, and the size of its image
  showsBoxes: true,
  isRemoving: false, // clicks and the brush take parts away

  // The server.
  status: null, // its last word on the classes, the counts and the background job
  outage: null, // why it cannot be reached
  connections: 0, // rises whenever it is back
  problem: null, // why the queue of edits is stuck: {message, isLoss}
};

const listeners = [];
let isDrawing = false;
let isStale = false;

export const onChange = (listener) => listeners.push(listener);

/** A listener may call this too. All of them then run once more, so that none is left behind. */
export function update(changes = {}) {
  Object.assign(state, changes);
  isStale = true;
  if (isDrawing || !state.status) return;
  isDrawing = true;
  try {
    while (isStale) {
      isStale = false;
      for (const listener of listeners) listener();
    }
  } finally {
    isDrawing = false;
  }
}

export const isEditor = () => state.mode === "label" || state.mode === "audit";
