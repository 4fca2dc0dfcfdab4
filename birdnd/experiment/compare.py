"""An experiment's runs and gates side by side."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from birdnd.config.resolving import settings_for
from birdnd.decision.gain import f1_change, nocall_auc, share_gone
from birdnd.decision.rule import ungated_calls
from birdnd.errors import InputError
from birdnd.experiment.compared_on_test import Cells, Entry, add_test_figures
from birdnd.experiment.jobs import Done, Jobs
from birdnd.formats.tables import write_table
from birdnd.hints import key
from birdnd.ownership import publishing, require_own
from birdnd.report.comparison_plot import plot_comparison
from birdnd.runs.differences import describe
from birdnd.runs.finished import finished_runs, total_seconds, warn_if_incomparable
from birdnd.runs.gates import Gate, recipe_gates
from birdnd.runs.record import RECORD_NAME
from birdnd.settings import Settings
from birdnd.terminal import say, show_table, warn_of_files

NAMING = ["experiment", "label_noise", "classifier", "detector", "rule", "tuning"]
TITLES = {
    "row_f1": "row F1",
    "change": "against\nno gate",
    "interval": "95% interval",
    "cmap": "cmAP",
    "nocall_auc": "nocall\nAUC",
    "false_calls_removed": "false calls\nremoved",
    "true_calls_lost": "true calls\nlost",
    "training_s": "training,\ns",
    "per_hour_s": "s per\nhour",
    "test_row_f1": "test\nrow F1",
    "test_cmap": "test\ncmAP",
}
SWEEPABLE = ("gate.rule", "tune.objective", "tune.nocall_share")


def compare(jobs: Jobs) -> Done[pd.DataFrame]:
    if unusable := [name for job in jobs for name in job.swept if name not in SWEEPABLE]:
        raise InputError(f"compare sweeps only {', '.join(SWEEPABLE)}, so give one {unusable[0]}=.")
    out = jobs[0].out
    require_own(out, ["compare.csv", "compare.png"])
    entries = list(_entries(jobs[0], out))
    if not entries:
        raise InputError(
            f"{out.absolute()} has no trained classifier. "
            "Run `birdnd train classifier` first, or set out= to an experiment that has one."
        )
    for entry, job in product(entries, jobs):
        _add_row(entry, job)
    problems = add_test_figures(entries)
    warn_of_files("Replace these recordings; rows without audio are left out", problems)

    table = _table(entries, out)
    naming = [name for name in NAMING if table[name].nunique() > 1 or name == "classifier"]
    _show(table, naming)
    warn_if_incomparable([entry.gate.classifier for entry in entries if not entry.gate.detectors])
    labels = [" | ".join(filter(None, row)) for row in table[naming].itertuples(index=False)]
    with publishing(out) as staging:
        write_table(staging / "compare.csv", table, text=NAMING)
        plot_comparison(staging / "compare.png", labels, table)
    say(f"Wrote {out / 'compare.csv'} and compare.png. Choose by validation, never by the test.")
    return Done([table], not problems)


def _entries(job: Settings, out: Path) -> Iterator[Entry]:
    """Of `out`, and of the experiments that `run -m` has made in it."""
    for folder in [out, *sorted(path.parent for path in out.glob(f"*/{RECORD_NAME}"))]:
        settings = job if folder == out else _in_experiment(job, folder)
        detectors = finished_runs(folder, "detector")
        for classifier in finished_runs(folder, "classifier"):
            yield Entry(settings, Gate(classifier))
            for gate in recipe_gates(detectors, classifier):
                if settings.gate.detector in ("auto", gate.method):
                    yield Entry(settings, gate)


def _in_experiment(job: Settings, folder: Path) -> Settings:
    data = settings_for(key("out", folder)).data
    return job.model_copy(update={"out": folder, "data": job.over("data", data)})


def _add_row(entry: Entry, settings: Settings) -> None:
    """Under `auto` a gate shows its best rule, whether or not that helps."""
    gate = entry.gate
    rules = [rule for rule in gate.rules()[1:] if settings.gate.rule in ("auto", rule)]
    if settings.gate.rule == "auto" and settings.tune.objective != "row_f1":
        # Without cutoffs, `soft` would stand for every objective alike.
        rules = [rule for rule in rules if rule != "soft"]
    swept = [name for name in settings.swept if name.startswith("tune.")]
    swept = [name for name in swept if gate.detectors or name != "tune.objective"]
    tuning = " ".join(f"{name.removeprefix('tune.')}={settings.swept[name]}" for name in swept)
    repeated = not gate.detectors and any(cells["tuning"] == tuning for cells, *_ in entry.rows)
    if repeated or (gate.detectors and not rules):
        return
    tuning_set = gate.tuning_set(settings.tune.nocall_share)
    plain, *gated = gate.tuned(tuning_set, ["none", *rules], settings.tune.objective)
    tuned = max(gated, key=lambda each: each.checked_f1, default=plain)
    cells: Cells = {"rule": tuned.decision.rule, "tuning": tuning}
    if tuning_set.can_measure:
        cells |= {"row_f1": tuned.checked_f1, "macro_auc": tuned.auc, "cmap": tuned.cmap}
        cells["nocall_auc"] = nocall_auc(tuning_set)
    if gated and tuning_set.can_measure:
        calls = tuning_set, tuned.checked_calls, plain.checked_calls
        cells["change"], cells["change_low"], cells["change_high"] = f1_change(*calls)
        calls = (
            tuning_set,
            tuning_set.calls(tuned.decision),
            ungated_calls(tuning_set.logits, tuned.decision),
        )
        cells["false_calls_removed"] = share_gone(*calls, right=False)
        cells["true_calls_lost"] = share_gone(*calls, right=True)
    entry.rows.append((cells, tuned, plain))


def _table(entries: Sequence[Entry], out: Path) -> pd.DataFrame:
    classifiers = describe([entry.gate.classifier.config for entry in entries])
    firsts = [run for entry in entries for run in entry.gate.detectors[:1]]
    detectors = dict(
        zip((run.name for run in firsts), describe([run.config for run in firsts]), strict=True)
    )
    rows = []
    for entry, classifier in zip(entries, classifiers, strict=True):
        gate = entry.gate
        timings = [run.timing() for run in gate.detectors or [gate.classifier]]
        voters = (
            gate.classifier.members() if entry.settings.tune.ensemble and not gate.detectors else []
        )
        detector = detectors[gate.detectors[0].name] if gate.detectors else ""
        if gate.detectors and (lacking := gate.unguarded_groups()):
            detector += f" (not {', '.join(lacking)})"
        common = {
            "experiment": "" if entry.settings.out == out else entry.settings.out.name,
            "label_noise": gate.classifier.config.label_noise,
            "classifier": classifier,
            "detector": detector,
            "training_s": total_seconds([timing.training_s for timing in timings]),
            "per_hour_s": sum(
                timing.per_hour_s for timing in [*timings, *(run.timing() for run in voters)]
            ),
            "corpus": gate.classifier.config.dataset,
            "runs": " ".join(run.name for run in gate.runs.values()),
        }
        rows += [common | cells for cells, *_ in entry.rows]
    table = pd.DataFrame(rows).sort_values([*NAMING[:3], "corpus", "detector"], kind="stable")
    # Runs on a corpus that has changed since have other validation rows, and must not look alike.
    changed = table.groupby(NAMING[:2]).corpus.transform("nunique") > 1
    table.loc[changed, "classifier"] += " corpus=" + table.corpus[changed]
    figures = ["row_f1", "change", "change_low", "change_high", "macro_auc", "cmap", "nocall_auc"]
    figures += ["false_calls_removed", "true_calls_lost", "training_s", "per_hour_s"]
    figures += [name for name in table.columns if name.startswith("test_")]
    table = table.reindex(columns=[*NAMING, *figures, "runs"])
    return table.astype(dict.fromkeys(figures, float))


def _show(table: pd.DataFrame, naming: Sequence[str]) -> None:
    formats = {"change": "+.3f", "training_s": ".0f", "per_hour_s": ".1f"}
    formats |= {"false_calls_removed": ".0%", "true_calls_lost": ".0%"}
    shown = table[list(naming)].rename(columns=lambda name: name.replace("_", " "))
    for name, title in TITLES.items():
        if name == "interval" and table.change.notna().any():
            spans = [
                f"{low:+.3f} to {high:+.3f}"
                for low, high in zip(table.change_low, table.change_high, strict=True)
            ]
            shown[title] = pd.Series(spans, table.index).where(table.change.notna(), "")
        elif name in table and table[name].notna().any():
            spec = formats.get(name, ".3f")
            shown[title] = ["" if pd.isna(value) else format(value, spec) for value in table[name]]
    show_table("Cross-checked on validation", list(shown.columns), shown.itertuples(index=False))
