"""A published model as a competition asks for it: with that corpus's species, by its labels."""

from pathlib import Path

from birdnd.corpus.names import CODE_COLUMNS, NAME_TABLES, find_names, names_in_table
from birdnd.corpus.training_table import training_table
from birdnd.errors import InputError, some_of
from birdnd.formats.kaggle import TestSet, species_columns
from birdnd.formats.tables import read_table
from birdnd.models.model_file import Model
from birdnd.models.published import PublishedInfo, cut_down
from birdnd.pretrained.known_species import match_species
from birdnd.terminal import say, warn
from birdnd.values import NOCALL, SpeciesName


def for_corpus(model: Model, root: Path, test: TestSet | None = None) -> Model:
    info = model.info
    assert isinstance(info, PublishedInfo)
    labels, names = _listed(root)
    if test and test.sample and test.default_format() == "scores":
        labels = species_columns(test.sample)
    known = list(info.names.values())
    found, title = match_species(labels, names, known), info.published.title
    if not found:
        problem = (
            f"{title} knows none of the species of {root.absolute()} ({some_of(labels, 3)})"
            if labels
            else f"{root.absolute()} does not say which of {title}'s species to answer for"
        )
        raise InputError(
            f"{problem}. List them there in {NAME_TABLES[0]}, with the columns primary_label, "
            "scientific_name and common_name."
        )
    say(f"{title} knows {len(found):,} of the {len(labels):,} species of {root}.")
    renamed = [
        f"{names[label].scientific} as {known[each].scientific}"
        for label, each in found.items()
        if label in names and names[label].scientific not in ("", known[each].scientific)
    ]
    if renamed:
        say(f"It knows {some_of(renamed)}.")
    if unknown := [label for label in labels if label not in found]:
        warn(
            f"{title} never calls {some_of(unknown)}. If it has them under other names, "
            f"put those in {root / NAME_TABLES[0]}."
        )
    return cut_down(model, found)


def _listed(root: Path) -> tuple[list[str], dict[str, SpeciesName]]:
    """The labels of the species table, or else of the training table, and all names of them."""
    paths = [*(root / name for name in NAME_TABLES), training_table(root)]
    tables = [read_table(path, *CODE_COLUMNS) for path in paths if path and path.is_file()]
    labels = set(tables[0].optional(*CODE_COLUMNS)) - {"", NOCALL} if tables else set()
    names = names_in_table(tables[-1]) if tables else {}
    return sorted(labels), names | find_names(root, labels)
