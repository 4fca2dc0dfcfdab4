"""The user's species list and thresholds, applied to a model's decision rule."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from birdnd.decision.rule import OPEN, Decision
from birdnd.errors import InputError, some_of, suggestion
from birdnd.formats.species_lists import SPECIES_COLUMNS, listed_species
from birdnd.formats.text import normal_text, unescape_formula
from birdnd.hints import command, key
from birdnd.inference.ranges import require_range_model
from birdnd.models.model_file import ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.pretrained.known_species import SpeciesMatcher
from birdnd.settings import PredictSettings
from birdnd.terminal import warn
from birdnd.values import SpeciesName

if TYPE_CHECKING:
    from birdnd.formats.tables import Table

THRESHOLDS_NAME = "thresholds.csv"


class SpeciesFinder:
    """Finds a model's species by label, common name, scientific name, or BirdNET's pair of them.

    A published model's names are not the user's, so its species are also found as a corpus's are:
    by another spelling or genus, and by the `names` that a table gives to the user's codes.
    """

    def __init__(self, info: ModelInfo, names: Mapping[str, SpeciesName] | None = None) -> None:
        self.info, self._names = info, names or {}
        self._exact = {label: index for index, label in enumerate(info.species)}

    @cached_property
    def _loose(self) -> dict[str, set[int]]:
        loose: dict[str, set[int]] = defaultdict(set)
        for label, index in self._exact.items():
            for name in filter(None, (label, *self.info.names.get(label, ()))):
                loose[name.casefold()].add(index)
        return loose

    @cached_property
    def _matcher(self) -> SpeciesMatcher:
        return SpeciesMatcher(list(self.info.names.values()))

    def find(self, typed: str) -> set[int]:
        """Several if a name is shared, as by a species' song and its call."""
        name = normal_text(typed)
        if name in self._exact:
            return {self._exact[name]}
        scientific = name.partition("_")[0] if " " in name.partition("_")[0] else name
        found = self._loose.get(name.casefold()) or self._loose.get(scientific.casefold(), set())
        if found or not isinstance(self.info, PublishedInfo):
            return found
        match = self._matcher.find(name, self._names)
        return set() if match is None else {match}

    def require(self, names: Sequence[str], source: object) -> list[set[int]]:
        found = [self.find(name) for name in names]
        if unknown := [name for name, indices in zip(names, found, strict=True) if not indices]:
            raise InputError(
                f"{source} names species that the model does not know: {some_of(unknown)}."
                f"{self._suggestion(unknown[0])} Correct or remove them."
            )
        return found

    def _suggestion(self, name: str) -> str:
        if isinstance(self.info, PublishedInfo) and (alike := self._matcher.namesakes(name)):
            return f" Did you mean {' or '.join(self.info.species[each] for each in alike)}?"
        return suggestion(name.casefold(), self._loose)


def wanted_species(
    finder: SpeciesFinder,
    info: ModelInfo,
    listed: Sequence[str] | None,
    source: object,
    non_birds: bool,
) -> set[int] | None:
    """None for all of them."""
    if listed is not None:
        return set().union(*finder.require(listed, source))
    return set(info.reported(non_birds)) if isinstance(info, PublishedInfo) else None


def chosen_decision(
    decision: Decision, scores: Mapping[int, float], wanted: Collection[int] | None
) -> Decision:
    """With these thresholds in place of the tuned ones, and only the wanted species."""
    thresholds = [
        _logit(scores[each]) if each in scores else own
        for each, own in enumerate(decision.thresholds)
    ]
    if wanted is not None:
        thresholds = [own if each in wanted else OPEN for each, own in enumerate(thresholds)]
    whole = None if scores else decision.whole_threshold
    return decision.model_copy(update={"thresholds": tuple(thresholds), "whole_threshold": whole})


def apply_choices(
    info: ModelInfo, decision: Decision, choices: PredictSettings, keys: Sequence[str] = ()
) -> Decision:
    """`keys` are the `model_keys` of the command, for a remedy to repeat."""
    require_range_model(info, choices)
    finder = SpeciesFinder(info)
    decision = decision.model_copy(update={"smoothing": choices.smooth})
    scores = (
        {}
        if choices.threshold is None
        else dict.fromkeys(range(len(info.species)), choices.threshold)
    )
    if choices.thresholds:
        table = _read_table(choices.thresholds)
        _require_same_model(table, info, decision, keys)
        names, column = table.column(*SPECIES_COLUMNS), table.column("threshold")
        values = table.numbers("threshold")
        table.refuse(values > 1, str(column.name), "is not a score from 0 to 1")
        found = finder.require([unescape_formula(name) for name in names], table.path)
        repeated = names.map(lambda name: min(finder.find(unescape_formula(name)))).duplicated()
        table.refuse(repeated, str(names.name), "stands twice. Remove one")
        scores |= {each: value for own, value in zip(found, values, strict=True) for each in own}
    listed = listed_species(choices.species) if choices.species else None
    source = f"predict.species={choices.species}"
    wanted = wanted_species(finder, info, listed, source, choices.non_birds)
    return chosen_decision(decision, scores, wanted)


def _require_same_model(
    table: Table, info: ModelInfo, decision: Decision, keys: Sequence[str]
) -> None:
    """Each training spreads its scores differently. A person's own rows name no model."""
    models = table.optional("model")
    models = models.where(models.str.fullmatch(r"m[0-9a-f]{12}"), "")
    is_unnamed = (
        (models == "") & (table.optional("precision_at_least") + table.optional("above") != "")
    ).any()
    # A review of format 1 names no model, and cannot be for one that was trained since.
    is_foreign = not set(models) <= {"", info.scorer(decision)} or (
        is_unnamed and info.learned_from_digest
    )
    if not is_foreign and not is_unnamed:
        return
    wanted = table.numbers("wanted", blanks=True).tolist() if table.find("wanted") else []
    precision = [f"review.precision={each}" for each in wanted if each > 0][:1]
    if table.path.name == THRESHOLDS_NAME and table.path.with_name("windows.csv").is_file():
        renew = command("review", key("review.folder", table.path.parent), *precision, *keys)
        remedy = f"Make them anew from the stored windows:\n  {renew}"
    else:
        remedy = (
            f"Use the {THRESHOLDS_NAME} that this makes from the stored windows, adding "
            f"review.folder= if they are elsewhere:\n  {command('review', *precision, *keys)}"
        )
    if is_foreign and decision.smoothing:
        raise InputError(
            f"The thresholds in {table.path} are for scores that are not smoothed. "
            "Drop predict.smooth=."
        )
    if is_foreign:
        raise InputError(f"The thresholds in {table.path} are for another model. {remedy}")
    warn(f"The thresholds in {table.path} do not say which model they are for. {remedy}")


def _read_table(path: Path) -> Table:
    # Imported late, so that a plain prediction does not wait for pandas.
    from birdnd.formats.tables import read_table

    return read_table(path)


def _logit(score: float) -> float:
    return math.log(score / (1 - score)) if 0 < score < 1 else math.copysign(OPEN, score - 0.5)
