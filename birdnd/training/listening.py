"""All that a frozen backbone must hear for some runs, so that it can be done in one go."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from birdnd.corpus.dataset import ClipKind
from birdnd.training.embedding import Embeddings, Maker, Wanted
from birdnd.training.frames import FrameStore
from birdnd.training.out_of_fold import places_to_score
from birdnd.training.planning import PlannedRun
from birdnd.training.validation_rows import plan_rows, wanted_rows
from birdnd.training.views import ViewPlan

TIMED_WINDOWS = 24
# Against a plain window: mixing a view, and changing a window for validation.
VIEW_COST, ROW_COST = 2.0, 1.2


class Listening:
    """The windows that are not cached yet. Plain ones go first, since they choose the views."""

    def __init__(self, embeddings: Embeddings, runs: Sequence[PlannedRun]) -> None:
        self._embeddings = embeddings
        self._stages: list[dict[str, Maker]] = [{}, {}, {}]
        for run in runs:
            for stage, wanted in zip(self._stages, _wanted(run), strict=True):
                stage |= embeddings.lacking(wanted)
        self.count = len({key for stage in self._stages for key in stage})
        self._window_s = self._timed()
        self._costs = 1, ROW_COST, VIEW_COST
        self.seconds = self._window_s * float(np.dot(self._costs, list(map(len, self._stages))))

    def _timed(self) -> float:
        """On windows that are needed anyway, the first of which also loads the backbone."""
        makers = iter(next(filter(None, self._stages[:2]), self._stages[2]).items())
        self._embeddings.make(dict(islice(makers, 1)))
        began, timed = time.monotonic(), dict(islice(makers, TIMED_WINDOWS))
        self._embeddings.make(timed)
        return (time.monotonic() - began) / max(len(timed), 1)

    def listen(self, advance: Callable[[float], None]) -> None:
        for stage, cost in zip(self._stages, self._costs, strict=True):
            step_s = cost * self._window_s
            lacking = self._embeddings.lacking(list(stage.items()))
            self._embeddings.make(lacking, partial(advance, step_s))
            advance(step_s * (len(stage) - len(lacking)))
        self._stages = [{}, {}, {}]


def _wanted(run: PlannedRun) -> Iterator[Wanted]:
    dataset, config = run.dataset, run.config
    store = FrameStore(dataset, run.device, run.embeddings)
    plan = ViewPlan(store, config, run.ingredients.augmentations, config.seed)
    plain = [plan.to_choose_by()]
    if not config.detector:
        plain.append(places_to_score(dataset, dataset.in_validation_fold & dataset.is_labelled))
    uses_unlabelled = bool(config.unlabelled)
    if config.refit and config.refit.pseudo_labels:
        clips = np.flatnonzero(dataset.kind == ClipKind.UNLABELLED)
        plain.append((clips, 0 * clips))
    yield [each for places in plain for each in store.wanted(*places)]
    yield [] if config.members else wanted_rows(store, plan_rows(dataset, config.fold is None))
    yield plan.wanted(uses_unlabelled)[1]
