import numpy as np
import pytest
import torch

from birdnd.corpus.dataset import ClipKind
from birdnd.corpus.synthetic import TARGETS
from birdnd.decision.validation import Kind
from birdnd.encoders.mel import acoustics
from birdnd.encoders.mel.cnn import level
from birdnd.training.batches import classifier_batches, detector_batches
from birdnd.training.frames import FrameStore, resident_frames
from birdnd.training.mixer import Mixer
from birdnd.training.sampling import ClipSampler, StartSampler
from birdnd.training.validation_rows import plan_rows, score_rows
from tests.support import TINY, altered, dataset_of, recipe_of, songs, write_audio

CPU = torch.device("cpu")


@pytest.fixture
def dataset(corpus):
    return dataset_of(corpus, f"data.noise={corpus / 'noise'}")


@pytest.fixture
def marked(dataset):
    """Each clip sounds only in the bands of its own species, so a window shows what is in it."""
    frames = np.full_like(dataset.audio.frames, -20)
    for clip, first in enumerate(dataset.audio.first_frame):
        for species in dataset.labels[clip][dataset.labels[clip] >= 0]:
            frames[first : first + dataset.audio.frame_count[clip], 8 + 4 * species] = 0
    return altered(dataset, "audio", frames=frames)


def heard_in(power):
    bands = power.mean(dim=1)
    return (bands[:, 8:32:4] > 100 * bands[:, 9:32:4]).numpy()


def mixer_of(dataset, *overrides):
    return Mixer(FrameStore(dataset, CPU), recipe_of(*TINY, "train.batch_size=64", *overrides))


def test_a_mixed_window_is_labelled_with_all_that_is_in_it(marked):
    mixer = mixer_of(marked, "augment=none", "augment.mix=1")
    power, targets, *_ = classifier_batches(mixer)(np.random.default_rng(0))
    assert (heard_in(power) == targets.numpy()).all()
    assert {0, 2} <= set(targets.sum(dim=1).tolist())


@pytest.mark.parametrize("group", range(3))
def test_a_detector_batch_is_half_normal_and_outliers_hold_none_of_its_species(marked, group):
    mixer = mixer_of(marked, "augment=none", "augment.mix=0.8")
    power, targets, *_ = detector_batches(mixer, tuple(np.flatnonzero(marked.group_of == group)))(
        np.random.default_rng(0)
    )
    is_normal = heard_in(power)[:, marked.group_of == group].any(axis=1)
    assert (is_normal == (targets[:, 0] == 1).numpy()).all() and is_normal.mean() == 0.5


def test_training_never_touches_held_out_birds_or_noise(dataset):
    frames = dataset.audio.frames.copy()
    for clip in np.flatnonzero(dataset.held_out):
        frames[dataset.audio.first_frame[clip] :][: dataset.audio.frame_count[clip]] = np.nan
    assert (dataset.kind[dataset.held_out] == ClipKind.NOISE).any()
    mixer = mixer_of(altered(dataset, "audio", frames=frames))
    for seed in range(5):
        for batches in (classifier_batches(mixer), detector_batches(mixer, (0, 1))):
            assert batches(np.random.default_rng(seed))[0].isfinite().all()
    clips = plan_rows(dataset)["clip"]
    assert dataset.held_out[clips[clips >= 0]].all()


def test_noise_is_added_at_the_asked_ratio(marked):
    noisy = ("augment.coloured_noise=1", "augment.snr_db=[10,10]", "train.nocall_share=0")
    power, *_ = classifier_batches(mixer_of(marked, "augment=none", *noisy))(
        np.random.default_rng(0)
    )
    torch.testing.assert_close(level(power), torch.full((64, 1, 1), 1.1))


