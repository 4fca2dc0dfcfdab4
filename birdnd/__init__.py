"""Learn bird species from noisily labelled recordings and find them in field audio."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# huggingface_hub reads this when it is imported, so it has to be set before anything else.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# So does torch on Linux. Its threads would spin for long, and on shared cores starve each other.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

if TYPE_CHECKING:
    from birdnd.api import Model
    from birdnd.errors import InputError
    from birdnd.experiment.experiment import Experiment
    from birdnd.training.augmentation import Augmentation
    from birdnd.training.losses.loss import Loss
    from birdnd.training.nocall_method import NocallMethod

__all__ = ["Augmentation", "Experiment", "InputError", "Loss", "Model", "NocallMethod"]
_MODULES = {
    "Augmentation": "training.augmentation",
    "Experiment": "experiment.experiment",
    "InputError": "errors",
    "Loss": "training.losses.loss",
    "Model": "api",
    "NocallMethod": "training.nocall_method",
}


def __getattr__(name: str) -> Any:
    """Imported late, so that the command line's help waits neither for pandas nor for torch."""
    if name == "__version__":
        return importlib.import_module("birdnd.versions").installed_version()
    if name not in _MODULES:
        raise AttributeError(f"module 'birdnd' has no attribute {name!r}")
    return getattr(importlib.import_module(f"birdnd.{_MODULES[name]}"), name)
