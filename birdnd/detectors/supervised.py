"""One network that tells every species from real nocall recordings and noise."""

from birdnd.corpus.dataset import ClipKind, Dataset
from birdnd.errors import InputError
from birdnd.training.losses.loss import Loss
from birdnd.training.nocall_method import NocallMethod


class Supervised(NocallMethod):
    def check(self, dataset: Dataset, loss: Loss) -> None:
        if not (dataset.kind == ClipKind.NOCALL).any():
            raise InputError(
                "detector=supervised learns from recordings that hold no target species. "
                "Name their folder with data.nocall=, and train the classifier with it too."
            )
