"use strict";
// Users' text only ever enters the page as a text node.

const MOST_MATCHES = 8;
const NUMBER_KEYS = 9;
const UNKNOWN = { review: "unknown", label: "" };
const SKIPPED = { review: "skipped", label: "" };
const byId = (id) => document.getElementById(id);
const search = byId("search");

let view = null;
let selected = 0;
let queue = Promise.resolve();
let failures = 0;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}
const text = (value) => make("span", { className: "content", dir: "auto" }, value);
const known = (label) => ({ review: "known", label });
const same = (one, other) => one?.review === other?.review && one?.label === other?.label;
const pill = (mark) => make("span", { className: `pill ${mark.review}` }, mark.label || mark.review);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Talking to the command

async function call(path, body) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("Not saved: the command has stopped. Run it again, and open the address that it prints.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  view = answer;
  draw();
}

// Keys take effect in order, each on the step that the one before led to. A failure drops the keys
// that are waiting, since they were meant for later rows.
function enqueue(action) {
  const failuresBefore = failures;
  queue = queue.then(async () => {
    if (failures !== failuresBefore) return;
    try {
      await action();
      byId("message").hidden = true;
    } catch (error) {
      await call("/view", { row: view?.step?.first ?? null }).catch(() => {});
      failures += 1;
      Object.assign(byId("message"), { textContent: error.message, hidden: false });
    }
  });
}

function save(choose) {
  enqueue(() => {
    const mark = view.step && choose();
    if (!mark) return;
    const without = [...byId("shown").querySelectorAll("input:not(:checked)")].map((box) => +box.value);
    const { review, label } = mark;
    return call("/mark", { edition: view.edition, first: view.step.first, review, label, without });
  });
}
const go = (row) => enqueue(() => call("/view", { row: row() }));
const undo = () => enqueue(() => call("/undo", { edition: view.edition }));
const earlier = () => enqueue(() => view.earlier !== null && call("/view", { row: view.earlier }));
const later = () => enqueue(() => view.step?.mark.review && call("/view", { row: view.later }));

// The answers on offer

function numbered() {
  const likeliest = view.step.likeliest.map((one) => ({ ...known(one.label), chance: one.chance }));
  const added = view.new_classes.slice(0, NUMBER_KEYS - likeliest.length);
  const offers = [...likeliest, ...added.map((label) => ({ ...known(label), note: "new" }))];
  return offers.map((offer, at) => ({ ...offer, key: namedByDigits() ? offer.label : `${at + 1}` }));
}

// Where the classes are digits, the key 2 must mean the class 2.
const allClasses = () => [...view.new_classes, ...view.classes];
const namedByDigits = () => allClasses().every((name) => /^[0-9]$/.test(name));
const byKey = (key) => (namedByDigits() ? allClasses().includes(key) && known(key) : numbered().find((offer) => offer.key === key));

// A group has no suggestion: the model rejected all of it, which is why it is here.
function suggestion() {
  const { mark, answer, group, problem } = view.step;
  if (mark.review) return mark;
  if (group) return null;
  return problem ? SKIPPED : answer === null ? UNKNOWN : known(answer);
}

const folded = (name) => name.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_.-]+/g, " ").trim();

function matches(typed) {
  const query = folded(typed);
  const likely = view.step.likeliest.map((one) => one.label);
  const names = [...new Set([...likely, ...allClasses()])];
  const rank = (name) => (name === typed ? 0 : folded(name) === query ? 1 : folded(name).startsWith(query) ? 2 : 3);
  const found = names
    .filter((name) => query.split(" ").every((word) => folded(name).includes(word)))
    .sort((one, other) => rank(one) - rank(other));
  const offers = found.slice(0, MOST_MATCHES).map(known);
  if (found.length && rank(found[0]) <= 1) return offers;
  if (query === "unknown") return [UNKNOWN, ...offers];
  return [...offers, { ...known(typed), note: "new class" }];
}

function leaveSearch() {
  search.value = "";
  search.blur();
  drawChoices();
}

// Drawing

function drawChoices() {
  if (!view?.step) return;
  const typed = search.value.trim();
  const suggested = typed ? null : suggestion();
  const offers = typed ? matches(typed) : numbered();
  if (!typed) offers.push({ ...UNKNOWN, key: "U" });
  if (suggested && !offers.some((offer) => same(offer, suggested))) offers.push(suggested);
  selected = Math.min(selected, offers.length - 1);
  const buttons = offers.map((offer, at) => {
    const chosen = typed ? at === selected : same(offer, suggested);
    const onclick = () => {
      save(() => offer);
      leaveSearch();
    };
    return make(
      "button",
      { className: `${offer.review} ${chosen ? "suggested" : ""}`, onclick },
      offer.key && make("kbd", {}, offer.key),
      text(offer.label || { unknown: "Unknown: none of the classes", skipped: "Skip" }[offer.review]),
      chosen && make("kbd", {}, "Enter"),
      offer.note && make("span", { className: "pill good" }, offer.note),
      "chance" in offer && make("meter", { value: offer.chance }),
      "chance" in offer && make("small", {}, `${Math.round(100 * offer.chance)}%`),
    );
  });
  byId("choices").replaceChildren(...buttons);
}

function content(item) {
  if ("text" in item) return text(item.text);
  if (item.picture) return make("img", { src: item.picture, alt: "" });
  if (!item.numbers) return null;
  const pairs = item.numbers.map(([name, value]) => make("div", {}, make("dt", { title: name }, name), make("dd", {}, value)));
  return make("dl", { className: "numbers" }, ...pairs, item.more && make("dt", {}, `and ${item.more} more`));
}
const details = (item) => item.cells.map(([name, cell]) => `${name === "row" ? "traffic row" : name} ${cell}`).join(" · ");

