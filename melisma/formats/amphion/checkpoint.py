"""Finding an Amphion checkpoint, and giving its tensors Melisma's names."""

import re
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor

from melisma.errors import MelismaError, first_line
from melisma.io.tensors import read_weights

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
SINGER_ROWS = "encoder.parts.singer.table.rows"
RENAMES = (
    (r"0\.melody_encoder\.nn\.weight", "encoder.parts.pitch.table.weight"),
    (r"0\.melody_encoder\.uv_embedding\.weight", "encoder.parts.pitch.unvoiced.weight"),
    (r"0\.loudness_encoder\.energy_bins", "encoder.parts.loudness.edges"),
    (r"0\.singer_encoder\.nn\.weight", SINGER_ROWS),
    (r"1\.diff_encoder\.out\.(.+)", r"diffusion.step_encoder.layers.\1"),
    (r"1\.neural_network\.input\.0\.(.+)", r"diffusion.denoiser.input.\1"),
    (r"1\.neural_network\.residual_blocks\.(\d+)\.gau\.conv\.(.+)", r"diffusion.denoiser.blocks.\1.mix.\2"),
    (
        r"1\.neural_network\.residual_blocks\.(\d+)\.gau\.context_proj\.(.+)",
        r"diffusion.denoiser.blocks.\1.condition.\2",
    ),
    (r"1\.neural_network\.residual_blocks\.(\d+)\.out_proj\.(.+)", r"diffusion.denoiser.blocks.\1.output.\2"),
    (r"1\.neural_network\.out_proj\.0\.(.+)", r"diffusion.denoiser.merge.\1"),
    (r"1\.neural_network\.out_proj\.2\.(.+)", r"diffusion.denoiser.output.\1"),
)


def find_checkpoint(path: Path) -> tuple[Path, Path] | None:
    """The experiment's folder and the checkpoint's, from either. Like Amphion, it takes the highest epoch."""
    if any((path / name).is_file() for name in WEIGHT_FILES):
        homes = (folder for folder in (path, *path.absolute().parents[:2]) if (folder / "args.json").is_file())
        return (home, path) if (home := next(homes, None)) else None
    ranked = [
        (not match[1], int(match[2]), folder)
        for folder in path.glob("checkpoint/*")
        if (match := re.match(r"(final_)?epoch-(\d+)", folder.name))
        and any((folder / n).is_file() for n in WEIGHT_FILES)
    ]
    return (path, max(ranked)[2]) if ranked and (path / "args.json").is_file() else None


def read_checkpoint(folder: Path, content_kinds: list[str], quantised_loudness: bool) -> dict[str, Tensor]:
    """Convolutions with a kernel of one become linear layers."""
    try:
        stored = read_weights(folder, lambda name: True)
    except (ValueError, OSError, SafetensorError) as error:
        raise MelismaError(f"Cannot read the weights in {folder} ({first_line(error)}). Copy them again.") from None
    loudness = "table" if quantised_loudness else "linear"
    renames = [
        *RENAMES,
        (r"0\.loudness_encoder\.nn\.(.+)", rf"encoder.parts.loudness.{loudness}.\1"),
        *((rf"0\.{k}_encoder\.nn\.(\w+)", rf"encoder.parts.content{i}.linear.\1") for i, k in enumerate(content_kinds)),
    ]
    weights = {}
    for name, value in stored.items():
        plain = re.sub(r"(^|(?<=\.))module\.", "", name)  # left by DDP
        new = next((match.expand(to) for old, to in renames if (match := re.fullmatch(old, plain))), None)
        if new is None:
            raise MelismaError(f"{folder} holds {name}, a part that Melisma cannot represent. See docs/amphion.md.")
        weights[new] = (value if ".mix." in new or value.ndim < 3 else value.squeeze(2)).float()
    return weights
