// Any column of numbers against any other column.
/* global COUNTERS, ID, NAME, byId, element, legendKey, formatCell, prepareCanvas, showTooltip, roundTicks, compareText */
/* exported Plot, PLOT, SERIES_COLOURS, numberScale, drawAcross, drawUp */

const SERIES_COLOURS = ["#3b78c4", "#e0812b", "#3f8f6b", "#d1453b", "#8a63b8", "#8c6146", "#d46fb0", "#2aa5b5"];
const PLOT = { height: 320, left: 76, right: 24, top: 12, bottom: 44 };

/** @param {{numeric: boolean}} column @param {string[]} texts */
function distinctValues(column, texts) {
  return [...new Set(texts)].sort(column.numeric ? (one, other) => one - other : compareText);
}

/** Places values from 0 to 1. @param {string[]} texts @param {boolean} isLog */
function numberScale(texts, isLog) {
  const measure = (value) => (isLog ? Math.log10(value) : Number(value));
  const distinct = distinctValues({ numeric: true }, texts);
  const [least, most] = [measure(distinct[0]), measure(distinct[distinct.length - 1])];
  const margin = (most - least) * 0.05 || Math.abs(most) * 0.05 || 1;
  const [low, high] = [least - margin, most + margin];
  const place = (value) => (measure(value) - low) / (high - low);

  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((other) => (high - low) / other <= 8);
  const ticks = roundTicks(low, high, isLog && high - low > 2 ? Math.ceil(step) : step)
    .map((tick) => String(Number((isLog ? 10 ** tick : tick).toPrecision(isLog ? 3 : 12))));
  return { place, ticks, distinct };
}

/** @param {string[]} texts */
function nameScale(texts) {
  const names = distinctValues({ numeric: false }, texts);
  const positions = new Map(names.map((name, position) => [name, position]));
  return { place: (name) => (positions.get(name) + 0.5) / names.length, ticks: names, distinct: names };
}

function drawAcross(context, column, ticks, left) {
  const floor = PLOT.height - PLOT.bottom;
  let free = 0;
  context.textAlign = "center";
  for (const tick of ticks) {
    const label = formatCell(column, tick).replace(/^(.{12}).{2,}(.{12})$/su, "$1…$2");
    const half = context.measureText(label).width / 2;
    if (left(tick) - half < free) continue;
    free = left(tick) + half + 12;
    context.fillStyle = "#e2e6ec";
    context.fillRect(left(tick), PLOT.top, 1, floor - PLOT.top);
    context.fillStyle = "#667085";
    context.fillText(label, left(tick), floor + 16);
  }
  context.fillStyle = "#1d2430";
  context.fillText(column.name, (context.canvas.clientWidth + PLOT.left) / 2, PLOT.height - 6);
}

function drawUp(context, column, ticks, top) {
  context.textAlign = "right";
  for (const tick of ticks) {
    context.fillStyle = "#e2e6ec";
    context.fillRect(PLOT.left, top(tick), context.canvas.clientWidth - PLOT.left - PLOT.right, 1);
    context.fillStyle = "#667085";
    context.fillText(formatCell(column, tick), PLOT.left - 6, top(tick) + 4, PLOT.left - 22);
  }
  context.save();
  context.rotate(-Math.PI / 2);
  context.textAlign = "center";
  context.fillStyle = "#1d2430";
  context.fillText(column.name, -(PLOT.height - PLOT.bottom) / 2, 11);
  context.restore();
}

class Plot {
  /** @param {{columns: object[], rows: string[][]}} data */
  constructor(data) {
    this.columns = data.columns;
    this.rows = data.rows;
    this.points = [];
    const filled = data.columns.map((_, position) => position).filter((position) => this.texts(position).length > 0);
    const having = (...roles) => roles.flatMap((role) => filled.filter((position) => data.columns[position].role === role));
    const varying = having("parameter").filter((position) => new Set(this.texts(position)).size > 1);
    const heights = having("result", "cost").filter((position) => data.columns[position].numeric);
    this.isEmpty = heights.length === 0;
    byId("plot-section").hidden = this.isEmpty;
    if (this.isEmpty) return;

    const few = having("parameter", "result", "circumstance", "identity")
      .filter((position) => new Set(this.texts(position)).size <= SERIES_COLOURS.length && position > NAME);
    const across = varying.length > 0 ? varying[0] : ID;
    element(byId("plot-colour"), "option", "nothing").value = "";
    const measured = heights.filter((position) => !COUNTERS.includes(data.columns[position].name));
    this.offer("y", heights, [...measured, ...heights][0]);
    this.offer("x", [...having("parameter"), ID, ...having("result", "cost")], across);
    this.offer("colour", few, varying.find((position) => position !== across && few.includes(position)));
    byId("plot").onpointermove = (event) => showTooltip(event, this.describe(event));
    byId("plot").onpointerleave = showTooltip;
    addEventListener("resize", () => this.show(this.shown));
  }

