// Draws a frame and its faces at the display's resolution, so that lines and text stay sharp.

const FACE_COLORS = ["#50ff78", "#3cd2ff", "#ffd23c", "#ff82ff", "#ff8c8c"];
const AXIS_COLORS = ["#ff3c3c", "#3cdc3c", "#288cff"]; // x, y, z
const OCCLUDED_COLOR = "#e64646";
const PUPIL_COLOR = "#ffe600";

export function getFaceColor(id) {
  return FACE_COLORS[id % FACE_COLORS.length];
}

/** Clears `canvas`, and returns its context and size with CSS pixels as the unit. */
export function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const size = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineCap = context.lineJoin = "round";
  return { context, width, height };
}

/** Fits `frame.bitmap` into `canvas`, and draws `frame.faces` over it. */
export function drawFrame(canvas, frame, isMirrored) {
  const { context, width, height } = resetCanvas(canvas);
  const { bitmap } = frame;
  const scale = Math.min(width / bitmap.width, height / bitmap.height);
  const transform = new DOMMatrix()
    .translate(width / 2, height / 2)
    .scale(isMirrored ? -scale : scale, scale)
    .translate(-bitmap.width / 2, -bitmap.height / 2);
  context.save();
  context.transform(transform.a, 0, 0, transform.d, transform.e, transform.f);
  context.drawImage(bitmap, 0, 0);
  context.restore();
  // In results, pixel centers have integer coordinates.
  const project = ([x, y]) => transform.transformPoint({ x: x + 0.5, y: y + 0.5 });
  for (const face of frame.faces) drawFace(context, face, frame.parts, project, scale);
}

function drawFace(context, face, parts, project, scale) {
  const [left, top, right, bottom] = face.box;
  const size = Math.max(right - left, bottom - top);
  const unit = Math.max((size * scale) / 160, 0.7);
  const points = face.points.map(project);
  const color = getFaceColor(face.id);

  for (const part of parts) {
    strokeLine(context, part.points.map((index) => points[index]), color, unit, part.closed);
  }
  for (const [index, point] of points.entries()) {
    fillCircle(context, point, face.is_visible[index] ? "white" : OCCLUDED_COLOR, 1.4 * unit);
  }
  for (const pupil of face.pupils) fillCircle(context, project(pupil), PUPIL_COLOR, 2.2 * unit);

  const origin = [0, 1].map(
    (axis) => face.points.reduce((sum, point) => sum + point[axis], 0) / points.length,
  );
  for (const [index, direction] of face.axes.entries()) {
    const tip = origin.map((value, axis) => value + 0.4 * size * direction[axis]);
    strokeLine(context, [project(origin), project(tip)], AXIS_COLORS[index], 2 * unit);
  }

  const anchor = project([(left + right) / 2, top - 0.22 * size]);
  const textArguments = [`id ${face.id}`, anchor.x, Math.max(anchor.y, 16)];
  Object.assign(context, { font: "600 15px system-ui", textAlign: "center", lineWidth: 4 });
  Object.assign(context, { fillStyle: color, strokeStyle: "#14161a" });
  context.strokeText(...textArguments);
  context.fillText(...textArguments);
}

export function strokeLine(context, points, color, width, isClosed = false) {
  context.beginPath();
  for (const { x, y } of points) context.lineTo(x, y);
  if (isClosed) context.closePath();
  Object.assign(context, { strokeStyle: color, lineWidth: width });
  context.stroke();
}

function fillCircle(context, { x, y }, color, radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fillStyle = color;
  context.fill();
}
