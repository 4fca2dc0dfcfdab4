"""Writing and showing what an evaluation found."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from birdnd.arrays import Floats
from birdnd.decision.rule import OPEN, Decision
from birdnd.decision.scopes import is_normal
from birdnd.errors import InputError, counted
from birdnd.evaluation.comparison import Comparison
from birdnd.formats.detections import SCORES_NAME
from birdnd.formats.tables import read_table, write_table
from birdnd.formats.text import unescape_formula
from birdnd.models.model_card import Accuracy
from birdnd.models.model_file import ModelInfo
from birdnd.ownership import publishing
from birdnd.report.evaluation_page import DetectorView, write_evaluation
from birdnd.report.summary import Measured, on_labels
from birdnd.runs.run_files import run_folder
from birdnd.settings import Settings
from birdnd.storage import write_json
from birdnd.terminal import say, show_sweep
from birdnd.values import shown_names

METRICS_FILES, RESULTS_PAGE = ("metrics.json", "metrics_by_species.csv"), "evaluation.html"
MOST_CURVES, MOST_DOUBTS = 8, 10
Metrics = Mapping[str, float | None]

TITLES = {
    "row_f1": "row F1",
    "macro_auc": "macro AUC",
    "cmap": "cmAP",
    "precision": "precision",
    "recall": "recall",
    "nocall_precision": "nocall precision",
    "nocall_recall": "nocall recall",
}


def metrics_files(folder: Path) -> list[str]:
    """The page comes last. A results folder's report.html is that of `predict`."""
    return [*METRICS_FILES, RESULTS_PAGE if (folder / SCORES_NAME).exists() else "report.html"]


def write_metrics(
    folder: Path,
    comparison: Comparison,
    info: ModelInfo,
    decision: Decision,
    settings: Settings,
    labels: Path,
) -> Metrics:
    metrics = {
        "rows": len(comparison.truth),
        "rows_left_out": comparison.left_out,
        "rows_trained_on": comparison.trained_on,
        **comparison.summary(),
    }
    by_species = comparison.by_species()
    origin = {
        "model": settings.model_origin,
        "scorer": info.scorer(decision),
        "gate": decision.rule,
        "labels": str(labels.absolute()),
    }
    page = metrics_files(folder)[-1]
    with publishing(folder) as staging:
        write_table(staging / "metrics_by_species.csv", pd.DataFrame(by_species), text=["species"])
        write_json(staging / "metrics.json", {**metrics, **origin})
        write_evaluation(
            staging / page,
            comparison,
            _detector_views(comparison, info, decision),
            _losses(settings.out, info),
            info.encoder,
            settings.report.clips,
            settings.predict.channel,
            settings.report.voices,
            title=labels.resolve().name,
            model=settings.model.name,
            gate=decision.rule,
            metrics=metrics,
            answer=on_labels(measured(metrics, "this audio")),
            thresholds=info.threshold_scores(decision),
            ungated_f1=comparison.f1_without_gate(
                info.threshold_scores(_without_gate(info, decision)),
                decision.whole_threshold is not None,
            ),
            titles=_titles([metrics]),
            species=by_species,
            names=shown_names(info.species, info.names),
            validation=info.card and info.card.validation,
            doubts=_doubts(folder / "audit.csv"),
        )
    say(f"Wrote {folder / 'metrics.json'}, metrics_by_species.csv and {page}")
    return metrics


def _without_gate(info: ModelInfo, decision: Decision) -> Decision:
    """A gate comes with lower thresholds than the classifier would have alone, unless the user
    has chosen them."""
    for decisions in filter(None, (info.decisions, info.field_decisions)):
        if (own := decisions.get(decision.rule)) and own.thresholds == decision.thresholds:
            return decisions.get("none", decision)
    return decision


def _detector_views(
    comparison: Comparison, info: ModelInfo, decision: Decision
) -> list[DetectorView]:
    truth = pd.DataFrame(comparison.truth, columns=list(comparison.species))
    known = truth.reindex(columns=list(info.species), fill_value=False).to_numpy(bool)
    normal = is_normal(known, info.scopes) @ info.watched
    return [
        DetectorView(
            info.group_name(group),
            comparison.outlier[:, group],
            normal[:, group],
            cutoff if abs(cutoff) < OPEN else None,
        )
        for group, cutoff in enumerate(decision.cutoffs)
    ]


def _losses(out: Path, info: ModelInfo) -> dict[str, Floats]:
    """Of the model's first few networks, where their runs are in this experiment."""
    curves = {}
    for name, part in list(info.parts.items())[:MOST_CURVES]:
        with suppress(InputError, FileNotFoundError):
            losses = read_table(run_folder(out, part.run).metrics).column("loss")
            values = pd.to_numeric(losses, errors="coerce").dropna().to_numpy()
            if len(values):
                curves[f"Detector {name}" if part.scopes else name.capitalize()] = values
    return curves


def _doubts(audit: Path) -> list[list[str]]:
    # People work in this table, and may have saved it in any shape.
    with suppress(InputError, FileNotFoundError):
        table = read_table(audit)
        columns = [
            table.column(name, blanks=True).map(unescape_formula)
            for name in ("file", "label", "suggested")
        ]
        return [list(row) for row in zip(*columns, strict=True)][:MOST_DOUBTS]
    return []


def _titles(results: Sequence[Metrics]) -> dict[str, str]:
    """Of the figures that were measured."""
    return {k: title for k, title in TITLES.items() if any(each[k] is not None for each in results)}


def show_metrics(jobs: Sequence[Settings], results: Sequence[Metrics]) -> None:
    titles = _titles(results)
    rows: list[Sequence[object]] = [[metrics[name] for name in titles] for metrics in results]
    swept = [job.swept for job in jobs]
    if all(list(each) == ["seed"] for each in swept):
        rows.append(list(pd.DataFrame(results)[list(titles)].astype(float).mean()))
        swept.append({"seed": "mean"})
    baseline, title = results[0]["always_nocall_f1"], "Against the labels"
    if baseline is not None:
        title += f", where always answering nocall scores {baseline:.3f}"
    show_sweep(title, swept, list(titles.values()), rows)


def measured(metrics: Metrics, what: str) -> Measured:
    rows = counted(int(metrics["rows"] or 0), "labelled row")
    return Measured(
        f"{what} ({rows})", Accuracy(recall=metrics["recall"], precision=metrics["precision"])
    )
