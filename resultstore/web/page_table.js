// A table that sorts, filters and selects. A column is {name, values, basis?, look?, padded?}, and a row an index.

const PAGE = 100;
const TESTS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "!=": (a, b) => a !== b,
  "=": (a, b) => a === b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
};

// Every term must hold: `column<number`, `column=text`, or text that some cell contains.
function matcher(columns, query) {
  const terms = query.replace(/\s*(<=|>=|!=|[=<>])\s*/g, "$1").match(/(?:"[^"]*"|[^\s"])+/g) ?? [];
  const tests = terms.map((quoted) => {
    const term = quoted.replaceAll('"', "").toLowerCase();
    const [, name, sign, wanted] = term.match(/^(.+?)(<=|>=|!=|[=<>])(.+)$/) ?? [];
    const column = columns.find((one) => [name, name?.replace(/^config\//, "")].includes(one.name.toLowerCase()));
    if (!column) return (row) => columns.some((one) => format(one.values[row]).toLowerCase().includes(term));
    return (row) => {
      const value = column.values[row];
      if (!isNumber(value)) return ["=", "!="].includes(sign) && TESTS[sign]((value ?? "").toLowerCase(), wanted);
      // What a cell shows is rounded, and typing that should find it.
      const asShown = ["=", "!="].includes(sign) && Number(format(value)) === Number(wanted);
      return TESTS[sign](asShown ? Number(wanted) : value, Number(wanted));
    };
  });
  return (row) => tests.every((test) => test(row));
}

// With its trailing zeros, so that 0.95 and 0.9704 line up.
function padded(value) {
  const text = format(value);
  return isNumber(value) && /^-?\d+\.\d+$/.test(text) ? value.toPrecision(4) : text;
}

class Table {
  // `chooser` has `has(row)`, `color(row)` and `toggle(row)`.
  constructor(holder, columns, chooser) {
    Object.assign(this, { columns, chooser, limit: PAGE, matches: () => true });
    this.order = columns[0].values.map((_, row) => row);
    this.kinds = columns.map((column) => (column.values.some(isNumber) ? "number" : ""));
    this.headings = columns.map((column, index) => {
      const button = element("button", {}, column.name);
      const basis = column.basis ? [element("small", {}, column.basis)] : [];
      const heading = element("th", { scope: "col", class: this.kinds[index] }, button, ...basis);
      heading.onclick = () => this.sort(index);
      return heading;
    });
    this.body = element("tbody");
    this.more = element("button", { class: "more" }, "Show more");
    this.more.onclick = () => {
      this.limit *= 3;
      this.draw();
    };
    const head = element("thead", {}, element("tr", {}, element("th", { "aria-label": "Selected" }), ...this.headings));
    holder.append(element("table", {}, head, this.body), this.more);
    this.draw();
  }

  get rows() {
    return this.order.filter(this.matches);
  }

  sort(index) {
    const sign = this.headings[index].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    this.headings[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const values = this.columns[index].values;
    // Either way round, numbers come first, then text such as NaN, then empty cells.
    const tier = (value) => (isNumber(value) ? 0 : value === null ? 2 : 1);
    this.order.sort((a, b) => tier(values[a]) - tier(values[b]) || sign * compare(values[a], values[b]) || a - b);
    this.draw();
  }

  filter(query) {
    [this.matches, this.limit] = [matcher(this.columns, query), PAGE];
    this.draw();
  }

  draw() {
    const rows = this.rows;
    this.drawn = rows.slice(0, this.limit);
    this.body.replaceChildren(...this.drawn.map((row) => this.line(row)));
    this.more.hidden = rows.length <= this.limit;
    this.mark();
  }

  line(row) {
    const cells = this.columns.map((column, index) => {
      const value = column.values[row];
      const look = `${this.kinds[index]} ${column.look?.(value) ?? ""}`;
      return element("td", { class: look, title: value ?? "" }, column.padded ? padded(value) : format(value));
    });
    const box = element("input", { type: "checkbox", "aria-label": "Show its curve" });
    const line = element("tr", {}, element("td", {}, box), ...cells);
    line.onclick = () => this.chooser.toggle(row);
    return line;
  }

  mark() {
    this.drawn.forEach((row, index) => {
      const line = this.body.children[index];
      const box = line.querySelector("input");
      box.checked = line.classList.toggle("chosen", this.chooser.has(row));
      box.style.accentColor = this.chooser.color(row) ?? "";
    });
  }
}
