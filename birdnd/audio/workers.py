"""Working through many files on every core, in bounded memory."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_FINISHED = object()


def in_parallel(
    work: Callable[[Item], Iterable[Result]], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield all that `work` yields for each item: in order within an item, interleaved across.

    Threads suffice, since decoders and torch release the GIL. They wait while the caller lags.
    """
    cores = torch.get_num_threads()
    running = min(cores, len(items))
    waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
    for item in items:
        waiting.put(item)
    results: queue.Queue[Any] = queue.Queue(maxsize=2 * cores)
    stop = threading.Event()

    def serve() -> None:
        # The cores are shared out by file, so torch must not split each operation as well.
        torch.set_num_threads(1)
        try:
            while not stop.is_set():
                for result in work(waiting.get_nowait()):
                    results.put(result)
                    if stop.is_set():
                        break
        except queue.Empty:
            pass
        except Exception as error:
            results.put(error)
        finally:
            results.put(_FINISHED)

    for _ in range(running):
        threading.Thread(target=serve, daemon=True).start()
    try:
        while running:
            result = results.get()
            if result is _FINISHED:
                running -= 1
            elif isinstance(result, Exception):
                raise result
            else:
                yield result
    finally:
        stop.set()
        while running:
            running -= results.get() is _FINISHED
        torch.set_num_threads(cores)
