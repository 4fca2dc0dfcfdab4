const review = document.getElementById("review");
const cards = [...review.querySelectorAll(".card")];
const saveButton = document.getElementById("save");
// Verdicts outlive the page, so a later report of the same input shows those of its cards.
const storageKey = `birdnd verdicts ${review.dataset.input}`;
const idOf = ({ dataset }) => JSON.stringify([dataset.file, dataset.start, dataset.end, dataset.species, dataset.score]);
let verdicts = {};
let current = cards[0];
let unsaved = false;
try {
  verdicts = JSON.parse(localStorage.getItem(storageKey)) ?? {};
} catch {
  // Without storage, they last until the page is closed.
}

function show() {
  for (const card of cards) {
    for (const button of card.querySelectorAll(".verdicts button")) {
      button.setAttribute("aria-pressed", button.value === verdicts[idOf(card)]);
    }
  }
  const marked = cards.filter((card) => verdicts[idOf(card)]).length;
  document.getElementById("progress").textContent = `${marked} of ${cards.length} marked`;
  saveButton.disabled = !marked;
}

function mark(card, verdict) {
  verdicts[idOf(card)] = verdict;
  unsaved = true;
  try {
    localStorage.setItem(storageKey, JSON.stringify(verdicts));
  } catch {
    // As above.
  }
  show();
}

function move(step) {
  const next = cards[cards.indexOf(current) + step];
  if (!next) return;
  next.querySelector(".play").focus();
  next.scrollIntoView({ block: "nearest" });
  play(next.querySelector(".play"));
}

function save() {
  // A leading apostrophe keeps a spreadsheet from running text as a formula.
  const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const { input, channel } = review.dataset;
  const rows = cards
    .filter((card) => verdicts[idOf(card)])
    .map((card) => [...JSON.parse(idOf(card)), verdicts[idOf(card)], input, card.dataset.threshold, channel, card.dataset.stamp]);
  const header = "file,start_s,end_s,species,score,verdict,input,threshold,channel,sound";
  const table = [header, ...rows.map((row) => row.map(cell).join(",")), ""].join("\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([table], { type: "text/csv" }));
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
  mark(card, target.ariaPressed === "true" ? undefined : target.value);
  // So that Space plays, and does not press this button again.
  card.querySelector(".play").focus({ preventScroll: true });
});
saveButton.addEventListener("click", save);
addEventListener("hashchange", () => document.querySelector(":target .play")?.focus());
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const verdict = { r: "right", w: "wrong", n: "nocall" }[key];
  const step = { j: 1, arrowright: 1, k: -1, arrowleft: -1 }[key];
  if (key === "s") {
    if (!saveButton.disabled) save();
  } else if (!verdict && !step && key !== "u") {
    return;
  } else if (!current.contains(document.activeElement)) {
    // Nothing is marked unseen: the first key only goes to the card.
    move(0);
  } else if (step) {
    move(step);
  } else if (!event.repeat) {
    mark(current, verdict);
    if (verdict) move(1);
  }
  event.preventDefault();
});
show();
