"""birdnd from Python. The command line calls this too.

Each method imports its module late, so that a prediction waits neither for torch nor for pandas.
"""

# For help() and inspect, to which some annotations cannot be evaluated.
from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from birdnd.config.arguments import split_arguments
from birdnd.config.composing import compose_jobs
from birdnd.config.launcher import has_launcher, launch
from birdnd.config.resolving import resolve
from birdnd.errors import naming_what_to_install
from birdnd.experiment.jobs import Done, Jobs, refuse_published
from birdnd.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

    from birdnd import api


class Experiment:
    """The commands, with the same strings: key=value, -m and --config-dir.

    In a sweep each method returns a list, with a result for each job. `every_file_whole` is False
    once a recording has been missing or not wholly readable.
    """

    def __init__(self, *overrides: str) -> None:
        self._arguments = arguments = split_arguments(list(map(str, overrides)))
        composed = compose_jobs(arguments)
        self.jobs = tuple(resolve(job, arguments.config_dirs) for job in composed)
        self._launching = composed[0] if has_launcher(composed[0]) else None
        self.every_file_whole = True

    def prepare(self) -> pd.DataFrame:
        """Check and decode the corpus. Returns the table of species."""
        from birdnd.experiment.prepare import prepare

        return self._do(prepare)

    @naming_what_to_install()
    def train_classifier(self) -> Path:
        """Returns the folder of its run."""
        from birdnd.experiment.train import train_classifier

        return self._do(train_classifier, launched=self.jobs)

    @naming_what_to_install()
    def train_detector(self, group: str | None = None) -> list[Path]:
        """Of one group, or else of all. Returns the folders of the runs."""
        from birdnd.experiment.retraining import frozen_backbone_keys
        from birdnd.experiment.train import train_detectors

        jobs = self._jobs_with(frozen_backbone_keys(self.jobs[0]))
        jobs = [job.giving({"group": group or job.group}) for job in jobs]
        return self._do(train_detectors, jobs, launched=jobs)

    def tune(self) -> api.Model:
        from birdnd.experiment.tune import tune

        return self._do(tune)

    def ensemble(self) -> api.Model:
        """Of the experiments in `models=`. It goes to outputs/ensemble, unless `out=` is given."""
        from birdnd.experiment.ensemble import ensemble

        place = [] if "out" in self.jobs[0].given else ["out=outputs/ensemble"]
        return self._do(ensemble, self._jobs_with(place))

    @naming_what_to_install()
    def run(self) -> api.Model:
        """Train, tune, and then predict and evaluate where there is a test set."""
        from birdnd.experiment.run import run

        return self._do(run, launched=self.jobs)

    def predict(self, *overrides: str) -> Path:
        """Of `input=`. Returns the results folder."""
        from birdnd.experiment.predict import predict

        jobs = self._jobs_with(overrides)
        shares = (job.giving({"predict.job": n}) for job in jobs for n in range(job.predict.jobs))
        return self._do(predict, jobs, launched=shares, any_model=True)

    def search(self, *overrides: str) -> Path:
        """In `input=`, for the sound of `like=`. Returns matches.csv."""
        from birdnd.experiment.search_by_example import search

        return self._do(search, self._jobs_with(overrides), any_model=True)

    def serve(self, *overrides: str) -> Path:
        """Serve the review page until Ctrl+C. Returns the results folder."""
        from birdnd.experiment.serve import former_keys, serve

        keys = [*overrides, *former_keys(self._jobs_with(overrides))]
        return self._do(serve, self._jobs_with(keys), any_model=True)

    def submit(self, *overrides: str) -> Path:
        """As `predict --submission`. Returns the file."""
        from birdnd.experiment.submit import submit

        return self._do(submit, self._jobs_with(overrides), any_model=True)

    def evaluate(self, *overrides: str) -> dict[str, float | None]:
        """Returns the figures of metrics.json."""
        from birdnd.experiment.evaluate import evaluate

        return self._do(evaluate, self._jobs_with(overrides), any_model=True)

    @naming_what_to_install()
    def compare(self, *overrides: str) -> pd.DataFrame:
        """Returns compare.csv, also in a sweep."""
        from birdnd.experiment.compare import compare

        return self._do(compare, self._jobs_with(overrides))

    @naming_what_to_install()
    def audit(self) -> pd.DataFrame:
        from birdnd.experiment.audit import audit

        return self._do(audit)

    def review(self, *overrides: str) -> Path:
        """Returns the file of thresholds."""
        from birdnd.experiment.review import review

        return self._do(review, self._jobs_with(overrides), any_model=True)

    @naming_what_to_install()
    def export(self, *overrides: str) -> Path:
        from birdnd.experiment.export import export

        return self._do(export, self._jobs_with(overrides))

    @naming_what_to_install()
    def bundle(self) -> Path:
        """Returns one file that runs birdnd on Linux without a network."""
        from birdnd.experiment.bundle import bundle

        return self._do(bundle, any_model=True)

    def info(self, *overrides: str) -> str:
        """Print what the model is. Returns the methods paragraph."""
        from birdnd.experiment.info import info

        return self._do(info, self._jobs_with(overrides), any_model=True)

    def _jobs_with(self, overrides: Sequence[str]) -> Jobs:
        own = self._arguments
        return Experiment(*own.options, *own.words, *overrides).jobs if overrides else self.jobs

    @naming_what_to_install()
    def _do(
        self,
        work: Callable[[Jobs], Done[Any]],
        jobs: Jobs = (),
        launched: Iterable[Settings] | None = None,
        any_model: bool = False,
    ) -> Any:
        """A launcher does the heavy work of the `launched` jobs, and `work` then finds it done."""
        jobs = jobs or self.jobs
        if not any_model:
            refuse_published(jobs)
        if self._launching and launched is not None:
            launch(work, list(launched), self._launching)
            # This may be a login node, without the jobs' GPU.
            jobs = [
                job.giving({"device": "auto"}) if job.device.startswith("cuda") else job
                for job in jobs
            ]
        done = work(jobs)
        self.every_file_whole &= done.every_file_whole
        return done.results[0] if len(done.results) == 1 else list(done.results)
