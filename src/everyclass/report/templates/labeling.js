const KEYS = [..."1234567890abcdefghijklmnopqrstuvwxyz"];
// The whole state is the list of [row, label] in the order given, with null for a skipped row.
const state = recalled({ steps: [], added: [] });
const [search, end] = [byId("search"), byId("end")];
const classes = () => [...sheet.classes, ...state.added];

function labels() {
  const given = numbers.map(() => null);
  for (const [row, label] of state.steps) if (row >= 0) given[row] = label;
  return given;
}

// The first unlabeled row after the last step, or -1. A step on row -1 starts another pass.
function current() {
  const last = state.steps.at(-1)?.[0] ?? -1;
  return labels().findIndex((label, row) => row > last && label === null);
}

function step(row, label) {
  state.steps.push([row, label]);
  if (label !== null && !classes().includes(label)) state.added.push(label);
  changed();
}

function answer(label) {
  if (current() >= 0) step(current(), label);
}

function undo() {
  const [, label] = state.steps.pop() ?? [];
  if (state.added.at(-1) === label && !labels().includes(label)) state.added.pop();
  changed();
}

function changed() {
  remember(state);
  search.value = "";
  document.activeElement.blur();
  show();
}

function reveal() {
  const guess = sheet.guesses?.[current()];
  if (!guess) return;
  byId("guess").textContent = `The model says ${guess[0]}, at ${Math.round(100 * guess[1])}%.`;
  byId("guess").hidden = !byId("guess").hidden;
}

function showClasses() {
  const typed = search.value.trim();
  const wanted = typed.toLowerCase();
  const rank = (name) => (name === typed ? -2 : name.toLowerCase() === wanted ? -1 : name.toLowerCase().indexOf(wanted));
  const found = classes().filter((name) => name.toLowerCase().includes(wanted)).sort((a, b) => rank(a) - rank(b));
  const offers = found.map((name) => [name, name]);
  if (typed && !found.some((name) => rank(name) < 0)) offers.push([typed, `New class: ${typed}`]);
  byId("classes").replaceChildren(...offers.map(([name, words], at) => {
    const key = typed ? at === 0 && "↵" : KEYS[at];
    return make("button", { onclick: () => answer(name) }, key ? make("kbd", {}, key) : "", make("bdi", {}, words));
  }));
}

function show() {
  const row = current();
  const given = labels();
  const done = given.filter((label) => label !== null).length;
  const seen = new Set(state.steps.map(([one]) => one));
  const skipped = given.filter((label, one) => label === null && seen.has(one)).length;
  byId("progress").textContent = `${done} of ${given.length} labeled${skipped ? `, ${skipped} skipped` : ""}`;
  Object.assign(byId("bar"), { value: done + skipped, max: given.length });
  const shown = row < 0 ? [end] : [make("p", { className: "aside" }, `Row ${numbers[row]}`), ...content(row)];
  byId("card").replaceChildren(...shown);
  byId("card").scrollTop = 0;
  end.hidden = row >= 0;
  end.querySelector("button").hidden = !skipped;
  byId("guess").hidden = true;
  byId("undo").disabled = !state.steps.length;
  byId("skip").disabled = search.hidden = byId("classes").hidden = row < 0;
  showClasses();
  if (!classes().length) search.focus();
}

addEventListener("keydown", (event) => {
  if (event.isComposing || event.altKey) return;
  const key = (event.ctrlKey || event.metaKey ? "Control+" : "") + event.key;
  const skip = () => answer(null);
  const actions = event.target === search
    ? { Enter: () => search.value.trim() && byId("classes").firstChild.click(), Escape: changed }
    : { ArrowRight: skip, ArrowLeft: undo, Backspace: undo, "Control+z": undo, "/": () => search.focus(), "?": reveal };
  const name = event.target === search ? undefined : classes()[KEYS.indexOf(key)];
  const action = name === undefined ? actions[key] : () => answer(name);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action(); // a key that is held down would label rows unseen
});
search.oninput = showClasses;
byId("undo").onclick = undo;
byId("skip").onclick = () => answer(null);
byId("again").onclick = () => step(-1, null);
byId("reveal")?.addEventListener("click", reveal);
byId("download").onclick = () => download(labels());
show();
