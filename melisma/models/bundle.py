"""The voice folder: settings, weights and a card. It may come from a stranger, so nothing in it is trusted."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

import torch

from melisma import hub
from melisma.config import CardConfig, FeatureConfig, ModelConfig, SamplingConfig, VocoderConfig
from melisma.configfile import MAX_FILE_BYTES, build
from melisma.errors import MelismaError, first_line
from melisma.models.card import write_card
from melisma.models.svc.model import SVCModel
from melisma.models.weights import CHECKPOINT_TENSORS, check_fit, load_tensors, save_tensors, with_prefix
from melisma.records import Singer
from melisma.storage import read_json, write_json

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
CHECKPOINT_PREFIX = "average/model.model."  # where a checkpoint holds what its voice would
FILES = (CONFIG, WEIGHTS, "README.md", "encoders/*/*.json", "encoders/*/model.safetensors")


@dataclass(frozen=True)
class VoiceConfig:
    singers: tuple[Singer, ...]
    features: FeatureConfig
    content_widths: tuple[int, ...]
    model: ModelConfig
    sampling: SamplingConfig
    vocoder: VocoderConfig

    def __post_init__(self) -> None:
        if not self.singers or len({singer.name for singer in self.singers}) < len(self.singers):
            raise MelismaError("A voice needs at least one singer, and no two of one name.")
        if len(self.content_widths) != len(self.features.content) or not all(
            0 < w < 2**16 for w in self.content_widths
        ):
            raise MelismaError("content_widths must give the width of each encoder in features.content.")

    def build_model(self) -> SVCModel:
        return SVCModel(self.model, self.features, self.content_widths, len(self.singers))


@dataclass(frozen=True)
class Bundle:
    folder: Path
    config: VoiceConfig
    model: SVCModel

    def encoder_folders(self) -> list[Path | None]:
        """For each content encoder, the voice's own copy, or None for one on the hub."""
        folders = [None if each.revision else self.folder / each.model for each in self.config.features.content]
        for folder, width in zip(folders, self.config.content_widths, strict=True):
            if folder and not (folder / WEIGHTS).is_file():
                raise MelismaError(
                    f"The voice lacks its content encoder: there is no {folder / WEIGHTS}, {width} wide.\n"
                    "Copy the voice's whole folder or, if it came from Amphion, import it again and name the encoder."
                )
        return folders

    def save_weights(self, folder: Path) -> None:
        save_tensors(folder / WEIGHTS, self.model.state_dict())


def encoder_place(index: int) -> str:
    """Where a voice keeps its copy of an encoder that is not on the hub."""
    return f"encoders/{index}"


def save_bundle(folder: Path, config: VoiceConfig, model: SVCModel, card: CardConfig) -> None:
    """Copies of local encoders must be in place already. The config goes last, so a folder that has one is whole."""
    save_tensors(folder / WEIGHTS, model.state_dict())
    write_card(folder, config.singers, card)
    write_json(folder / CONFIG, {"format_version": FORMAT_VERSION, **dataclasses.asdict(config)})


def load_bundle(voice: str | Path) -> Bundle:
    """From a voice's folder, a run's folder, one of a run's checkpoints or a hub id."""
    is_checkpoint = Path(voice, CHECKPOINT_TENSORS).is_file()
    folder = locate_voice(Path(voice).resolve().parent.parent if is_checkpoint else voice)
    voice_files(folder)
    config = _read_config(folder / CONFIG)
    file = Path(voice, CHECKPOINT_TENSORS) if is_checkpoint else folder / WEIGHTS
    weights = with_prefix(load_tensors(file), CHECKPOINT_PREFIX) if is_checkpoint else load_tensors(file)
    with torch.device("meta"):  # a config alone must not be able to claim the machine's memory
        check_fit(weights, config.build_model().state_dict(), file)
    with torch.random.fork_rng(devices=[]):
        model = config.build_model()
    model.load_state_dict(weights)
    return Bundle(folder, config, model.eval())


def locate_voice(voice: str | Path) -> Path:
    """A voice's folder, a run's folder or a hub id, to the folder that holds the voice's files."""
    path = Path(voice).expanduser()
    for folder in (path / "voice", path):
        if _is_whole(folder):
            return folder
    if path.exists():
        raise MelismaError(f"{voice} holds no voice ({CONFIG} and {WEIGHTS}). Name a folder that melisma train made.")
    # An owner/name whose first part is a folder here, or is where runs go, is a path with a slip in it.
    if isinstance(voice, Path) or not hub.is_hub_id(voice) or path.parent.is_dir() or path.parts[0] == "runs":
        raise MelismaError(f"There is no voice folder {voice}. Check the path.")
    try:
        folder = hub.download(voice, None, FILES, _is_whole).folder
    except MelismaError:
        raise MelismaError(
            f"There is no voice folder {voice}. Check the path.\n"
            "If you meant a hub id, it could not be fetched: check the name and the connection, or run hf auth login."
        ) from None
    if not _is_whole(folder):
        raise MelismaError(f"{voice} on the hub is not a Melisma voice: it lacks {CONFIG} or {WEIGHTS}.")
    return folder


def voice_files(folder: Path) -> list[Path]:
    """The files that make up a voice. A link out of the folder is refused, unless it is the hub cache's own."""
    root = folder.resolve()
    homes = [root, root.parent.parent / "blobs"] if root.parent.name == "snapshots" else [root]
    for path in [*(folder / name for name in FILES[:3]), *folder.glob("encoders/*/*")]:
        if not any(path.resolve().is_relative_to(home) for home in homes):
            raise MelismaError(f"{path} is a link out of the voice's folder. Replace it with the file itself.")
    return sorted(path for pattern in FILES for path in folder.glob(pattern))


def _is_whole(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()


def _read_config(path: Path) -> VoiceConfig:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        tree = read_json(path)
        version = tree.pop("format_version", None) if isinstance(tree, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise MelismaError(f"Its format_version is {version}, and this Melisma reads {FORMAT_VERSION}. Upgrade it.")
        if version != FORMAT_VERSION:
            raise ValueError("it has no known format_version")
        config = build(VoiceConfig, tree)
    except (ValueError, RecursionError) as error:
        raise MelismaError(f"{path} is not a Melisma voice's config ({first_line(error)}). Fetch it again.") from None
    except MelismaError as error:
        raise MelismaError(f"Cannot use {path}. {error}") from None
    for index, content in enumerate(config.features.content):
        pinned = hub.is_hub_id(content.model) and re.fullmatch(r"\w[\w.-]*", content.revision or "") is not None
        copied = (content.model, content.revision) == (encoder_place(index), None)
        if not pinned and not copied:
            raise MelismaError(
                f"{path} names the encoder {content.model}. A voice may name only a hub id with a revision, "
                f"or a copy in its own folder at {encoder_place(index)}."
            )
    return config
