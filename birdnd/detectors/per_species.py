"""A detector for each species: heads of one network, or with `trunk: own` a network each."""

from collections.abc import Sequence

from birdnd.arrays import Integers
from birdnd.decision.scopes import Scope
from birdnd.training.batches import BatchSource, classifier_batches
from birdnd.training.mixer import Mixer
from birdnd.training.nocall_method import NocallMethod


class PerSpecies(NocallMethod):
    def scopes(self, group_of: Integers) -> dict[str, tuple[Scope, ...]]:
        if self.shares_encoder:
            return {self.name: tuple((each,) for each in range(len(group_of)))}
        return {f"species{each}": ((each,),) for each in range(len(group_of))}

    def batches(self, mixer: Mixer, scopes: Sequence[Scope]) -> BatchSource:
        return classifier_batches(mixer) if self.shares_encoder else super().batches(mixer, scopes)
