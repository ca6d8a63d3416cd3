// Panning and zooming the graph, by pointer and by keyboard.

const ZOOM = { least: 0.02, readable: 0.5, natural: 1, most: 2.5, step: 1.3, wheel: 0.002 };
const MARGIN = 44;
const PAN_STEP = 60;
const DRAG_THRESHOLD = 4;

const camera = { x: 0, y: 0, scale: 1 };

function viewport() {
  const { width, height } = byId("graph").getBoundingClientRect();
  return { width: width - 2 * MARGIN, height: height - 2 * MARGIN };
}

function moveCamera(x, y, scale = camera.scale) {
  Object.assign(camera, { x, y, scale });
  byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

function centreOn(x, y, scale) {
  const { width, height } = viewport();
  moveCamera(MARGIN + width / 2 - x * scale, MARGIN + height / 2 - y * scale, scale);
}

// Shows all of `nodes`, or `favourite` and its surroundings if they would be too small to read.
function frame(nodes, favourite) {
  if (nodes.length === 0) {
    return;
  }
  const [xs, ys] = [nodes.map((node) => node.x), nodes.map((node) => node.y)];
  const [left, right] = [Math.min(...xs), Math.max(...xs) + BOX.width];
  const [top, bottom] = [Math.min(...ys), Math.max(...ys) + BOX.height];
  const { width, height } = viewport();
  const fitting = Math.min(ZOOM.natural, width / (right - left), height / (bottom - top));
  const scale = Math.max(fitting, favourite ? ZOOM.readable : ZOOM.least);
  const centre = (least, most, room, wanted) => {
    const half = Math.min(room / scale, most - least) / 2;
    return Math.min(Math.max(wanted ?? (least + most) / 2, least + half), most - half);
  };
  centreOn(
    centre(left, right, width, favourite && favourite.x + BOX.width / 2),
    centre(top, bottom, height, favourite && favourite.y + BOX.height / 2),
    scale,
  );
}

function isInView({ x, y }) {
  const { width, height } = byId("graph").getBoundingClientRect();
  const [left, top] = [camera.x + x * camera.scale, camera.y + y * camera.scale];
  const [right, bottom] = [left + BOX.width * camera.scale, top + BOX.height * camera.scale];
  return left >= 0 && top >= 0 && right <= width && bottom <= height;
}

// The point (x, y) of the pane stays where it is.
function zoom(factor, x = MARGIN + viewport().width / 2, y = MARGIN + viewport().height / 2) {
  const scale = Math.min(ZOOM.most, Math.max(ZOOM.least, camera.scale * factor));
  const ratio = scale / camera.scale;
  moveCamera(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, scale);
}

const pan = (right, down) => moveCamera(camera.x + right, camera.y + down);

function startDrag(start) {
  const pane = byId("graph");
  const origin = { ...camera };
  const dragging = new AbortController();
  const listen = (name, listener) => addEventListener(name, listener, { signal: dragging.signal });
  listen("pointermove", ({ clientX, clientY, pointerId }) => {
    const [right, down] = [clientX - start.clientX, clientY - start.clientY];
    if (pane.hasPointerCapture(pointerId) || Math.hypot(right, down) > DRAG_THRESHOLD) {
      // The capture also keeps the drag from ending in a click on a box.
      pane.setPointerCapture(pointerId);
      moveCamera(origin.x + right, origin.y + down);
    }
  });
  listen("pointerup", () => dragging.abort());
  listen("pointercancel", () => dragging.abort());
}

const CAMERA_KEYS = {
  ArrowLeft: () => pan(PAN_STEP, 0),
  ArrowRight: () => pan(-PAN_STEP, 0),
  ArrowUp: () => pan(0, PAN_STEP),
  ArrowDown: () => pan(0, -PAN_STEP),
  "+": () => zoom(ZOOM.step),
  "=": () => zoom(ZOOM.step),
  "-": () => zoom(1 / ZOOM.step),
};

function startCamera() {
  const pane = byId("graph");
  pane.addEventListener("pointerdown", (event) => event.button === 0 && startDrag(event));
  pane.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { left, top } = pane.getBoundingClientRect();
    zoom(Math.exp(-event.deltaY * ZOOM.wheel), event.clientX - left, event.clientY - top);
  });
  byId("canvas").addEventListener("keydown", (event) => {
    if (event.key in CAMERA_KEYS && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      CAMERA_KEYS[event.key]();
    }
  });
  byId("zoom-in").addEventListener("click", CAMERA_KEYS["+"]);
  byId("zoom-out").addEventListener("click", CAMERA_KEYS["-"]);
}
