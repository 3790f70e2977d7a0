"""The voice folder: settings, weights and a card. It may come from a stranger, so nothing in it is trusted."""

import dataclasses
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from melisma.config import (
    WEIGHTLESS,
    CardConfig,
    DryerConfig,
    FeatureConfig,
    ModelConfig,
    SamplingConfig,
    VocoderConfig,
)
from melisma.config.stored import stored_settings
from melisma.config.validation import build
from melisma.config.versions import Format
from melisma.data.singers import Singer
from melisma.errors import MelismaError
from melisma.features.content import encoder_place
from melisma.formats.card import write_card
from melisma.formats.hub import BASE, is_pinned, locate_shared
from melisma.formats.provenance import read_provenance, write_provenance
from melisma.formats.vocoder import VOCODER_PLACE
from melisma.io.atomic import last_whole
from melisma.io.paths import real_path
from melisma.io.tensors import (
    CHECKPOINT_TENSORS,
    CONFIG,
    WEIGHTS,
    averaged_weights,
    load_tensors,
    save_model,
    save_tensors,
    with_weights,
)
from melisma.io.text import write_json
from melisma.models.objectives import OBJECTIVES
from melisma.models.svc.denoisers import DENOISERS
from melisma.models.svc.model import SVCModel
from melisma.models.svc.upgrading import upgrade_weights

FORMAT = Format(
    version=2,
    renamed={"model.prior.emphasis": "loud_band_weight"},
    # An empty memory needs no more than one slot.
    added={
        "model.memory": {},
        "model.memory.slots": 1,
        "model.dryer": {"width": 0},
        "model.manner": {"width": 0},
        "sampling.contrast": 0.0,
    },
)
BASE_FOLDER = Path(__file__).parent / "base_model"  # the base model that comes with Melisma
OWN_FILES = (
    *(CONFIG, WEIGHTS, "README.md", "training.json", "title.json"),
    *(f"{VOCODER_PLACE}/{name}" for name in (CONFIG, WEIGHTS)),
)
FILES = (*OWN_FILES, "encoders/*/*.json", f"encoders/*/{WEIGHTS}")
ENTRIES = {name.partition("/")[0] for name in FILES}  # directly in its folder


@dataclass(frozen=True)
class VoiceConfig:
    """What a voice's `config.json` holds."""

    singers: tuple[Singer, ...]
    features: FeatureConfig
    content_widths: tuple[int, ...]
    model: ModelConfig
    sampling: SamplingConfig
    vocoder: VocoderConfig
    plugins: tuple[str, ...] = ()  # the packages that registered its objective or its denoiser

    def __post_init__(self) -> None:
        if not self.singers or len({singer.name for singer in self.singers}) < len(self.singers):
            raise MelismaError("A voice needs at least one singer, and no two of one name.")
        if len(self.content_widths) != len(self.features.content) or not all(
            0 < w < 2**16 for w in self.content_widths
        ):
            raise MelismaError("content_widths must give the width of each encoder in features.content.")

    @property
    def holdings(self) -> str:
        """What its files hold of the people that it was trained on, for its card and `melisma info`."""
        if self.model.is_base:
            return "It holds nothing of any one person: no recording, no memory and no row that selects a voice."
        parts = "learnt weights and an average spectrum"
        if self.model.encoder == "prior" and (slots := self.model.memory.slots) > 1:
            parts += f", and the spectra of up to {slots} separate moments of 60 ms, with no order, timing or phase"
        return f"For each singer it holds {parts}. It holds no recording, and cannot replay one."

    def check_has_singers(self) -> None:
        if self.model.is_base:
            raise MelismaError(
                "A base model has no singer of its own.\n"
                "Use melisma convert with --reference CLIP, or make a voice with melisma train FOLDER."
            )

    def build_model(self) -> SVCModel:
        return SVCModel(self.model, self.features, self.content_widths, len(self.singers))


