// A row for each device, with its jobs over time and its use.
/* global STATE_COLOURS, ID, NAME, byId, element, formatDuration, prepareCanvas, showTooltip, roundTicks */
/* exported Timeline */

class Timeline {
  /** @param {{tracks: object[], rows: string[][]}} data */
  constructor(data) {
    this.rows = data.rows;
    this.tracks = data.tracks.map(Timeline.arrange);
    const spans = this.tracks.flatMap((track) => track.spans);
    this.start = spans.reduce((least, span) => Math.min(least, span.start), Infinity);
    this.end = spans.reduce((most, span) => Math.max(most, span.end), this.start + 1);
    this.isEmpty = spans.length === 0;
    byId("timeline-section").hidden = this.isEmpty;
    if (this.isEmpty) return;

    this.tracks.forEach((track) => this.addRow(track));
    byId("zoom-out").onclick = () => this.zoom(this.start, this.end);
    addEventListener("resize", () => this.draw());
    this.zoom(this.start, this.end);
  }

  // Jobs that share a card get lanes of their own, and count once toward its use.
  static arrange(track) {
    const spans = track.spans.map(([row, start, length, state, attempt]) => ({
      row, start, end: start + length, state, attempt, lane: 0,
    }));
    const laneEnds = [];
    let busy = 0;
    let busyUntil = -Infinity;
    for (const span of spans.sort((one, other) => one.start - other.start)) {
      const free = laneEnds.findIndex((end) => end <= span.start);
      span.lane = free < 0 ? laneEnds.length : free;
      laneEnds[span.lane] = span.end;
      busy += Math.max(0, span.end - Math.max(span.start, busyUntil));
      busyUntil = Math.max(busyUntil, span.end);
    }
    const lanes = Math.max(laneEnds.length, 1);
    return { ...track, spans, busy, lanes, height: Math.min(20 + 8 * lanes, 96) };
  }

  addRow(track) {
    const row = element(byId("use").tBodies[0], "tr");
    element(element(row, "td", track.device), "div", track.model, "note").title = track.model;
    track.canvas = element(element(row, "td", "", "track"), "canvas");
    const whole = this.end - this.start;
    const jobs = new Set(track.spans.map((span) => span.row)).size;
    const use = `${Math.round((100 * track.busy) / whole)}%`;
    for (const text of [jobs.toLocaleString("en"), formatDuration(track.busy), formatDuration(whole - track.busy), use])
      element(row, "td", text, "number");

    let dragStart = null;
    track.canvas.onpointerdown = (event) => {
      dragStart = event.offsetX;
      track.canvas.setPointerCapture(event.pointerId);
    };
    track.canvas.onpointerup = (event) => {
      const [from, to] = [dragStart, event.offsetX].map((x) => this.timeAt(x));
      if (dragStart !== null && Math.abs(event.offsetX - dragStart) > 4) this.zoom(Math.min(from, to), Math.max(from, to));
      dragStart = null;
    };
    track.canvas.onpointermove = (event) => {
      if (dragStart === null) return showTooltip(event, this.describe(track, event));
      const context = this.drawTrack(track);
      context.fillStyle = "#1d243033";
      context.fillRect(dragStart, 0, event.offsetX - dragStart, track.height);
    };
    track.canvas.onpointerleave = showTooltip;
  }

  timeAt(x) {
    return this.from + (x / byId("time-axis").clientWidth) * (this.to - this.from);
  }

  describe(track, event) {
    const lane = Math.floor((event.offsetY / track.height) * track.lanes);
    const [from, to] = [this.timeAt(event.offsetX - 1), this.timeAt(event.offsetX + 1)];
    const span = track.spans.find((other) => other.lane === lane && other.start <= to && other.end >= from);
    if (!span) return "";
    const job = this.rows[span.row];
    const attempt = span.attempt > 1 ? `, attempt ${span.attempt}` : "";
    return `${job[ID]}  ${job[NAME]}\n${span.state}, ${formatDuration(span.end - span.start)}${attempt}`;
  }

  zoom(from, to) {
    this.from = Math.max(from, this.start);
    this.to = Math.max(Math.min(to, this.end), this.from + 1);
    byId("zoom-out").hidden = this.from === this.start && this.to === this.end;
    this.draw();
  }

  draw() {
    this.tracks.forEach((track) => this.drawTrack(track));
    this.drawAxis();
  }

  drawTrack(track) {
    const context = prepareCanvas(track.canvas, track.height);
    const scale = track.canvas.clientWidth / (this.to - this.from);
    const laneHeight = track.height / track.lanes;
    // What went wrong comes last, or among thousands it would be painted over.
    for (const isSuccess of [true, false]) {
      for (const span of track.spans) {
        if ((span.state === "succeeded") !== isSuccess || span.end < this.from || span.start > this.to) continue;
        const width = (span.end - span.start) * scale;
        context.fillStyle = STATE_COLOURS[span.state];
        context.fillRect((span.start - this.from) * scale, span.lane * laneHeight,
          width > 4 ? width - 1 : Math.max(width, 1), laneHeight > 3 ? laneHeight - 1 : laneHeight);
      }
    }
    return context;
  }

  drawAxis() {
    const canvas = byId("time-axis");
    const context = prepareCanvas(canvas, 20);
    const least = ((this.to - this.from) * 90) / canvas.clientWidth;
    const steps = [0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];
    const step = steps.map((seconds) => 1000 * seconds).find((other) => other >= least) || 864e5 * Math.ceil(least / 864e5);
    context.fillStyle = "#667085";
    for (const time of roundTicks(this.from - this.start, this.to - this.start, step)) {
      const x = ((time + this.start - this.from) / (this.to - this.from)) * canvas.clientWidth;
      const label = time === 0 ? "0" : formatDuration(time);
      context.fillRect(x, 0, 1, 14);
      if (x + 4 + context.measureText(label).width < canvas.clientWidth) context.fillText(label, x + 4, 13);
    }
  }
}
