"""Learn bird species from noisily labelled recordings and find them in field audio."""

import os

# huggingface_hub reads this when it is imported, so it has to be set before anything else.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
