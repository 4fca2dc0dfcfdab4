"""The picture of `compare`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from birdnd.storage import replacing

VALIDATION_COLOUR, TEST_COLOUR = "#1f6f8b", "#c8553d"
INCHES_PER_ROW = 0.26
# More would not be legible, nor fit in an image.
MOST_ROWS = 200


def plot_comparison(path: Path, labels: Sequence[str], table: pd.DataFrame) -> None:
    """A line for each row of the table: its row F1, its cmAP, and what its gate changes."""
    table, labels = table[:MOST_ROWS], labels[:MOST_ROWS]
    gated = table.change.notna().any()
    panels = {"row_f1": "Row F1", "cmap": "cmAP"}
    if gated:
        panels["change"] = "Row F1 against no gate, 95% interval"
    width = 3.4 * len(panels) + 0.075 * max(map(len, labels))
    figure = Figure((width, 1.3 + INCHES_PER_ROW * len(table)), layout="constrained")
    lines = np.arange(len(table))
    for axes, (column, title) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        if column == "change":
            axes.axvline(0, color="0.5", linewidth=0.8)
            axes.hlines(lines, table.change_low, table.change_high, VALIDATION_COLOUR)
        axes.plot(table[column], lines, "o", color=VALIDATION_COLOUR, label="validation")
        if f"test_{column}" in table:
            axes.plot(
                table[f"test_{column}"],
                lines,
                "x",
                color=TEST_COLOUR,
                label="test, for reporting only",
            )
        axes.set_title(title, fontsize=10)
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    first = figure.axes[0]
    first.set_yticks(lines, labels, fontsize=9, parse_math=False)
    first.set_ylim(len(table) - 0.4, -0.6)
    figure.legend(
        *first.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=110)
