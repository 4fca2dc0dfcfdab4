"""What a review folder's verdicts say about one model's scores."""

from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.arrays import Flags
from birdnd.audio.decode import AudioStream
from birdnd.corpus.reviewed import as_stored
from birdnd.decision.precision import Sample, sampling_weights
from birdnd.decision.rule import OPEN, Decision
from birdnd.evaluation.leakage import trained_on
from birdnd.formats.verdicts import EVENLY, RIGHT
from birdnd.inference.engine import Engine
from birdnd.inference.scoring import score_files
from birdnd.inference.window_calls import WindowCalls
from birdnd.models.model_file import Model

LEARNED = "the model learned from their recordings, and so scores them too well"
NO_AUDIO = "their audio is missing, so the model cannot score them"
UNKNOWN_SPECIES = "the model does not know their species"
PICKED = "they were picked in `birdnd serve`, and are no random sample"
OTHER_MODEL = "their scores are another model's; name the present one with model= or out="
# A window that is cut out scores a little differently than within its recording.
SAME_SCORE = 0.02


def as_scored(windows: pd.DataFrame, scorer: str) -> pd.DataFrame:
    """Adds each verdict's `present` score, whether this model `chose` it, and why if `unused`."""
    own = windows.model == scorer
    unused = np.select([~windows.picked.isin(EVENLY), ~own], [PICKED, OTHER_MODEL], "")
    return windows.assign(present=windows.score.where(own), chose=own, unused=unused)


def scored_anew(
    windows: pd.DataFrame, folder: Path, model: Model, decision: Decision, device: str
) -> pd.DataFrame:
    """As `as_scored`, with the model at hand to score what other models had found."""
    info = model.info
    windows = as_scored(windows, info.scorer(decision))
    paths = {file: folder / file for file in set(windows.file) if (folder / file).is_file()}
    is_known = windows.species.isin(info.species)
    stale = windows[~windows.chose & is_known & windows.file.isin(paths)]
    if len(stale):
        calling_all = decision.model_copy(update={"thresholds": (-OPEN,) * len(info.species)})
        streams = [AudioStream(paths[file]) for file in stale.file.unique()]
        hop, best = info.encoder.grid.hop_frames(0), {}
        for file in score_files(Engine(model, calling_all, device), streams, hop):
            if file.length:
                # A window that the gate removes passes no threshold.
                scored = WindowCalls(file, info, calling_all, hop)
                best[file.path] = (scored.scores * scored.calls).max(axis=0)
        windows.loc[stale.index, "present"] = [
            best[paths[file]][info.species.index(species)] if paths[file] in best else np.nan
            for file, species in zip(stale.file, stale.species, strict=True)
        ]
    is_learned = _learned(windows, folder, model)
    agrees = (windows.model == "") & ((windows.present - windows.score).abs() < SAME_SCORE)
    return windows.assign(
        chose=windows.chose | agrees,
        unused=np.select(
            [~is_known, ~windows.picked.isin(EVENLY), is_learned, windows.present.isna()],
            [UNKNOWN_SPECIES, PICKED, LEARNED, NO_AUDIO],
            "",
        ),
    )


def _learned(windows: pd.DataFrame, folder: Path, model: Model) -> Flags:
    """Whether the model learned from a window, or from any of its recording."""
    known = set(model.learned_from.content.tolist()) if model.learned_from else set()
    found = windows.source_hash.isin([f"{each:016x}" for each in known]).to_numpy(copy=True)
    rest = windows[~found]
    places = [
        (folder / file, as_stored(Path(source)))
        for file, source in zip(rest.file, rest.input, strict=True)
    ]
    learned = trained_on(model, [path for both in places for path in both if path.is_file()])
    found[~found] = [not learned.isdisjoint(both) for both in places]
    return found


def sample_of(verdicts: pd.DataFrame, own: float | None) -> Sample:
    """One species' usable verdicts, where the model's `own` threshold is that, if it is known."""
    weights = pd.Series(1.0, verdicts.index)
    for _, drawn in verdicts[verdicts.picked.isin(EVENLY)].groupby("model"):
        floors = drawn.threshold.fillna(0).to_numpy()
        weights[drawn.index] = sampling_weights(drawn.score.to_numpy(), floors)
    usable = verdicts.unused == ""
    if own is not None:
        # Further down, nobody has heard what else this model would call.
        usable &= verdicts.present >= min([own, *verdicts.present[usable & verdicts.chose]])
    kept = verdicts[usable]
    return Sample(
        kept.present.to_numpy(), (kept.verdict == RIGHT).to_numpy(), weights[usable].to_numpy()
    )
