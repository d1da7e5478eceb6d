// Labeling a row at a time, for the offline page and the app alike. Each supplies a `store`:
//   classes, isFixed, sizes, nSkipped, latest (the last row answered), canUndo
//   next(), give(row, label or null to skip), undo(), skipped(), rename(old, name), draw()
//   lists: {screen: {about, hint, find(words, count), isQueue}}, and keys: {key: action}
const DIGITS = [..."1234567890"];
const DOUBLE_TAP = { milliseconds: 400, pixels: 30 };
const LIST_ROWS = 30;
const [search, words, card] = ["search", "words", "card"].map(byId);
const signs = [card, byId("classes")].map(signsMore);
let view = "desk";
let shown; // the row on the card; null after the last
let detour = null; // rows that the user asked for, which come before the store's next
let isBusy = false;

// One step at a time: a key pressed before the next row shows must not answer that row.
async function act(step) {
  if (isBusy) return;
  isBusy = true;
  document.body.ariaBusy = true;
  try {
    await step();
    byId("fault").hidden = true;
  } catch (error) {
    complain(error);
  }
  isBusy = false;
  document.body.ariaBusy = false;
  draw();
}

function complain(error) {
  Object.assign(byId("fault"), { textContent: error.message, hidden: false });
}

async function advance() {
  if (!detour?.rows.length) detour = null;
  shown = detour ? detour.rows.shift() : await store.next();
}

function clearSearch() {
  search.value = "";
  if (view === "desk") document.activeElement.blur();
}

function answer(label) {
  if (!shown || isBusy) return;
  clearSearch();
  act(async () => {
    await store.give(shown, label);
    await advance();
  });
}

// A row that was only looked at, in a search or among the answers, stays as it is.
const skip = () => (shown?.label || shown?.isFound ? act(advance) : answer(null));

function undo() {
  if (!store.canUndo) return;
  clearSearch();
  act(async () => {
    const row = await store.undo();
    if (shown) detour?.rows.unshift(shown);
    shown = row;
  });
}

function goThrough(find, title) {
  act(async () => {
    detour = { rows: await find(), title };
    await advance();
    showScreen("desk");
  });
}

// A digit gives the class of that name, and starts a search if a longer name begins with it.
// Unless some class is a digit, the digits that are left go to the other classes in their order.
function shortcuts() {
  const starting = (digit) => store.classes.filter((name) => name[0] === digit);
  const areDigits = store.classes.some((name) => DIGITS.includes(name));
  const others = areDigits ? [] : store.classes.filter((name) => !/^\d/.test(name));
  const classOf = (digit) => starting(digit).length
    ? starting(digit).every((name) => name === digit) && digit
    : others.shift();
  return new Map(DIGITS.map((digit) => [digit, classOf(digit)]).filter(([, name]) => name));
}

const drawClasses = picker(search, byId("classes"), store, answer, () => {
  const keys = new Map([...shortcuts()].map(([digit, name]) => [name, digit]));
  return store.classes.map((name) =>
    make("button", { onclick: () => answer(name), ariaPressed: name === shown?.label },
      (keys.get(name) ?? name) !== name ? make("kbd", {}, keys.get(name)) : "", make("bdi", {}, name)));
});

function line(row) {
  const verdict = row.label ? named(row.label) : row.isSkipped ? make("em", {}, "skipped") : "";
  const rival = row.likelier ? make("span", {}, "looks like ", named(row.likelier)) : "";
  return [...pictures(row), verdict, rival, make("bdi", { className: "cells" }, inOneLine(row)),
    make("span", { className: "aside" }, `row ${row.number}`)];
}

function drawCard() {
  const link = (key, text, onclick) => make("button", { className: "link", onclick }, key && make("kbd", {}, key), text);
  const parts = [];
  if (detour?.title) parts.push(`${detour.title}: ${detour.rows.length + 1} left. `);
  if (shown?.label) {
    parts.push("Labeled ", named(shown.label), ...(shown.likelier ? [", but it looks like ", named(shown.likelier)] : []), ". ");
    parts.push(link("↵", "Keep", () => answer(shown.label)), link("", "Unlabel", () => answer(null)));
  }
  if (detour) parts.push(link("Esc", "Go back", leave));
  byId("detour").replaceChildren(...parts);
  byId("detour").hidden = !parts.length;
  card.parentNode.hidden = shown === null;
  byId("end").hidden = shown !== null;
  byId("again").hidden = !store.nSkipped;
  if (!shown || card.row === shown) return;
  card.replaceChildren(make("p", { className: "aside" }, `Row ${shown.number}`), ...content(shown));
  Object.assign(card, { row: shown, scrollTop: 0 });
  byId("guess").hidden = true;
}

function draw() {
  drawCard();
  drawClasses();
  const last = store.latest;
  byId("last").replaceChildren(make("span", { className: "aside" }, last ? "Last:" : "No answer yet."), ...(last ? line(last) : []));
  byId("last").disabled = !last;
  byId("classes").classList.toggle("many", store.classes.length > 20);
  byId("undo").disabled = !store.canUndo;
  byId("skip").disabled = search.hidden = byId("classes").parentNode.hidden = !shown;
  search.placeholder = store.isFixed ? "Type to find a class"
    : store.classes.length ? "Type to find or add a class" : "Type this row's class, then Enter";
  if (!store.classes.length && view === "desk") search.focus();
  store.draw();
  signs.forEach((update) => update());
}

let listing = 0; // of the lists that were asked for, only the latest is drawn

