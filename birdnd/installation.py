"""What the light install leaves out. light/hatch_build.py reads this file too."""

import re

# By the name of their module.
LEFT_OUT = {
    "huggingface_hub": "huggingface-hub",
    "matplotlib": "matplotlib",
    "pip": "pip",
    "pyarrow": "pyarrow",
    "rattler": "py-rattler",
    "sklearn": "scikit-learn",
    "tensorboardX": "tensorboardx",
    "timm": "timm",
    "torch": "torch",
}


def package_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def is_light(requirement: str) -> bool:
    return package_of(requirement) not in LEFT_OUT.values()
