"""A Kaggle test set's rows, against its answers."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdnd.errors import InputError, some_of
from birdnd.evaluation.comparison import Comparison, align
from birdnd.formats.kaggle import Answers, Row
from birdnd.inference.rows import AnsweredRows
from birdnd.terminal import warn


def against_answers(
    answered: AnsweredRows, answers: Answers, trained_on: Collection[Path] = ()
) -> Comparison:
    rows = answered.rows
    truth = dict(zip(*answers.of(rows, answered.species), strict=True))
    if len(truth) < len(rows):
        warn(f"{len(rows) - len(truth)} rows have no answer in {answers.path}.")
    fresh = [each for each in truth if rows[each].path not in trained_on]
    judged = [each for each in fresh if rows[each] not in answered.unread]
    if not judged:
        raise InputError(f"No row of {answers.path} has readable audio. Replace the recordings.")
    if len(judged) < len(fresh):
        warn(f"{len(fresh) - len(judged)} rows have no audio, and are left out of the metrics.")
    comparison = align(
        answered.predicted.of_rows(np.array(judged)),
        answered.species,
        [truth[each] for each in judged],
        left_out=len(rows) - len(judged),
        trained_on=len(truth) - len(fresh),
    )
    if unknown := comparison.species[len(answered.species) :]:
        warn(
            f"{answers.path} has species that the model lacks, which count as missed: "
            f"{some_of(unknown)}."
        )
    if answers.is_pairs and rows[judged[0]].species:
        return _by_window(comparison, [rows[each] for each in judged])
    return comparison


def _by_window(comparison: Comparison, rows: Sequence[Row]) -> Comparison:
    """2022 has a row per window and species, and the metrics want one per window."""
    _, first, window = np.unique(
        [f"{row.path}:{row.end_s}" for row in rows], return_index=True, return_inverse=True
    )
    merged = np.zeros((len(first), len(comparison.species)), bool)
    np.logical_or.at(merged, window, comparison.truth)
    asked = np.isin(comparison.species, [row.species for row in rows])
    return replace(comparison.of_rows(first), truth=merged).of_species(asked)
