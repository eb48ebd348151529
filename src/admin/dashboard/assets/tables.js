// Sorts tables by a click on a heading, and offers each as CSV. A list that has several pages is sorted by the server.

import { download, readCell } from "./csv.js";

/** @type {Map<string, { column: number, isAscending: boolean }>} The orders that were chosen, by `keyOf`. */
const orders = new Map();

/**
 * Names a table in a way that outlasts a refresh.
 * @param {HTMLTableElement} table
 */
function keyOf(table) {
  return [table.closest("section")?.querySelector("h2")?.textContent, table.tHead?.textContent].join();
}

/** @param {HTMLTableElement} table */
function sort(table) {
  const order = orders.get(keyOf(table));
  const body = table.tBodies[0];
  if (!order || !body) return;
  for (const heading of table.querySelectorAll("th")) heading.removeAttribute("aria-sort");
  table.querySelectorAll("th")[order.column]?.setAttribute("aria-sort", order.isAscending ? "ascending" : "descending");

  const collator = new Intl.Collator("en", { numeric: true });
  const rows = [...body.rows].map((row) => ({ row, ...readCell(row.cells[order.column]) }));
  rows.sort((one, other) => {
    // What is unknown comes last in either direction.
    if (one.value === "" || other.value === "") return Number(one.value === "") - Number(other.value === "");
    const difference = one.isNumber ? Number(one.value) - Number(other.value) : collator.compare(one.value, other.value);
    return order.isAscending ? difference : -difference;
  });
  body.append(...rows.map(({ row }) => row));
}

/** @param {Document} page */
export function enhanceTables(page) {
  for (const table of page.querySelectorAll("table")) {
    const isSortedByServer = table.querySelector("th a") !== null;
    for (const heading of isSortedByServer ? [] : table.querySelectorAll("th")) {
      const button = page.createElement("button");
      button.append(...heading.childNodes);
      heading.append(button);
    }
    sort(table);
    if (table.closest(".table")?.querySelector(".download")) continue;
    const button = page.createElement("button");
    button.className = "download";
    button.textContent = "Download CSV";
    table.closest(".table")?.append(button);
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest(".table button") : null;
  const table = button?.closest(".table")?.querySelector("table");
  if (!button || !table) return;
  const heading = button.closest("th");
  if (!heading) {
    download(table, button);
    return;
  }
  // Names start from A, and figures from the largest.
  const current = heading.getAttribute("aria-sort");
  const isAscending = current ? current === "descending" : heading.classList.contains("text");
  orders.set(keyOf(table), { column: heading.cellIndex, isAscending });
  sort(table);
});
