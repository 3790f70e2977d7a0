"""Named tensors in safetensors files, the only form in which weights are stored."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from melisma.errors import MelismaError, first_line
from melisma.storage import atomic


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    data = save({name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}, metadata)
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise MelismaError(f"{path} is not a whole safetensors file ({first_line(error)}). Fetch it again.") from None


def check_fit(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], path: Path) -> None:
    """Refuse weights whose names or shapes are not the expected ones, or that are not finite."""
    for name in sorted({*weights, *expected}):
        found, wanted = (list(side[name].shape) if name in side else "absent" for side in (weights, expected))
        if found != wanted:
            raise MelismaError(
                f"{path} does not fit its config: {name} is {found} in the file and {wanted} by the config.\n"
                "Use the weights and the config that were saved together."
            )
        if not weights[name].float().isfinite().all():
            raise MelismaError(f"{path} holds NaN or infinite values in {name}. Fetch it again.")
