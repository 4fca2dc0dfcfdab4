"""The command line: run the command, and turn how it ended into an exit status."""

import atexit
import gc
import sys
from collections.abc import Sequence

from birdnd.commands.verbs import dispatch
from birdnd.errors import InputError, file_error, naming_what_to_install, without_controls

DONE, BAD_INPUT, UNREADABLE_FILES, INTERRUPTED = 0, 2, 3, 130
GC_THRESHOLD = 50_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if arguments is None:
        # Walking the libraries' objects, as they load and at exit, took a sixth of a short run.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(_skip_last_collection)
    try:
        with naming_what_to_install():
            every_file_whole = dispatch(sys.argv[1:] if arguments is None else arguments)
        return DONE if every_file_whole else UNREADABLE_FILES
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = file_error(error)
    except KeyboardInterrupt:
        print("birdnd: interrupted. The same command goes on where it stopped.", file=sys.stderr)
        return INTERRUPTED
    print(f"birdnd: {without_controls(message)}", file=sys.stderr)
    return BAD_INPUT


def _skip_last_collection() -> None:
    # Triton, which training loads, would list all that was not collected as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
