"""Reading BigVGAN v2 as NVIDIA publishes it: a `config.json`, and a pickle of weight-normalised convolutions."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from melisma.config import BigVGANConfig, MelConfig
from melisma.config.stored import stored_settings
from melisma.config.validation import build
from melisma.errors import MelismaError, first_line
from melisma.io.tensors import CONFIG, read_pickled, with_weights
from melisma.models.vocoders.bigvgan import BigVGAN

WEIGHTS = "bigvgan_generator.pt"
MEL_NAMES = {
    "sample_rate": "sampling_rate",
    "fft_size": "n_fft",
    "window_size": "win_size",
    "hop": "hop_size",
    "bands": "num_mels",
    "low_hz": "fmin",
    "high_hz": "fmax",
}
OUTER_NAMES = {
    r"conv_pre": "input",
    r"conv_post": "output",
    r"activation_post\.act": "snake",
    r"ups\.(\d+)\.0": r"stages.\1.upsample",
}


def read_published(folder: Path) -> BigVGAN:
    with stored_settings(folder / CONFIG, "vocoder") as tree:
        if missing := [name for name in MEL_NAMES.values() if name not in tree]:
            raise MelismaError(f"It is not BigVGAN's: it has no {missing[0]}.")
        mel = build(MelConfig, {ours: tree[theirs] for ours, theirs in MEL_NAMES.items()})
        known = {field.name for field in dataclasses.fields(BigVGANConfig)}
        config = build(BigVGANConfig, {key: value for key, value in tree.items() if key in known})
    try:
        stored = _without_norms(read_pickled(folder / WEIGHTS, "generator"))
    except (ValueError, KeyError, RuntimeError, IndexError) as error:
        raise MelismaError(f"Cannot read {folder / WEIGHTS} ({first_line(error)}). Fetch it again.") from None
    # The resampling filters are stored too, but are constants.
    weights = {_renamed(name, config): value for name, value in stored.items() if not name.endswith(".filter")}
    return with_weights(lambda: BigVGAN(mel, config), weights, folder / WEIGHTS)


def _without_norms(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Multiply out each weight that is stored as a direction and a length."""
    weights = {str(name): value.float() for name, value in stored.items()}
    for name in [name.removesuffix("_v") for name in weights if name.endswith(".weight_v")]:
        direction, length = weights.pop(f"{name}_v"), weights.pop(f"{name}_g")
        weights[name] = direction * (length / direction.norm(dim=(1, 2), keepdim=True))
    return weights


def _renamed(name: str, config: BigVGANConfig) -> str:
    found = re.fullmatch(r"resblocks\.(\d+)\.(activations|convs[12]?)\.(\d+)\.(?:act\.)?(\w+)", name)
    if not found:
        for theirs, ours in OUTER_NAMES.items():
            name = re.sub(f"^{theirs}", ours, name)
        return name
    stage, branch = divmod(int(found[1]), len(config.resblock_kernel_sizes))
    unit, layer = int(found[3]), 3 if found[2] == "convs2" else 1
    if found[2] == "activations":  # numbered through the whole branch
        unit, half = divmod(unit, 2 if config.resblock == "1" else 1)
        layer = 2 * half
    return f"stages.{stage}.branches.{branch}.{unit}.{layer}.{found[4]}"
