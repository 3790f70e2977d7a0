"""Named tensors in safetensors files, the only form in which weights are stored."""

import hashlib
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from melisma.errors import MelismaError, first_line
from melisma.io.atomic import atomic, recover, remove_partials, revised
from melisma.io.text import json_text, read_json, read_text, write_json

Module = TypeVar("Module", bound=nn.Module)

CONFIG, WEIGHTS = "config.json", "model.safetensors"
FINGERPRINT = "fingerprint.json"  # beside a copy, so that it is made only once
CHECKPOINT_TENSORS = "state.safetensors"  # a checkpoint can be resumed, and also loaded as a voice
AVERAGE = "average/"  # the prefix, in a checkpoint, of the moving average of the weights


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    data = save({name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}, metadata)
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def save_model(folder: Path, tensors: Mapping[str, Tensor], settings: dict[str, Any]) -> None:
    """Weights and their config, so that a kill at any moment leaves the old pair or the new one."""
    recover(folder)
    remove_partials(folder)
    with revised(folder, WEIGHTS) if _holds_other(folder / CONFIG, settings) else nullcontext(folder) as target:
        save_tensors(target / WEIGHTS, tensors)
        write_json(target / CONFIG, settings)  # last, so that a new folder which has one is whole


def _holds_other(file: Path, settings: dict[str, Any]) -> bool:
    return file.is_file() and read_text(file) != json_text(settings)


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise MelismaError(f"{path} is not a whole safetensors file ({first_line(error)}). Fetch it again.") from None


def fingerprint(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for value in model.state_dict().values():
        digest.update(value.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def averaged_weights(checkpoint: Mapping[str, Tensor], names: Collection[str]) -> dict[str, Tensor]:
    """Those of the model that has these tensor `names`, wherever its trainer put it among the checkpoint's modules."""
    average = with_prefix(checkpoint, AVERAGE)
    prefixes = Counter(key.removesuffix(name) for key in average for name in names if key.endswith(f".{name}"))
    return with_prefix(average, max(prefixes, key=prefixes.__getitem__, default=""))


def copy_once(place: Path, source: str, write: Callable[[Path], None]) -> None:
    """Have `write` fill the folder `place`, unless it already holds the model whose fingerprint is `source`."""
    if not (place / FINGERPRINT).is_file() or read_json(place / FINGERPRINT) != source:
        with atomic(place) as scratch:
            write(scratch)
            write_json(scratch / FINGERPRINT, source)


def read_weights(folder: Path, is_wanted: Callable[[str], object]) -> dict[str, Tensor]:
    """Somebody else's model: safetensors if there are any, or else `pytorch_model.bin` read so that it runs no code."""
    weights: dict[str, Tensor] = {}
    files = sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*.safetensors"))
    for file in files:
        with safe_open(file, "pt") as stored:
            weights |= {name: stored.get_tensor(name) for name in stored.keys() if is_wanted(name)}  # noqa: SIM118
    if files:
        return weights
    return {name: value for name, value in read_pickled(folder / "pytorch_model.bin").items() if is_wanted(name)}


def read_pickled(path: Path, section: str | None = None) -> Mapping[str, Tensor]:
    """Named tensors from a file of `torch.save`, read so that it runs no code."""
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, OSError):
        tensors = None
    if section and isinstance(tensors, Mapping):
        tensors = tensors.get(section)
    if not isinstance(tensors, Mapping) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise ValueError(f"{path.name} is damaged, or holds more than tensors")
    return tensors


def with_weights(make: Callable[[], Module], weights: Mapping[str, Tensor], path: Path) -> Module:
    """Build a model for the weights that `path` held. A config alone must not be able to claim the machine's memory."""
    with torch.device("meta"):
        check_fit(weights, make().state_dict(), path)
    with torch.random.fork_rng(devices=[]):
        model = make()
    model.load_state_dict(weights)
    return model.eval()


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
