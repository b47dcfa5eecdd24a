import { ask, SignedOut, takeSession } from "./api.js";
import { Chart } from "./chart.js";
import { penalties, usage } from "./tables.js";
import { count, plural, rate, span, utc, write } from "./text.js";

const one = (selector) => document.querySelector(selector);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const mostRows = 50;

const refusals = [
  { key: "throttle", label: "Throttled", tone: "amber", always: true },
  { key: "penalty", label: "Penalised", tone: "red", always: true },
  { key: "blocked", label: "Blocked", tone: "violet" },
  { key: "unauthenticated", label: "Unauthenticated", tone: "teal" },
  { key: "invalid", label: "Invalid", tone: "grey" },
  { key: "unavailable", label: "Unavailable", tone: "pink" },
];
const verdicts = new Chart(one("#verdicts"), [
  { key: "allow", label: "Allowed", tone: "blue", always: true },
  ...refusals,
  { key: "shadowed", label: "Would be refused", tone: "ink", dashed: true },
]);
const packets = new Chart(one("#packets"), [
  { key: "xdp_pass", label: "Passed", tone: "blue", always: true },
  { key: "xdp_drop", label: "Dropped or reset", tone: "red", always: true },
  { key: "xdp_shadowed", label: "Would be dropped", tone: "ink", dashed: true },
]);

function showHealth(text, tone, problems) {
  write(document, "#health", text).dataset.tone = tone;
  document.title = `weir: ${text}`;
  const list = one("#problems");
  if (list.textContent === problems.join("")) return;
  list.replaceChildren(...problems.map((problem) => Object.assign(document.createElement("li"), { textContent: problem })));
}

function showStatus(status) {
  if (status.problems.length > 0) showHealth(status.ready ? "Needs attention" : "Not ready", "red", status.problems);
  else showHealth(...(status.shadow ? ["Shadow mode", "amber"] : ["Enforcing", "green"]), []);
  const links = status.xdp?.interfaces.map((link) => `${link.name} (${link.mode || "not guarded"})`);
  const facts = [
    links ? `XDP on ${links.join(", ")}` : "XDP off", `store: ${status.store}`,
    plural(status.overrides, "override"), plural(status.blocks, "block"), `up ${span(status.started, status.time)}`,
  ];
  write(document, "#facts", facts.join("  ·  "));
}

function showTile(id, figure, remark, tone) {
  write(one(id), "strong", figure).dataset.tone = tone ?? "ink";
  write(one(id), "span", remark);
}

function showTiles({ status, timeline }) {
  const latest = (key) => timeline.rates[key]?.at(-1) ?? 0;
  const total = (tallies) => count(sum(tallies.map((tally) => tally.count)));
  const refused = sum(refusals.map(({ key }) => latest(key)));
  const all = refused + latest("allow");
  showTile("#requests", `${rate(all)}/s`, `${total(status.requests)} since the start`);

  const most = status.requests.find((tally) => tally.verdict !== "allow");
  const remarks = [
    most && `mostly by ${most.limit ?? most.verdict}`,
    status.shadowed.length > 0 && `${total(status.shadowed)} held back by shadow mode`,
  ];
  const remark = remarks.filter(Boolean).join("; ") || "none since the start";
  showTile("#refused", `${rate(all && (100 * refused) / all)}%`, remark, refused > 0 ? "amber" : null);

  const drops = status.xdp?.packets.filter(({ action }) => action === "drop" || action === "reset");
  if (drops) showTile("#dropped", `${rate(latest("xdp_drop"))}/s`, `${total(drops)} packets in all`, latest("xdp_drop") > 0 ? "red" : null);
  else showTile("#dropped", "Off", "no interface is guarded", "grey");

  const { penalised, shed, shadow } = status.penalties;
  showTile("#penalised", count(penalised + shed), `${count(shed)} flooding${shadow ? `, ${count(shadow)} more in shadow` : ""}`);
}

const firstOf = (shown, all) => (all > shown ? `first ${shown} of ${count(all)}` : "");

