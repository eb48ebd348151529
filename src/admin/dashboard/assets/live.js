// Keeps the page current. It changes only what differs, so focus and scroll positions stay where they are.

const INTERVAL_MS = 3000;
const TIMEOUT_MS = 30000;
const PAUSED_KEY = "streamgauge-paused";

const live = /** @type {HTMLInputElement} */ (document.getElementById("live"));
const note = /** @type {HTMLElement} */ (document.getElementById("live-note"));

/**
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element) || shown.tagName !== fresh.tagName) {
    shown.replaceWith(fresh);
    return;
  }
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const before = [...shown.childNodes];
  const after = [...fresh.childNodes];
  after.forEach((child, index) => {
    const old = before[index];
    if (old) update(old, child);
    else shown.append(child);
  });
  for (const old of before.slice(after.length)) old.remove();
}

/**
 * A row or a card that comes or goes moves what is below it to other elements, so the focused link is looked for again.
 * @param {() => void} change
 */
function keepingFocus(change) {
  const links = () => [...document.querySelectorAll("main a")];
  const focused = links().find((link) => link === document.activeElement)?.outerHTML;
  change();
  if (!focused || document.activeElement?.outerHTML === focused) return;
  const moved = links().find((link) => link.outerHTML === focused);
  if (moved instanceof HTMLElement) moved.focus({ preventScroll: true });
}

/** Nothing must move under someone who is about to open a row, copies text, drags on a chart or waits for a download. */
function isInUse() {
  const inUse = document.querySelector("main td a:is(:hover, :focus-visible), main .chosen, main [aria-busy]");
  return inUse !== null || getSelection()?.type === "Range";
}

/**
 * Reads a page of the dashboard.
 * @param {string} link
 */
export async function fetchPage(link) {
  // An address that was opened with a password in it cannot be fetched as it is.
  const address = new URL(link, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  return { status: response.status, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

/**
 * @param {(page: Document) => void} enhance
 * @returns {Promise<string>} Why the page is not current, if it is not.
 */
async function refresh(enhance) {
  if (!live.checked || document.hidden) return "";
  if (isInUse()) return "held while in use";
  const { status, page } = await fetchPage(location.search);
  const fresh = page.querySelector("main");
  const shown = document.querySelector("main");
  if (!fresh || !shown || status >= 500 || status === 401) return `out of date: status ${status}`;
  enhance(page);
  if (live.checked && !isInUse()) keepingFocus(() => update(shown, fresh));
  return "";
}

/** @param {(page: Document) => void} enhance Does to each fresh page what was done to the shown one. */
export async function keepRefreshing(enhance) {
  // Asking again would only bring up the prompt for the token, or repeat a search through the whole ledger.
  if (document.querySelector("main[data-still]")) return;
  const restore = () => (live.checked = sessionStorage.getItem(PAUSED_KEY) !== "true");
  restore();
  addEventListener("pageshow", restore);
  live.addEventListener("change", () => sessionStorage.setItem(PAUSED_KEY, String(!live.checked)));
  live.disabled = false;

  let pause = INTERVAL_MS;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const started = performance.now();
    note.textContent = await refresh(enhance).catch(() => "out of date: no connection");
    // A page that is slow to work out is asked for less often.
    pause = Math.min(TIMEOUT_MS, Math.max(INTERVAL_MS, 10 * (performance.now() - started)));
  }
}
