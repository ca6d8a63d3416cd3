// The search box, the filters, and the lists of objects and events as of the slider's time.

const tag = (text, kind = "") => html("span", { class: `tag ${kind}` }, text);

function row({ kind, title, detail, tags, isChosen, click }) {
  return html(
    "button",
    { class: "row", click, "aria-current": isChosen ? "true" : undefined },
    icon(kind),
    html("span", { class: "name" }, title),
    html("span", { class: "note" }, html("span", {}, detail), tags),
  );
}

function roleTags(object) {
  return [
    machines.length > 1 && tag(object.machine.name),
    object.root && tag(isForwards ? "secret" : "target", "root"),
    object.external && tag(CROSSING, "external"),
    object.declassified && tag("declassified"),
  ];
}

function lifeTag(object, time) {
  const isRemoved = object.findings.some((f) => f.type === "remove" && f.index <= time);
  return object.gone <= time ? tag("gone") : isRemoved && tag("deleted, in use");
}

function objectRow(object, time) {
  return row({
    kind: object.kind,
    title: titleAt(object, time),
    detail: object.detail,
    tags: [...roleTags(object), lifeTag(object, time)],
    isChosen: state.selection?.object === object,
    click: () => selectObject(object),
  });
}

const findingTitle = (finding) => finding.title ?? finding.object?.title ?? "any data";

function findingRow(finding) {
  const isGap = finding.type === "gap";
  return row({
    kind: isGap ? "gap" : finding.object.kind,
    title: findingTitle(finding),
    detail: `${clock(finding.time)} · ${finding.via}`,
    tags: [!isGap && tag(finding.type)],
    isChosen: state.selection?.finding === finding,
    click: () => selectFinding(finding),
  });
}

function listContents() {
  const { time } = state;
  const history = listed.filter((object) => object.appears <= time && objectMatches(object));
  const past = findings.slice(0, time + 1);
  return {
    history,
    current: history.filter((object) => existsAt(object, time)),
    events: past.filter((finding) => !finding.context && findingMatches(finding)),
    // No filter hides a gap.
    gaps: past.filter((finding) => finding.type === "gap"),
  };
}

const TABS = { history: "History", current: "Current", events: "Events", gaps: "Gaps" };

function drawLists() {
  const contents = listContents();
  for (const tab of Object.keys(TABS)) {
    byId(`tab-${tab}`).setAttribute("aria-pressed", tab === state.tab);
    byId(`tab-${tab}`).lastChild.textContent = number(contents[tab].length);
  }
  const items = contents[state.tab];
  const makeRow = (item) => (item.type ? findingRow(item) : objectRow(item, state.time));
  const nothing = html("p", { class: "hint" }, "Nothing, at this time and with these filters.");
  replace(byId("list"), items.length > 0 ? pagedList(items, makeRow) : nothing);
}

// Drawing the list again would lose its place and the keyboard's focus.
function markChosenRow() {
  byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
  document.activeElement.closest("#list .row")?.setAttribute("aria-current", "true");
}

function toggle(name, content, change) {
  const click = ({ currentTarget }) => {
    const isOn = currentTarget.getAttribute("aria-pressed") !== "true";
    currentTarget.setAttribute("aria-pressed", isOn);
    change(isOn);
  };
  return html("button", { class: "chip", name, "aria-pressed": false, click }, content);
}

// A choice of one is no choice, and is left out.
function chips(field, values, describe) {
  const chip = (value) =>
    toggle(field, describe(value), (isOn) => {
      state[field][isOn ? "add" : "delete"](value);
      update({ [field]: state[field] });
    });
  return values.length > 1 ? values.map(chip) : [];
}

function moveInList(event) {
  const item = event.target.closest("li");
  const next = { ArrowDown: item?.nextSibling, ArrowUp: item?.previousSibling }[event.key];
  if (next) {
    event.preventDefault();
    next.firstChild.focus();
  }
}

function startLists() {
  const kinds = Object.keys(ICONS).filter((kind) => listed.some((object) => object.kind === kind));
  replace(
    byId("filters"),
    chips("kinds", kinds, (kind) => [icon(kind), kind]),
    chips("labels", [...question.labels.keys()], (label) => `label ${question.labels[label]}`),
    chips("machines", machines, (machine) => `on ${machine.name}`),
    outlets.length > 0 &&
      toggle("out", `on a way ${isForwards ? "out" : "in"}`, (on) => update({ onlyWaysOut: on })),
  );
  const tabButton = ([tab, name]) =>
    html("button", { id: `tab-${tab}`, click: () => update({ tab }) }, name, html("b"));
  replace(byId("tabs"), Object.entries(TABS).map(tabButton));

  byId("search").addEventListener("input", ({ target }) => {
    update({ words: target.value.toLowerCase().split(" ").filter(Boolean) });
  });
  byId("search").addEventListener("keydown", ({ key }) => {
    if (key === "Enter") {
      byId("list").querySelector(".row")?.click();
    }
  });
  byId("list").addEventListener("keydown", moveInList);
  watch(["time", "tab", ...FILTERS], drawLists);
  watch(["selection"], markChosenRow);
}
