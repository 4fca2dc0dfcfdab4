"""Learn bird species from noisily labelled recordings and find them in field audio."""

import os
from typing import TYPE_CHECKING, Any

# huggingface_hub reads this when it is imported, so it has to be set before anything else.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from birdnd.api import Model
    from birdnd.errors import InputError

__all__ = ["InputError", "Model"]


def __getattr__(name: str) -> Any:
    """Imported late, so that the command line's help does not wait for pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'birdnd' has no attribute {name!r}")
    from birdnd import api

    return getattr(api, name)
