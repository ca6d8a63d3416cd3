// The panel that explains the selection: facts, the chain, and the gdb command.

const UNFOLD_COUNT = 12;

function factTable(facts) {
  const pairs = Object.entries(facts).filter(([, value]) => value);
  const entry = ([name, text]) => [html("dt", {}, name), html("dd", {}, text)];
  return html("dl", {}, pairs.flatMap(entry));
}

function heading(kind, title, tags = []) {
  return [
    html("button", { class: "back", click: selectNothing }, "‹ Summary"),
    html("h2", {}, icon(kind), html("span", { class: "name" }, title)),
    html("p", { class: "note" }, tags),
  ];
}

function objectFacts(object) {
  const names = new Set(object.findings.filter((f) => f.object === object).map((f) => f.title));
  return factTable({
    Object: `${object.kind} #${object.id} · ${object.detail}`,
    "At the end": existsAt(object, END) ? "still there" : "gone",
    "Also named": [...names].filter(Boolean).join(", "),
    [isForwards ? "Received" : "Gave"]: object.bytes && counted(object.bytes, "byte"),
  });
}

function stepRow(finding) {
  const notes = [
    clock(finding.time),
    machines.length > 1 && finding.machine.name,
    finding.actor,
    finding.was && `was ${finding.was}`,
    finding.unfinished && "unfinished",
  ];
  return html(
    "button",
    { class: "step", "data-finding": finding.index, click: () => update({ step: finding }) },
    icon(finding.type === "gap" ? "gap" : finding.object.kind),
    html("span", { class: "name" }, findingTitle(finding)),
    html("span", { class: "position" }, finding.position),
    html("span", { class: "note" }, tag(finding.via, "via"), notes.filter(Boolean).join(" · ")),
  );
}

function labelChoice({ object, label: chosen }) {
  const chip = (label) =>
    html(
      "button",
      { class: "chip", "aria-pressed": label === chosen, click: () => selectObject(object, label) },
      question.labels[label],
    );
  const chips = object?.labels.map(chip) ?? [];
  return question.labels.length > 1 && html("p", { class: "chips" }, chips);
}

// Where the clipboard is not to be had, the command is left selected.
async function copyCommand({ currentTarget }) {
  getSelection().selectAllChildren(byId("command"));
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    currentTarget.textContent = "Copied";
  } catch {
    currentTarget.textContent = "Press Ctrl-C";
  }
}

function drawCommand() {
  const { step } = state;
  if (!step) {
    return;
  }
  for (const element of byId("details").querySelectorAll(".step")) {
    element.setAttribute("aria-current", element.dataset.finding === String(step.index));
  }
  const goThere = () => update({ time: stops[stopOf(step.index)] });
  replace(
    byId("debug"),
    html("h3", {}, `Open ${step.via} at ${step.position} in gdb`),
    html("code", { id: "command" }, gdbCommand(step)),
    html("button", { id: "copy", click: copyCommand }, "Copy"),
    html("button", { id: "go-there", click: goThere }, "Move the slider here"),
  );
}

function findingPanel(selection) {
  const { object, finding } = selection;
  const chain = selectedChain();
  const steps = new Set(chain);
  const others = object?.findings.filter((other) => !steps.has(other)) ?? [];
  const warning = `${finding.via} is not followed, and may have moved data unseen.`;
  const chainTitle = isForwards ? "Chain from the secret" : "Chain to the target";
  return [
    ...(object
      ? [...heading(object.kind, object.title, roleTags(object)), objectFacts(object)]
      : heading("gap", "Any data")),
    finding.type === "gap" && html("p", { class: "warning" }, warning),
    labelChoice(selection),
    html("div", { id: "chain" }, section(chainTitle, chain, stepRow, PAGE_ROWS)),
    section("Its other events", others, stepRow),
    html("div", { id: "debug" }),
  ];
}

function foldPanel(fold) {
  const members = fold.members.filter((object) => object.appears <= state.time);
  const matching = members.filter(objectMatches);
  const next = matching.filter((object) => !state.unfolded.has(object)).slice(0, UNFOLD_COUNT);
  const unfold = () => update({ unfolded: new Set([...state.unfolded, ...next]) });
  const size = tag(`${number(fold.members.length)} alike`);
  return [
    ...heading(fold.members[0].kind, fold.title, [fold.detail, size]),
    next.length > 0 && html("button", { id: "unfold", click: unfold }, `Unfold ${next.length}`),
    section("Members", matching, (object) => objectRow(object, state.time), PAGE_ROWS),
  ];
}

function drawDetails() {
  const { selection } = state;
  const panel = byId("details");
  const hadFocus = panel.contains(document.activeElement);
  if (!selection) {
    replace(panel, summaryPanel());
  } else {
    replace(panel, selection.fold ? foldPanel(selection.fold) : findingPanel(selection));
  }
  panel.scrollTop = 0;
  if (hadFocus) {
    panel.focus();
  }
}

function startDetails() {
  watch(["selection"], drawDetails);
  watch(["time", "unfolded", ...FILTERS], () => state.selection?.fold && drawDetails());
  watch(["step"], drawCommand);
}
