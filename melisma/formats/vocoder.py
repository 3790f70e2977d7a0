"""A neural vocoder's folder: Melisma's own format, or BigVGAN's as published. Nothing in it is trusted."""

import dataclasses
from pathlib import Path
from typing import Any

from melisma.config import BigVGANConfig, MelConfig, RefinerConfig, WaveRNNConfig
from melisma.config.stored import stored_settings
from melisma.config.validation import build
from melisma.config.versions import Format
from melisma.errors import MelismaError
from melisma.formats import bigvgan
from melisma.formats.hub import locate_shared
from melisma.io.hub import Located
from melisma.io.tensors import CONFIG, WEIGHTS, load_tensors, save_model, with_weights
from melisma.models.vocoders.bigvgan import BigVGAN
from melisma.models.vocoders.interface import NeuralVocoder
from melisma.models.vocoders.refiner import Refiner
from melisma.models.vocoders.wavernn import WaveRNN

FORMAT = Format()
VOCODER_PLACE = "vocoder"  # within a run's folder or a voice's
KINDS: dict[str, tuple[type[NeuralVocoder], type[Any]]] = {
    Refiner.kind: (Refiner, RefinerConfig),
    WaveRNN.kind: (WaveRNN, WaveRNNConfig),
    BigVGAN.kind: (BigVGAN, BigVGANConfig),
}


def save_vocoder(folder: Path, vocoder: NeuralVocoder) -> None:
    settings = {"mel": dataclasses.asdict(vocoder.mel), vocoder.kind: dataclasses.asdict(vocoder.config)}
    save_model(folder, vocoder.state_dict(), FORMAT.stamped({"kind": vocoder.kind, **settings}))


def locate_vocoder(name: str, revision: str | None = None) -> Located:
    def is_whole(folder: Path) -> bool:
        return (folder / CONFIG).is_file() and any((folder / file).is_file() for file in files[1:])

    files = (CONFIG, WEIGHTS, bigvgan.WEIGHTS)
    return locate_shared(name, VOCODER_PLACE, files, is_whole, revision)


def read_vocoder(folder: Path) -> NeuralVocoder:
    if not (folder / WEIGHTS).is_file():
        return bigvgan.read_published(folder)
    with stored_settings(folder / CONFIG, "vocoder") as stored:
        tree = FORMAT.upgrade(stored)
        if (kind := str(tree.get("kind"))) not in KINDS:
            raise MelismaError(f"It is not a vocoder's: its kind is none of {', '.join(KINDS)}.")
        model, settings = KINDS[kind]
        mel, config = build(MelConfig, tree.get("mel"), "mel."), build(settings, tree.get(kind), f"{kind}.")
    return with_weights(lambda: model(mel, config), load_tensors(folder / WEIGHTS), folder / WEIGHTS)
