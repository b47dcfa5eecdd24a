const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);
export const rate = (number) => (number > 0 && number < 0.01 ? "<0.01" : short.format(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const utc = (time) => new Date(time).toISOString().slice(11, 19);

// span words the time between two dates in its two largest units.
export function span(from, to) {
  const seconds = Math.max(0, Math.floor((new Date(to) - new Date(from)) / 1000));
  const part = (unit, within = Infinity) => Math.floor((seconds % within) / unit);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${part(60)}m ${part(1, 60)}s`;
  if (seconds < 86400) return `${part(3600)}h ${part(60, 3600)}m`;
  return `${part(86400)}d ${part(3600, 86400)}h`;
}

// visible spells out the characters that would hide, or reorder their neighbours.
export const visible = (name) =>
  name.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);

// write leaves unchanged text alone, so that a reader's selection outlasts a refresh.
export function write(parent, selector, text) {
  const element = parent.querySelector(selector);
  if (element.textContent !== text) element.textContent = element.title = text;
  return element;
}
