"""timm CNNs as trunks, with weights that never come from a pickle."""

from pathlib import Path

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from birdnd.encoders.protocol import BackboneSettings
from birdnd.errors import InputError, suggestion
from birdnd.pretrained.catalogue import PUBLISHED

WEIGHTS_NAME = "model.safetensors"
OTHER_WEIGHTS = (
    "Use backbone.file=PATH for a local .safetensors file, "
    "or backbone.pretrained=false for random weights."
)


def check_backbone(backbone: BackboneSettings) -> None:
    name = backbone.name
    if name.casefold() in PUBLISHED:
        raise InputError(f"Write backbone={name.casefold()}, in lower case.")
    # Names with a prefix would make timm read a config from a hub or a folder.
    if ":" in name or not timm.is_model(name):
        raise InputError(
            f"timm has no model '{name}'.{suggestion(name, timm.list_models())} "
            "Set backbone= to the name of a timm CNN."
        )
    if backbone.file and not backbone.file.is_file():
        raise InputError(f"{backbone.file} does not exist. {OTHER_WEIGHTS}")


def starting_trunk(backbone: BackboneSettings) -> nn.Module:
    """A trunk with the weights that training starts from."""
    check_backbone(backbone)
    if not backbone.pretrained and backbone.file is None:
        return timm.create_model(backbone.name.partition(".")[0], in_chans=1, num_classes=0)
    path = backbone.file or _download(backbone.name)
    refusal = InputError(
        f"{path} does not hold safetensors weights for {backbone.name}. {OTHER_WEIGHTS}"
    )
    try:
        weights = load_file(path)
        names = set(weights)
        overlay = {"state_dict": weights}
        trunk = timm.create_model(
            backbone.name,
            pretrained=True,
            pretrained_cfg_overlay=overlay,
            in_chans=1,
            num_classes=0,
        )
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise refusal from error
    # timm leaves whatever a file lacks at random, without a word.
    if backbone.file and not names.issuperset(dict(trunk.named_parameters())):
        raise refusal
    return trunk


def published_licence(name: str) -> str | None:
    config = _published(name)
    return config.license if config else None


def _published(name: str) -> timm.models.PretrainedCfg | None:
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        return None


def _download(name: str) -> Path:
    config = _published(name)
    if config is None or not config.hf_hub_id:
        raise InputError(f"timm has no published weights for {name}. {OTHER_WEIGHTS}")
    cached = try_to_load_from_cache(config.hf_hub_id, WEIGHTS_NAME)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(config.hf_hub_id, WEIGHTS_NAME))
    except Exception as error:
        # The hub's client passes on whatever its HTTP library raises.
        raise InputError(
            f"The weights of {name} could not be downloaded from huggingface.co "
            f"({type(error).__name__}). {OTHER_WEIGHTS}"
        ) from error
