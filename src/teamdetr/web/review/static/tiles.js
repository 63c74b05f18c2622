// Pages of tiles from which the user chooses: what the sheet of images and the class grid share.

import { $, clamp, formatted, html, redraw, write } from "./dom.js";
import { state, update } from "./state.js";

export class Tiles {
  chosen = new Set(); // positions, on any page
  cursor = 0; // on the page
  count = 0;
  #anchor = 0;

  /** `open` is called with the position of a tile whose image is to be opened. */
  constructor(columns, rows, open) {
    Object.assign(this, { columns, rows, open, size: columns * rows });
  }

  get first() {
    return state.page * this.size;
  }

  get onPage() {
    return Array.from({ length: clamp(this.count - this.first, 0, this.size) }, (_, index) => this.first + index);
  }

  hasPage = (by) => state.page + by >= 0 && this.first + by * this.size < this.count;
  turnPage = (by) => this.#moveTo(this.first + by * this.size);
  moveCursor = (dx, dy) => this.#moveTo(this.first + this.cursor + dx + dy * this.columns);

  #moveTo(position) {
    const reached = clamp(position, 0, Math.max(this.count - 1, 0));
    this.cursor = reached % this.size;
    update({ page: Math.floor(reached / this.size) });
  }

  /** With `isRange`, all from the last one that was chosen on this page. */
  toggle(position = this.first + this.cursor, isRange = false) {
    if (isRange && this.onPage.includes(this.#anchor)) {
      this.choose(this.onPage.filter((other) => (other - position) * (other - this.#anchor) <= 0));
    } else if (!this.chosen.delete(position)) this.chosen.add(position);
    this.#anchor = position;
    this.#moveTo(position);
  }

  choose(positions) {
    for (const position of positions) this.chosen.add(position);
    update();
  }

  clear() {
    this.chosen.clear();
    update();
  }

  /** `facts` say when the tiles must be built anew. Returns each one's element. */
  draw(facts, nothing, contentOf) {
    const pages = Math.ceil(this.count / this.size);
    if (pages && state.page >= pages) update({ page: pages - 1 });
    const positions = this.onPage;
    this.cursor = clamp(this.cursor, 0, Math.max(positions.length - 1, 0));
    const tile = (position) => {
      const onclick = (event) => this.toggle(position, event.shiftKey);
      return html("button", { class: "tile", tabindex: -1, onclick, ondblclick: () => this.open(position) }, ...contentOf(position));
    };
    $("tiles").style.gridTemplate = `repeat(${this.rows}, minmax(0, 1fr)) / repeat(${this.columns}, minmax(0, 1fr))`;
    redraw($("tiles"), [state.mode, state.connections, this.first, positions.length ? facts : nothing], () =>
      positions.length ? positions.map(tile) : [html("p", {}, nothing)],
    );
    const elsewhere = [...this.chosen].filter((position) => position < this.first || position >= this.first + this.size).length;
    write("chosen", this.chosen.size ? `${formatted(this.chosen.size)} selected${elsewhere ? `, ${formatted(elsewhere)} on other pages` : ""}` : "");
    write("tiles-page", pages ? `Page ${formatted(state.page + 1)} of ${formatted(pages)}` : "");
    return positions.map((position, index) => {
      const element = $("tiles").children[index];
      element.ariaPressed = this.chosen.has(position);
      element.ariaCurrent = index === this.cursor;
      return element;
    });
  }
}
