const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { width, height, windowPx } = data;
const columns = Math.ceil(width / windowPx), rows = Math.ceil(height / windowPx);
const [tissue, detected, marks] = [1, 2, 4].map((bit) =>
  Uint8Array.from(data.states, (digit) => (Number(digit) & bit ? 1 : 0)));
const [original, nuclei] = document.images;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const MOST_UNDONE = 30, CLEAR = [0, 0, 0, 0];

// What every panel shows: the slide's pixels from (x, y), `span` of them across.
const aspect = clamp(width / height, 0.8, 2), widest = Math.max(width, height * aspect);
const view = { x: 0, y: 0, span: widest };
const cursor = { column: columns >> 1, row: rows >> 1 };
const history = [];
let saved = marks.slice(), due = false;

function layer(colourOf) {
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  const image = new ImageData(columns, rows);
  const refresh = () => {
    for (let cell = 0; cell < marks.length; cell++) image.data.set(colourOf(cell), 4 * cell);
    canvas.getContext("2d").putImageData(image, 0, 0);
  };
  refresh();
  return { canvas, refresh };
}
const GREEN = [0, 150, 80, 125], RED = [215, 20, 20, 125], BLUE = [70, 160, 255, 60];
const markLayer = layer((cell) => (marks[cell] ? GREEN : CLEAR));
const foundLayer = layer((cell) => (detected[cell] ? RED : tissue[cell] && data.split ? BLUE : CLEAR));
const panels = [
  [byId("original"), original], [byId("nuclei"), nuclei],
  [byId("marked"), original, markLayer], [byId("detected"), original, foundLayer],
];

function drawPanel([canvas, picture, overlay]) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.width / aspect);
  const pen = canvas.getContext("2d"), zoom = canvas.width / view.span;
  pen.setTransform(zoom, 0, 0, zoom, -view.x * zoom, -view.y * zoom);
  pen.rect(0, 0, width, height);
  pen.clip();
  pen.imageSmoothingQuality = "high";
  if (picture.complete) pen.drawImage(picture, 0, 0, width, height);
  if (overlay) {
    pen.imageSmoothingEnabled = windowPx * zoom < 1;
    pen.drawImage(overlay.canvas, 0, 0, columns * windowPx, rows * windowPx);
  }
  if (overlay && windowPx * zoom >= 12) {
    pen.fillStyle = "rgb(0 0 0 / 25%)";
    for (let x = 0; x < width; x += windowPx) pen.fillRect(x, 0, 1 / zoom, height);
    for (let y = 0; y < height; y += windowPx) pen.fillRect(0, y, width, 1 / zoom);
  }
  if (byId("marked").matches(":focus, :hover")) {
    const side = Number(byId("brush").value), reach = side >> 1;
    const box = [cursor.column - reach, cursor.row - reach, side, side].map((n) => n * windowPx);
    for (const [colour, thickness] of [["#fff", 5], ["#000", 2]]) {
      Object.assign(pen, { strokeStyle: colour, lineWidth: thickness / zoom }).strokeRect(...box);
    }
  }
}

function draw() {
  if (due) return;
  due = true;
  requestAnimationFrame(() => {
    due = false;
    panels.forEach(drawPanel);
  });
}

function look(x, y, span = view.span) {
  const within = (at, seen, all) => (seen >= all ? (all - seen) / 2 : clamp(at, 0, all - seen));
  Object.assign(view, { x: within(x, span, width), y: within(y, span / aspect, height), span });
  draw();
}

function zoomAbout(factor, [x, y] = [view.x + view.span / 2, view.y + view.span / aspect / 2]) {
  const span = clamp(view.span / factor, Math.min(4 * windowPx, widest), widest), ratio = span / view.span;
  look(x - (x - view.x) * ratio, y - (y - view.y) * ratio, span);
}

function marksChanged() {
  let both = 0, found = 0, marked = 0, all = 0;
  for (let cell = 0; cell < marks.length; cell++) {
    if (!tissue[cell]) continue;
    all++;
    found += detected[cell];
    marked += marks[cell];
    both += detected[cell] & marks[cell];
  }
  const scored = marked && data.split, right = all - found - marked + 2 * both;
  byId("f-score").textContent = scored ? ((2 * both) / (found + marked)).toFixed(3) : "–";
  byId("agreement").textContent =
    `${marked.toLocaleString("en")} of ${all.toLocaleString("en")} tissue windows are marked.` +
    (scored ? ` Accuracy ${(right / all).toFixed(3)}.` : "");
  byId("save").disabled = !marks.includes(1);
  markLayer.refresh();
  draw();
}

function remember() {
  if (history.push(marks.slice()) > MOST_UNDONE) history.shift();
}

function undo() {
  if (history.length) marks.set(history.pop());
  marksChanged();
}

function paint(value, { column, row } = cursor) {
  const reach = Number(byId("brush").value) >> 1;
  const left = Math.max(column - reach, 0), right = Math.min(column + reach + 1, columns);
  for (let y = Math.max(row - reach, 0); y < Math.min(row + reach + 1, rows); y++) {
    marks.fill(value, y * columns + left, y * columns + right);
  }
}

const atCursor = () => cursor.row * columns + cursor.column;

function moveCursor(column, row) {
  Object.assign(cursor, { column: clamp(column, 0, columns - 1), row: clamp(row, 0, rows - 1) });
  draw();
}

