// Adds to the pages what the server cannot do. They can be read and filtered without it.

import "./charts.js";
import { keepRefreshing } from "./live.js";
import { enhanceTables } from "./tables.js";

enhanceTables(document);
keepRefreshing(enhanceTables);

document.getElementById("zones")?.append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));

// A browser that goes back may bring the page back as it was left, with the next page's filters typed into its form.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.forms) form.reset();
});
