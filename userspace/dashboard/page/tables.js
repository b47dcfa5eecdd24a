import { count, span, visible, write } from "./text.js";

// Table keeps each item's row from one refresh to the next, so that focus and clicks are not lost.
class Table {
  constructor(id, keyOf, fill) {
    Object.assign(this, { keyOf, fill, card: document.getElementById(id), rows: new Map() });
    this.template = document.getElementById(`${id}-row`).content.firstElementChild;
    this.search = this.card.querySelector("input");
  }

  show(items, now, summary, whenEmpty) {
    const body = this.card.querySelector("tbody");
    const before = this.rows;
    this.rows = new Map();
    for (const item of items) {
      const key = JSON.stringify(this.keyOf(item));
      this.rows.set(key, before.get(key) ?? this.template.cloneNode(true));
      this.fill(this.rows.get(key), item, now);
    }
    for (const [key, row] of before) if (!this.rows.has(key)) row.remove();
    [...this.rows.values()].forEach((row, i) => {
      if (body.children[i] !== row) body.insertBefore(row, body.children[i] ?? null);
    });
    write(this.card, ".summary", summary);
    write(this.card, ".empty", whenEmpty).hidden = items.length > 0;
    this.card.querySelector(".scroll").hidden = items.length === 0;
  }
}

export const usage = new Table(
  "usage",
  (item) => [item.limit, item.org, item.project, item.capability, item.region, item.address],
  (row, item, now) => {
    const percent = item.max === null ? 0 : item.max === 0 ? 100 : Math.floor((100 * item.used) / item.max);
    row.dataset.tone = percent >= 100 ? "red" : percent >= 80 ? "amber" : "blue";
    write(row, ".name", visible(item.org ?? item.address ?? "everyone"));
    write(row, ".within", visible([item.project !== item.org && item.project, item.org && item.address].filter(Boolean).join(" · ")));
    write(row, ".which", item.limit);
    write(row, ".parts", visible([item.capability, item.region].filter(Boolean).join(" · ")));
    write(row, ".count", `${count(item.used)} of ${item.max === null ? "unlimited" : count(item.max)}`);
    write(row, ".share", item.max === null ? "" : `${percent}%`);
    write(row, ".time", span(now, item.resets_at));
    row.querySelector(".bar i").style.width = `${Math.min(percent, 100)}%`;
  },
);

function stateOf(penalty) {
  if (penalty.state === "shadow") return ["Shadow only", "grey"];
  if (penalty.xdp === "shed") return ["Shed in XDP", "red"];
  if (penalty.xdp === "drop") return ["Dropped in XDP", "red"];
  return penalty.state === "shed" ? ["Flooding", "red"] : ["Refused", "amber"];
}

export const penalties = new Table(
  "penalties",
  (item) => [item.address, item.state === "shadow"],
  (row, item, now) => {
    const [state, tone] = stateOf(item);
    Object.assign(row.dataset, { tone, address: item.address });
    write(row, ".name", item.address);
    write(row, ".why", `${item.threshold}: ${item.why}`);
    write(row, ".badge", state);
    write(row, ".time", span(now, item.until));
    row.querySelector("button").ariaLabel = `Pardon ${item.address}`;
  },
);
