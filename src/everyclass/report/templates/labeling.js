// The offline page's store. `steps` are [row, label] in the order given, with null for a skip.
const state = { classes: sheet.classes, ...recalled({ steps: [] }) };
const answers = () => new Map(state.steps);
const labels = (given = answers()) => rows.map((row) => given.get(row.at) ?? null);
const withAnswer = (row, given = answers()) => ({ ...row, label: given.get(row.at), isSkipped: given.get(row.at) === null });
const answered = (given = answers()) =>
  [...new Set(state.steps.map(([at]) => at).reverse())].map((at) => withAnswer(rows[at], given));

function reveal() {
  const guess = sheet.guesses?.[shown?.at];
  if (!guess) return;
  byId("guess").textContent = `The model says ${guess[0]}, at ${Math.round(100 * guess[1])}%.`;
  byId("guess").hidden = !byId("guess").hidden;
}

const store = {
  keys: { "?": reveal },
  lists: {
    answers: {
      about: "Your answers, the latest first. Pick one to change it.",
      hint: "Words, a class or a row's number",
      async find(typed, count) {
        const fits = (row) => folded(typed).split(" ").every((word) => folded(`${row.label ?? "skipped"} ${inOneLine(row)}`).includes(word));
        return answered().filter((row) => row.number === Number(typed) || fits(row)).slice(0, count);
      },
    },
  },
  next(given = answers()) {
    return rows.find((row) => !given.has(row.at)) ?? null;
  },
  skipped: () => answered().filter((row) => row.isSkipped).sort((a, b) => a.at - b.at),
  give(row, label) {
    state.steps.push([row.at, label]);
    changed();
  },
  undo() {
    const [at] = state.steps.pop();
    changed();
    return withAnswer(rows[at]);
  },
  async rename(old, name) {
    const renamed = (label) => (label === old ? name : label);
    state.steps = state.steps.map(([at, label]) => [at, renamed(label)]);
    state.classes = state.classes.includes(name) ? state.classes.filter((one) => one !== old) : state.classes.map(renamed);
    changed();
  },
  draw() {
    const [done, skipped] = [labels().filter(Boolean).length, store.nSkipped];
    byId("progress").textContent = `${done} of ${rows.length} labeled${skipped ? `, ${skipped} skipped` : ""}`;
    Object.assign(byId("bar"), { value: done + skipped, max: rows.length });
  },
};

function recount() {
  const given = [...answers().values()];
  store.sizes = new Map();
  for (const label of given.filter(Boolean)) store.sizes.set(label, (store.sizes.get(label) ?? 0) + 1);
  store.classes = [...new Set([...state.classes, ...store.sizes.keys()])];
  store.nSkipped = given.filter((label) => label === null).length;
  store.canUndo = state.steps.length > 0;
  store.latest = store.canUndo && withAnswer(rows[state.steps.at(-1)[0]]);
}

function changed() {
  remember(state);
  recount();
}

state.steps = state.steps.filter(([at]) => at in rows);
recount();
byId("reveal")?.addEventListener("click", reveal);
byId("download").onclick = () => download(labels());
