// Each job's results over its run, as a line.
/* global ID, NAME, PLOT, SERIES_COLOURS, byId, element, legendKey, prepareCanvas, showTooltip, numberScale, drawAcross, drawUp */
/* exported COUNTERS, Curves */

const LINE_NUMBER = "line";
const COUNTERS = ["step", "global_step", "iteration", "iter", "epoch"];

class Curves {
  /** @param {{rows: string[][], curves: {row: number, series: Object<string, (number|null)[]>}[]}} data */
  constructor(data) {
    this.curves = data.curves.map((curve) => ({ ...curve, row: data.rows[curve.row] }));
    this.points = [];
    const names = [...new Set(this.curves.flatMap((curve) => Object.keys(curve.series)))];
    const across = COUNTERS.find((name) => names.includes(name)) || LINE_NUMBER;
    const heights = names.filter((name) => name !== LINE_NUMBER);
    this.isEmpty = heights.length === 0;
    byId("curves-section").hidden = this.isEmpty;
    if (this.isEmpty) return;

    this.offer("curves-x", names, across);
    this.offer("curves-y", heights, heights.find((name) => !COUNTERS.includes(name)) || heights[0]);
    byId("curves-log").onchange = () => this.show(this.shown);
    byId("curves").onpointermove = (event) => showTooltip(event, this.describe(event));
    byId("curves").onpointerleave = showTooltip;
    addEventListener("resize", () => this.show(this.shown));
  }

  offer(id, names, chosen) {
    for (const name of names) element(byId(id), "option", name).value = name;
    byId(id).value = chosen;
    byId(id).onchange = () => this.show(this.shown);
  }

  /** @param {string[][]} shown */
  show(shown) {
    if (this.isEmpty) return;
    this.shown = shown;
    const [x, y, isLog] = [byId("curves-x").value, byId("curves-y").value, byId("curves-log").checked];
    const rows = new Set(shown);
    const series = (curve, name) => (Object.hasOwn(curve.series, name) ? curve.series[name] : []);
    const lines = this.curves.filter((curve) => rows.has(curve.row))
      .map((curve) => series(curve, y).map((up, i) => ({ row: curve.row, across: series(curve, x)[i], up }))
        .filter(({ across, up }) => Number.isFinite(across) && Number.isFinite(up) && (!isLog || up > 0)))
      .filter((line) => line.length > 0);
    const canvas = byId("curves");
    const context = prepareCanvas(canvas, PLOT.height);
    canvas.setAttribute("aria-label", `${y} against ${x}, ${lines.length} ${lines.length === 1 ? "job" : "jobs"}`);
    byId("curves-legend").textContent = "";
    this.points = lines.flat();
    if (lines.length === 0) return;

    const across = numberScale(this.points.map((point) => point.across), false);
    const up = numberScale(this.points.map((point) => point.up), isLog);
    const left = (value) => PLOT.left + across.place(value) * (canvas.clientWidth - PLOT.left - PLOT.right);
    const top = (value) => PLOT.top + (1 - up.place(value)) * (PLOT.height - PLOT.top - PLOT.bottom);
    drawAcross(context, { name: x }, across.ticks, left);
    drawUp(context, { name: y }, up.ticks, top);
    context.lineWidth = 1.5;
    context.globalAlpha = lines.length > 50 ? 0.45 : 0.9;
    lines.forEach((line, i) => {
      context.strokeStyle = SERIES_COLOURS[i % SERIES_COLOURS.length];
      if (lines.length <= SERIES_COLOURS.length) legendKey(byId("curves-legend"), context.strokeStyle, line[0].row[NAME]);
      context.beginPath();
      for (const point of line) {
        Object.assign(point, { left: left(point.across), top: top(point.up) });
        context.lineTo(point.left, point.top);
      }
      context.stroke();
    });
  }

  describe(event) {
    const distance = (point) => Math.hypot(point.left - event.offsetX, point.top - event.offsetY);
    const [nearest] = this.points.filter((point) => distance(point) < 8).sort((one, other) => distance(one) - distance(other));
    if (!nearest) return "";
    const [x, y] = [byId("curves-x").value, byId("curves-y").value];
    return `${nearest.row[ID]}  ${nearest.row[NAME]}\n${x} = ${nearest.across}, ${y} = ${Number(nearest.up.toPrecision(6))}`;
  }
}
