"""Messages, tables and progress bars."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from birdnd.errors import without_controls
from birdnd.figures import duration, figure

LOG_INTERVAL_S = 30
# The time left follows from the pace over this long.
PACE_S = 600


def _console(stderr: bool = False) -> Console:
    # Labels and paths are the user's text, so nothing in them may be read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, quiet=_is_follower())


def _is_follower() -> bool:
    """Under torchrun, one process speaks for all."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"


def _printable(text: str) -> str:
    """A name that the terminal's encoding lacks must not end a night's work."""
    encoding = _console().encoding
    text = without_controls(text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(message: str) -> None:
    _console().print(_printable(message), soft_wrap=True)


def say_sentences(sentences: Iterable[str]) -> None:
    """A terminal gets them broken between words. Paths and commands never are, to be copied."""
    console = _console()
    console.print(_printable("\n".join(["", *sentences])), soft_wrap=not console.is_terminal)


def warn(message: str) -> None:
    _console(stderr=True).print(_printable(message), style="yellow", soft_wrap=True)


def warn_of_files(heading: str, problems: Mapping[Any, str], most: int | None = None) -> None:
    if problems:
        lines = "".join(f"\n  {file}: {why}" for file, why in sorted(problems.items())[:most])
        warn(f"{heading} ({len(problems)}):{lines}")


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = [Column(_printable(name), overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_cell, row))
    console = _console()
    if not console.is_terminal:
        console.width = 200
    say(f"\n{title}")
    console.print(table)


def show_sweep(
    title: str,
    swept: Sequence[Mapping[str, str]],
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
) -> None:
    """A table with a row for each job, which starts with the keys that tell the jobs apart."""
    keys = list(dict.fromkeys(key for each in swept for key in each))
    named = (
        [*(own.get(key, "") for key in keys), *row] for own, row in zip(swept, rows, strict=True)
    )
    show_table(title, [*keys, *header], named)


def _cell(value: object) -> str:
    if value is None:
        return "n/a"
    return figure(value, ".3f") if isinstance(value, float) else _printable(str(value))


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[..., None]]:
    """Yield a function that counts work, by default one unit. A log gets a line now and then."""
    console = _console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not console.is_terminal or not total,
        speed_estimate_period=PACE_S,
    )
    task_id = bar.add_task(title, total=total)
    task = bar.tasks[0]
    logged_at = time.monotonic()

    def advance(work: float = 1) -> None:
        nonlocal logged_at
        bar.advance(task_id, work)
        if bar.disable and time.monotonic() - logged_at > LOG_INTERVAL_S:
            logged_at = time.monotonic()
            left = f", {duration(task.time_remaining)} left" if task.time_remaining else ""
            console.print(f"{title}: {task.percentage:.0f}%{left}", soft_wrap=True)

    with bar:
        yield advance
