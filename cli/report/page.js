// Puts the page together.
/* global STATE_COLOURS, STATE, byId, element, legendKey, formatDuration, Timeline, Plot, Curves, ResultTable */

const OPEN_AT_FIRST = 5;

/** @param {{title: string, made_at: number, rows: string[][]}} data @param {Timeline} timeline */
function showSummary(data, timeline) {
  document.title = `${data.title} · gpuherd`;
  byId("title").textContent = data.title;
  for (const [state, colour] of Object.entries(STATE_COLOURS)) {
    const count = data.rows.filter((row) => row[STATE] === state).length;
    if (count > 0) legendKey(byId("summary"), colour, `${count.toLocaleString("en")} ${state}`);
  }
  const date = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const span = timeline.isEmpty ? "" : `${formatDuration(timeline.end - timeline.start)} from ${date(timeline.start)}. `;
  element(byId("summary"), "span", `${span}Written by gpuherd on ${date(data.made_at)}.`, "note");
}

/** @param {HTMLElement} section @param {{count: number, jobs: object[]}} troubled */
function showTroubled(section, troubled) {
  section.hidden = troubled.count === 0;
  troubled.jobs.forEach((job, position) => {
    const details = element(section, "details");
    details.open = position < OPEN_AT_FIRST && job.last_lines !== "";
    const summary = element(details, "summary");
    element(summary, "b", `${job.id} ${job.name}`);
    summary.append(`: ${[job.reason, ...job.warnings].filter(Boolean).join("; ")}`);
    element(details, "p", job.command, "note");
    if (job.last_lines !== "") element(details, "pre", job.last_lines);
  });
  const more = troubled.count - troubled.jobs.length;
  if (more > 0) element(section, "p", `And ${more.toLocaleString("en")} more.`, "note");
}

function showPage() {
  const data = JSON.parse(byId("data").textContent);
  const plot = new Plot(data);
  const curves = new Curves(data);
  showTroubled(byId("failures"), data.failures);
  showTroubled(byId("warnings"), data.warnings);
  new ResultTable(data, (rows) => [plot, curves].forEach((part) => part.show(rows)));
  showSummary(data, new Timeline(data));
}

showPage();
