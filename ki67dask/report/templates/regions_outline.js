"use strict";

// The marked windows as valid polygons with holes, in corners of the grid: [[shell, ...holes], ...].
function outlineOf(marks, columns, rows) {
  const steps = [[1, 0], [0, 1], [-1, 0], [0, -1]]; // along the top, right, bottom and left sides
  const corners = [[0, 0], [1, 0], [1, 1], [0, 1]];
  const piece = new Int32Array(marks.length);
  const traced = new Uint8Array(marks.length);
  const onGrid = (x, y) => x >= 0 && y >= 0 && x < columns && y < rows;
  const polygons = [];

  function fill(first, number) {
    const cells = [first];
    piece[first] = number;
    for (const cell of cells) {
      for (const [dx, dy] of steps) {
        const x = (cell % columns) + dx, y = Math.floor(cell / columns) + dy, next = y * columns + x;
        if (onGrid(x, y) && marks[next] && !piece[next]) {
          piece[next] = number;
          cells.push(next);
        }
      }
    }
    return cells;
  }

  function ring(x, y, side, holds) {
    const points = [];
    while (!(traced[y * columns + x] & (1 << side))) {
      traced[y * columns + x] |= 1 << side;
      const [dx, dy] = steps[side], [ox, oy] = steps[(side + 3) % 4];
      const [cx, cy] = corners[(side + 1) % 4], end = [x + cx, y + cy], before = side;
      // Turning outward first keeps a ring from touching itself where windows meet at a corner.
      if (holds(x + dx + ox, y + dy + oy)) [x, y, side] = [x + dx + ox, y + dy + oy, (side + 3) % 4];
      else if (holds(x + dx, y + dy)) [x, y] = [x + dx, y + dy];
      else side = (side + 1) % 4;
      if (side !== before) points.push(end);
    }
    return [...points, points[0]];
  }

  marks.forEach((marked, first) => {
    if (!marked || piece[first]) return;
    const number = polygons.length + 1, rings = [];
    const holds = (x, y) => onGrid(x, y) && piece[y * columns + x] === number;
    // The top of a piece's first window is on its shell, so that ring comes first.
    for (const cell of fill(first, number)) {
      const x = cell % columns, y = Math.floor(cell / columns);
      for (let side = 0; side < 4; side++) {
        const [ox, oy] = steps[(side + 3) % 4];
        if (!holds(x + ox, y + oy) && !(traced[cell] & (1 << side))) rings.push(ring(x, y, side, holds));
      }
    }
    polygons.push(rings);
  });
  return polygons;
}