  texts(position, rows = this.rows) {
    return rows.filter((row) => this.canPlace(row, position)).map((row) => row[position]);
  }

  // NaN and infinity have no place on an axis.
  canPlace(row, position) {
    return row[position] !== "" && (!this.columns[position].numeric || Number.isFinite(Number(row[position])));
  }

  offer(axis, positions, chosen) {
    const select = byId(`plot-${axis}`);
    const log = byId(`log-${axis}`);
    for (const position of positions) element(select, "option", this.columns[position].name).value = position;
    select.value = chosen === undefined ? "" : chosen;
    const suitScale = () => {
      const values = distinctValues({ numeric: true }, this.texts(select.value));
      log.disabled = !this.columns[select.value].numeric || values[0] <= 0;
      // Learning rates and the like, but not a count from 1 to 1,000.
      log.checked = !log.disabled && values[values.length - 1] / values[0] >= 50 &&
        values[values.length >> 1] < values[values.length - 1] / 3;
    };
    select.onchange = () => {
      if (log) suitScale();
      this.show(this.shown);
    };
    if (!log) return;
    suitScale();
    log.onchange = () => this.show(this.shown);
  }

  /** @param {string[][]} shown */
  show(shown) {
    if (this.isEmpty) return;
    this.shown = shown;
    const [x, y, colour] = ["x", "y", "colour"].map((axis) => byId(`plot-${axis}`).value);
    const rows = shown.filter((row) => this.canPlace(row, x) && this.canPlace(row, y));
    const canvas = byId("plot");
    const context = prepareCanvas(canvas, PLOT.height);
    canvas.setAttribute("aria-label", `${this.columns[y].name} against ${this.columns[x].name}, ${rows.length} jobs`);
    const series = this.showLegend(colour, shown.length - rows.length);
    this.points = [];
    if (rows.length === 0) return;

    const across = this.columns[x].numeric ? numberScale(this.texts(x, rows), byId("log-x").checked) : nameScale(this.texts(x, rows));
    const up = numberScale(this.texts(y, rows), byId("log-y").checked);
    const left = (text) => PLOT.left + across.place(text) * (canvas.clientWidth - PLOT.left - PLOT.right);
    const top = (text) => PLOT.top + (1 - up.place(text)) * (PLOT.height - PLOT.top - PLOT.bottom);
    drawAcross(context, this.columns[x], across.distinct.length <= 12 ? across.distinct : across.ticks, left);
    drawUp(context, this.columns[y], up.ticks, top);

    this.points = rows.map((row) => ({ row, left: left(row[x]), top: top(row[y]) }));
    context.globalAlpha = rows.length > 1000 ? 0.45 : 0.85;
    for (const point of this.points) {
      context.fillStyle = colour === "" ? SERIES_COLOURS[0] : series.get(point.row[colour]) || "#98a2b3";
      context.beginPath();
      context.arc(point.left, point.top, rows.length > 1000 ? 2 : 4.5, 0, 2 * Math.PI);
      context.fill();
    }
  }

  showLegend(colour, leftOut) {
    const legend = byId("legend");
    legend.textContent = "";
    const values = colour === "" ? [] : distinctValues(this.columns[colour], this.texts(colour));
    values.forEach((value, i) => legendKey(legend, SERIES_COLOURS[i], `${this.columns[colour].name} = ${value}`));
    if (leftOut > 0) legend.append(`Not shown, for lack of a finite value: ${leftOut.toLocaleString("en")}`);
    return new Map(values.map((value, i) => [value, SERIES_COLOURS[i]]));
  }

  describe(event) {
    const distance = (point) => Math.hypot(point.left - event.offsetX, point.top - event.offsetY);
    const [nearest] = this.points.filter((point) => distance(point) < 8).sort((one, other) => distance(one) - distance(other));
    if (!nearest) return "";
    const y = byId("plot-y").value;
    return `${nearest.row[ID]}  ${nearest.row[NAME]}\n${this.columns[y].name} = ${formatCell(this.columns[y], nearest.row[y])}`;
  }
}
