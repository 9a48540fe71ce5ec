// Polls the viewer for updates, and keeps the page's elements in step with them.

import { SignalChart } from "./chart.js";
import { drawFrame, getFaceColor } from "./overlay.js";

const STATUS_TITLES = {
  starting: "Starting…",
  live: "Live",
  paused: "Paused",
  ended: "The stream has ended",
  "source-lost": "Video source lost",
  "server-lost": "Server lost",
  "viewer-lost": "Viewer disconnected",
};
const REQUEST_TIMEOUT_MS = 4000;
const RETRY_DELAY_MS = 1000;
// The charts switch to another face after the selected one has been absent for this long.
const MAX_ABSENCE_SECONDS = 1;

const getElement = (id) => document.getElementById(id);
const charts = {
  openness: new SignalChart(getElement("openness"), 0.6),
  blendshapes: new SignalChart(getElement("blendshapes"), 1),
};
const view = { frame: null, samples: [], chartSeconds: 0, selectedId: null, isMirrored: null };
let isRenderScheduled = false;

function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== String(text)) element.textContent = text;
}

function showStatus({ status, detail, rates, is_final: isFinal }) {
  document.body.dataset.status = status;
  setText("status", STATUS_TITLES[status]);
  setText("banner-title", STATUS_TITLES[status]);
  setText("banner-detail", detail);
  getElement("banner").hidden = status === "live" || status === "paused";
  setText("fps", rates?.fps ? rates.fps.toFixed(1) : "–");
  setText("latency", rates ? `${rates.latency_ms.toFixed(1)} ms` : "–");
  setText("pause", status === "paused" ? "Resume" : "Pause");
  getElement("pause").disabled = isFinal || status === "viewer-lost";
  const ids = getElement("banner").hidden ? view.frame?.faces.map((face) => face.id) : null;
  setText("faces", ids?.length ?? "–");
  setText("ids", ids?.toSorted((first, second) => first - second).join(", ") || "–");
}

function renderFaceButtons(faces) {
  const container = getElement("face-buttons");
  const ids = faces.map((face) => face.id).sort((first, second) => first - second);
  // Replacing a button between the press and the release would lose the click.
  if (container.dataset.ids !== ids.join()) {
    container.dataset.ids = ids.join();
    const buttons = ids.map((id) => {
      const button = document.createElement("button");
      Object.assign(button, { textContent: `id ${id}`, value: id });
      button.style.color = getFaceColor(id);
      button.addEventListener("click", () => {
        view.selectedId = id;
        scheduleRender();
      });
      return button;
    });
    container.replaceChildren(...buttons);
  }
  for (const button of container.children) {
    button.ariaPressed = Number(button.value) === view.selectedId;
  }
}

function render() {
  isRenderScheduled = false;
  getElement("mirror").ariaPressed = Boolean(view.isMirrored);
  const { frame, samples } = view;
  if (!frame) return;
  const lastSeen = samples.findLast((sample) => view.selectedId in sample.faces);
  if (frame.faces.length && !(samples.at(-1).time - lastSeen?.time <= MAX_ABSENCE_SECONDS)) {
    view.selectedId = Math.min(...frame.faces.map((face) => face.id));
  }
  const face = frame.faces.find(({ id }) => id === view.selectedId);
  if (face) {
    getElement("pose").hidden = !face.pose;
    const signals = Object.values(samples.at(-1).faces[face.id]);
    getElement("signals").hidden = !face.pose && !signals.some((x) => Object.keys(x).length);
  }
  for (const angle of ["yaw", "pitch", "roll"]) {
    setText(angle, face?.pose ? `${Math.round(face.pose[angle])}°` : "–");
  }
  renderFaceButtons(frame.faces);
  for (const [signal, chart] of Object.entries(charts)) {
    const getValues = ({ time, faces }) => ({ time, values: faces[view.selectedId]?.[signal] });
    chart.draw(samples.map(getValues), view.chartSeconds);
  }
  drawFrame(getElement("video"), frame, view.isMirrored);
}

function scheduleRender() {
  if (!isRenderScheduled) requestAnimationFrame(render);
  isRenderScheduled = true;
}

async function applyUpdate(update) {
  setText("source", update.source);
  view.isMirrored ??= update.mirror;
  view.chartSeconds = update.chart_seconds;
  if (update.frame) {
    const jpeg = Uint8Array.fromBase64(update.frame.jpeg);
    const bitmap = await createImageBitmap(new Blob([jpeg]));
    view.frame?.bitmap.close();
    view.frame = { ...update.frame, bitmap };
    const startTime = update.samples.at(-1).time - view.chartSeconds;
    view.samples = [...view.samples, ...update.samples].filter(({ time }) => time >= startTime);
    scheduleRender();
  }
  showStatus(update);
}

getElement("pause").addEventListener("click", () => {
  const route = document.body.dataset.status === "paused" ? "resume" : "pause";
  fetch(route, { method: "POST" }).catch(() => {}); // the polling loop reports a lost connection
});
getElement("mirror").addEventListener("click", () => {
  view.isMirrored = !view.isMirrored;
  scheduleRender();
});
addEventListener("keydown", (event) => {
  // On a focused button, Space already means a click.
  const id = { " ": event.target === document.body && "pause", m: "mirror", M: "mirror" }[event.key];
  if (!id || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  getElement(id).click();
});
// A mouse click must not leave the focus on a button, or Space would repeat it and not pause.
addEventListener("click", (event) => event.detail && document.activeElement.blur());
const resizeObserver = new ResizeObserver(scheduleRender);
for (const canvas of document.querySelectorAll("canvas")) resizeObserver.observe(canvas);

// Each request returns only the newest frame, so a slow tab skips frames and never lags.
for (let sequence = 0, isFinal = false; !isFinal; ) {
  try {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const update = await (await fetch(`update?after=${sequence}`, { signal })).json();
    await applyUpdate(update);
    ({ sequence, is_final: isFinal } = update);
  } catch {
    showStatus({ status: "viewer-lost", detail: "stream_webcam.py is not responding." });
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
}
