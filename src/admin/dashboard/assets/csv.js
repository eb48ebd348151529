// Saves a table as CSV, with the exact value of each figure and the rows of all its pages.

import { fetchPage } from "./live.js";

/** @typedef {{ value: string, isNumber: boolean, unit?: string, note: string }} Cell */

/**
 * Returns the text of an element, with what its marks and shortened ids stand for.
 * @param {Element} element It is changed.
 */
function spellOut(element) {
  for (const dash of element.querySelectorAll(".dash")) dash.remove();
  for (const short of element.querySelectorAll("[data-text]")) short.textContent = short.getAttribute("data-text");
  for (const time of element.querySelectorAll("time")) time.textContent = time.dateTime;
  return element.textContent?.replace(/^, /, "").trim() ?? "";
}

/**
 * Splits a cell into its first figure and the words around it, such as "at least".
 * @param {HTMLTableCellElement} cell
 * @returns {Cell}
 */
export function readCell(cell) {
  const copy = /** @type {Element} */ (cell.cloneNode(true));
  const figure = copy.querySelector("data");
  if (cell.classList.contains("text")) return { value: spellOut(copy), isNumber: false, note: "" };
  figure?.remove();
  return { value: figure?.value ?? "", isNumber: true, unit: figure?.dataset.unit, note: spellOut(copy) };
}

/**
 * Quotes text, and puts an apostrophe before any that a spreadsheet would run as a formula.
 * @param {string} text
 */
function quote(text) {
  const safe = /^\s*[=+\-@＝＋－＠]/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

/** @param {HTMLTableElement[]} tables The pages of one table. A page may lack a column that it has no use for. */
function toCsv(tables) {
  const rows = tables.flatMap((table) => {
    const headings = [...table.querySelectorAll("th")].map((heading) => heading.textContent ?? "");
    const cellsOf = (/** @type {Element} */ row) => [...row.querySelectorAll("td")].map(readCell);
    const lines = [...table.querySelectorAll("tbody tr, tfoot tr")].map(cellsOf);
    return lines.map((cells) => new Map(cells.map((cell, index) => [headings[index], cell])));
  });

  /** @type {string[][]} */
  const columns = [];
  for (const heading of new Set(rows.flatMap((row) => [...row.keys()]))) {
    const cells = rows.map((row) => row.get(heading));
    const unit = cells.find((cell) => cell?.unit)?.unit;
    const values = cells.map((cell) => (cell?.isNumber ? cell.value : quote(cell?.value ?? "")));
    columns.push([quote(unit ? `${heading} (${unit})` : heading), ...values]);
    if (cells.some((cell) => cell?.note)) {
      columns.push([quote(`${heading} note`), ...cells.map((cell) => quote(cell?.note ?? ""))]);
    }
  }
  return (columns[0] ?? []).map((_, line) => `${columns.map((column) => column[line]).join(",")}\r\n`).join("");
}

/** @param {Element} table */
function titleOf(table) {
  return table.closest("section")?.querySelector("h2")?.textContent ?? "table";
}

/** @param {HTMLTableElement} shown */
async function readAllPages(shown) {
  let link = shown.dataset.allRows;
  if (!link) return [shown];
  const tables = [];
  while (link) {
    const { status, page } = await fetchPage(link);
    const candidates = /** @type {NodeListOf<HTMLTableElement>} */ (page.querySelectorAll("table[data-all-rows]"));
    const table = [...candidates].find((candidate) => titleOf(candidate) === titleOf(shown));
    if (!table) throw new Error(status === 200 ? "the table has gone" : `status ${status}`);
    tables.push(table);
    link = table.closest("section")?.querySelector("a[rel=next]")?.getAttribute("href") ?? undefined;
  }
  return tables;
}

/**
 * @param {HTMLTableElement} table
 * @param {Element} button It shows how the download goes.
 */
export async function download(table, button) {
  if (button.hasAttribute("aria-busy")) return;
  button.setAttribute("aria-busy", "true");
  try {
    // Excel needs the byte order mark to read UTF-8.
    const file = new Blob(["\uFEFF", toCsv(await readAllPages(table))], { type: "text/csv" });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(file);
    link.download = `${titleOf(table).toLowerCase().replace(/\W+/g, "-")}.csv`;
    link.click();
    URL.revokeObjectURL(link.href);
  } catch (error) {
    alert(`The table could not be downloaded: ${error instanceof Error ? error.message : error}`);
  } finally {
    button.removeAttribute("aria-busy");
  }
}
