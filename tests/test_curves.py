import struct
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboardX.proto.event_pb2 import Event

from birdnd.runs.current import current_classifier
from birdnd.training.curves import Curves
from tests.support import QUICK


def events_in(path):
    """Each record is a length, its checksum, the event, and another checksum."""
    left = path.read_bytes()
    while left:
        (length,) = struct.unpack("<Q", left[:8])
        yield Event.FromString(left[12 : 12 + length])
        left = left[16 + length :]


def test_tensorboard_gets_the_loss_of_every_step_once(birdnd, data):
    birdnd("train", "classifier", *QUICK, "train.checkpoint_s=0")
    run = current_classifier(Path("outputs/default"))
    (path,) = Path("outputs/default/tensorboard", run.name).glob("*tfevents*")
    found = [
        (event.step, value.simple_value)
        for event in events_in(path)
        for value in event.summary.value
        if value.tag == "loss"
    ]
    np.testing.assert_allclose(found, pd.read_csv(run.folder.metrics)[["step", "loss"]], rtol=1e-5)


def test_a_resumed_training_withdraws_the_steps_that_it_takes_again(tmp_path):
    curves = Curves(tmp_path / "metrics.csv", tmp_path / "events", done=3)
    curves.extend(np.ones(5), [5, 4, 3, 2, 1])
    curves.close()
    (path,) = (tmp_path / "events").iterdir()
    events = list(events_in(path))
    assert [each.step for each in events if each.HasField("session_log")] == [4]
    assert {each.step for each in events if each.summary.value} == {4, 5}
    assert pd.read_csv(tmp_path / "metrics.csv").loss.tolist() == [5, 4, 3, 2, 1]
