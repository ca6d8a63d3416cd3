// The answer that page_data.c wrote, with references for its indexes, and questions about it.

const { question, objects, findings, folds } = JSON.parse(byId("answer").textContent);
const { machines, forwards: isForwards } = question;
const CROSSING = isForwards ? "left the machine" : "came from outside";

// A time is an index into `findings`. END is later than all of them.
const END = findings.length;

function linkObject(object, index) {
  object.index = index;
  object.machine = machines[object.machine];
  object.fold = folds[object.fold];
  object.fold?.members.push(object);
  object.reasons = object.reasons.map((reason) => findings[reason]);
  object.parent = objects[object.parent];
  object.external = "peer" in object;
  object.appears = END;
  object.gone ??= Infinity;
  object.findings = [];
}

function linkFinding(finding, index) {
  finding.index = index;
  finding.machine = machines[finding.machine];
  finding.reasons = finding.reasons.map((reason) => findings[reason]);
  for (const role of ["object", "from", "to"]) {
    finding[role] = objects[finding[role]];
  }
  for (const object of new Set([finding.object, finding.from, finding.to].filter(Boolean))) {
    object.appears = Math.min(object.appears, index);
    object.findings.push(finding);
    object.declassified ||= finding.type === "declassify";
  }
}

function searchText(object) {
  const names = object.findings.filter((f) => f.object === object).flatMap((f) => [f.title, f.was]);
  return [object.kind, object.title, object.detail, ...names].join("\n").toLowerCase();
}

folds.forEach((fold) => (fold.members = []));
objects.forEach(linkObject);
findings.forEach(linkFinding);
objects.forEach((object) => (object.text = searchText(object)));

const edges = findings.filter((finding) => finding.from && finding.to);
const gaps = findings.filter((finding) => finding.type === "gap");
const listed = objects.filter((object) => !object.context);
const outlets = listed.filter((object) => object.external);

// The times at which the slider stops: after the last finding of each position, and at the end.
const stops = findings
  .filter(({ index, machine, position }) => {
    const next = findings[index + 1];
    return next?.position !== position || next.machine !== machine;
  })
  .map((finding) => finding.index)
  .concat(END);

const stopOf = (time) => stops.findIndex((stop) => stop >= time);
const existsAt = (object, time) => object.appears <= time && time < object.gone;

function titleAt(object, time) {
  const last = object.findings.findLast((f) => f.object === object && f.index <= time);
  return (time < END && last?.title) || object.title;
}

// `holder` is an object or a finding.
const reasonOf = (holder, label) => holder.reasons[holder.labels.indexOf(label)];

// The findings from the secret to `last`, or from `last` to the target, as the data moved.
function chainOf(last, label) {
  const steps = [];
  for (let step = last; step; step = reasonOf(step, label)) {
    steps.push(step);
  }
  return isForwards ? steps.reverse() : steps;
}

// Every object that edges put between a secret or a target and one of `ends`.
function leadingTo(ends) {
  const [far, near] = isForwards ? ["to", "from"] : ["from", "to"];
  const reached = new Set(ends);
  for (const object of reached) {
    for (const finding of object.findings) {
      if (finding[far] === object && finding[near]) {
        reached.add(finding[near]);
      }
    }
  }
  return reached;
}

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// gdb hands what follows the bar to a second shell, for which the two paths come quoted.
function gdbCommand({ machine, position }) {
  const replay = `${question.program} replay ${machine.word} --gdb - --at ${position}`;
  return `gdb -q -ex ${shellQuote(`target remote | ${replay}`)}`;
}
