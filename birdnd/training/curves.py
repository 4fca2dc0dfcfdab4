"""A network's loss and learning rate at each step, as a table and for TensorBoard."""

from pathlib import Path

import numpy as np
import pandas as pd
from tensorboardX import SummaryWriter

from birdnd.arrays import Floats
from birdnd.formats.tables import write_table


class Curves:
    """Of a training that goes on after `done` steps."""

    def __init__(self, table: Path, events: Path, done: int) -> None:
        self._table, self._events, self._done = table, events, done
        self._writer: SummaryWriter | None = None

    def extend(self, rates: Floats, losses: list[float]) -> None:
        """Both start at the first step."""
        steps = np.arange(1, len(losses) + 1)
        write_table(self._table, pd.DataFrame({"step": steps, "lr": rates, "loss": losses}))
        # A killed training may have written steps that it now takes again.
        self._writer = self._writer or SummaryWriter(str(self._events), purge_step=self._done + 1)
        for step in range(self._done, len(losses)):
            self._writer.add_scalar("loss", losses[step], step + 1)
            self._writer.add_scalar("learning_rate", rates[step], step + 1)
        self._writer.flush()
        self._done = len(losses)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