@dataclass(frozen=True)
class Bundle:
    """A voice's folder, loaded: its settings and its acoustic model."""

    folder: Path
    config: VoiceConfig
    model: SVCModel
    checkpoint: Path | None = None  # that the weights came from, if they are not the folder's own

    def encoder_folders(self) -> list[Path | None]:
        """For each content encoder, the voice's own copy, or None for one on the hub."""
        folders = [
            None if each.revision else last_whole(self.folder / each.model) for each in self.config.features.content
        ]
        for folder, width in zip(folders, self.config.content_widths, strict=True):
            if folder and not (folder / WEIGHTS).is_file():
                raise MelismaError(
                    f"The voice lacks its content encoder: there is no {folder / WEIGHTS}, {width} wide.\n"
                    "Copy the voice's whole folder or, if it came from Amphion, import it again and name the encoder."
                )
        return folders

    def vocoder(self) -> VocoderConfig:
        """The voice's own, under a name that holds from any folder."""
        own = self.config.vocoder
        if own.name != VOCODER_PLACE:
            return own
        if not _is_whole(last_whole(self.folder / VOCODER_PLACE)):
            raise MelismaError(
                f"{self.folder} lacks its vocoder. Copy the whole folder, or use --vocoder {WEIGHTLESS}."
            )
        return replace(own, name=str((self.folder / VOCODER_PLACE).absolute()))

    def save_weights(self, folder: Path) -> None:
        save_tensors(folder / WEIGHTS, self.model.shareable_weights())

    def copy_to(self, folder: Path) -> None:
        """As a voice of its own, with the weights that were loaded."""
        self.save_weights(folder)
        for file in set(voice_files(self.folder)) - {self.folder / WEIGHTS}:
            (copy := folder / file.relative_to(self.folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        write_json(folder / CONFIG, FORMAT.stamped(dataclasses.asdict(self.config)))
        if self.checkpoint and (provenance := read_provenance(self.folder, self.checkpoint)):
            write_provenance(folder, provenance)


def check_rebuilt(model: SVCModel, config: VoiceConfig) -> None:
    """Refuse a model that its config alone would not build, since a voice holds no code."""

    def parts(whole: SVCModel) -> dict[str, object]:
        shapes = {name: value.shape for name, value in whole.state_dict().items()}
        return {name: type(module) for name, module in whole.named_modules()} | shapes

    with torch.device("meta"):
        own, rebuilt = parts(model), parts(config.build_model())
    if different := [name for name in own | rebuilt if own.get(name) != rebuilt.get(name)]:
        raise MelismaError(
            f"A voice with this {different[0] or 'model'} could not be loaded: it is not what the config builds.\n"
            "Add it to melisma/models/svc and to model's settings, or take over the trainer's export()."
        )


def save_bundle(folder: Path, config: VoiceConfig, model: SVCModel, card: CardConfig) -> None:
    """Write the weights, the config and the card. Copies of local models must be in place already."""
    save_model(folder, model.shareable_weights(), FORMAT.stamped(dataclasses.asdict(config)))
    write_card(folder, config.singers, card, config.holdings)


def load_bundle(voice: str | Path) -> Bundle:
    """From a voice's folder, a run's folder, one of a run's checkpoints or a hub id."""
    folder, checkpoint = locate_voice(voice), named_checkpoint(voice)
    voice_files(folder)
    config = read_voice_config(folder)
    weights = load_tensors(file := checkpoint / CHECKPOINT_TENSORS if checkpoint else folder / WEIGHTS)
    if checkpoint and not any(".dryer." in name for name in weights):  # its run may have got one later
        config = replace(config, model=replace(config.model, dryer=DryerConfig(0)))
    _check_plugins(config, folder)
    with torch.device("meta"):
        expected = config.build_model().state_dict()
    weights = upgrade_weights(averaged_weights(weights, expected) if checkpoint else weights, expected)
    return Bundle(folder, config, with_weights(config.build_model, weights, file), checkpoint)


def plugins_of(model: ModelConfig) -> tuple[str, ...]:
    return tuple(sorted({*OBJECTIVES.providers(model.objective), *DENOISERS.providers(model.denoiser)}))


def _check_plugins(config: VoiceConfig, folder: Path) -> None:
    try:
        OBJECTIVES.check(config.model.objective)
        DENOISERS.check(config.model.denoiser)
    except MelismaError as error:
        needs = f"the plug-in {' and '.join(config.plugins)}" if config.plugins else "a plug-in"
        raise MelismaError(f"{folder} needs {needs}. Install it only if you trust it.\n{error}") from None


def locate_voice(voice: str | Path) -> Path:
    """Any name that `load_bundle` takes, to the folder that holds the voice's files."""
    if voice == BASE and not is_voice(Path(BASE)):
        return BASE_FOLDER
    checkpoint = named_checkpoint(voice)
    return locate_shared(checkpoint.parent.parent if checkpoint else voice, "voice", FILES, _is_whole).folder


def named_checkpoint(voice: str | Path) -> Path | None:
    path = Path(voice).expanduser()
    return real_path(path) if (path / CHECKPOINT_TENSORS).is_file() else None


def is_voice(folder: Path) -> bool:
    """Or a run that holds one."""
    return any(_is_whole(last_whole(each)) for each in (folder, folder / "voice"))


def voice_files(folder: Path) -> list[Path]:
    """The files that make up a voice. A link out of the folder is refused, unless it is the hub cache's own."""
    homes = [root := real_path(folder)]
    if root.parent.name == "snapshots":  # the repository's own blobs, and the Xet blobs that the whole cache shares
        homes += [root.parent.parent / "blobs", root.parent.parent.parent / "blobs"]
    copies = [*folder.glob("encoders/*/*"), *last_whole(folder / VOCODER_PLACE).glob("*")]
    for path in [*(folder / name for name in OWN_FILES), *copies]:
        if not any(real_path(path).is_relative_to(home) for home in homes):
            raise MelismaError(f"{path} is a link out of the voice's folder. Replace it with the file itself.")
    return sorted(path for pattern in FILES for path in folder.glob(pattern))


def _is_whole(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()


def read_voice_config(folder: Path) -> VoiceConfig:
    path = folder / CONFIG
    with stored_settings(path, "voice") as tree:
        config = build(VoiceConfig, FORMAT.upgrade(tree))
    named = [("encoder", c.model, c.revision, encoder_place(i)) for i, c in enumerate(config.features.content)]
    if config.vocoder.name != WEIGHTLESS:
        named.append(("vocoder", config.vocoder.name, config.vocoder.revision, VOCODER_PLACE))
    for what, name, revision, place in named:
        if not is_pinned(name, revision) and (name, revision) != (place, None):
            raise MelismaError(
                f"{path} names the {what} {name}. A voice may name only a hub id with a revision, "
                f"or a copy in its own folder at {place}."
            )
    return config
