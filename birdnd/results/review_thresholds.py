"""The thresholds that `review` writes and shows, with what the verdicts support."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from birdnd.decision.precision import LEAST_ABOVE, Cut
from birdnd.errors import some_of
from birdnd.formats.tables import read_table, write_table
from birdnd.formats.text import unescape_formula
from birdnd.results.review_scores import sample_of
from birdnd.terminal import say, show_table, warn

COLUMNS = ["species", "threshold", "reviewed", "above", "right", "precision_at_least"]
COLUMNS += ["wanted", "more_needed", "model"]


class Finding(NamedTuple):
    """A species that has not `moved` is counted at the model's own threshold, if that is known."""

    species: str
    reviewed: int
    cut: Cut
    moved: bool

    @property
    def counts(self) -> tuple[int, int, int, float]:
        # Rounded down, so that 0.8996 does not pass for 0.9.
        bound = math.floor(1000 * self.cut.lower_bound) / 1000
        return self.reviewed, self.cut.above, self.cut.right, bound

    def falls_short(self, wanted: float) -> bool:
        return self.cut.above >= LEAST_ABOVE and not self.cut.reaches(wanted)


def findings_of(verdicts: pd.DataFrame, tuned: Mapping[str, float], wanted: float) -> list[Finding]:
    findings = []
    for species, own in verdicts.groupby("species"):
        threshold = tuned.get(str(species))
        sample = sample_of(own, threshold)
        in_force = min(own.threshold[own.chose].dropna(), default=None)
        cut = sample.best_cut(wanted, threshold, in_force)
        findings.append(
            Finding(str(species), len(own), cut or sample.cut(threshold or 0), bool(cut))
        )
    return findings


def write_thresholds(
    path: Path, former: Path, findings: Sequence[Finding], wanted: float, scorer: str
) -> None:
    """Of the `former` table, rows that a person wrote stay unless the verdicts replace them."""
    rows = [
        (
            each.species,
            each.cut.threshold,
            *each.counts,
            wanted,
            each.cut.more_needed(wanted),
            scorer,
        )
        for each in findings
    ]
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    if former.exists():
        earlier = read_table(former)
        species = earlier.column("species").map(unescape_formula)
        kept = (earlier.optional("reviewed") == "") & ~species.isin(table.species)
        table = pd.concat([table, earlier.cells.assign(species=species)[kept]])
    write_table(path, table, ["species"], float_format="%s")


def show_findings(findings: Sequence[Finding], wanted: float) -> None:
    aim = f"{100 * wanted:g}% precision"
    rows = [
        (
            each.species,
            # In full, since a rounded threshold would let other calls pass.
            str(each.cut.threshold) if each.moved else "unchanged",
            *each.counts,
            _standing(each, wanted),
        )
        for each in findings
    ]
    header = [name.replace("_", " ") for name in COLUMNS[:6]]
    show_table("Thresholds", [*header, "the precision wanted"], rows)
    if short := [each.species for each in findings if each.falls_short(wanted)]:
        warn(
            f"No threshold reaches {aim} for {some_of(short)}. "
            "Train again with the reviewed windows, and check these species' detections by ear."
        )
    if any(not each.cut.shows(wanted) and not each.falls_short(wanted) for each in findings):
        say("To review more, predict with report.clips=50 and mark all the clips of those species.")


def _standing(finding: Finding, wanted: float) -> str:
    if finding.cut.shows(wanted):
        return f"{100 * wanted:g}% shown"
    if finding.falls_short(wanted):
        return "not reached"
    more = finding.cut.more_needed(wanted)
    return f"not shown yet: review at least {more} more" if more else "no review can show it"