function drawGroup(step) {
  const members = step.items.map((item) => {
    const box = make("input", { type: "checkbox", checked: true, value: item.row });
    const brief = item.numbers && text(`${details(item)}: ${item.numbers.slice(0, 6).map((pair) => pair[1]).join(", ")}`);
    return make("label", { title: details(item) }, box, brief || content(item) || text(details(item)));
  });
  const hidden = step.size - step.items.length;
  const help = `↑ ↓ and Space leave a row out.${hidden ? ` The label also goes to the ${counted(hidden, "row")} not shown.` : ""}`;
  return [make("small", {}, help), make("div", { className: "members" }, ...members)];
}

function drawStep(step) {
  const place = byId("place");
  if (!step) {
    place.replaceChildren("Done");
    const next = "Stop the command with Ctrl-C, and it says how to learn from the labels. To review more, run it again with a larger --rows.";
    return [text("Every row is reviewed."), make("small", {}, next)];
  }
  const { group, items } = step;
  const evidence = group?.evidence ? ` · ${group.evidence} evidence` : "";
  const name = group ? `Group ${group.name} · ${counted(step.size, "row")}${evidence}` : `Row ${step.first + 1} of ${view.progress.rows}`;
  place.replaceChildren(name + (step.mark.review ? " · already reviewed" : ""));
  if (group) return drawGroup(step);
  const problem = step.problem && make("span", { className: "content" }, `This row is invalid: ${step.problem}.`);
  return [problem || content(items[0]), make("small", {}, details(items[0]))];
}

function draw() {
  const { step, progress, recent } = view;
  const done = progress.known + progress.unknown + progress.skipped;
  byId("work").hidden = false;
  byId("count").textContent = `${done} of ${progress.rows}: ${progress.known} known, ${progress.unknown} unknown, ${progress.skipped} skipped`;
  byId("bar").value = done / (progress.rows || 1);
  byId("shown").replaceChildren(...drawStep(step).filter(Boolean));
  byId("shown").scrollTop = 0;
  byId("answers").hidden = !step;
  drawChoices();
  byId("skip").disabled = !step;
  byId("undo").disabled = !view.can_undo;
  byId("earlier").disabled = view.earlier === null;
  byId("later").disabled = !step?.mark.review;

  byId("promise").className = `note ${progress.enough ? "good" : ""}`;
  byId("promise").replaceChildren(make("p", {}, progress.promise), make("p", {}, progress.unknown_share));
  const nearest = (step?.nearest ?? []).map((example) =>
    make("li", { title: `Training row ${example.id}` }, content(example) ?? make("small", {}, `Training row ${example.id}`), pill(known(example.label))),
  );
  byId("unusual").hidden = !step?.reason;
  byId("reason").textContent = step?.reason ?? "";
  byId("examples").hidden = !nearest.length;
  byId("unseen").hidden = step?.nearest.some(content) ?? true;
  byId("nearest").replaceChildren(...nearest);
  byId("history").hidden = !recent.length;
  byId("file").textContent = view.file;
  const entries = recent.map((one) => {
    const caption = one.size > 1 ? `${counted(one.size, "row")}: ${one.text}` : one.text;
    return make("li", {}, make("button", { onclick: () => go(() => one.row) }, text(caption), pill(one)));
  });
  byId("recent").replaceChildren(...entries);
}

// Keys

function moveAmongMembers(by) {
  const boxes = [...byId("shown").querySelectorAll("input")];
  const at = boxes.indexOf(document.activeElement);
  boxes.at(at < 0 && by < 0 ? -1 : (at + by) % boxes.length)?.focus();
}

function select(by) {
  selected = Math.max(selected + by, 0);
  drawChoices();
}

const SEARCH_KEYS = {
  Escape: leaveSearch,
  ArrowDown: () => select(1),
  ArrowUp: () => select(-1),
  Enter() {
    const typed = search.value.trim();
    const at = selected;
    if (typed) save(() => matches(typed)[at]);
    leaveSearch();
  },
};
const KEYS = {
  Enter: () => (view.step?.group && !view.step.mark.review ? search.focus() : save(suggestion)),
  u: () => save(() => UNKNOWN),
  s: () => save(() => SKIPPED),
  z: undo,
  "/": () => search.focus(),
  n: () => search.focus(),
  ArrowLeft: earlier,
  ArrowRight: later,
  ArrowDown: () => moveAmongMembers(1),
  ArrowUp: () => moveAmongMembers(-1),
};
for (const digit of "0123456789") KEYS[digit] = () => save(() => byKey(digit));

document.addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = (event.target === search ? SEARCH_KEYS : KEYS)[key];
  const modified = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  const browsers = (key === "Enter" && event.target.matches("button")) || (/Up|Down/.test(key) && event.target !== search && !view?.step?.group);
  if (!view || !action || modified || browsers || event.isComposing) return;
  event.preventDefault();
  // A key that is held down must not label rows that nobody has read.
  if (!event.repeat || key.startsWith("Arrow")) action();
});
// A click leaves no button focused, so that Enter goes on confirming.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
search.oninput = () => {
  selected = 0;
  drawChoices();
};
byId("skip").onclick = KEYS.s;
byId("undo").onclick = undo;
byId("earlier").onclick = earlier;
byId("later").onclick = later;
// After a restart on the same port, the new address differs only in its token.
window.onhashchange = () => go(() => null);
go(() => null);
