import shutil

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from birdnd.corpus.splits import ALWAYS_TRAIN, assign_folds, assign_groups, link_units
from tests.support import dataset_of

counts = st.lists(st.integers(1, 30), min_size=1, max_size=12)
seeds = st.integers(0, 1000)


@given(counts, seeds)
def test_folds_are_stratified_and_seeded(counts, seed):
    strata = np.repeat(np.arange(len(counts)), counts)
    units = np.arange(len(strata))
    folds = assign_folds(strata, units, 5, seed)
    assert (folds == assign_folds(strata, units, 5, seed)).all()
    for species, count in enumerate(counts):
        own = folds[strata == species]
        if count == 1:
            assert own == ALWAYS_TRAIN
        else:
            assert np.ptp(np.bincount(own, minlength=5)) <= 1


@given(counts, seeds)
def test_units_stay_whole_and_every_species_trains(counts, seed):
    strata = np.repeat(np.arange(len(counts)), counts)
    units = np.random.default_rng(seed).integers(8, size=len(strata))
    folds = assign_folds(strata, units, 5, seed)
    assert all(len(set(folds[units == unit])) == 1 for unit in units)
    assert all(set(strata[folds != fold]) == set(strata) for fold in range(5))


@given(counts, seeds)
def test_groups_are_balanced_by_recordings(counts, seed):
    loads = np.bincount(assign_groups(np.array(counts), 3, seed), counts, minlength=3)
    assert np.ptp(loads) <= max(counts)


def test_units_link_through_each_other_but_not_through_blanks():
    units = link_units(["a", "a", "b", "c", "d"], ["", "x", "x", "", ""])
    assert units[0] == units[1] == units[2] and len(set(units)) == 3


def test_only_the_split_seed_moves_the_split(corpus):
    plain = dataset_of(corpus).split.fold
    assert (dataset_of(corpus, "seed=5").split.fold == plain).all()
    noisy = dataset_of(
        corpus, f"data.noise={corpus / 'noise'}", f"data.nocall={corpus / 'test_audio'}"
    )
    assert (noisy.split.fold[noisy.is_bird] == plain).all()
    assert (dataset_of(corpus, "split.seed=5").split.fold != plain).any()


def test_a_recordist_stays_on_one_side(corpus):
    dataset = dataset_of(corpus, "split.by=recordist")
    sides = {
        (clip.unit, fold) for clip, fold in zip(dataset.clips, dataset.split.fold, strict=True)
    }
    assert len(sides) == 7 and dataset.held_out.any()


def test_copies_of_a_recording_stay_on_one_side(data):
    folder = data / "train_audio" / "riser"
    for number in range(1, 5):
        shutil.copy(folder / "riser000.wav", folder / f"riser00{number}.wav")
    dataset = dataset_of(data)
    first = [clip.name for clip in dataset.clips].index("riser/riser000.wav")
    assert len(set(dataset.split.fold[first : first + 5])) == 1
