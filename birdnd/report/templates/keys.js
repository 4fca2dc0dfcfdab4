function showVerdict(card, verdict) {
  for (const button of card.querySelectorAll(".verdicts button")) {
    button.setAttribute("aria-pressed", button.value === verdict);
  }
}

// Marking the cards in `review` by mouse and keyboard. `verdicts`, `onCard` and `onPage` say what
// each key does. Returns the list of what can be undone.
function markByKeys({ review, verdictOn, record, verdicts, onCard = {}, onPage = {} }) {
  const cards = [...review.querySelectorAll(".card")];
  const toolbar = review.querySelector(".toolbar");
  const undoable = [];
  let current = cards[0];

  function mark(card, verdict) {
    const before = verdictOn(card);
    // Another tab may have marked it since.
    undoable.push({ card, revert: () => verdictOn(card) === verdict && record(card, before) });
    record(card, verdict);
  }

  function undo() {
    const { card, revert } = undoable.pop() ?? {};
    if (!card) return;
    visit(card);
    revert();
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
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    const key = event.key.toLowerCase();
    const verdict = { ...verdicts, delete: "", backspace: "" }[key];
    const step = { j: 1, arrowright: 1, k: -1, arrowleft: -1 }[key];
    const hasFocus = current.contains(document.activeElement);
    const pressesUnseen = [" ", "enter"].includes(key) && hasFocus && !isInView(current);
    if (onPage[key]) {
      onPage[key]();
    } else if (key === "u") {
      if (!event.repeat) undo();
    } else if (verdict === undefined && !step && !onCard[key] && !pressesUnseen) {
      return;
    } else if (!hasFocus || !isInView(current)) {
      // Nothing is marked unseen: this key only goes to a card.
      visit([current, ...cards].find(isInView) ?? current);
    } else if (step) {
      visit(cards[cards.indexOf(current) + step]);
    } else if (onCard[key]) {
      onCard[key](current);
    } else if (!event.repeat) {
      mark(current, verdict);
      if (verdict) visit(cards[cards.indexOf(current) + 1]);
    }
    event.preventDefault();
  });
  return undoable;
}
