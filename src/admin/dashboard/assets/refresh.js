// Keeps the page current. It changes only what differs, so focus and scroll positions stay where they are.

const INTERVAL_MS = 3000;
const TIMEOUT_MS = 30000;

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
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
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

/** Rows must not move under someone who is about to open one, nor text under someone who copies it. */
function isInUse() {
  return Boolean(document.querySelector("main td a:is(:hover, :focus-visible)")) || getSelection()?.type === "Range";
}

/** @returns {Promise<string>} Why the page is not current, if it is not. */
async function refresh() {
  if (!live.checked || document.hidden) return "";
  if (isInUse()) return "held while in use";
  // An address that was opened with a password in it cannot be fetched as it is.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  const shown = document.querySelector("main");
  if (!fresh || !shown || response.status >= 500) return `out of date: status ${response.status}`;
  if (live.checked && !isInUse()) keepingFocus(() => update(shown, fresh));
  return "";
}

async function keepRefreshing() {
  const started = performance.now();
  note.textContent = await refresh().catch(() => "out of date: no connection");
  // A page that is slow to work out is asked for less often.
  setTimeout(keepRefreshing, Math.min(TIMEOUT_MS, Math.max(INTERVAL_MS, 10 * (performance.now() - started))));
}

live.disabled = false;
live.checked = true;
setTimeout(keepRefreshing, INTERVAL_MS);
