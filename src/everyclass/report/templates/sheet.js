// What the labeling page and the review page share. Users' text only ever becomes a text node.
const columns = new Map(sheet.columns);
const numbers = columns.get(sheet.number);
const byId = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function recalled(fresh) {
  try {
    return JSON.parse(localStorage.getItem(`everyclass-${sheet.key}`)) ?? fresh;
  } catch {
    return fresh;
  }
}

function remember(state) {
  try {
    localStorage.setItem(`everyclass-${sheet.key}`, JSON.stringify(state));
  } catch {
    byId("forgetful").hidden = false;
  }
}

// A second tab on the same sheet must not write its older state over this one's.
addEventListener("storage", (event) => event.key === `everyclass-${sheet.key}` && location.reload());

function content(row) {
  const images = sheet.images.map(([name, sources]) =>
    sources[row]
      ? make("img", { src: sources[row], alt: name })
      : make("p", { className: "aside" }, `The image in ${name} cannot be read.`));
  const texts = sheet.texts.flatMap((name) => [
    sheet.texts.length > 1 ? make("p", { className: "aside" }, name) : "",
    make("p", { className: "text", dir: "auto" }, columns.get(name)[row] ?? ""),
  ]);
  const fields = sheet.fields.map((name) =>
    make("div", {}, make("dt", {}, name), make("dd", { dir: "auto" }, columns.get(name)[row] ?? "")));
  return [...images, ...texts, make("dl", {}, ...fields)];
}

function asCsv(table) {
  const fragile = new RegExp(`^${sheet.fragile}`);
  const isNumber = /^[+-]\d{1,15}(\.\d+)?([eE][+-]?\d+)?$/;
  const quoted = (cell) => {
    const guard = fragile.test(cell) && !isNumber.test(cell) ? "'" : "";
    return `"${guard}${cell.replaceAll('"', '""')}"`;
  };
  const lines = [[...table.keys()], ...numbers.map((_, row) => [...table.values()].map((c) => c[row]))];
  return "\ufeff" + lines.map((cells) => cells.map((c) => quoted(c ?? "")).join(",") + "\r\n").join("");
}

function asJson(table) {
  const record = (_, row) => Object.fromEntries([...table].map(([name, cells]) => [name, cells[row]]));
  return JSON.stringify(numbers.map(record));
}

function download(labels) {
  const table = new Map(columns).set(sheet.label, labels);
  // So that a fit takes them for classes, and not for slips.
  const made = labels.map((label) => (sheet.classes.includes(label) ? null : label));
  if (made.some((label) => label)) table.set(sheet.newClass, made);
  const text = sheet.download.endsWith(".csv") ? asCsv(table) : asJson(table);
  make("a", { href: URL.createObjectURL(new Blob([text])), download: sheet.download }).click();
}
