// Shows a chart's figures on a tap, since a finger cannot hover, and zooms to the time that is dragged across.

/** A shorter move is a tap by an unsteady hand. */
const LEAST_DRAG_PX = 8;

const readout = document.body.appendChild(document.createElement("output"));
readout.className = "readout";
readout.hidden = true;

/** @type {{ chart: SVGSVGElement, startX: number } | undefined} */
let drag;

/**
 * Marks the steps between the drag's start and `x`, and returns them.
 * @param {number} x
 */
function chooseSteps(x) {
  if (!drag) return [];
  const left = Math.min(drag.startX, x);
  const right = Math.max(drag.startX, x);
  const steps = /** @type {SVGElement[]} */ ([...drag.chart.querySelectorAll("[data-since]")]);
  return steps.filter((step) => {
    const box = step.getBoundingClientRect();
    return step.classList.toggle("chosen", right - left >= LEAST_DRAG_PX && box.right > left && box.left < right);
  });
}

function endDrag() {
  if (drag) chooseSteps(drag.startX);
  drag = undefined;
}

document.addEventListener("pointerdown", ({ target, button, clientX }) => {
  const chart = target instanceof SVGElement && target.dataset.since ? target.ownerSVGElement : null;
  if (chart && button === 0) drag = { chart, startX: clientX };
});

document.addEventListener("pointermove", (event) => chooseSteps(event.clientX));
document.addEventListener("pointercancel", endDrag);

document.addEventListener("pointerup", (event) => {
  const steps = chooseSteps(event.clientX);
  endDrag();
  const since = steps.at(0)?.dataset.since;
  const until = steps.at(-1)?.dataset.until;
  if (!since || !until) return;
  const parameters = new URLSearchParams(location.search);
  parameters.set("since", since);
  parameters.set("until", until);
  location.search = parameters.toString();
});

document.addEventListener("click", ({ target, pageX, pageY }) => {
  const figures = target instanceof SVGElement ? target.querySelector(":scope > title")?.textContent : null;
  readout.hidden = !figures;
  if (!figures) return;
  readout.textContent = figures;
  readout.style.left = "0";
  const farthest = document.documentElement.clientWidth - readout.offsetWidth - 8;
  readout.style.left = `${Math.max(8, Math.min(pageX - readout.offsetWidth / 2, farthest))}px`;
  readout.style.top = `${pageY - readout.offsetHeight - 16}px`;
});
