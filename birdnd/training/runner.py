"""Carrying one run from its config to its result."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.corpus.dataset import Dataset
from birdnd.corpus.teacher import Embeddings
from birdnd.devices import is_out_of_memory
from birdnd.errors import InputError
from birdnd.experiment.run_files import MANY_SPECIES, RunFolder, run_folder, write_validation
from birdnd.experiment.runs import Run, RunConfig, RunResult, Timing
from birdnd.formats.tables import write_table
from birdnd.locks import exclusive
from birdnd.models.model_file import NETWORK, digest_weights, weights_of
from birdnd.nocall.methods import is_normal, ranking_evidence
from birdnd.nocall.search import search
from birdnd.nocall.sweep import best_accuracy_cutoff
from birdnd.nocall.validation import Kind, Validation
from birdnd.report.metrics import defined_mean, species_rankings
from birdnd.settings import RefitSettings
from birdnd.storage import PARTIAL_SUFFIX, read_arrays, write_arrays, write_bytes, write_json
from birdnd.terminal import say
from birdnd.training import team
from birdnd.training.checkpoint import save_network
from birdnd.training.frames import FrameStore
from birdnd.training.learner import Learner
from birdnd.training.loop import require_finite
from birdnd.training.schedule import with_schedule
from birdnd.training.survey import Survey, take_survey
from birdnd.training.validation import describe_rows, hear_rows, plan_rows, validation_of

HEAD_BATCH = 256


@dataclass(frozen=True)
class Trainer:
    """Trains, resumes or simply finds runs in the experiment `out`."""

    out: Path
    device: torch.device
    teacher: Embeddings | None = None

    def complete(
        self, config: RunConfig, dataset: Dataset, refit: RefitSettings, parent: Run | None
    ) -> Run:
        """Where nothing is held out, a network for each fold is trained first."""
        config = with_schedule(config, dataset, bool(parent))
        members = []
        if dataset.validation_fold is None:
            members = self.folds(config, dataset, refit, parent)
            config = config.model_copy(update={"members": tuple(run.name for run in members)})
        if members and not config.detector:
            config = config.model_copy(update={"refit": refit})
            if refit.pseudo_labels:
                config = config.model_copy(update={"unlabelled": dataset.unlabelled_name})
        return self._one(config, dataset, parent, members)

    def folds(
        self, config: RunConfig, dataset: Dataset, refit: RefitSettings, parent: Run | None = None
    ) -> list[Run]:
        # A detector's cutoffs carry over only if its folds have trained as long as it does.
        config = with_schedule(
            config, dataset, bool(parent), 1 if config.detector else refit.fold_steps
        )
        turns = dataset.fold_turns()
        parents = parent.members() if parent else [None] * len(turns)
        return [
            self._one(config.model_copy(update={"fold": turn.validation_fold}), turn, each)
            for turn, each in zip(turns, parents, strict=True)
        ]

    def _one(
        self, config: RunConfig, dataset: Dataset, parent: Run | None, members: Sequence[Run] = ()
    ) -> Run:
        config = config.model_copy(
            update={"parent": parent and parent.name, "processes": team.size()}
        )
        name = config.name
        folder = run_folder(self.out, name)
        with (
            exclusive(self.out / "locks" / name, f"training {name}")
            if team.leads()
            else nullcontext()
        ):
            if not team.leaders_view(folder.result.exists()):
                try:
                    self._train(folder, config, FrameStore(dataset, self.device), parent, members)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    raise InputError(
                        f"{self.device} ran out of memory. Lower train.batch_size."
                    ) from error
            elif config.fold is None:
                say(f"{name} is already trained")
            team.wait()
            if team.leads():
                for leftover in [folder.checkpoint, *folder.path.glob(f".*{PARTIAL_SUFFIX}")]:
                    leftover.unlink(missing_ok=True)
                # Also for a run that was trained already, since format 1 lacks it.
                if not config.detector and config.fold is None:
                    dataset.learned_from.write(folder.learned_from)
        return Run.read(folder)

    def _train(
        self,
        folder: RunFolder,
        config: RunConfig,
        store: FrameStore,
        parent: Run | None,
        members: Sequence[Run],
    ) -> None:
        write_json(folder.config, config.model_dump(mode="json"))
        learner = Learner(config, store, parent)
        spent = [
            learner.learn(folder, members, self.teacher),
            *(run.timing().training_s for run in members),
        ]
        if not team.leads():
            return
        require_finite(
            torch.tensor([learner.ensemble_offset, *learner.fold_offsets]), learner.title
        )
        validation, survey = (
            _gather(folder, members) if members else _validate(folder, learner, parent)
        )
        training_s = None if None in spent else sum(filter(None, spent))
        timing = Timing(training_s=training_s, per_hour_s=learner.seconds_per_hour())
        write_json(folder.timing, timing.model_dump())
        save_network(folder.weights, learner.network, learner.graph())
        write_json(folder.result, _result(folder, learner, validation, survey).model_dump())


def _validate(
    folder: RunFolder, learner: Learner, parent: Run | None
) -> tuple[Validation, Survey | None]:
    store, dataset, network = learner.store, learner.store.dataset, learner.network
    rows = plan_rows(dataset, alone=learner.config.fold is None)
    survey = head = None
    if parent:
        features = torch.from_numpy(read_arrays(parent.folder.features)["features"])
        logits = _in_batches(network, features.to(store.device))
    elif learner.scopes:
        logits = hear_rows(network, store, rows).cpu().numpy()
    else:
        # Kept, so that detectors on this trunk need not hear the rows again.
        features = hear_rows(network.features, store, rows)
        features = features.half() if len(dataset.species) > MANY_SPECIES else features
        logits = _in_batches(network.logits, features)
        write_arrays(folder.features, {"features": features.cpu().numpy()})
        survey = take_survey(network, store)
        survey.write(folder.survey)
        head = weights_of({k: v.cpu().numpy() for k, v in network.head.state_dict().items()}, "1")
    require_finite(torch.from_numpy(logits), learner.title)
    validation = validation_of(logits, dataset, rows)
    write_validation(folder, validation, head)
    write_table(folder.windows, describe_rows(dataset, rows), text=["file"])
    return validation, survey


@torch.inference_mode()
def _in_batches(head: Callable[[Tensor], Tensor], features: Tensor) -> Floats:
    return torch.cat([head(part.float()) for part in features.split(HEAD_BATCH)]).cpu().numpy()


def _gather(folder: RunFolder, members: Sequence[Run]) -> tuple[Validation, Survey | None]:
    """A network that has learned from everything is judged by what its folds made of theirs."""
    validation, survey = Validation.joined([run.validation() for run in members]), None
    tables = [run.folder.windows.read_bytes().partition(b"\n") for run in members]
    write_bytes(folder.windows, b"".join([*tables[0][:2], *(table[2] for table in tables)]))
    if not members[0].config.detector:
        survey = Survey.joined([Survey.read(run.folder.survey) for run in members])
    if len(members[0].result.species) <= MANY_SPECIES:
        validation.write(folder.validation)
        if survey:
            survey.write(folder.survey)
    return validation, survey


def _result(
    folder: RunFolder, learner: Learner, validation: Validation, survey: Survey | None
) -> RunResult:
    dataset, scopes = learner.store.dataset, learner.scopes
    natural = validation.kind != Kind.STRANGER
    logits, truth = validation.logits[natural], validation.truth[natural]
    is_measured = True
    if scopes:
        truth = ~is_normal(truth, scopes)
        score = statistics.fmean(
            [best_accuracy_cutoff(*pair)[1] for pair in zip(logits.T, truth.T, strict=True)]
        )
    else:
        evidence = ranking_evidence(validation, dataset.group_of)
        score = evidence.weighted_f1(evidence.calls(search(evidence, "none", "row_f1")))
        is_measured = evidence.can_measure
    auc = defined_mean(species_rankings(truth, logits)[0])
    return RunResult(
        species=dataset.species,
        group_of=tuple(dataset.group_of.tolist()),
        groups=dataset.groups,
        scopes=scopes,
        score=score if is_measured and auc is not None else None,
        auc=auc if is_measured else None,
        fold_offsets=learner.fold_offsets,
        ensemble_offset=learner.ensemble_offset,
        whole_threshold=survey.whole_threshold(dataset) if survey else None,
        weights_digest=digest_weights(weights_of(read_arrays(folder.weights), NETWORK)),
    )
