// A line chart of named signals over time, with a legend of their current values.

import { resetCanvas, strokeLine } from "./overlay.js";

const SERIES_COLORS = ["#56b4e9", "#f0c242", "#e58fc2", "#5fd3a6"];
const MARGIN = { left: 28, top: 7, bottom: 18 };

export class SignalChart {
  #section;
  #minRange;
  /** The displayed signal names. A name keeps its index, and so its color, while it is displayed. */
  #names = [];

  /** The y axis spans from 0 to at least `minRange`. */
  constructor(section, minRange) {
    this.#section = section;
    this.#minRange = minRange;
  }

  /**
   * Draws the last `seconds` of `samples`, each `{time, values}`. `values` maps names to numbers;
   * a value is null if its part is hidden, and `values` is undefined if the face is absent.
   */
  draw(samples, seconds) {
    const peaks = new Map();
    for (const { values = {} } of samples) {
      for (const name in values) peaks.set(name, Math.max(peaks.get(name) ?? 0, values[name]));
    }
    this.#section.hidden = peaks.size === 0;
    if (this.#section.hidden) return;
    this.#selectStrongest(peaks);
    this.#updateLegend(samples.at(-1).values);

    const { context, width, height } = resetCanvas(this.#section.querySelector("canvas"));
    const range = Math.max(this.#minRange, Math.ceil(Math.max(...peaks.values()) * 5) / 5);
    const endTime = samples.at(-1).time;
    const getX = (time) => width - 1 - ((endTime - time) / seconds) * (width - 1 - MARGIN.left);
    const getY = (value) => MARGIN.top + (1 - value / range) * (height - MARGIN.top - MARGIN.bottom);

    Object.assign(context, { font: "11px system-ui", fillStyle: "#a4abb6", textBaseline: "middle" });
    for (const value of [0, range / 2, range]) {
      const y = getY(value);
      strokeLine(context, [{ x: MARGIN.left, y }, { x: width, y }], "#3a404b", 1);
      context.fillText(value.toFixed(1), 0, y);
    }
    context.fillText(`−${seconds} s`, MARGIN.left, height - 6);
    context.textAlign = "right";
    context.fillText("now", width, height - 6);

    for (const [index, name] of this.#names.entries()) {
      const segments = [[]];
      for (const { time, values } of samples) {
        if (values?.[name] == null) segments.push([]);
        else segments.at(-1).push({ x: getX(time), y: getY(values[name]) });
      }
      for (const segment of segments) strokeLine(context, segment, SERIES_COLORS[index], 1.75);
    }
  }

  #selectStrongest(peaks) {
    const ranking = [...peaks.keys()].sort((first, second) => peaks.get(second) - peaks.get(first));
    const strongest = new Set(ranking.slice(0, SERIES_COLORS.length));
    const added = [...peaks.keys()].filter((x) => strongest.has(x) && !this.#names.includes(x));
    const retained = this.#names.map((name) => (strongest.has(name) ? name : added.shift()));
    this.#names = [...retained.filter(Boolean), ...added];
  }

  #updateLegend(values) {
    const items = this.#names.map((name, index) => {
      const [item, title, reading] = ["li", "span", "span"].map((x) => document.createElement(x));
      title.textContent = name.replaceAll("_", " ");
      title.style.color = SERIES_COLORS[index];
      reading.textContent = values ? (values[name]?.toFixed(2) ?? "hidden") : "–";
      item.append(title, reading);
      return item;
    });
    this.#section.querySelector("ul").replaceChildren(...items);
  }
}
