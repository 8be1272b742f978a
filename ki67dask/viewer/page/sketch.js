// Drawing an outline: by dragging round it, by clicking its corners, or by both.

import { outlineOf, paintOutlines } from "./outlines.js";
import { apartPx, frame, repaint } from "./stage.js";
import { hand } from "./tools.js";

const NEAR_PX = 8; // on the screen, as are the next two
const SLIP_PX = 30; // A click may slide this far.
const THINNEST_PX = 3;
let corners = [];
let stroke = []; // since the button was pressed

/** Whether a ring is more than a line. */
function enclosesArea(ring) {
  let [twice, length] = [0, 0];
  ring.forEach(([x, y], index) => {
    const [nextX, nextY] = ring[(index + 1) % ring.length];
    twice += (x - ring[0][0]) * (nextY - ring[0][1]) - (nextX - ring[0][0]) * (y - ring[0][1]);
    length += Math.hypot(nextX - x, nextY - y);
  });
  return (Math.abs(twice) / length) * frame().zoom >= THINNEST_PX;
}

/** Take back the last corner, if there is one. */
export function dropCorner() {
  repaint();
  return Boolean(corners.pop());
}

/** A tool that hands each finished polygon to `done`. `style` gives its kind of outline. */
export function sketchTool(style, done, purpose = "") {
  function finish() {
    if (!enclosesArea(corners)) return false;
    done({ type: "Polygon", coordinates: [[...corners, corners[0]]] });
    corners = [];
    return true;
  }

  return {
    hint: `${purpose} Drag round it, or click its corners and press Enter. Shift-drag moves the slide.`,
    finish,
    press(at) {
      stroke = [at];
      return true;
    },
    drag(at) {
      if (apartPx(at, stroke.at(-1)) >= 2) stroke.push(at);
    },
    release() {
      const [path, [start]] = [stroke, stroke];
      stroke = [];
      if (path.every((at) => apartPx(at, start) < SLIP_PX) && (corners.length || !enclosesArea(path))) {
        // A second click on the first corner or the last, as in a double click, closes the shape.
        const again = corners.length && [corners[0], corners.at(-1)].some((end) => apartPx(start, end) < NEAR_PX);
        if (again) finish();
        else corners.push(start);
      } else if (!enclosesArea(path)) {
        corners.push(start, path.at(-1)); // A straight drag is one side.
      } else {
        const closes = !corners.length || apartPx(path.at(-1), corners[0]) < SLIP_PX;
        corners.push(...path);
        if (closes) finish();
      }
    },
    cancel() {
      const had = corners.length > 0;
      [corners, stroke] = [[], []];
      return had;
    },
    paint(pen, view) {
      const line = [...corners, ...stroke, ...(corners.length && hand.at ? [hand.at] : [])];
      if (line.length) paintOutlines(pen, view, [outlineOf({ type: "Polygon", coordinates: [line] }, style())]);
    },
  };
}
