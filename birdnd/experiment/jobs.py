"""What the things that an experiment does have in common: they take the jobs of a sweep."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from birdnd.errors import InputError
from birdnd.pretrained.catalogue import published_name
from birdnd.settings import Settings

Jobs = Sequence[Settings]


@dataclass(frozen=True)
class Done[Result]:
    """A result for each job, and whether every recording was there and could be read whole."""

    results: Sequence[Result]
    every_file_whole: bool = True


def only_job(jobs: Jobs, writes: str) -> Settings:
    if len(jobs) > 1:
        raise InputError(f"{writes}, so it takes no sweep. Drop -m.")
    return jobs[0]


def refuse_published(jobs: Jobs) -> None:
    for name in filter(None, (published_name(job.model) for job in jobs)):
        raise InputError(
            f"model={name} is used as its makers published it, so it goes only with predict, "
            "search, serve, evaluate, review and info. To train a model of your own on it, "
            f"give backbone={name}."
        )


def require_distinct(places: Sequence[Hashable], example: str) -> None:
    if len(set(places)) < len(places):
        raise InputError(
            "The jobs of this sweep would overwrite each other. "
            f"Put the swept key in the path, as in '{example}'."
        )
