// What the offline pages share: their rows, their state in the browser, and the filled sheet.
const columns = new Map(sheet.columns);
const rows = rowsOf(sheet);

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

function asCsv(table) {
  const fragile = new RegExp(`^${sheet.fragile}`);
  const isNumber = /^[+-]\d{1,15}(\.\d+)?([eE][+-]?\d+)?$/;
  const quoted = (cell) => {
    const guard = fragile.test(cell) && !isNumber.test(cell) ? "'" : "";
    return `"${guard}${cell.replaceAll('"', '""')}"`;
  };
  const lines = [[...table.keys()], ...rows.map((_, row) => [...table.values()].map((c) => c[row]))];
  return "\ufeff" + lines.map((cells) => cells.map((c) => quoted(c ?? "")).join(",") + "\r\n").join("");
}

function asJson(table) {
  const record = (_, row) => Object.fromEntries([...table].map(([name, cells]) => [name, cells[row]]));
  return JSON.stringify(rows.map(record));
}

function download(labels) {
  const table = new Map(columns).set(sheet.label, labels);
  // So that a fit takes them for classes, and not for slips.
  const made = labels.map((label) => (sheet.classes.includes(label) ? null : label));
  if (made.some((label) => label)) table.set(sheet.newClass, made);
  const text = sheet.download.endsWith(".csv") ? asCsv(table) : asJson(table);
  make("a", { href: URL.createObjectURL(new Blob([text])), download: sheet.download }).click();
}
