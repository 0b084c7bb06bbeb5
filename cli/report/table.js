// The results, a page at a time.
/* global STATE_COLOURS, STATE, byId, element, legendKey, formatCell, compareText */
/* exported ResultTable */

const ROWS_PER_PAGE = 50;

class ResultTable {
  /** @param {{columns: object[], rows: string[][]}} data @param {(rows: string[][]) => void} onFilter */
  constructor(data, onFilter) {
    this.rows = [...data.rows];
    this.columns = data.columns.map((column, position) => ({ ...column, position }))
      .filter((column) => column.role === "identity" || data.rows.some((row) => row[column.position] !== ""));
    const headings = element(byId("results").tHead, "tr");
    for (const column of this.columns) {
      column.heading = element(headings, "th", "", `${column.role} ${column.numeric ? "number" : ""}`);
      element(column.heading, "button", column.name === "peak_memory_bytes" ? "peak memory" : column.name);
      column.heading.onclick = () => this.sortBy(column);
    }
    byId("previous").onclick = () => this.showFrom(this.first - ROWS_PER_PAGE);
    byId("next").onclick = () => this.showFrom(this.first + ROWS_PER_PAGE);
    byId("filter").oninput = () => onFilter(this.filter());
    onFilter(this.filter());
  }

  filter() {
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    this.shown = this.rows.filter((row) => words.every((word) => row.some((text) => text.toLowerCase().includes(word))));
    this.showFrom(0);
    return this.shown;
  }

  // Rows without a value come last in both directions.
  sortBy(column) {
    const descends = column.heading.getAttribute("aria-sort") === "ascending";
    for (const other of this.columns) other.heading.removeAttribute("aria-sort");
    column.heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
    const compare = column.numeric ? (one, other) => one - other : compareText;
    this.rows.sort((oneRow, otherRow) => {
      const [one, other] = [oneRow[column.position], otherRow[column.position]];
      const [lacksOne, lacksOther] = [one, other].map((text) => text === "" || (column.numeric && text === "NaN"));
      if (lacksOne || lacksOther) return Number(lacksOne) - Number(lacksOther);
      return descends ? compare(other, one) : compare(one, other);
    });
    this.filter();
  }

  showFrom(first) {
    this.first = first;
    const page = this.shown.slice(first, first + ROWS_PER_PAGE);
    const body = byId("results").tBodies[0];
    body.textContent = "";
    for (const row of page) this.addRow(element(body, "tr"), row);

    const [from, to, all] = [first + 1, first + page.length, this.shown.length].map((count) => count.toLocaleString("en"));
    byId("page-position").textContent = page.length > 0 ? `${from} to ${to} of ${all}` : "No jobs";
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + ROWS_PER_PAGE >= this.shown.length;
    byId("previous").hidden = byId("next").hidden = this.rows.length <= ROWS_PER_PAGE;
  }

  addRow(line, row) {
    for (const column of this.columns) {
      const text = row[column.position];
      const cell = element(line, "td", "", column.numeric ? "number" : "");
      cell.title = text;
      if (column.position === STATE) legendKey(cell, STATE_COLOURS[text], text);
      else cell.textContent = formatCell(column, text);
    }
  }
}
