// The slider. Its steps are events, not seconds: an incident is bursts between long silences.

const MARK_SLOTS = 400;

function markKind(finding) {
  if (finding.type === "gap") {
    return "gap";
  }
  return finding.type === "add" && finding.object.external ? "external" : undefined;
}

function drawMarks() {
  const marks = new Map();
  let stop = 0;
  for (const finding of findings) {
    stop += stops[stop] < finding.index;
    const slot = Math.round((MARK_SLOTS * stop) / (stops.length - 1));
    const [kind, x] = [markKind(finding), `${(100 * slot) / MARK_SLOTS}%`];
    if (kind && !marks.has(kind + x)) {
      marks.set(kind + x, svg("circle", { class: kind, cx: x, cy: 5, r: 4 }));
    }
  }
  replace(byId("marks"), [...marks.values()]);
}

function drawMoment() {
  const stop = stopOf(state.time);
  const finding = findings[state.time];
  const latest = machines.map((machine) => machine.end.time).sort().at(-1);
  const when = dateAndTime(finding?.time ?? latest);
  const note = machines.length > 1 ? finding?.machine.name : finding?.via;
  const where = finding ? `position ${finding.position} · ${note}` : "end of the trace";
  replace(byId("moment"), html("b", {}, when), html("span", {}, where));
  byId("slider").value = stop;
  byId("slider").setAttribute("aria-valuetext", `${when}, ${where}`);
}

function startTimeline() {
  const slider = byId("slider");
  const goTo = (stop) => update({ time: stops[stop] ?? state.time });
  slider.max = stops.length - 1;
  slider.addEventListener("input", () => goTo(slider.valueAsNumber));
  byId("earlier").addEventListener("click", () => goTo(slider.valueAsNumber - 1));
  byId("later").addEventListener("click", () => goTo(slider.valueAsNumber + 1));
  drawMarks();
  watch(["time"], drawMoment);
}
