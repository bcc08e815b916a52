// A table that sorts and filters. Only one page of its rows is ever in the document.

const PAGE_ROWS = 25;
const FEW_ROWS = 8;
const tablesWithDetails = [];
const collator = new Intl.Collator("en", { numeric: true });

function tableOf(part) {
  const table = new PagedTable(part);
  if (part.details.length) tablesWithDetails.push(table);
  return [
    heading(part.title),
    part.rows.length > FEW_ROWS && (part.filters.length || part.rows.length > PAGE_ROWS) && table.controls,
    table.body,
  ];
}

// Opens the row whose first cell is `name`.
function reveal(name) {
  tablesWithDetails.some((table) => table.reveal(name));
}

function cellOf(given) {
  const [text, number = null, tone = "", opens = ""] = typeof given === "string" ? [given] : given;
  return { text, number, tone, opens };
}

// Empty cells come last in both directions.
function byColumn(column, direction) {
  return ({ cells: { [column]: a } }, { cells: { [column]: b } }) => {
    if (!a.text || !b.text) return !a.text - !b.text;
    return (
      direction * (a.number !== null && b.number !== null ? a.number - b.number : collator.compare(a.text, b.text))
    );
  };
}

class PagedTable {
  constructor({ headings, rows, filters, details }) {
    this.columns = headings.map((text) => ({
      name: text.replace(/^[>~]/, ""),
      className: { ">": "right", "~": "wraps" }[text[0]] ?? "",
    }));
    this.rows = rows.map((cells, index) => ({ cells: cells.map(cellOf), details: details[index] }));
    this.chosen = this.rows;
    this.start = 0;
    this.order = null;
    this.heads = this.columns.map((column, index) => this.head(column, index));
    this.tbody = element("tbody");
    const table = element("table", {}, element("thead", {}, element("tr", {}, ...this.heads)), this.tbody);
    this.body = element("div", { className: "scroller" }, table);
    this.search = element("input", {
      type: "search",
      placeholder: "Search",
      ariaLabel: "Search",
      oninput: () => this.choose(),
    });
    this.menus = this.columns.flatMap(({ name }, index) => (filters.includes(name) ? this.menu(name, index) : []));
    this.count = element("output");
    this.turners = [
      ["‹", "Previous page", -1],
      ["›", "Next page", 1],
    ].map(([sign, ariaLabel, step]) =>
      element("button", { ariaLabel, onclick: () => this.show(this.start + step * PAGE_ROWS) }, sign),
    );
    this.controls = element(
      "div",
      { className: "controls" },
      this.search,
      ...this.menus.map(({ select }) => select),
      this.count,
      ...this.turners,
    );
    this.show(0);
  }

  head({ name, className }, index) {
    const onclick = () => {
      const direction = this.heads[index].ariaSort === "ascending" ? -1 : 1;
      for (const head of this.heads) head.ariaSort = null;
      this.heads[index].ariaSort = direction > 0 ? "ascending" : "descending";
      this.order = byColumn(index, direction);
      this.choose();
    };
    return element("th", { className }, element("button", { className: "plain", onclick }, name));
  }

  menu(name, column) {
    const counts = new Map();
    for (const { cells } of this.rows) counts.set(cells[column].text, (counts.get(cells[column].text) ?? 0) + 1);
    if (counts.size < 2) return [];
    const options = [...counts.keys()]
      .filter(Boolean)
      .sort(collator.compare)
      .slice(0, 1000)
      .map((value) => element("option", { value }, `${value} (${counts.get(value).toLocaleString("en")})`));
    const all = element("option", { value: "" }, `${name}: all`);
    return [{ column, select: element("select", { ariaLabel: name, onchange: () => this.choose() }, all, ...options) }];
  }

  choose() {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const menus = this.menus.filter(({ select }) => select.value);
    this.chosen = this.rows.filter((row) => {
      if (menus.some(({ column, select }) => row.cells[column].text !== select.value)) return false;
      row.words ??= row.cells
        .map(({ text }) => text)
        .join(" ")
        .toLowerCase();
      return words.every((word) => row.words.includes(word));
    });
    if (this.order) this.chosen.sort(this.order);
    this.show(0);
  }

  show(start) {
    const [total, page] = [this.chosen.length, this.chosen.slice(start, start + PAGE_ROWS)];
    const [first, last, all] = [start + 1, start + page.length, total].map((number) => number.toLocaleString("en"));
    this.start = start;
    forgetCharts(this.tbody);
    this.tbody.replaceChildren(...page.map((row) => this.line(row)));
    this.count.value = total ? `${first} to ${last} of ${all}` : "Nothing matches";
    this.turners[0].disabled = start === 0;
    this.turners[1].disabled = start + PAGE_ROWS >= total;
    for (const turner of this.turners) turner.hidden = total <= PAGE_ROWS;
  }

  line(row) {
    const cells = row.cells.map(({ text, number, tone, opens }, index) => {
      let content = element("span", {}, text);
      if (opens) content = element("button", { className: "plain link", onclick: () => reveal(opens) }, text);
      else if (row.details && index === 0)
        content = element("button", { className: "plain", ariaExpanded: false }, text);
      const isWord = text && number === null && !["", "quiet"].includes(tone);
      return element("td", { className: `${this.columns[index].className} ${tone} ${isWord ? "word" : ""}` }, content);
    });
    const line = element("tr", {}, ...cells);
    if (row.details)
      Object.assign(line, {
        className: "openable",
        onclick: () => getSelection().isCollapsed && this.toggle(line, row),
      });
    return line;
  }

  toggle(line, row) {
    const isOpen = line.classList.toggle("open");
    line.querySelector("button").ariaExpanded = isOpen;
    if (isOpen) {
      const parts = showParts(element("div", { className: "parts" }), row.details);
      line.after(element("tr", { className: "details" }, element("td", { colSpan: this.columns.length }, parts)));
    } else {
      forgetCharts(line.nextSibling);
      line.nextSibling.remove();
    }
  }

  reveal(name) {
    const row = this.rows.find(({ cells }) => cells[0].text === name);
    if (!row) return false;
    if (!this.chosen.includes(row)) {
      for (const field of [this.search, ...this.menus.map(({ select }) => select)]) field.value = "";
      this.choose();
    }
    const place = this.chosen.indexOf(row);
    this.show(place - (place % PAGE_ROWS));
    const line = this.tbody.children[place % PAGE_ROWS];
    this.toggle(line, row);
    line.scrollIntoView();
    return true;
  }
}
