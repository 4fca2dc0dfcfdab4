import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from birdnd import InputError, Model
from tests.support import songs, write_audio


@pytest.fixture(scope="module")
def loaded(model):
    return Model(model, device="cpu")


def test_detections_are_those_of_predict(loaded, predict):
    write_audio("cards/a/x.wav", songs("riser", None, "hooter"))
    write_audio("cards/b.flac", songs("piper"))
    expected, _ = predict("predict.overlap_s=2.5")
    found = loaded.detections("cards", overlap_s=2.5)
    assert len(found) and [*found.file, *found.species] == [*expected.file, *expected.species]
    numbers = ["start_s", "end_s", "score"]
    np.testing.assert_allclose(found[numbers], expected[numbers].astype(float), atol=1e-4)


def test_an_array_scores_like_its_file(loaded):
    sound = (32_000 * songs("riser", "hooter", None)).astype(np.int16)
    from_file = loaded.scores(write_audio("a.wav", sound))
    stereo = np.column_stack([0 * sound, sound])
    for scores in (loaded.scores(sound, 32_000), loaded.scores(stereo, 32_000, channel=2)):
        np.testing.assert_allclose(scores, from_file, atol=0.01)
    assert list(from_file.idxmax(axis=1)[:2]) == ["riser", "hooter"]
    assert list(from_file.index) == [("a.wav", 0, 5), ("a.wav", 5, 10), ("a.wav", 10, 15)]


def test_embeddings_are_nearer_within_a_species(loaded):
    found = loaded.embeddings(songs("riser", "riser", "hooter"), 32_000)
    likeness = np.corrcoef(found)
    assert len(found) == 3 and likeness[0, 1] > likeness[0, 2]


def test_thresholds_and_species_can_be_chosen(model):
    loaded, sound = Model(model, gate="none"), songs("riser", "piper")
    assert len(loaded.detections(sound, 32_000, threshold=0)) == 12
    assert list(loaded.detections(sound, 32_000, species=["riser"]).species) == ["riser"]
    assert "riser" not in list(loaded.detections(sound, 32_000, threshold={"riser": 1}).species)
    assert (loaded.scores(sound, 32_000) > loaded.thresholds).sum(axis=None) == len(
        loaded.detections(sound, 32_000)
    )


def test_bad_audio_is_an_error_alone_and_a_warning_among_others(loaded):
    write_audio("cards/good.wav", songs("riser"))
    Path("cards/junk.wav").write_bytes(b"junk")
    with pytest.warns(UserWarning, match="junk.wav is failed"):
        assert len(loaded.scores("cards")) == 1
    for arguments, reason in [
        (["cards/junk.wav"], "junk.wav cannot be scored"),
        (["nowhere"], "does not exist"),
        ([np.ones(99)], "sample_rate"),
        ([np.ones((2, 99)), 32_000], r"\[sample, channel\]"),
        ([np.ones(0), 32_000], "no sound"),
    ]:
        with pytest.raises(InputError, match=reason):
            loaded.scores(*arguments)


def test_it_needs_neither_hydra_nor_torch(model):
    code = (
        "import sys, numpy, birdnd; "
        f"birdnd.Model({str(model)!r}, device='cpu').scores(numpy.ones(999), 8000); "
        "print({'hydra', 'omegaconf', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
