// The parts of a document as elements. Strings only ever become text nodes.

// Control characters are shown as escapes, so that none can hide or reorder what a candidate wrote.
function printable(text) {
  return text.replace(/\r\n|[^\P{C}\n\t]/gu, (found) =>
    found === "\r\n" ? "\n" : `\\u{${found.codePointAt(0).toString(16)}}`,
  );
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? printable(child) : child)));
  return made;
}

function heading(title, tone = "") {
  return title && element("h3", { className: tone }, title);
}

function factsOf({ title, pairs }) {
  const items = pairs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return [heading(title), element("dl", {}, ...items)];
}

function listingOf({ title, text, tone }) {
  return [heading(title, tone), element("pre", {}, text)];
}

function spliceOf({ before, after, first_line: firstLine, fillings }) {
  return fillings.map(([title, text, tone]) => {
    const top = heading(title, tone);
    if (firstLine) top.append(element("small", { className: "quiet" }, `from line ${firstLine}`));
    return element("div", {}, top, element("pre", {}, before, element("mark", { className: tone }, text), after));
  });
}

function showParts(holder, parts) {
  const makers = { facts: factsOf, listing: listingOf, splice: spliceOf, table: tableOf, chart: chartOf };
  holder.append(...parts.map((part) => element("div", { className: `part ${part.kind}` }, ...makers[part.kind](part))));
  return holder;
}
