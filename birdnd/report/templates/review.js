const COLUMNS = "file,start_s,end_s,species,score,verdict,input,threshold,channel,sound,model,model_file,gate".split(",");
const review = document.getElementById("review");
const cards = [...review.querySelectorAll(".card")];
const toolbar = review.querySelector(".toolbar");
const saveButton = document.getElementById("save");
const verdicts = new Verdicts(review.dataset.input);
const rows = new Map(
  cards.map((card) => {
    const { file, start, end, species, score, threshold, stamp } = card.dataset;
    return [card, { ...review.dataset, file, start_s: start, end_s: end, species, score, threshold, sound: stamp }];
  }),
);
const idOf = (card) => Verdicts.id(rows.get(card));
const marked = () => verdicts.all([...rows.values()]);
const undoable = [];
let current = cards[0];
let unsaved = false;

function show() {
  const all = marked();
  for (const card of cards) {
    const verdict = all.get(idOf(card))?.verdict;
    for (const button of card.querySelectorAll(".verdicts button")) {
      button.setAttribute("aria-pressed", button.value === verdict);
    }
  }
  const here = cards.filter((card) => all.has(idOf(card))).length;
  document.getElementById("progress").textContent = `${here} of ${cards.length} marked`;
  document.getElementById("others").textContent = all.size > here ? `and ${all.size - here} in other reports` : "";
  saveButton.disabled = !all.size;
}

function verdictOn(card) {
  return marked().get(idOf(card))?.verdict ?? "";
}

function record(card, verdict) {
  verdicts.set(rows.get(card), verdict);
  unsaved = true;
  show();
}

function mark(card, verdict) {
  undoable.push({ card, before: verdictOn(card), after: verdict });
  record(card, verdict);
}

function undo() {
  const { card, before, after } = undoable.pop() ?? {};
  if (!card) return;
  visit(card);
  // Another tab may have marked it since.
  if (verdictOn(card) === after) record(card, before);
}

function isInView(card) {
  const { top, bottom } = card.querySelector(".play").getBoundingClientRect();
  const middle = (top + bottom) / 2;
  return middle > toolbar.getBoundingClientRect().bottom && middle < innerHeight;
}

function visit(card) {
  if (!card) return;
  card.querySelector(".play").focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
  play(card.querySelector(".play"));
}

function save() {
  // A leading apostrophe keeps a spreadsheet from running text as a formula.
  const cell = (text = "") => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const all = marked();
  // This report's verdicts come last, with the scores of its own model.
  for (const card of cards) {
    const [stored, own] = [all.get(idOf(card)), rows.get(card)];
    if (!all.delete(idOf(card))) continue;
    all.set(idOf(card), stored.model === own.model ? stored : { ...own, verdict: stored.verdict });
  }
  const lines = [...all.values()].map((row) => COLUMNS.map((name) => cell(row[name])).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([[COLUMNS.join(","), ...lines, ""].join("\n")], { type: "text/csv" }));
  link.download = "verdicts.csv";
  link.click();
  unsaved = false;
}

review.addEventListener("focusin", ({ target }) => {
  current = target.closest(".card") ?? current;
});
review.addEventListener("click", ({ target }) => {
  if (!target.matches(".verdicts button")) return;
  const card = target.closest(".card");
  mark(card, target.getAttribute("aria-pressed") === "true" ? "" : target.value);
  // So that Space plays, and does not press this button again.
  card.querySelector(".play").focus({ preventScroll: true });
});
saveButton.addEventListener("click", save);
addEventListener("storage", show);
addEventListener("hashchange", () => document.querySelector(":target .play")?.focus());
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const verdict = { r: "right", w: "wrong", n: "nocall", delete: "", backspace: "" }[key];
  const step = { j: 1, arrowright: 1, k: -1, arrowleft: -1 }[key];
  const hasFocus = current.contains(document.activeElement);
  const pressesUnseen = [" ", "enter"].includes(key) && hasFocus && !isInView(current);
  if (key === "s") {
    if (!saveButton.disabled) save();
  } else if (key === "u") {
    if (!event.repeat) undo();
  } else if (verdict === undefined && !step && !pressesUnseen) {
    return;
  } else if (!hasFocus || !isInView(current)) {
    // Nothing is marked unseen: this key only goes to a card.
    visit([current, ...cards].find(isInView) ?? current);
  } else if (step) {
    visit(cards[cards.indexOf(current) + step]);
  } else if (!event.repeat) {
    mark(current, verdict);
    if (verdict) visit(cards[cards.indexOf(current) + 1]);
  }
  event.preventDefault();
});
show();