function placeOf(event) {
  const box = event.currentTarget.getBoundingClientRect(), scale = view.span / box.width;
  return [view.x + (event.clientX - box.left) * scale, view.y + (event.clientY - box.top) * scale];
}

for (const [canvas] of panels) {
  const marking = canvas.id === "marked";
  let drag = null;
  canvas.onpointerdown = (event) => {
    const [x, y] = placeOf(event);
    if (event.button || x < 0 || y < 0 || x >= width || y >= height) return;
    canvas.setPointerCapture(event.pointerId);
    drag = { x, y };
    if (!marking) return;
    moveCursor(Math.floor(x / windowPx), Math.floor(y / windowPx));
    remember();
    paint((drag.value = 1 - marks[atCursor()]));
    marksChanged();
  };
  canvas.onpointermove = (event) => {
    const [x, y] = placeOf(event), from = { ...cursor };
    if (!marking) return drag && look(view.x + drag.x - x, view.y + drag.y - y);
    moveCursor(Math.floor(x / windowPx), Math.floor(y / windowPx));
    const across = cursor.column - from.column, down = cursor.row - from.row;
    const count = drag ? Math.max(Math.abs(across), Math.abs(down)) : 0;
    // A quick drag skips windows between its events.
    for (let step = 1; step <= count; step++) {
      const column = from.column + Math.round((across * step) / count);
      paint(drag.value, { column, row: from.row + Math.round((down * step) / count) });
    }
    if (count) marksChanged();
  };
  canvas.onlostpointercapture = () => (drag = null);
  canvas.onpointerleave = canvas.onfocus = canvas.onblur = draw;
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomAbout(2 ** (-clamp(event.deltaY, -50, 50) / 100), placeOf(event));
  };
}

byId("marked").onkeydown = (event) => {
  const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  const centre = () => [(cursor.column + 0.5) * windowPx, (cursor.row + 0.5) * windowPx];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (arrow) {
    const side = Number(byId("brush").value), from = { ...cursor };
    moveCursor(cursor.column + arrow[0] * side, cursor.row + arrow[1] * side);
    const [x, y] = centre(), half = windowPx / 2;
    look(clamp(view.x, x + half - view.span, x - half), clamp(view.y, y + half - view.span / aspect, y - half));
    if (event.shiftKey) edit(() => [from, cursor].forEach((place) => paint(1, place)));
  } else if ([" ", "Enter"].includes(event.key)) edit(() => paint(1 - marks[atCursor()]));
  else if (["Delete", "Backspace"].includes(event.key)) edit(() => paint(0));
  else if (["+", "=", "-"].includes(event.key)) zoomAbout(event.key === "-" ? 0.5 : 2, centre());
  else return;
  event.preventDefault();
  const cell = atCursor(), kind = !tissue[cell] ? "glass or lymphoid tissue" : detected[cell] ? "tumour" : data.split ? "normal" : "tissue";
  byId("place").textContent =
    `Row ${cursor.row + 1}, column ${cursor.column + 1}: ${kind}, ${marks[cell] ? "marked" : "not marked"}.`;
};

function edit(change) {
  remember();
  change();
  marksChanged();
}

function save() {
  const inPixels = ([x, y]) => [Math.min(x * windowPx, width), Math.min(y * windowPx, height)];
  const coordinates = outlineOf(marks, columns, rows).map((rings) => rings.map((ring) => ring.map(inPixels)));
  const properties = { ...data.properties, name: "Marked windows" };
  const features = [{ type: "Feature", geometry: { type: "MultiPolygon", coordinates }, properties }];
  const file = new Blob([JSON.stringify({ type: "FeatureCollection", features })], { type: "application/geo+json" });
  const link = { href: URL.createObjectURL(file), download: `${data.slide}-marks.geojson` };
  Object.assign(document.createElement("a"), link).click();
  saved = marks.slice();
}

// The same rule as `Comparison.verdict`.
function verdictAt(threshold) {
  const { difference, low, high } = data.marker;
  if (difference > threshold) return low > 0 && "over";
  if (difference < -threshold) return high < 0 && "under";
  return Math.max(-low, high) <= 2 * threshold && "no_difference";
}

function showVerdict() {
  const threshold = byId("threshold").valueAsNumber;
  byId("verdict").textContent = threshold > 0
    ? data.verdicts[verdictAt(threshold)] ?? "No verdict: the interval is too wide"
    : "Give a threshold above 0";
}

if (data.marker) {
  for (const [one, other] of [["slider", "threshold"], ["threshold", "slider"]]) {
    byId(one).oninput = () => {
      byId(other).value = byId(one).value;
      showVerdict();
    };
  }
  showVerdict();
}
byId("zoom-in").onclick = () => zoomAbout(2);
byId("zoom-out").onclick = () => zoomAbout(0.5);
byId("fit").onclick = () => look(0, 0, widest);
byId("copy").onclick = () => edit(() => marks.set(detected));
byId("clear").onclick = () => edit(() => marks.fill(0));
byId("undo").onclick = undo;
byId("save").onclick = save;
document.onkeydown = (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && !event.target.matches("input")) undo();
};
window.onbeforeunload = (event) => {
  if (marks.some((value, cell) => value !== saved[cell])) event.preventDefault();
};
window.onresize = window.onload = draw;
look(0, 0);
marksChanged();
