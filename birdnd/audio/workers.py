"""Working through many files on every core, in bounded memory."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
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

    def deliver(result: Any) -> bool:
        """False once nobody is listening, which includes a program that is ending on an error."""
        while not stop.is_set() and threading.main_thread().is_alive():
            with suppress(queue.Full):
                results.put(result, timeout=0.1)
                return True
        return False

    def serve() -> None:
        # The cores are shared out by file, so torch must not split each operation as well.
        torch.set_num_threads(1)
        try:
            while all(map(deliver, work(waiting.get_nowait()))):
                pass
        except queue.Empty:
            deliver(_FINISHED)
        except Exception as error:
            deliver(error)

    threads = [threading.Thread(target=serve) for _ in range(running)]
    for thread in threads:
        thread.start()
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
        for thread in threads:
            thread.join()
        torch.set_num_threads(cores)
