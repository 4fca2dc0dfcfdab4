"""birdnd never replaces or removes a file that it did not write."""

import errno
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.errors import InputError
from birdnd.ownership import publishing
from tests.support import QUICK, SMALL_MEL, songs, write_audio

OUT = Path("outputs/default")
MINE = b"row_id,my notes\n1,keep this\n"


def test_an_experiment_in_the_corpus_leaves_its_species_table_alone(birdnd, data):
    names = "primary_label,common_name\nriser,Greater Riser\n"
    (data / "species.csv").write_text(names)
    said = birdnd("prepare", "out=data", *SMALL_MEL, status=2).err
    assert "data/species.csv" in said and (data / "species.csv").read_text() == names
    (data / "species.csv").rename(data / "taxonomy.csv")
    for _ in range(2):
        birdnd("prepare", "out=data", *SMALL_MEL)


@pytest.mark.parametrize(
    "name",
    [
        *("split.csv", "experiment.json", "current.json", "model.safetensors", "submission.csv"),
        *("metrics.json", "metrics_by_species.csv", "report.html"),
    ],
)
def test_a_run_stops_before_training_at_a_file_of_the_users(birdnd, data, name):
    OUT.mkdir(parents=True)
    (OUT / name).write_bytes(MINE)
    assert name in birdnd("run", *QUICK, status=2).err
    assert (OUT / name).read_bytes() == MINE and not (OUT / "runs").exists()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("outputs/default/compare.png", "compare"),
        ("outputs/default/audit.csv", "audit"),
        ("mine.json", "export export.path=mine.onnx"),
        ("mine.safetensors", "tune model=mine.safetensors"),
        ("solution.csv", "predict --submission submission.path=solution.csv"),
        ("found/detections.csv", "predict input=cards results=found"),
        ("found/scores.sqlite", "predict input=cards results=found"),
        (
            "found/raven/a.wav.selections.txt",
            "predict input=cards results=found predict.formats=raven",
        ),
        ("found/metrics.json", "evaluate input=cards results=found"),
        ("outputs/demo/corpus/test.csv", "demo"),
    ],
)
def test_no_command_replaces_a_file_of_the_users(birdnd, experiment, name, command):
    write_audio("cards/a.wav", songs("riser"))
    Path("cards/a.txt").write_text("0\t5\triser\n")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(MINE)
    assert name in birdnd(*command.split(), status=2).err and Path(name).read_bytes() == MINE


def test_a_submission_at_a_named_path_is_copied_aside_the_first_time(birdnd, experiment):
    Path("entry.csv").write_bytes(MINE)
    for rule in ("none", "any"):
        birdnd("predict", "--submission", "submission.path=entry.csv", f"gate.rule={rule}")
    assert [path.read_bytes() for path in Path("kept").glob("*/*")] == [MINE]


def test_an_edited_output_of_an_experiment_is_kept(birdnd, experiment):
    (OUT / "metrics_by_species.csv").write_bytes(MINE)
    birdnd("evaluate")
    assert [path.read_bytes() for path in OUT.glob("kept/*/*")] == [MINE]


def test_a_file_that_is_open_elsewhere_is_named_with_that_cause(birdnd, experiment, monkeypatch):
    replace = Path.replace

    def locked(source, target):
        if Path(target) == OUT / "submission.csv":
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", locked)
    said = birdnd("predict", "--submission", status=2).err
    assert f"{OUT / 'submission.csv'}: Access" in said and "Excel" in said


NAMES = st.sampled_from(["a.csv", "b.csv", "sub/c.txt"])


@given(st.lists(st.one_of(NAMES, st.sets(NAMES)), max_size=8))
def test_whatever_a_person_writes_survives(steps):
    """A name is a person writing that file, and a set of them is birdnd writing its outputs."""
    folder, latest = Path("shared"), {}
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "sub").mkdir(parents=True)
    for number, step in enumerate(steps):
        if isinstance(step, str):
            latest[step] = f"mine {number}"
            (folder / step).write_text(latest[step])
            continue
        try:
            with publishing(folder, series=True) as staging:
                (staging / "sub").mkdir()
                for name in step:
                    (staging / name).write_text(f"output {number}")
        except InputError:
            assert step & latest.keys()
        else:
            assert all((folder / name).read_text() == f"output {number}" for name in step)
    texts = {path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert set(latest.values()) <= texts
