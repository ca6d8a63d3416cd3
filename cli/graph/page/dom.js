// Making elements. A string always becomes a text node, so no name is ever read as markup.

const PAGE_ROWS = 100;

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name, value);
    } else if (value !== undefined) {
      element.setAttribute(name, value);
    }
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

// An attribute whose value is a function is a listener. Children that are false are left out.
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
}

function replace(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(Boolean));
}

// Makes rows only as the reader asks for them, so a list costs the same at any length.
function pagedList(items, makeRow, pageRows = PAGE_ROWS) {
  const list = html("ol");
  const more = html("button", { class: "more", click: () => addPage()?.focus() });
  function addPage() {
    const start = list.childElementCount;
    const rows = items.slice(start, start + pageRows).map((item) => html("li", {}, makeRow(item)));
    list.append(...rows);
    more.hidden = list.childElementCount === items.length;
    more.textContent = `Show more (${number(items.length - list.childElementCount)} left)`;
    return rows[0]?.querySelector("button");
  }
  addPage();
  return html("div", { class: "rows" }, list, more);
}

const ICONS = {
  process: "M2 3h12v10H2zM4.5 6l2 2-2 2M8.5 10.5h3",
  file: "M3.5 1.5h6l3 3v10h-9zM9.5 1.5v3h3",
  pipe: "M1 5h14M1 11h14M5 8h6M9.5 6.5 11 8 9.5 9.5",
  socket: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M2 8h12M8 2C5 5 5 11 8 14c3-3 3-9 0-12",
  ipc: "M4 4h8v8H4zM6.5 1v3M9.5 1v3M6.5 12v3M9.5 12v3M1 8h3M12 8h3",
  terminal: "M2 2.5h12v8H2zM8 10.5v3M5 13.5h6",
  gap: "M8 2l6.5 12h-13zM8 6.5v3.5M8 11.5v1",
};

function icon(kind, place = {}) {
  const frame = { class: `icon ${kind}`, viewBox: "0 0 16 16", width: 16, height: 16 };
  return svg("svg", { ...frame, ...place, "aria-hidden": true }, svg("path", { d: ICONS[kind] }));
}

const numberFormat = new Intl.NumberFormat("en");
const number = (value) => numberFormat.format(value);
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const clock = (time) => time.slice(11, -1);
const dateAndTime = (time) => `${time.slice(0, 10)} ${clock(time)} UTC`;

// Keeps `head` characters of the start. By default that favours the end, where a file's name is.
function elide(text, length, head = Math.floor(length / 3)) {
  const characters = [...text];
  if (characters.length <= length) {
    return text;
  }
  characters.splice(head, characters.length - length + 1, "…");
  return characters.join("");
}