@pytest.mark.parametrize(("balance", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_rare_species_are_sampled_up(dataset, balance, share):
    clips = np.r_[
        np.flatnonzero(dataset.labels[:, 0] == 0)[:1], np.flatnonzero(dataset.labels[:, 0] == 1)[:9]
    ]
    drawn = ClipSampler(dataset, clips, balance).draw(5000, np.random.default_rng(0))
    assert (dataset.labels[drawn, 0] == 0).mean() == pytest.approx(share, abs=0.02)


def test_windows_of_a_long_recording_favour_the_song(data):
    sound = np.random.default_rng(0).normal(0, 0.01, 32_000 * 60)
    song = TARGETS["riser"].sing(np.random.default_rng(0))
    sound[32_000 * 40 :][: len(song)] += 0.1 * song
    write_audio(data / "train_audio" / "faller" / "faller000.wav", sound)
    dataset = dataset_of(data)
    starts = StartSampler(dataset, 64).draw(np.zeros(500, int), np.random.default_rng(0))
    starts_s = starts * dataset.grid.frame_s
    assert ((starts_s > 35) & (starts_s < 41.3)).mean() > 0.8 and np.ptp(starts_s) > 3


def test_resident_frames_equal_the_cache(corpus, data):
    dataset_of(corpus)
    write_audio(data / "train_audio" / "riser" / "riser000.wav", songs("riser"))
    dataset = dataset_of(data)
    mapped, resident = FrameStore(dataset, CPU), FrameStore(dataset, CPU)
    resident._resident = resident_frames(resident.dataset.audio, resident.device)
    clips = np.arange(len(dataset.clips))
    assert torch.equal(resident.signal(clips, clips), mapped.signal(clips, clips))


def test_a_low_sample_rate_is_imitated_only_where_the_bird_survives_it():
    torch.manual_seed(0)
    power = torch.ones(40, 64, 32)
    power[:20, 5, 10] = power[20:, 5, 31] = 100
    cut = acoustics.low_pass(power)
    assert (cut[:20, :, 31] < 1e-9).all() and torch.equal(cut[:, :, :17], power[:, :, :17])
    assert torch.equal(cut[20:], power[20:])


def test_shifts_masks_and_distance():
    torch.manual_seed(0)
    power = torch.rand(50, 64, 32) + 1
    assert torch.equal(acoustics.shift_bands(power, torch.full((50,), 2))[..., 2:], power[..., :-2])
    masked = (acoustics.mask(power, 0, 0.25) != power).any(dim=1).sum(dim=1)
    assert 4 < masked.max() <= 8
    gain = acoustics.tilt(power, -10, -10) / power
    assert gain[0, 0, [0, -1]].tolist() == pytest.approx([1, 0.1])


def test_a_cache_far_larger_than_memory_trains(dataset):
    # A sparse file of 256 GB, with the clips spread all through it.
    frames = np.memmap("frames", np.float16, "w+", shape=(4 * 10**9, dataset.audio.encoder.bands))
    firsts = np.linspace(0, len(frames) - 1000, len(dataset.clips)).astype(np.intp)
    for old, new, count in zip(
        dataset.audio.first_frame, firsts, dataset.audio.frame_count, strict=True
    ):
        frames[new : new + count] = dataset.audio.frames[old : old + count]
    small, large = (
        classifier_batches(mixer_of(each, "augment=none", "train.nocall_share=0"))(
            np.random.default_rng(0)
        )
        for each in (dataset, altered(dataset, "audio", frames=frames, first_frame=firsts))
    )
    assert torch.equal(small.inputs, large.inputs)


def test_only_birds_that_stand_far_out_are_made_fainter(dataset):
    """By what they exceed 15 dB, up to augment.faint_db. The last clip is noise."""
    clips = np.array([0, 1, 2, len(dataset.clips) - 1])
    activity = list(dataset.audio.activity)
    for clip, decibels in zip(clips, (10, 18, 40, 40), strict=True):
        activity[clip] = np.full_like(activity[clip], decibels * np.log(10) / 10)
    mixer = mixer_of(
        altered(dataset, "audio", activity=activity), "augment=none", "augment.faint_db=6"
    )
    power = mixer.compose(clips, None, np.random.default_rng(0)).signal
    np.testing.assert_allclose(10 * level(power).log10().ravel(), [0, -3, -6, 0], atol=0.05)


@pytest.mark.parametrize(("prominence_db", "faint_db"), [(40, 20), (18, 20), (40, 0)])
def test_validation_hears_a_close_bird_only_faint_and_echoing(corpus, prominence_db, faint_db):
    """Each clip is one click, in the first frame of every window."""
    dataset = dataset_of(corpus, f"split.faint_db={faint_db}")
    activity = [np.full_like(each, prominence_db / 4.343) for each in dataset.audio.activity]
    store = FrameStore(altered(dataset, "audio", activity=activity), CPU)
    click = torch.full(store.signal(*np.zeros((2, 1), int)).shape, 1e-9)
    click[:, 0] = 1
    store.signal = lambda clips, *_: click.repeat(len(clips), 1, 1)
    rows = plan_rows(store.dataset, alone=False)
    rows = rows[(rows.kind != Kind.NOISE) & (rows.version == 0) & (rows.backwards == 0)]
    assert set(rows.kind) == {Kind.BIRD, Kind.SYNTHETIC}

    power = score_rows(lambda signal: signal, store, rows)
    if prominence_db < 20 or not faint_db:
        assert (power == click).all()
        return
    assert ((10 * level(power).log10() > 5) & (10 * level(power).log10() < 20.5)).all()
    by_time = (power / level(power)).mean(dim=(0, 2))
    assert by_time[0] > by_time[1:4].mean() > 1.1 * by_time[-10:].mean()
