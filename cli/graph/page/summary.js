// What the whole trace comes to, whatever the slider and the filters say.

const SUMMARY_ROWS = 6;
const NAMED_IN_HEADING = 3;

const remaining = listed.filter((object) => existsAt(object, END));

// Backwards: the objects that no other one fed.
const sources = listed.filter(
  (object) => !object.root && !object.findings.some(({ from, to }) => from && to === object),
);

function some(names) {
  const [first, rest] = [names.slice(0, NAMED_IN_HEADING), names.length - NAMED_IN_HEADING];
  return first.join(", ") + (rest > 0 ? ` and ${number(rest)} more` : "");
}

function verdict() {
  if (outlets.length === 0) {
    const cross = isForwards ? "leave the machine" : "come from outside";
    return `None of the data was seen to ${cross}.`;
  }
  const places = some([...new Set(outlets.map((outlet) => outlet.peer))]);
  const bytes = counted(outlets.reduce((sum, outlet) => sum + outlet.bytes, 0), "byte");
  const first = dateAndTime(findings[outlets[0].appears].time);
  return isForwards
    ? `Data left the machine for ${places}: ${bytes}, first at ${first}.`
    : `It may hold data that came into the machine from ${places}: ${bytes}.`;
}

function caveats() {
  return [
    gaps.length > 0 && `The trace has ${counted(gaps.length, "gap")}, and may be incomplete.`,
    question.otherGaps > 0 && `Other processes have ${counted(question.otherGaps, "gap")}.`,
    question.doubts > 0 &&
      `Another machine had the data of ${counted(question.doubts, "socket")} too, ` +
        "which could not be joined; the text report says why.",
    question.filtered && "The command's filters left some findings out.",
    question.ending && `The trace stops early: ${question.ending}.`,
  ].filter(Boolean);
}

function drawHeader() {
  const names = some(question.labels);
  const title = isForwards ? `Where did ${names} go?` : `Where did ${names} come from?`;
  document.title = `${title} · recount`;
  byId("question").textContent = title;
  const span = ({ recording, start, end }) =>
    `${recording}, ${dateAndTime(start.time)} to ${dateAndTime(end.time)}`;
  byId("scope").textContent = `recount trace of ${machines.map(span).join("; ")}`;

  const tally = (count, one, many, kind) =>
    html("p", { class: count ? kind : "" }, html("b", {}, number(count)), count === 1 ? one : many);
  const way = isForwards ? "out" : "in";
  replace(
    byId("tallies"),
    tally(outlets.length, `way ${way}`, `ways ${way}`, "external"),
    tally(listed.length, "object", "objects"),
    tally(remaining.length, "still there", "still there"),
    tally(gaps.length, "gap", "gaps", "gap"),
  );
  replace(byId("verdict"), html("b", {}, verdict()), caveats().map((text) => ` ${text}`));
  setClasses(byId("verdict"), { external: outlets.length > 0, gap: caveats().length > 0 });
}

function section(title, items, makeRow, pageRows = SUMMARY_ROWS) {
  const heading = html("h3", {}, title, html("b", {}, number(items.length)));
  return items.length > 0 && html("section", {}, heading, pagedList(items, makeRow, pageRows));
}

function outletRow(outlet) {
  return row({
    kind: outlet.kind,
    title: outlet.peer,
    detail: `${counted(outlet.bytes, "byte")} · ${clock(findings[outlet.appears].time)}`,
    tags: [machines.length > 1 && tag(outlet.machine.name)],
    click: () => selectObject(outlet),
  });
}

function summaryPanel() {
  const finalRow = (object) => objectRow(object, END);
  return [
    html("h2", {}, "Summary"),
    html("p", { class: "hint" }, "Select any object for its chain and a gdb command."),
    section(isForwards ? "Left the machine" : "Came from outside", outlets, outletRow),
    isForwards && section("Still holds the data", remaining, finalRow),
    !isForwards && section("Sources", sources, finalRow),
    section("Gaps: not followed", gaps, findingRow),
    html(
      "p",
      { class: "hint" },
      "The trace follows objects, not bytes, so it shows where data could have gone. " +
        "Times are in UTC.",
    ),
  ];
}
