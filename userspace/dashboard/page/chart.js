import { rate, utc, write } from "./text.js";

const margin = { left: 42, right: 4, top: 8, bottom: 22 };

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

// roundStep is the least round number of which four reach most.
function roundStep(most) {
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  return unit * [1, 1.5, 2, 2.5, 5, 7.5, 10].find((factor) => 4 * factor * unit >= most * 0.999);
}

// Chart stacks some of a timeline's series. A dashed one is part of another, and is drawn over the stack.
export class Chart {
  constructor(card, series) {
    Object.assign(this, { card, series, svg: card.querySelector("svg"), pointer: null });
    const point = (x) => {
      this.pointer = x;
      this.draw();
    };
    this.svg.addEventListener("pointermove", (event) => point(event.clientX - this.svg.getBoundingClientRect().left));
    this.svg.addEventListener("pointerleave", () => point(null));
    new ResizeObserver(() => this.draw()).observe(this.svg);
  }

  show(timeline, seconds) {
    Object.assign(this, { timeline, seconds });
    this.draw();
  }

  draw() {
    if (!this.timeline) return;
    const times = this.timeline.times.slice(1); // the first has no rate
    const shown = this.series
      .map((one) => ({ ...one, rates: this.timeline.rates[one.key]?.slice(1) ?? [] }))
      .filter((one) => one.always || one.rates.some(Boolean));
    let stack = times.map(() => 0);
    for (const one of shown) {
      one.floor = stack;
      one.top = one.dashed ? one.rates : (stack = stack.map((below, i) => below + one.rates[i]));
    }

    // A young agent's few minutes fill the width.
    const end = times.at(-1) ?? Date.now();
    const start = Math.max(end - this.seconds * 1000, Math.min(times[0] ?? end, end - 30_000));
    const step = roundStep(Math.max(4, ...stack));
    const right = this.svg.clientWidth - margin.right;
    const bottom = this.svg.clientHeight - margin.bottom;
    const x = (time) => margin.left + ((time - start) / (end - start)) * (right - margin.left);
    const y = (value) => bottom - (value / (4 * step)) * (bottom - margin.top);
    const points = (values) => values.map((value, i) => `${x(times[i]).toFixed(1)},${y(value).toFixed(1)}`);

    const parts = [];
    for (let i = 0; i <= 4; i++) {
      const level = y(i * step);
      const time = start + (i / 4) * (end - start);
      const anchor = i === 0 ? "start" : i === 4 ? "end" : "middle";
      parts.push(
        shape("line", { class: "grid", x1: margin.left, x2: right, y1: level, y2: level }),
        shape("text", { x: margin.left - 7, y: level + 4, "text-anchor": "end" }, rate(i * step)),
      );
      if (right > 480 || i % 2 === 0) parts.push(shape("text", { x: x(time), y: bottom + 17, "text-anchor": anchor }, utc(time)));
    }
    // Lower series are drawn last, so that a sliver of refusals does not outline the whole stack in its colour.
    for (const one of [...shown.filter((one) => !one.dashed).reverse(), ...shown.filter((one) => one.dashed)]) {
      const top = points(one.top);
      const isDrawn = (i) => i > 0 && (one.rates[i] > 0 || one.rates[i - 1] > 0);
      const edge = top.map((point, i) => (isDrawn(i) ? "L" : "M") + point).join("");
      if (!one.dashed) parts.push(shape("polygon", { class: "area", "data-tone": one.tone, points: [...top, ...points(one.floor).reverse()].join(" ") }));
      parts.push(shape("path", { class: one.dashed ? "dashed" : "edge", "data-tone": one.tone, d: edge }));
    }

    let at = times.length - 1;
    if (this.pointer !== null && at >= 0) {
      while (at > 0 && x((times[at - 1] + times[at]) / 2) > this.pointer) at--;
      parts.push(shape("line", { class: "cursor", x1: x(times[at]), x2: x(times[at]), y1: margin.top, y2: bottom }));
    }
    this.svg.replaceChildren(...parts);
    write(this.card, ".moment", at < 0 ? "" : `${utc(times[at])} UTC`);
    this.card.querySelector(".legend").replaceChildren(...shown.map((one) => legendItem(one, one.rates[at] ?? 0)));
  }
}

function legendItem(series, value) {
  const item = document.createElement("li");
  const figure = document.createElement("b");
  item.dataset.tone = series.tone;
  figure.textContent = rate(value);
  item.append(series.label, figure);
  return item;
}