// search shows a table's matches in place of its usual rows, and reports whether there is a search.
async function search(table, path, now) {
  const text = table.search.value.trim();
  if (!text) return false;
  const found = await ask(`${path}?top=${mostRows}&find=${encodeURIComponent(text)}`).catch((error) => error);
  if (table.search.value.trim() !== text) return true;
  if (found instanceof Error) table.show([], now, "", `The search failed: ${found.message}`);
  else table.show(found, now, found.length < mostRows ? `${found.length} found` : `first ${mostRows} found`, "Nothing matches.");
  return true;
}

async function show(overview, seconds) {
  const { status, timeline, survey } = overview;
  showStatus(status);
  showTiles(overview);
  verdicts.show(timeline, seconds);
  packets.show(timeline, seconds);
  for (const part of packets.card.querySelectorAll("svg, .legend, .quiet")) part.toggleAttribute("hidden", !status.xdp);
  one("#packets .empty").hidden = Boolean(status.xdp);

  if (!(await search(penalties, "penalties", status.time))) {
    const summary = firstOf(overview.penalties.length, sum(Object.values(status.penalties)));
    penalties.show(overview.penalties, status.time, summary, "No address is penalised.");
  }
  if (await search(usage, "usage", status.time)) return;
  if (!survey || survey.error) {
    usage.show([], status.time, "", survey ? `Usage cannot be read: ${survey.error}` : "Counting…");
  } else {
    const age = new Date(status.time) - new Date(survey.time) > 5000 && `as of ${utc(survey.time)}`;
    const summary = [firstOf(survey.fullest.length, survey.counters), age].filter(Boolean).join(", ");
    usage.show(survey.fullest, status.time, summary, "No tenant has used anything yet.");
  }
}

let timer, heardAt, isRefreshing, isWantedAgain;

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  if (isRefreshing) return void (isWantedAgain = true);
  [isRefreshing, isWantedAgain] = [true, false];
  let searching = 0;
  const seconds = Number(one("#spans [aria-pressed=true]").value);
  try {
    const overview = await ask(`overview?span=${seconds}s`);
    heardAt = overview.status.time;
    showSignedIn(true);
    one("main").classList.remove("stale");
    const began = performance.now();
    await show(overview, seconds);
    searching = performance.now() - began;
  } catch (error) {
    if (error instanceof SignedOut) {
      showSignedIn(false);
      showHealth("Signed out", "grey", []);
    } else {
      one("main").classList.add("stale");
      showHealth("No contact", "red", [`The agent does not answer (${error.message}).${heardAt ? ` These figures are from ${utc(heardAt)} UTC.` : ""}`]);
    }
  }
  isRefreshing = false;
  // A search reads every counter, so the longer it takes, the less often it is repeated.
  timer = setTimeout(refresh, isWantedAgain ? 0 : Math.min(Math.max(2000, 10 * searching), 15_000));
}

function showSignedIn(isSignedIn) {
  for (const part of document.querySelectorAll("main, #facts, #spans")) part.hidden = !isSignedIn;
  one("#sign-in").hidden = isSignedIn;
}

one("#spans").addEventListener("click", ({ target, currentTarget }) => {
  if (!target.value) return;
  for (const button of currentTarget.children) button.ariaPressed = String(button === target);
  refresh();
});

let typing;
one("main").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(refresh, 200);
});

// Rows move as penalties come and go, so the dialog names the address once more.
penalties.card.addEventListener("click", ({ target }) => {
  if (!target.matches("td button")) return;
  write(document, "#pardoned", target.closest("tr").dataset.address);
  write(document, "#failure", "");
  one("dialog form").reset();
  one("dialog").showModal();
});
one("#cancel").addEventListener("click", () => one("dialog").close());
one("dialog form").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await ask("pardons", { address: one("#pardoned").textContent, reason: one("#reason").value });
    one("dialog").close();
    refresh();
  } catch (error) {
    write(document, "#failure", `Not pardoned: ${error.message}`);
  }
});

function start() {
  takeSession();
  refresh();
}
addEventListener("hashchange", start);
document.addEventListener("visibilitychange", refresh);
start();
