"""What each address of the server does."""

import io
from typing import Any

import flask
from flask import request
from werkzeug import Response

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import ArrayStream
from birdnd.audio.excerpts import as_mp3, read_excerpt
from birdnd.errors import InputError
from birdnd.formats.verdicts import LONGEST_S
from birdnd.report.media import picture_of
from birdnd.serving import pages
from birdnd.serving.lists import Filter
from birdnd.serving.marking import Mark, Stretch, store
from birdnd.serving.survey import Survey
from birdnd.values import Frozen, Share


class _Threshold(Frozen):
    species: str
    threshold: Share | None = None


def _asked[Fields: Frozen](kind: type[Fields]) -> Fields:
    """A form sends its empty fields too."""
    given = {name: request.values.get(name) for name in kind.model_fields}
    return kind.model_validate({name: value for name, value in given.items() if value})


def _go_to(page: str, **query: Any) -> Response:
    return flask.redirect(flask.url_for(f".{page}", **query), 303)


def routes(survey: Survey) -> flask.Blueprint:
    site = flask.Blueprint("survey", __name__)

    @site.get("/")
    def overview() -> bytes:
        return pages.overview(survey)

    @site.get("/detections")
    def detections() -> bytes:
        return pages.detections(survey, _asked(Filter))

    @site.get("/matches")
    def matches() -> bytes:
        return pages.matches(survey, _asked(Filter), None)

    @site.get("/like")
    def like() -> bytes:
        return pages.matches(survey, _asked(Filter), _asked(Stretch))

    @site.get("/species")
    def species() -> bytes:
        return pages.species(survey, _asked(Filter).species)

    @site.get("/changes")
    def changes() -> bytes:
        return pages.retraining(survey)

    @site.get("/picture")
    def picture() -> Response:
        content = picture_of(_excerpt(survey), survey.model.info.encoder)
        return Response(content, mimetype="image/jpeg")

    @site.get("/sound")
    def sound() -> Response:
        # Safari plays only what it can ask for in parts, which `send_file` allows.
        return flask.send_file(io.BytesIO(as_mp3(_excerpt(survey))), "audio/mpeg")

    @site.post("/verdicts")
    def verdicts() -> dict[str, Any]:
        mark = Mark.model_validate(request.get_json())
        with survey.index() as index:
            labelled = {survey.label_for(name, index): own for name, own in mark.verdicts.items()}
            store(
                mark.model_copy(update={"verdicts": labelled}),
                index,
                survey.settings,
                survey.decision,
            )
        with survey.index() as index:
            return pages.verdicts_shown(survey, index, mark.recording, mark.start_ms, mark.end_ms)

    @site.post("/retrain")
    def retrain() -> Response:
        survey.retrain()
        return _go_to("changes")

    @site.post("/forget")
    def forget() -> Response:
        survey.forget_retraining()
        return _go_to("overview")

    @site.post("/tables")
    def tables() -> Response:
        survey.write_tables()
        return _go_to("overview")

    @site.post("/threshold")
    def threshold() -> Response:
        asked = _asked(_Threshold)
        survey.set_threshold(asked.species, asked.threshold)
        return _go_to("species", species=asked.species)

    return site


def _excerpt(survey: Survey) -> ArrayStream:
    """Recordings are asked for by number, so no other file can be named."""
    stretch = _asked(Stretch)
    with survey.index(with_verdicts=False) as index:
        source = stretch.source(index, 2 * LONGEST_S)
    source.require_unchanged()
    span_s = stretch.start_ms / 1000, stretch.end_ms / 1000
    try:
        return read_excerpt(source.path, *span_s, survey.settings.predict.channel, exact=False)
    except UnreadableAudio as error:
        raise InputError(f"{source.path} cannot be played: {error}.") from error
