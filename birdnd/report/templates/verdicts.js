// The verdicts on one input, shared by all its reports and tabs. Each has an entry of its own in
// the browser's storage, so that no tab writes over what another has marked.
class Verdicts {
  // Where the browser stores nothing, these last until the page is closed.
  #unstored = new Map();

  constructor(input) {
    this.input = input;
    this.prefix = `birdnd verdict ${JSON.stringify(input)}`;
  }

  // The score is left out, since a verdict holds for any model.
  static id({ file, start_s, end_s, species, channel, sound }) {
    return JSON.stringify([file, start_s, end_s, species, channel, sound]);
  }

  set(row, verdict) {
    const [id, entry] = [Verdicts.id(row), { ...row, verdict, at: Date.now() }];
    try {
      localStorage.setItem(this.prefix + id, JSON.stringify(entry));
      this.#unstored.delete(id);
    } catch {
      this.#unstored.set(id, entry);
    }
  }

  // Rows by id, oldest first. `shown` are the rows of the page's own cards.
  all(shown) {
    const { entries, former } = this.#stored();
    const rows = [...entries, ...this.#unstored.values()].sort((a, b) => a.at - b.at);
    const placeOf = (row) => Verdicts.id({ ...row, channel: "", sound: "" });
    const [marked, cards] = [rows, shown].map((some) => new Map(some.map((row) => [placeOf(row), row])));
    // Format 1 kept no stamp of the recording, so only the score can tell that it is the same sound.
    const older = Object.entries(former).flatMap(([id, verdict]) => {
      const [file, start_s, end_s, species, score] = JSON.parse(id);
      const row = { file, start_s, end_s, species, score, input: this.input, channel: shown[0]?.channel, sound: "unknown" };
      const [again, card] = [marked, cards].map((some) => some.get(placeOf(row)));
      const isSame = (other) => Math.abs(other?.score - score) < 1e-3;
      return isSame(again) ? [] : [{ ...(isSame(card) ? card : row), verdict }];
    });
    const latest = new Map([...older, ...rows].map((row) => [Verdicts.id(row), row]));
    return new Map([...latest].filter(([, row]) => row.verdict));
  }

  #stored() {
    try {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.prefix));
      return {
        entries: keys.map((key) => JSON.parse(localStorage.getItem(key))),
        former: JSON.parse(localStorage.getItem(`birdnd verdicts ${this.input}`)) ?? {},
      };
    } catch {
      return { entries: [], former: {} };
    }
  }
}
