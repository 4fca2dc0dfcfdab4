"""Keeping processes out of each other's way."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from birdnd.terminal import say

# How a file system says that it has no locks, as those of clusters often do.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# There, a lock that its holder has not renewed for this long is taken over.
LEASE_S = 30.0


@contextmanager
def exclusive(lock_path: Path, activity: str) -> Iterator[None]:
    """Hold a lock that does not outlive the process, even one killed on another machine."""
    lock: BaseFileLock = FileLock(lock_path, fallback_to_soft=False)
    try:
        _acquire(lock, activity)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        lock = SoftFileLease(f"{lock_path}.lease", lease_duration=LEASE_S)
        _acquire(lock, activity)
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: BaseFileLock, activity: str) -> None:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another process, which is {activity} and holds {lock.lock_file}")
        lock.acquire()
