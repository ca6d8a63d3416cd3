// What the reader has chosen. Views never call each other: they call update(), and all are told.

const state = {
  time: END,
  words: [],
  kinds: new Set(), // empty, like the next two, for all
  labels: new Set(),
  machines: new Set(),
  onlyWaysOut: false,
  tab: "history",
  // Nothing, {fold}, or {object, finding, label}, where a gap may lack `object`.
  selection: null,
  step: null, // the finding that the gdb command is for
  unfolded: new Set(), // objects that are drawn apart from their folds
};

const watchers = [];

// Calls `draw` at the start, and whenever one of the named fields is set.
function watch(fields, draw) {
  watchers.push({ fields, draw });
}

function update(changes) {
  Object.assign(state, changes);
  for (const { fields, draw } of watchers) {
    if (fields.some((field) => field in changes)) {
      draw();
    }
  }
}

const FILTERS = ["words", "kinds", "labels", "machines", "onlyWaysOut"];
const waysOut = leadingTo(outlets);

const allows = (chosen, values) => chosen.size === 0 || values.some((value) => chosen.has(value));
const hasWords = (text) => state.words.every((word) => text.includes(word));

function passesFilters(object) {
  return (
    allows(state.kinds, [object.kind]) &&
    allows(state.labels, object.labels) &&
    allows(state.machines, [object.machine]) &&
    (!state.onlyWaysOut || waysOut.has(object))
  );
}

const objectMatches = (object) => passesFilters(object) && hasWords(object.text);

function findingMatches({ object, via, actor, position }) {
  const text = `${via}\n${actor ?? ""}\n${position}`.toLowerCase();
  return (!object || passesFilters(object)) && hasWords(`${text}\n${object?.text ?? ""}`);
}

function selectedChain() {
  const { finding, label } = state.selection ?? {};
  return finding ? chainOf(finding, label) : [];
}

// The longest chain that is taken out of its folds when it is selected.
const MAX_REVEALED = 24;

function selectFinding(finding, label = finding.labels[0]) {
  const chain = chainOf(finding, label);
  const wanted = chain.length <= MAX_REVEALED ? chain : [finding];
  const folded = wanted
    .map((step) => step.object)
    .filter((object) => object?.fold && !state.unfolded.has(object));
  update({
    selection: { object: finding.object, finding, label },
    step: finding,
    ...(folded.length > 0 && { unfolded: new Set([...state.unfolded, ...folded]) }),
  });
}

function selectObject(object, label = object.labels[0]) {
  selectFinding(reasonOf(object, label) ?? object.findings[0], label);
}

const selectFold = (fold) => update({ selection: { fold }, step: null });
const selectNothing = () => update({ selection: null, step: null });
