const COLUMNS = "file,start_s,end_s,species,score,verdict,input,threshold,channel,sound,model,model_file,gate".split(",");
const review = document.getElementById("review");
const cards = [...review.querySelectorAll(".card")];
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
let unsaved = false;

function show() {
  const all = marked();
  for (const card of cards) showVerdict(card, all.get(idOf(card))?.verdict);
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

saveButton.addEventListener("click", save);
addEventListener("storage", show);
addEventListener("hashchange", () => document.querySelector(":target .play")?.focus());
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
markByKeys({
  review,
  verdictOn,
  record,
  verdicts: { r: "right", w: "wrong", n: "nocall" },
  onPage: { s: () => saveButton.disabled || save() },
});
show();
