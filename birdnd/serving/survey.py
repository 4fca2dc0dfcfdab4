"""The results that are served, and all that the page can do with them."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.audio.files import require_audio
from birdnd.decision.rule import Decision
from birdnd.errors import InputError, some_of
from birdnd.formats.tables import read_table
from birdnd.formats.text import normal_text, one_line, unescape_formula
from birdnd.hints import command, key
from birdnd.inference.choices import SpeciesFinder
from birdnd.models.model_file import Model
from birdnd.ownership import require_own
from birdnd.results.basis import basis_of_history, basis_of_index
from birdnd.results.checked import Checked
from birdnd.results.folder import ResultsFolder, results_path
from birdnd.results.index import INDEX, write_index
from birdnd.results.learning import learn_head
from birdnd.results.matches import MATCHES_NAME, most_alike
from birdnd.results.outputs import HistoryTables
from birdnd.results.publish import output_names, publish
from birdnd.results.reopening import origin_of, reopened
from birdnd.results.retrained import RETRAINED_NAME, Retrained
from birdnd.serving.changes import attach_former
from birdnd.serving.indexed import Index, Window, open_index
from birdnd.serving.marking import Stretch
from birdnd.settings import Settings
from birdnd.values import NOCALL, shown_names

LONGEST_NAME = 100


class Survey:
    """`scratch` is a folder that lasts as long as the server."""

    def __init__(
        self, settings: Settings, source: Path, model: Model, decision: Decision, scratch: Path
    ) -> None:
        self.settings, self.source, self.model, self.decision = settings, source, model, decision
        self.path, self.former = results_path(settings, source), scratch / "former.sqlite"
        self.notes: list[str] = []
        self._finder, self._busy = SpeciesFinder(model.info), threading.Lock()
        self._searched: ResultsFolder | None = None

    @cached_property
    def names(self) -> dict[str, str]:
        return shown_names(self.model.info.species, self.model.info.names)

    @contextmanager
    def index(self, with_verdicts: bool = True) -> Iterator[Index]:
        with open_index(self.path) as index:
            if index.scorer != self.model.info.scorer(self.decision):
                raise InputError(
                    f"Another model has written {self.path}. Start `birdnd serve` again."
                )
            if with_verdicts:
                attach_former(index, self.former)
                index.add_verdicts(self.checked())
            yield index

    def checked(self) -> Checked:
        return Checked(self.settings.review.folder, self._finder, self.settings.predict.channel)

    @property
    def basis(self) -> str:
        """It changes with the verdicts and the retraining."""
        return basis_of_history(self.path, self.settings)

    @property
    def are_tables_behind(self) -> bool:
        is_written = (self.path / HistoryTables.files[0]).is_file()
        return not is_written or origin_of(self.path).get("history_basis") != self.basis

    def label_for(self, typed: str, index: Index) -> str:
        """One of the model's labels, or else the name of a species that is new to it."""
        name = " ".join(one_line(normal_text(typed)).split())
        found = {self.model.info.species[each] for each in self._finder.find(name)}
        if len(found) > 1:
            raise InputError(f"'{name}' could be {some_of(sorted(found))}. Type one of those.")
        if not found and (name.casefold() in ("", NOCALL) or len(name) > LONGEST_NAME):
            raise InputError(f"Type the name of a species, in up to {LONGEST_NAME} letters.")
        own = {each.casefold(): each for each in (*index.verdict_counts(), *index.species)}
        return found.pop() if found else own.get(name.casefold(), name)

    def matches(self, index: Index, species: str) -> tuple[list[Window], list[str]]:
        """Those of the last `search`, with their similarity as the score, and its examples."""
        if not (self.path / MATCHES_NAME).is_file():
            raise InputError("Nothing has been searched for yet. Use `birdnd search` first.")
        table = read_table(self.path / MATCHES_NAME)
        files = table.column("file").map(unescape_formula)
        known = {each.shown: each.id for each in index.sources_by("shown", list(set(files)))}
        starts, ends = (
            np.round(1000 * table.numbers(each)).astype(int) for each in ("start_s", "end_s")
        )
        rows = zip(
            files,
            starts.tolist(),
            ends.tolist(),
            pd.to_numeric(table.column("similarity"), errors="coerce"),
            strict=True,
        )
        found = [Window(species, known[file], *rest) for file, *rest in rows if file in known]
        return found, list(dict.fromkeys(table.optional("like").map(unescape_formula)))

    def more_like(self, stretch: Stretch, index: Index, species: str) -> list[Window]:
        source = stretch.source(index)
        with self._busy:
            results = self._searched = self._searched or self._reopened()
            with results.opened():
                window = round(stretch.start_ms / 1000 / results.hop_s)
                piece = results.store.embedded_at(source.name, window)
                if not piece or window >= piece.first + len(piece.scales):
                    raise self._lacks_embeddings()
                example = piece.taking(np.array([window - piece.first])).directions
                found = most_alike(results, [example], self.settings.search.matches + 1)
                found = [
                    each for each in found if (each.name, each.window) != (source.name, window)
                ]
                spans = [results.span_ms(each.name, each.window) for each in found]
        sources = index.sources_by("shown", [normal_text(each.name) for each in found])
        known = {each.name: each.id for each in sources}
        return [
            Window(species, known[each.name], *span, each.similarity)
            for each, span in zip(found, spans, strict=True)
            if each.name in known
        ]

    def _lacks_embeddings(self) -> InputError:
        again = command("serve", key("results", self.path), "predict.embeddings=true")
        return InputError(
            "This needs the windows' embeddings, which these results lack. Storing them takes as "
            f"long as the prediction did. Stop the server, and start it with: {again}"
        )

    def _reopened(self) -> ResultsFolder:
        recordings = require_audio(self.source, "input")
        return reopened(self.settings, self.source, recordings, self.model, self.decision)

    def write_tables(self) -> None:
        self._rewrite(None)

    def retrain(self) -> None:
        def trained(results: ResultsFolder) -> Retrained:
            if not results.store.has_embeddings():
                raise self._lacks_embeddings()
            head = learn_head(results, self.checked())
            # A threshold is for the scores that it was set on.
            changed = {*head.species, *results.retrained.species}
            kept = {e: own for e, own in results.retrained.thresholds.items() if e not in changed}
            shutil.copy(self.path / INDEX, self.former)
            return replace(results.retrained, head=head, thresholds=kept)

        self._rewrite(trained)

    def forget_retraining(self) -> None:
        def forgotten(results: ResultsFolder) -> Retrained:
            own = results.retrained
            kept = {e: each for e, each in own.thresholds.items() if e not in own.species}
            self.former.unlink(missing_ok=True)
            return Retrained(own.scorer, None, kept)

        self._rewrite(forgotten)

    def set_threshold(self, species: str, threshold: float | None) -> None:
        def raised(results: ResultsFolder) -> Retrained:
            own = {**results.retrained.thresholds, species: threshold}
            kept = {label: each for label, each in own.items() if each is not None}
            return replace(results.retrained, thresholds=kept)

        self._rewrite(raised)

    def _rewrite(self, change: Callable[[ResultsFolder], Retrained] | None) -> None:
        """A `change` reaches only the index. Without one, all is written, the history too."""
        with self._busy:
            if change and not self.settings.predict.retrained:
                raise InputError("Start `birdnd serve` without predict.retrained=false for that.")
            results = self._searched = self._reopened()
            formats = tuple(dict.fromkeys([*results.choices.formats, "history"]))
            results.choices = results.choices.model_copy(update={"formats": formats})
            with results.opened():
                require_own(
                    self.path, [*output_names(results.choices, results.paths), RETRAINED_NAME]
                )
                if differing := sorted(results.store.listed() ^ results.paths.keys()):
                    raise InputError(
                        f"Recordings in {self.source} have come or gone: {some_of(differing, 3)}. "
                        "Your verdicts are stored. Put things back as they were, or run your "
                        "`birdnd predict` command again."
                    )
                results.update()
                if change:
                    self._apply(change(results), results)
                else:
                    self.notes = publish(results).notes

    def _apply(self, retrained: Retrained, results: ResultsFolder) -> None:
        with self.index(with_verdicts=False) as index:
            is_sound = index.basis == basis_of_index(
                self.path, self.settings, self.model.info, self.decision
            )
        both = results.retrained, retrained
        changed = {label for each in both for label in (*each.species, *each.thresholds)}
        results.follow(retrained)
        retrained.write(self.path)
        write_index(results, changed if is_sound else None)
