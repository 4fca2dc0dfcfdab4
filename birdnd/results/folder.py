"""A results folder: bringing its stored scores up to date with its input, and reading them."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from birdnd.audio.damage import STOPPED_EARLY
from birdnd.audio.decode import AudioStream
from birdnd.audio.files import folder_of, named_recordings
from birdnd.audio.timeline import read_timeline
from birdnd.decision.rule import FLOOR, Decision, detectors_needed
from birdnd.errors import InputError, counted
from birdnd.formats.detections import Recording
from birdnd.inference.engine import Engine
from birdnd.inference.ranges import Expected
from birdnd.inference.scores import FileFacts
from birdnd.inference.scoring import score_pieces
from birdnd.inference.window_calls import WindowCalls, piece_by_piece
from birdnd.models.model_file import Model
from birdnd.models.published import PublishedInfo
from birdnd.ownership import Ledger, keep_aside
from birdnd.results.locations import Locations
from birdnd.results.outputs import FORMATS
from birdnd.results.retrained import Retrained
from birdnd.results.store import Identity, ScoreStore, open_store
from birdnd.settings import PredictSettings, Settings
from birdnd.storage import content_hash, digest, file_stamp, without_time
from birdnd.terminal import progress_bar, say

JOBS = ".jobs"


def results_path(settings: Settings, source: Path) -> Path:
    return settings.results or settings.out / "results" / (source.resolve().name or "root")


class ResultsFolder:
    """The scores of the recordings under `source`, by one model and decision rule.

    `choices` are the `predict.*` keys. With `every_score` the lowest scores are needed too.
    """

    store: ScoreStore

    def __init__(
        self,
        settings: Settings,
        source: Path,
        recordings: list[Path],
        model: Model,
        decision: Decision,
        choices: PredictSettings,
        every_score: bool,
    ) -> None:
        self.settings, self.source, self.model, self.decision = settings, source, model, decision
        self.base = folder_of(source)
        self.paths = named_recordings(source, recordings)
        self.hop_frames = model.info.encoder.grid.hop_frames(settings.predict.overlap_s)
        self.hop_s = self.hop_frames * model.info.encoder.grid.frame_s
        self.path, self._embeds = results_path(settings, source), choices.embeddings
        self.stamps: dict[str, str] = {}
        self.choices, self.title = choices, source.resolve().name
        self.locations = Locations(self.paths, self.base, settings.sites, model.info, choices)
        self._sparse = model.info.untrained and not (
            every_score or decision.smoothing or min(decision.thresholds) < FLOOR
        )
        self.follow(Retrained(model.info.scorer(decision)))

    def follow(self, retrained: Retrained) -> None:
        """`info` and `in_force` are the model and its decision, as `retrained` changes them."""
        self.retrained, self.info = retrained, retrained.widened(self.model.info)
        self.in_force = retrained.deciding(self.decision, self.info, self.choices.threshold)
        own = self.in_force.thresholds[: len(self.decision.thresholds)]
        self._raised = self.decision.model_copy(update={"thresholds": own})
        lifted = retrained.head.everywhere if retrained.head else ()
        self._everywhere = np.array([each in lifted for each in self.model.info.species])
        self.retrained_columns = np.array(
            list(map(self.info.species.index, retrained.species)), int
        )

    @cached_property
    def _identities(self) -> dict[str, Identity]:
        return self.store.identities()

    def content_hash(self, name: str) -> str:
        """Once the scores are up to date. Empty for a recording that could not be read."""
        if not (identity := self._identities.get(name)):
            return ""
        if not identity.content:
            self._identities[name] = identity._replace(content=content_hash(self.paths[name]))
        return self._identities[name].content or ""

    @contextmanager
    def opened(self) -> Iterator[Self]:
        """Keeps other processes out meanwhile."""
        with self._store_in(self.path) as self.store:
            yield self

    def update(self) -> None:
        """Score the recordings that are new, changed or lacking."""
        vars(self).pop("_identities", None)
        self._take_stock(self.store)
        self._settle_embeddings()
        for folder in sorted((self.path / JOBS).glob("*")):
            self._merge(folder, self.store)
        self._score(self._lacking(self.store, self.paths), self.store)
        self._hash_format_1()
        self.locations.settle(self.store, self.stamps)

    def _hash_format_1(self) -> None:
        """Once, since it reads every recording."""
        for name, identity in self.store.identities().items():
            if identity.content is None and name in self.paths:
                self.store.set_content(name, _identity(self.paths[name], identity.stamp).content)

    def facts(self, name: str) -> FileFacts:
        facts = self.store.facts(name, self.paths[name])
        assert facts
        return facts

    def recording(self, name: str, file: FileFacts) -> Recording:
        facts = (file.status, file.damage, file.sample_rate, file.length, file.duration_ms)
        return Recording(file.path, name, *facts, *self.locations.origins[name])

    def site_of(self, recording: Recording) -> str:
        return recording.site or self.title

    def expected(self, name: str) -> Expected | None:
        """By the range model, but for the species on which a person has proved it wrong."""
        own = self.locations.expected(name)
        return own and own._replace(species=own.species | self._everywhere)

    def files(
        self, narrow: bool = False, only: Collection[str] | None = None
    ) -> Iterator[tuple[str, FileFacts, Iterator[WindowCalls]]]:
        """With `narrow`, a piece may lack species that it does not call, or `only` lacks."""
        own = self.model.info
        always = self.retrained_columns[self.retrained_columns < len(own.species)]
        always = np.append(always, own.voices) if isinstance(own, PublishedInfo) else always
        is_wanted = [only is None or each in only for each in own.species]
        floors = np.where(is_wanted, self._raised.thresholds, np.inf)
        for name in self.paths:
            facts = self.facts(name)
            rule = own, self._raised, self.hop_frames, self.expected(name)
            stored = (
                self.store.narrowed_pieces(name, facts, floors, always)
                if narrow
                else self.store.pieces(name, facts)
            )
            pieces = piece_by_piece(stored, *rule)
            yield name, facts, self._corrected(name, pieces) if self.retrained.head else pieces

    def _corrected(self, name: str, pieces: Iterator[WindowCalls]) -> Iterator[WindowCalls]:
        head, stored = self.retrained.head, self.store.embeddings([name])
        assert head
        for windows in pieces:
            moves = np.empty((0, len(head.species)))
            while len(moves) < len(windows.calls):
                moves = np.concatenate([moves, head.corrections(next(stored))])
            yield windows.corrected(self.info, self.in_force, self.retrained_columns, moves)

    def calls_at(self, name: str, first: int) -> WindowCalls:
        """The model's own, in the stored piece that starts at that window."""
        piece = next(self.store.pieces(name, self.facts(name), first))
        return WindowCalls(piece, self.model.info, self.decision, self.hop_frames)

    def span_ms(self, name: str, window: int) -> tuple[int, int]:
        start, end = self.model.info.encoder.grid.spans_ms(np.array(window * self.hop_frames))
        return int(start), min(int(end), self.facts(name).duration_ms)

    def score_share(self, job: int, jobs: int) -> None:
        """Score one job's recordings into a store of its own, for `update` to merge."""
        with self.opened():
            self._take_stock(self.store)
            self._settle_embeddings()
            share = self._lacking(self.store, list(self.paths)[job::jobs])
        with self._store_in(self.path / JOBS / str(job)) as store:
            stored = store.identities()
            store.forget(
                name for name in share if name in stored and stored[name].stamp != self.stamps[name]
            )
            self._score(self._lacking(store, share), store)

    def _settle_embeddings(self) -> None:
        """A folder that has embeddings keeps them up, unless the user says otherwise."""
        if "predict.embeddings" not in self.settings.given:
            self._embeds = bool(self.retrained.head) or self.store.has_embeddings()
        elif self.retrained.head and not self._embeds:
            raise InputError(
                f"The retrained head in {self.path} needs the embeddings. "
                "To drop them, add predict.retrained=false."
            )
        elif not self._embeds:
            self.store.forget_embeddings()

    def _store_in(self, folder: Path) -> AbstractContextManager[ScoreStore]:
        info, channel = self.model.info, self.settings.predict.channel
        windowing = digest([info.encoder.identity(), self.hop_frames, channel])
        return open_store(folder, info, windowing, self._sparse)

    def _take_stock(self, store: ScoreStore) -> None:
        """Check that the results are this input's, and drop the scores of what has changed.

        Those of absent recordings stay, since their card may come back.
        """
        stored = store.identities()
        self.stamps = {
            name: file_stamp(self.paths.get(name) or self.base / name)
            for name in self.paths.keys() | stored.keys()
        }
        unlike = {name for name, each in stored.items() if self.stamps[name] != each.stamp}
        absent = {name for name in unlike if not self.stamps[name]}
        changed = {
            n
            for n in unlike - absent
            if not _is_unchanged(self.base / n, stored[n], self.stamps[n])
        }
        listed = store.listed()
        expected = (listed & stored.keys()) or stored.keys()
        mostly_known = 2 * len((absent | changed) & expected) < len(expected)
        _claim(store, self.path, self.source.resolve(), mostly_known)
        for name in unlike - absent - changed:
            store.restamp(name, self.stamps[name])
        if gone := (absent | changed) & listed:
            # Perhaps another card is in the reader, and these results cannot be made again.
            outputs = {name for name in Ledger(self.path).series if "/" not in name}
            outputs |= {
                name
                for each in FORMATS.values()
                if each.suffix
                for name in map(each.own_name, gone)
            }
            keep_aside(
                self.path, outputs, f"Recordings gone or changed: {len(gone)}. The former results"
            )
            store.set_listed(listed - gone)
        store.forget(changed)
        store.commit()

    def _merge(self, folder: Path, store: ScoreStore) -> None:
        """A job's scores by other weights or windows are left for the command that wants them."""
        all_taken = True
        with self._store_in(folder) as share:
            for name, identity in share.identities().items():
                facts = share.facts(name, self.base / name)
                all_taken &= facts is not None
                if facts and file_stamp(facts.path) == identity.stamp:
                    for piece in share.pieces(name, facts):
                        store.put(name, piece)
                    for embedded in share.embeddings([name]):
                        store.put_embedded(embedded)
                    store.finish(name, identity, facts)
            store.commit()
        if all_taken:
            shutil.rmtree(folder)

    def _lacking(self, store: ScoreStore, names: Iterable[str]) -> list[str]:
        of_format_1 = {name for name, each in store.identities().items() if each.content is None}
        embedded = store.embedded_names() if self._embeds else self.paths
        return [
            name
            for name in names
            if name not in embedded or self._is_lacking(store, name, name in of_format_1)
        ]

    def _is_lacking(self, store: ScoreStore, name: str, of_format_1: bool) -> bool:
        """Also if a failure may have passed, or the rule needs a detector that skipped it."""
        facts, info = store.facts(name, self.paths[name]), self.model.info
        if not facts or not facts.length or facts.damage.startswith(STOPPED_EARLY):
            return True
        # Format 1 misread the times of these.
        if of_format_1 and (facts.damage or read_timeline(facts.path)):
            return True
        for piece in store.pieces(name, facts) if self.decision.rule != "none" else ():
            skipped = np.isnan(piece.outlier) & info.watched.any(axis=0)
            if (
                skipped.any()
                and (
                    skipped & detectors_needed(piece.logits, np.array(info.group_of), self.decision)
                ).any()
            ):
                return True
        return False

    def _score(self, names: list[str], store: ScoreStore) -> None:
        if not names:
            say("The stored scores are up to date, so no recording is scored again.")
            return
        of_all = f"{len(names):,} of " * (len(names) < len(self.paths))
        say(f"Scoring {of_all}{counted(len(self.paths), 'recording')}")
        choices = self.choices
        if self.model.info.untrained and not self._sparse:
            per_hour = 3600 / self.hop_s
            megabytes = 4 * len(self.model.info.species) * per_hour / 1e6
            say(f"This needs even the lowest scores, so it stores {megabytes:,.0f} MB an hour.")
        engine = Engine(self.model, self.decision, self.settings.device, choices.engine)
        name_of = {self.paths[name]: name for name in names}
        streams = [AudioStream(path, choices.channel) for path in name_of]
        with progress_bar("Predicting", len(names)) as advance:
            for piece in score_pieces(engine, streams, self.hop_frames, self._embeds):
                name = name_of[piece.path]
                store.put(name, piece)
                if piece.is_last:
                    store.finish(name, _identity(piece.path, self.stamps[name]), piece)
                    advance()
        store.commit()


def _identity(path: Path, stamp: str) -> Identity:
    """A file that has changed since its stamp was taken is not the one that was scored."""
    content = content_hash(path)
    return Identity(stamp, content if file_stamp(path) == stamp else "")


def _is_unchanged(path: Path, former: Identity, stamp: str) -> bool:
    """Copying or touching a file changes its stamp, and not its sound."""
    alike = without_time(former.stamp) == without_time(stamp)
    return alike and bool(former.content) and former.content == content_hash(path)


def _claim(store: ScoreStore, results: Path, source: Path, mostly_known: bool) -> None:
    owner = store.input()
    was_moved = owner is not None and mostly_known and not owner.exists()
    if owner not in (None, source) and not was_moved:
        raise InputError(
            f"{results} holds the results for {owner}, not for {source}. "
            "Give this input a folder of its own with results=."
        )
    store.set_input(source)
