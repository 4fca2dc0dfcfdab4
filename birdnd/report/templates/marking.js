const review = document.getElementById("review");
const cards = [...review.querySelectorAll(".card")];
const windows = new Map(cards.map((card) => [card, JSON.parse(card.querySelector(".others").dataset.window)]));
const fault = document.getElementById("fault");
// Verdicts go one at a time, so that they are stored in the order in which they were made.
window.storing = Promise.resolve();
let waiting = 0;

const verdictOn = (card) => windows.get(card).verdicts[windows.get(card).species] ?? "";

function show() {
  for (const card of cards) {
    const { species, verdicts, names } = windows.get(card);
    showVerdict(card, verdictOn(card));
    const others = Object.keys(verdicts).filter((each) => each !== species && verdicts[each] === "right");
    const buttons = others.map((each) => {
      const button = document.createElement("button");
      Object.assign(button, { textContent: `${names[each]} ×`, title: "Take this back" });
      button.addEventListener("click", () => send(card, { [each]: "" }));
      return button;
    });
    card.querySelector(".others").replaceChildren(...buttons);
  }
  const marked = `${cards.filter(verdictOn).length} of ${cards.length} marked`;
  document.getElementById("progress").textContent = waiting ? "Storing…" : marked;
}

function send(card, verdicts) {
  const own = windows.get(card);
  own.stored ??= own.verdicts;
  if (Object.hasOwn(verdicts, own.species)) own.verdicts = { ...own.verdicts, [own.species]: verdicts[own.species] };
  waiting += 1;
  show();
  window.storing = window.storing.then(async () => {
    try {
      const body = JSON.stringify({ ...own.place, verdicts, species: own.species, picked: review.dataset.picked });
      const answer = await fetch("verdicts", { method: "POST", headers: { "Content-Type": "application/json" }, body });
      if (!answer.ok) throw new Error(await answer.text());
      Object.assign(own, await answer.json());
      own.stored = own.verdicts;
    } catch (error) {
      own.verdicts = own.stored;
      const reason = error instanceof TypeError ? "The server has stopped. Start it again." : error.message;
      Object.assign(fault, { hidden: false, textContent: `A verdict was not stored. ${reason}` });
    }
    waiting -= 1;
    show();
  });
}

function askForSpecies(card) {
  card.querySelector(".naming").hidden = false;
  card.querySelector(".naming input").focus();
}

for (const card of cards) {
  const form = card.querySelector(".naming");
  card.querySelector(".another").addEventListener("click", () => askForSpecies(card));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    // A window may hold two birds, so a verdict that was already made stays.
    const own = verdictOn(card) ? {} : { [windows.get(card).species]: "wrong" };
    const verdicts = { ...own, [form.querySelector("input").value]: "right" };
    send(card, verdicts);
    undoable.push({ card, revert: () => send(card, Object.fromEntries(Object.keys(verdicts).map((each) => [each, ""]))) });
    form.reset();
    form.hidden = true;
    card.querySelector(".play").focus();
  });
}
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[href]");
  if (!link || !waiting) return;
  event.preventDefault();
  await window.storing;
  location.href = link.href;
});
addEventListener("beforeunload", (event) => waiting && event.preventDefault());
const undoable = markByKeys({
  review,
  verdictOn,
  record: (card, verdict) => send(card, { [windows.get(card).species]: verdict }),
  verdicts: { r: "right", w: "wrong", "?": "unsure" },
  onCard: { o: askForSpecies },
});
show();
