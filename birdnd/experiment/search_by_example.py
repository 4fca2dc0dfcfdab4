"""Find the windows that sound most like an example."""

from pathlib import Path

from birdnd.arrays import Floats
from birdnd.audio.files import named_recordings, require_audio
from birdnd.decision.rule import Decision
from birdnd.errors import InputError, counted
from birdnd.experiment.jobs import Done, Jobs, only_job
from birdnd.experiment.model_choice import open_model
from birdnd.hints import command, key, model_keys
from birdnd.inference.engine import Engine
from birdnd.inference.examples import call_embeddings, read_example
from birdnd.models.model_file import Model
from birdnd.ownership import publishing_file, require_own
from birdnd.results.matches import MATCHES_NAME, write_matches
from birdnd.results.reopening import reopened
from birdnd.settings import Settings
from birdnd.terminal import say, warn_of_files

MOST_EXAMPLES = 100


def search(jobs: Jobs) -> Done[Path]:
    settings = only_job(jobs, "search writes one table")
    done = search_one(settings)
    places = [
        key(name, getattr(settings, name))
        for name in ("input", "results", "sites")
        if name in settings.given
    ]
    say(f"To hear and mark them: {command('serve', *places, *model_keys(settings))}")
    return done


def search_one(settings: Settings) -> Done[Path]:
    if not (settings.input and settings.like):
        raise InputError("Say where to search, and for what: `search input=FOLDER like=CLIP`.")
    source, like = settings.input, settings.like
    recordings = require_audio(source, "input")
    settings = settings.giving({"predict.embeddings": True})
    model, decision = open_model(settings)
    examples = _examples(settings, like, model, decision)
    results = reopened(settings, source, recordings, model, decision)
    with results.opened():
        require_own(results.path, [MATCHES_NAME])
        results.update()
        with publishing_file(path := results.path / MATCHES_NAME) as staged:
            count = write_matches(staged, results, examples, settings.search.matches)
        facts = {name: results.facts(name) for name in results.paths}
    say(f"Wrote {path}: the {counted(count, 'window')} most like {like.name}, best first")
    problems = {
        name: f"{each.status}: {each.damage}" for name, each in facts.items() if each.damage
    }
    warn_of_files("Recordings that could not be read whole", problems, 20)
    return Done([path], not problems)


def _examples(
    settings: Settings, like: Path, model: Model, decision: Decision
) -> dict[str, Floats]:
    paths, stretch = named_recordings(like, require_audio(like, "like")), settings.search
    if len(paths) > MOST_EXAMPLES:
        raise InputError(f"{like} has over {MOST_EXAMPLES} recordings. Keep the clearest examples.")
    if len(paths) > 1 and (stretch.start_s or stretch.end_s):
        raise InputError("search.start_s and search.end_s are for one example. Name it with like=.")
    engine, examples = Engine(model, decision, settings.device, settings.predict.engine), {}
    for name, path in paths.items():
        examples[name] = call_embeddings(engine, read_example(path, stretch.start_s, stretch.end_s))
        if not len(examples[name]):
            raise InputError(f"{path} is silent there. Give an example in which the bird calls.")
    return examples
