// What all parts of the page share. Users' text only ever becomes textContent.
/* exported STATE_COLOURS, ID, NAME, STATE, byId, element, legendKey, formatDuration, formatCell, prepareCanvas,
   showTooltip, roundTicks, compareText */

const STATE_COLOURS = {
  succeeded: "#3f8f6b",
  running: "#3b78c4",
  queued: "#98a2b3",
  failed: "#d1453b",
  lost: "#8e3b8f",
  cancelled: "#d9962b",
  skipped: "#b8a15a",
};

// The first columns of every row.
const [ID, NAME, STATE] = [0, 1, 2];

const compareText = new Intl.Collator("en", { numeric: true }).compare;

/** @param {string} id */
function byId(id) {
  return document.getElementById(id);
}

/** @param {Element} parent @param {string} tag @param {string} [text] @param {string} [className] */
function element(parent, tag, text = "", className = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  if (className) child.className = className;
  return child;
}

/** @param {Element} parent @param {string} colour @param {string} text */
function legendKey(parent, colour, text) {
  const key = element(parent, "span", "", "key");
  element(key, "span", "", "swatch").style.background = colour;
  key.append(text);
}

/** @param {number} milliseconds */
function formatDuration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  const twoDigits = (number) => String(number).padStart(2, "0");
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${twoDigits(seconds % 60)}s`;
  return `${Math.floor(seconds / 3600)}h ${twoDigits(Math.floor(seconds / 60) % 60)}m`;
}

/** @param {{name: string, role: string, numeric: boolean}} column @param {string} text */
function formatCell(column, text) {
  if (text === "" || !column.numeric) return text;
  if (column.name === "peak_memory_bytes") return `${(Number(text) / 2 ** 30).toFixed(2)} GiB`;
  return column.role === "result" && /[.eE]/.test(text) ? String(Number(Number(text).toPrecision(6))) : text;
}

/** An empty context whose units are the page's pixels. @param {HTMLCanvasElement} canvas @param {number} height */
function prepareCanvas(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  return context;
}

/** Without a text, it hides. @param {MouseEvent} event @param {string} [text] */
function showTooltip(event, text = "") {
  const tooltip = byId("tooltip");
  tooltip.hidden = text === "";
  tooltip.textContent = text;
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 24))}px`;
  tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight)}px`;
}

/** The multiples of `step` in a range. @param {number} low @param {number} high @param {number} step */
function roundTicks(low, high, step) {
  const first = Math.ceil(low / step);
  const count = Math.min(Math.floor(high / step) - first + 1, 50);
  return Array.from({ length: count || 0 }, (_, i) => (first + i) * step);
}
