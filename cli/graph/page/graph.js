// Drawing the graph. Only folding moves boxes; time, filters and the selection just shade them.

const TITLE_LENGTH = 22;
const DETAIL_LENGTH = 29;
const MAX_OPERATIONS = 2;

let graph;

function operations(linked) {
  const names = [...new Set(linked.map((finding) => finding.via))];
  return names.slice(0, MAX_OPERATIONS).join(", ") + (names.length > MAX_OPERATIONS ? ", …" : "");
}

function captionOf(node) {
  if (node.gaps) {
    return { title: counted(node.gaps.length, "gap"), detail: operations(node.gaps) };
  }
  const [first] = node.members;
  const notes = [
    machines.length > 1 && first.machine.name,
    node.members.some((object) => object.declassified) && "declassified",
    (node.fold ?? first).detail,
  ];
  const title = node.fold?.title ?? titleAt(first, state.time);
  return { title, detail: notes.filter(Boolean).join(" · ") };
}

function selectNode(node) {
  if (node.gaps) {
    selectFinding(node.gaps[0]);
    update({ tab: "gaps" });
  } else if (node.fold) {
    selectFold(node.fold);
  } else {
    selectObject(node.members[0]);
  }
}

function drawNode(node) {
  const [first] = node.members;
  const kind = node.gaps ? "gap" : first.kind;
  const traits = [kind, node.fold && "fold", first?.root && "root", first?.external && "external"];
  const box = { ...BOX, rx: kind === "process" ? BOX.height / 2 : 6 };
  node.parts = {
    tip: svg("title"),
    title: svg("text", { class: "title", x: 38, y: 20 }),
    detail: svg("text", { class: "detail", x: 38, y: 36 }),
    count: node.fold && svg("text", { class: "count", x: BOX.width - 26, y: 2 }),
  };
  node.element = svg(
    "g",
    {
      class: ["node", ...traits].filter(Boolean).join(" "),
      transform: `translate(${node.x} ${node.y})`,
      tabindex: 0,
      role: "button",
      click: () => selectNode(node),
      keydown: ({ key }) => (key === "Enter" || key === " ") && selectNode(node),
      focus: () => node.element.matches(":focus-visible") && !isInView(node) && frame([node]),
    },
    node.fold && svg("rect", { ...box, class: "box", x: STACK, y: STACK }),
    svg("rect", { ...box, class: "box" }),
    node.fold && svg("rect", { class: "pill", x: BOX.width - 58, y: -11, width: 64, height: 18 }),
    icon(kind, { x: 14, y: 15 }),
    Object.values(node.parts),
  );
  return node.element;
}

function drawLink(link) {
  const { path, label } = route(link, graph.isDown);
  const text = link.isGap ? "" : operations(link.findings);
  const isInTree = isForwards ? link.to.parent === link.from : link.from.parent === link.to;
  const isMain = isInTree || [link.from, link.to].some((node) => node.members[0]?.external);
  link.element = svg(
    "g",
    { class: `link ${link.isGap ? "uncertain" : ""} ${isMain ? "" : "further"}` },
    svg("path", { d: path, "marker-end": "url(#arrow)" }),
    svg("text", label, text),
  );
  return link.element;
}

function drawGraph() {
  graph = layOut(state.unfolded, viewport());
  replace(byId("scene"), graph.links.map(drawLink), graph.nodes.map(drawNode));
  byId("refold").hidden = state.unfolded.size === 0;
  frame(graph.nodes, graph.nodes[0]);
}

function setClasses(element, classes) {
  for (const [name, isSet] of Object.entries(classes)) {
    element.classList.toggle(name, Boolean(isSet));
  }
}

function isSelected(node) {
  const { fold, object, finding } = state.selection ?? {};
  if (finding?.type === "gap") {
    return node.gaps?.includes(finding);
  }
  return fold ? node.fold === fold : graph.nodeOf.get(object) === node;
}

function shadeNode(node, chainNodes) {
  const present = node.members.filter((object) => object.appears <= state.time);
  const matching = present.filter((object) => !object.context && objectMatches(object));
  const isFuture = node.gaps ? node.gaps[0].index > state.time : present.length === 0;
  node.isMuted = !node.gaps && matching.length === 0;
  setClasses(node.element, {
    future: isFuture,
    muted: node.isMuted,
    gone: present.length > 0 && !present.some((object) => existsAt(object, state.time)),
    chain: chainNodes.has(node),
    selected: isSelected(node),
  });
  const { title, detail } = captionOf(node);
  node.parts.tip.textContent = `${title}\n${detail}`;
  node.parts.title.textContent = elide(title, TITLE_LENGTH);
  node.parts.detail.textContent = elide(detail, DETAIL_LENGTH, DETAIL_LENGTH - 1);
  if (node.fold) {
    node.parts.count.textContent = `×${number(matching.length)}`;
  }
}

const nodesOf = (chain) => chain.map((step) => graph.nodeOf.get(step.object)).filter(Boolean);

function shadeGraph() {
  const chain = selectedChain();
  const [steps, chainNodes] = [new Set(chain), new Set(nodesOf(chain))];
  graph.nodes.forEach((node) => shadeNode(node, chainNodes));
  for (const link of graph.links) {
    setClasses(link.element, {
      future: link.findings[0].index > state.time,
      muted: link.from.isMuted || link.to.isMuted,
      near: isSelected(link.from) || isSelected(link.to),
      chain: link.findings.some((finding) => steps.has(finding)),
    });
  }
}

function showSelection() {
  const node = graph.nodes.find(isSelected);
  if (node && !isInView(node)) {
    frame([node, ...nodesOf(selectedChain())], node);
  }
}

function startGraph() {
  startCamera();
  document.querySelector(".key.root").textContent = isForwards ? "secret" : "target";
  document.querySelector(".key.external").textContent = CROSSING;
  byId("fit").addEventListener("click", () => frame(graph.nodes));
  byId("refold").addEventListener("click", () => update({ unfolded: new Set() }));
  watch(["unfolded"], drawGraph);
  watch(["unfolded", "time", "selection", ...FILTERS], shadeGraph);
  watch(["unfolded", "selection"], showSelection);
}
