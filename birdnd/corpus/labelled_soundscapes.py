"""The labelled soundscapes beside a Kaggle corpus, as clips to train and validate on."""

from collections.abc import Collection

from birdnd.audio.files import find_files
from birdnd.corpus.annotated import read_annotations
from birdnd.corpus.clips import Clip, Listing
from birdnd.corpus.label_files import annotation_files
from birdnd.errors import counted, some_of
from birdnd.formats.annotations import is_species
from birdnd.formats.kaggle import ANSWER_COLUMNS, SAMPLE_NAME
from birdnd.formats.soundscapes import SOUNDSCAPE_LABELS
from birdnd.formats.tables import read_table
from birdnd.formats.text import normal_text
from birdnd.settings import DataSettings
from birdnd.terminal import say
from birdnd.values import NOCALL


def read_soundscapes(data: DataSettings, species: Collection[str]) -> Listing:
    """A label is learned if the corpus or the sample submission has that species."""
    listing, sample = Listing(), data.root / SAMPLE_NAME
    for table, folder in SOUNDSCAPE_LABELS.items():
        table_path, audio = data.root / table, data.root / folder
        if not (table_path.is_file() and audio.is_dir() and (recordings := find_files(audio))):
            continue
        asked = read_table(sample, *ANSWER_COLUMNS).cells.columns if sample.is_file() else ()
        wanted = {*species, *asked}
        found = read_annotations(annotation_files(table_path, True), recordings, data.channel)
        found.separate_labels(is_one_name=wanted.__contains__)
        labels = {each.label for own in found.selections.values() for each in own}
        others = set(filter(is_species, labels - wanted))
        for path, own in found.selections.items():
            name = normal_text(path.relative_to(data.root).as_posix())
            own = [each._replace(label=NOCALL) if each.label in others else each for each in own]
            listing.clips.append(Clip(path, name, selections=tuple(own), is_soundscape=True))
        say(f"Also learning from {counted(len(found.selections), 'soundscape')} in {table_path}")
        listing.missing += found.missing
        listing.notes += found.notes
        if others:
            listing.notes.append(
                f"Labels in {table_path} that are no species of the corpus count as nocall: "
                f"{some_of(sorted(others))}."
            )
    return listing
