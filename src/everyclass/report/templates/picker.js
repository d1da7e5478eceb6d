// Finding a class by typing. Names that differ only in case, spaces, _ or an inner - are one.
const folded = (name) => name.normalize("NFKC").toLowerCase().replace(/(?:[\s_]|\b-\b)+/g, " ").trim();

function sameClass(typed, classes) {
  return classes.includes(typed) ? typed : classes.find((name) => folded(name) === folded(typed));
}

// The first offer is what Enter gives. It is what was typed, unless that breaks off inside a word
// at the start of a class: "ship" is `shipping`, but "urgent" is never `not urgent` or `urgent fix`.
function offersFor(typed, classes, mayAdd) {
  const wanted = folded(typed);
  const same = sameClass(typed, classes);
  const place = (name) => folded(name).indexOf(wanted) >>> 0; // last, if its words are apart
  const hits = classes
    .filter((name) => name !== same && wanted.split(" ").every((word) => folded(name).includes(word)))
    .sort((a, b) => place(a) - place(b));
  if (same !== undefined) return [same, ...hits];
  if (!mayAdd) return hits;
  const isCutShort = (name) => place(name) === 0 && /\p{L}/u.test(folded(name)[wanted.length]);
  return [...hits.filter(isCutShort), typed, ...hits.filter((name) => !isCutShort(name))];
}

// Fills `box` with a button for each offer while `input` holds text, and else with `resting()`.
// `source` has the `classes`, and `isFixed` if there can be no other. Gives the function that draws.
function picker(input, box, source, choose, resting = () => []) {
  let picked = 0;
  const draw = () => {
    const typed = input.value.trim();
    if (!typed) return box.replaceChildren(...resting());
    const classes = source.classes;
    const buttons = offersFor(typed, classes, !source.isFixed).map((name, at) =>
      make("button", { onclick: () => choose(name), className: at === picked ? "main" : "" },
        at === picked ? make("kbd", {}, "↵") : "", classes.includes(name) ? "" : "New class: ", make("bdi", {}, name)));
    box.replaceChildren(...(buttons.length ? buttons : [make("p", { className: "aside" }, "No class has that name.")]));
    buttons[picked]?.scrollIntoView({ block: "nearest" });
  };
  input.addEventListener("input", () => {
    picked = 0;
    draw();
  });
  input.addEventListener("keydown", (event) => {
    if (event.isComposing || !input.value.trim()) return;
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    picked = (picked + step + box.children.length) % box.children.length;
    if (step) draw();
    else box.children[picked].click();
  });
  return draw;
}