async function drawList(count = LIST_ROWS) {
  const [list, mine] = [store.lists[view], ++listing];
  const rows = await list.find(words.value.trim(), count).catch(complain);
  if (mine !== listing || !rows) return;
  const from = (at) => (list.isQueue ? goThrough(() => rows.slice(at), list.title) : goThrough(() => [rows[at]]));
  const lines = rows.map((row, at) => make("button", { className: "line", onclick: () => from(at) }, ...line(row)));
  const more = () => drawList(count + LIST_ROWS).then(() => byId("found").children[count]?.focus());
  if (rows.length >= count) lines.push(make("button", { onclick: more }, "Show more"));
  if (view === "answers" && store.nSkipped) {
    lines.push(make("button", { onclick: byId("again").onclick }, `Go through ${counted(store.nSkipped, "skipped row")}`));
  }
  const none = rows.length || (list.isQueue && list.hint && !words.value) ? "" : make("p", { className: "aside" }, "No row was found.");
  byId("found").replaceChildren(...lines, none);
  if (!list.hint) lines[0]?.focus();
}

function drawNames() {
  const lines = store.classes.map((old) => {
    const input = make("input", { value: old, ariaLabel: `Rename ${old}`, autocapitalize: "off" });
    const onsubmit = (event) => {
      event.preventDefault();
      const other = sameClass(input.value.trim(), store.classes.filter((name) => name !== old));
      const name = other ?? input.value.trim();
      if (!name || name === old || (other && !confirm(`Merge “${old}” into “${other}”? Undo cannot part them again.`))) return;
      act(() => store.rename(old, name).then(advanceAnew)).then(drawNames);
    };
    const size = make("span", { className: "aside" }, counted(store.sizes.get(old) ?? 0, "label"));
    return make("form", { onsubmit }, input, size, make("button", {}, "Rename"));
  });
  byId("names").replaceChildren(...lines, lines.length ? "" : make("p", { className: "aside" }, "There is no class yet."));
}

function advanceAnew() {
  detour = null;
  return advance();
}

function showScreen(name) {
  view = name;
  listing++;
  byId("fault").hidden = true;
  const list = store.lists[name];
  document.activeElement.blur();
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== (list ? "list" : name);
  for (const button of document.querySelectorAll("nav button")) button.ariaCurrent = button.dataset.screen === name;
  if (name === "naming") drawNames();
  if (!list) return;
  byId("about").textContent = list.about;
  byId("found").replaceChildren();
  Object.assign(words, { value: "", placeholder: list.hint, ariaLabel: list.hint, hidden: !list.hint }).focus();
  drawList();
}

// One step back: from another screen, from a search among the classes, or from a detour.
function leave() {
  if (view !== "desk") return showScreen("desk");
  if (detour && !search.value) return act(advanceAnew);
  clearSearch();
  draw();
}

function moveFocus(step) {
  const stops = [...document.querySelectorAll("main > section:not([hidden]) :is(input:not([hidden]), #found button)")];
  stops[stops.indexOf(document.activeElement) + step]?.focus();
}

function actionFor(key, target) {
  const isTyping = target.matches("input") && (target !== search || search.value);
  if (key === "Escape") return leave;
  const tab = [...document.querySelectorAll("nav button")].find((button) => button.dataset.key === key);
  if (tab && !target.matches("input")) return () => tab.click();
  if (view !== "desk") {
    const first = target === words && (() => drawList().then(() => moveFocus(1)));
    return { ArrowDown: () => moveFocus(1), ArrowUp: () => moveFocus(-1), Enter: first }[key];
  }
  if (isTyping) return null;
  const scroll = (share) => () => card.scrollBy(0, share * card.clientHeight);
  const anywhere = { ArrowRight: skip, ArrowLeft: undo, ArrowDown: scroll(0.7), ArrowUp: scroll(-0.7), "/": () => search.focus() };
  if (target === search) return anywhere[key]; // one Backspace too many must not undo
  if (shortcuts().has(key)) return () => answer(shortcuts().get(key));
  const keep = shown?.label && !target.matches("button, a") && (() => answer(shown.label));
  return { ...anywhere, ...store.keys, Backspace: undo, "Control+z": undo, Enter: keep }[key];
}

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const isCommand = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (event.altKey && event.key.startsWith("Arrow")) return;
  const action = actionFor((isCommand ? "Control+" : "") + event.key, event.target);
  if (action) {
    event.preventDefault();
    if (!event.repeat || /Up|Down/.test(event.key)) action(); // a held key would label rows unseen
  } else if (view === "desk" && !isCommand && /^(\S|Dead|Process)$/u.test(event.key)) {
    search.focus(); // and the key lands there
  }
});

// The second half of a double tap would answer a row that nobody has seen.
let tap = null;
addEventListener("click", (event) => {
  if (!event.detail) return; // it came from a key
  const isDouble = tap && event.timeStamp - tap.timeStamp < DOUBLE_TAP.milliseconds
    && Math.hypot(event.x - tap.x, event.y - tap.y) < DOUBLE_TAP.pixels;
  if (isDouble) event.stopPropagation();
  else if (event.target.closest("#desk button, #found button")) tap = event;
  event.target.closest("#desk button")?.blur(); // or Enter would press it again
}, true);

for (const button of document.querySelectorAll("nav button")) button.onclick = () => showScreen(button.dataset.screen);
search.addEventListener("input", () => signs.forEach((update) => update()));
words.oninput = () => drawList();
byId("undo").onclick = undo;
byId("skip").onclick = skip;
byId("last").onclick = () => goThrough(() => [store.latest]);
byId("again").onclick = () => goThrough(store.skipped, "Skipped rows");
showScreen("desk");
act(advance);
