// Which boxes and arrows the graph has, and where. The first reason of each box makes a tree,
// which is drawn tidily; the other arrows are laid over it.

const BOX = { width: 216, height: 46 };
const STACK = 5; // how far the box behind a fold sticks out
const MAX_SWING = 120;
const PITCH = {
  down: { depth: BOX.height + 34, breadth: BOX.width + 20 },
  across: { depth: BOX.width + 76, breadth: BOX.height + 16 },
};

// In the order of discovery, so that a parent comes before its children.
function makeNodes(unfolded) {
  const nodes = new Map();
  const nodeOf = new Map();
  for (const object of isForwards ? objects : objects.toReversed()) {
    const fold = unfolded.has(object) ? undefined : object.fold;
    if (!nodes.has(fold ?? object)) {
      nodes.set(fold ?? object, { fold, members: [], parent: nodeOf.get(object.parent) });
    }
    const node = nodes.get(fold ?? object);
    node.members.push(object);
    nodeOf.set(object, node);
  }
  return { nodes: [...nodes.values()], nodeOf };
}

// One box for all the gaps of a box, and one for those that may have moved anything.
function makeGapNodes(nodeOf) {
  const nodes = new Map();
  for (const gap of gaps) {
    const parent = nodeOf.get(gap.object);
    if (!nodes.has(parent)) {
      nodes.set(parent, { gaps: [], members: [], parent });
    }
    nodes.get(parent).gaps.push(gap);
  }
  return [...nodes.values()];
}

function makeLinks(nodeOf, gapNodes) {
  const links = new Map();
  for (const edge of edges) {
    const [from, to] = [nodeOf.get(edge.from), nodeOf.get(edge.to)];
    const key = `${from.members[0].index} ${to.members[0].index}`;
    if (!links.has(key)) {
      links.set(key, { from, to, findings: [] });
    }
    links.get(key).findings.push(edge);
  }
  const gapLinks = gapNodes
    .filter((node) => node.parent)
    .map((node) => {
      const [from, to] = isForwards ? [node.parent, node] : [node, node.parent];
      return { from, to, isGap: true, findings: node.gaps };
    });
  return [...links.values(), ...gapLinks].filter((link) => link.from !== link.to);
}

// Packs subtrees side by side, as close as their outlines allow, and centres them on the parent.
// An outline has the least and greatest offset at each depth.
function packChildren(children) {
  const outline = [];
  for (const child of children) {
    const overlaps = child.outline.slice(0, outline.length);
    child.offset = Math.max(0, ...overlaps.map(([least], depth) => outline[depth][1] + 1 - least));
    child.outline.forEach(([least, greatest], depth) => {
      outline[depth] = [outline[depth]?.[0] ?? least + child.offset, greatest + child.offset];
    });
  }
  const middle = (children.at(-1)?.offset ?? 0) / 2;
  children.forEach((child) => (child.offset -= middle));
  return [[0, 0], ...outline.map((span) => span.map((offset) => offset - middle))];
}

// Gives each node a depth and a breadth, both from 0, and returns how many of each there are.
function arrange(nodes) {
  const top = { children: [], depth: -1 };
  for (const node of nodes) {
    node.children = [];
    (node.parent ?? top).children.push(node);
  }
  for (const node of [...nodes.toReversed(), top]) {
    node.outline = packChildren(node.children);
  }
  top.breadth = -Math.min(...top.outline.map(([least]) => least));
  for (const node of nodes) {
    node.depth = (node.parent ?? top).depth + 1;
    node.breadth = (node.parent ?? top).breadth + node.offset;
  }
  const breadth = top.breadth + Math.max(...top.outline.map(([, greatest]) => greatest)) + 1;
  return { depth: Math.max(1, top.outline.length - 1), breadth };
}

// Data runs down or across, whichever lets the graph be drawn larger in `viewport`.
function layOut(unfolded, viewport) {
  const { nodes: objectNodes, nodeOf } = makeNodes(unfolded);
  const gapNodes = makeGapNodes(nodeOf);
  const nodes = [...objectNodes, ...gapNodes];
  const extent = arrange(nodes);

  const point = (isDown, depth, breadth) => {
    const pitch = isDown ? PITCH.down : PITCH.across;
    const [along, aside] = [depth * pitch.depth, breadth * pitch.breadth];
    return isDown ? { x: aside, y: along } : { x: along, y: aside };
  };
  const [down, across] = [true, false].map((isDown) => {
    const last = point(isDown, extent.depth - 1, extent.breadth - 1);
    const [width, height] = [last.x + BOX.width, last.y + BOX.height];
    const scale = Math.min(1, viewport.width / width, viewport.height / height);
    return { isDown, width, height, scale };
  });
  const shape = down.scale >= across.scale ? down : across;
  for (const node of nodes) {
    const depth = isForwards ? node.depth : extent.depth - 1 - node.depth;
    Object.assign(node, point(shape.isDown, depth, node.breadth));
  }
  return { ...shape, nodes, nodeOf, links: makeLinks(nodeOf, gapNodes) };
}

// The path of an arrow, and the place of its label.
function route({ from, to }, isDown) {
  const [along, aside] = isDown ? ["y", "x"] : ["x", "y"];
  const size = { x: BOX.width, y: BOX.height };
  const offset = (node, axis, share) => size[axis] * share + (share === 1 && node.fold ? STACK : 0);
  const at = (node, alongShare, asideShare, alongExtra = 0, asideExtra = 0) => ({
    [along]: node[along] + offset(node, along, alongShare) + alongExtra,
    [aside]: node[aside] + offset(node, aside, asideShare) + asideExtra,
  });
  const distance = to[along] - from[along];
  const bend = (Math.abs(distance) - size[along]) / 2;
  let points;
  if (Math.abs(from.depth - to.depth) !== 1) {
    // Around the boxes between them.
    const side = distance > 0 ? 1 : 0;
    const swing = (side ? 1 : -1) * Math.min(MAX_SWING, 30 + Math.abs(distance) / 8);
    const ends = [from, to].map((node) => at(node, 0.5, side));
    points = [ends[0], at(from, 0.5, side, 0, swing), at(to, 0.5, side, 0, swing), ends[1]];
  } else if (distance > 0) {
    points = [at(from, 1, 0.5), at(from, 1, 0.5, bend), at(to, 0, 0.5, -bend), at(to, 0, 0.5)];
  } else {
    points = [at(from, 0, 0.15), at(from, 0, 0.15, -bend), at(to, 1, 0.15, bend), at(to, 1, 0.15)];
  }
  const [start, ...rest] = points.map(({ x, y }) => `${x} ${y}`);
  const middle = (axis) => [1, 3, 3, 1].reduce((sum, w, i) => sum + (w * points[i][axis]) / 8, 0);
  return { path: `M${start}C${rest.join(" ")}`, label: { x: middle("x"), y: middle("y") } };
}
