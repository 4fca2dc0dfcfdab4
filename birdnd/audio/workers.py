"""Working through many files on every core, in bounded memory."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_FINISHED = object()
# Finding them takes as long as scoring a short clip.
_thread_pools = cache(ThreadpoolController)


def core_count() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    allowed = os.process_cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return min(allowed, int(asked))
    return allowed


def in_parallel[Item, Result](
    work: Callable[[Item], Iterable[Result]], items: Sequence[Item], ahead: int = 0
) -> Iterator[Result]:
    """Yield all that `work` yields for each item: in order within an item, interleaved across.

    Threads suffice, since decoders and NumPy release the GIL. They wait while the caller lags,
    by a couple of results each and `ahead` more.
    """
    cores = core_count()
    running = min(cores, len(items))
    waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
    for item in items:
        waiting.put(item)
    results: queue.Queue[Any] = queue.Queue(maxsize=2 * cores + ahead)
    stop = threading.Event()

    def deliver(result: Any) -> bool:
        """False once nobody is listening, which includes a program that is ending on an error."""
        while not stop.is_set() and threading.main_thread().is_alive():
            with suppress(queue.Full):
                results.put(result, timeout=0.1)
                return True
        return False

    def serve() -> None:
        try:
            while all(map(deliver, work(waiting.get_nowait()))):
                pass
        except queue.Empty:
            deliver(_FINISHED)
        except Exception as error:
            deliver(error)

    threads = [threading.Thread(target=serve) for _ in range(running)]
    # The cores are shared out by file, so BLAS must not split each product as well.
    limits = _thread_pools().limit(limits=1, user_api="blas")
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
        limits.restore_original_limits()
