// What all pages that show rows share. Users' text only ever becomes a text node.
const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const named = (name) => make("bdi", {}, make("strong", {}, name));

// From a sheet's columns to its rows, each with pairs of a column's name and its cell.
function rowsOf(sheet) {
  const columns = new Map(sheet.columns);
  return columns.get(sheet.number).map((number, at) => ({
    at,
    number: Number(number),
    images: sheet.images.map(([name, sources]) => [name, sources[at]]),
    texts: sheet.texts.map((name) => [name, columns.get(name)[at] ?? ""]),
    fields: sheet.fields.map((name) => [name, columns.get(name)[at] ?? ""]),
  }));
}

function pictures(row) {
  return row.images.map(([name, src]) =>
    src ? make("img", { src, alt: name }) : make("span", { className: "aside" }, `The image in ${name} cannot be read.`));
}

function content(row) {
  const texts = row.texts.flatMap(([name, text]) => [
    row.texts.length > 1 ? make("p", { className: "aside" }, name) : "",
    make("p", { className: "text", dir: "auto" }, text),
  ]);
  const fields = row.fields.map(([name, cell]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, make("bdi", {}, cell))));
  return [...pictures(row), ...texts, make("dl", {}, ...fields)];
}

function inOneLine(row) {
  const fields = row.fields.map(([name, cell]) => `${name}: ${cell}`);
  return [...row.texts.map(([, text]) => text), ...fields].join(" · ");
}

// Phones draw no scroll bar, so a box says itself that it goes on. Call the result on new content.
function signsMore(box) {
  const update = () => box.parentNode.classList.toggle("more", box.scrollHeight - box.scrollTop > box.clientHeight + 8);
  box.addEventListener("scroll", update);
  new ResizeObserver(update).observe(box);
  return update;
}
