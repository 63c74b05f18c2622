// The page reads as well without this: it only enlarges figures and sorts tables.
const dialog = document.querySelector("dialog");
dialog.addEventListener("click", () => dialog.close());
for (const picture of document.querySelectorAll(".picture")) {
  picture.addEventListener("click", () => {
    dialog.replaceChildren(picture.firstElementChild.cloneNode(true));
    dialog.showModal();
  });
  picture.addEventListener("keyup", (event) => event.key === "Enter" && picture.click());
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const value = (row) => parseFloat(text(row).replaceAll(",", ""));
    const compare = heading.cellIndex === 0
      ? (a, b) => sign * text(a).localeCompare(text(b), undefined, { numeric: true })
      : (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b));
    body.append(...[...body.rows].sort(compare));
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
  });
}
