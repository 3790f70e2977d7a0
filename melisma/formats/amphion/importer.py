"""An Amphion experiment to an ordinary voice."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from melisma.config import Config, ContentConfig, MelConfig
from melisma.config.loader import configure
from melisma.config.validation import build
from melisma.errors import MelismaError
from melisma.features.content import ContentEncoder, encoder_place
from melisma.formats.amphion.checkpoint import SINGER_ROWS, find_checkpoint, read_checkpoint
from melisma.formats.amphion.settings import AmphionSettings, content_settings, translate_model
from melisma.formats.amphion.singers import choose_rows, read_singers
from melisma.formats.vocoder_choice import ChosenVocoder
from melisma.formats.voice import ENTRIES, VoiceConfig, save_bundle
from melisma.io.console import log
from melisma.io.hub import locate_model, newest_commit
from melisma.io.ownership import check_new_folder, new_folder
from melisma.io.tensors import check_fit, read_weights


def import_amphion(
    experiment: Path,
    output: Path,
    processed_dir: Path | None = None,
    encoders: Mapping[str, str] | None = None,
    singer_ids: str = "trained",
    vocoder: str = "weightless",
    overwrite: bool = False,
) -> None:
    """`encoders` names a hub id or a folder for any of whisper, contentvec, mert and wenet."""
    if (found := find_checkpoint(experiment)) is None:
        raise MelismaError(
            f"{experiment} is not an Amphion experiment.\n"
            "Name the folder that holds args.json and checkpoint/epoch-*/, or one of those checkpoints."
        )
    home, checkpoint = found
    check_new_folder(output, "voice", overwrite, [checkpoint])
    source = AmphionSettings(home / "args.json", follow_parents=False)
    config, widths = configure(translate_model(source), [f"vocoder.name={vocoder}"]), source.content_widths()
    if unused := sorted(set(encoders or {}) - set(widths)):
        raise MelismaError(f"This experiment does not use {unused[0]}. Its content features are: {', '.join(widths)}.")
    singers = read_singers(source, home, processed_dir)
    weights = read_checkpoint(checkpoint, list(widths), config.model.tables.loudness_bins > 0)
    if SINGER_ROWS in weights:
        rows = choose_rows(singers, singer_ids)
        if not all(0 <= row < len(weights[SINGER_ROWS]) for row in rows):
            raise MelismaError(f"The singers' ids go past the table in {checkpoint}. Check --processed-dir.")
        weights[SINGER_ROWS] = weights[SINGER_ROWS][rows]
    if not config.model.tables.voicing:
        weights.pop("encoder.parts.pitch.unvoiced.weight", None)  # Amphion stores it, and never reads it
    if ranges := [each.mel_range for each in singers if each.mel_range is not None]:
        weights["scaling.low"], weights["scaling.high"] = torch.tensor(np.stack(ranges, axis=1)).float()

    with new_folder(output, "voice", overwrite, ENTRIES) as folder:
        content = tuple(
            _encoder(source, kind, width, (encoders or {}).get(kind), config.features.mel, folder, index)
            for index, (kind, width) in enumerate(widths.items())
        )
        stored = ChosenVocoder.load(config.vocoder, config.features.mel).store_in(folder)
        features, people = replace(config.features, content=content), tuple(each.singer for each in singers)
        voice = VoiceConfig(people, features, tuple(widths.values()), config.model, config.sampling, stored)
        model = voice.build_model()
        check_fit(weights, model.state_dict(), checkpoint)
        model.load_state_dict(weights)
        save_bundle(folder, voice, model, config.card)
    _describe(config, checkpoint, output, [singer.name for singer in people])


def _encoder(
    source: AmphionSettings, kind: str, width: int, named: str | None, mel: MelConfig, voice: Path, index: int
) -> ContentConfig:
    """One that is named is checked now. Amphion's usual one is pinned, and fetched when the voice is first used."""
    usual = source.default_encoder(kind, width)
    content = build(ContentConfig, content_settings(kind, named or usual or encoder_place(index)))
    if named is None and usual:
        log.info(f"Content encoder for {kind}, {width} wide: {usual}, fetched on first use. --{kind} names another.")
        return replace(content, revision=_revision(usual))
    if named is None:
        log.warning(
            f"The voice needs the {kind} encoder that it was trained with, {width} wide, and none is known on the hub. "
            f"It cannot convert until you import it with --{kind} MODEL, naming a copy that transformers loads."
        )
        return content
    projected = content.projection and bool(read_weights(locate_model(named).folder, lambda key: "final_proj" in key))
    encoder = ContentEncoder(replace(content, projection=projected), mel, torch.device("cpu"))
    if encoder.width != width:
        raise MelismaError(f"{named} is {encoder.width} wide, but {kind}_dim is {width}. Name the one that was used.")
    log.info(f"Content encoder for {kind}, {width} wide: {named}.")
    return encoder.store_in(voice, index)


def _revision(model: str) -> str:
    try:
        return newest_commit(model)
    except MelismaError:
        log.warning(
            f"The hub did not answer for {model}, so the voice follows its main branch. Import again to pin it."
        )
        return "main"


def _describe(config: Config, checkpoint: Path, output: Path, singers: list[str]) -> None:
    mel, sampling = config.features.mel, config.sampling
    log.info(
        f"Vocoder: the voice needs one for {mel.bands} bands at {mel.sample_rate} Hz with a hop of {mel.hop}, "
        f"and uses {config.vocoder.name}. Amphion's own BigVGAN checkpoints are not read."
    )
    log.info(f"Sampling: {sampling.steps} {sampling.sampler} steps; --steps 1000 is Amphion's default.")
    log.info(f"Imported {checkpoint.name} to {output}. Singers: {', '.join(singers)}.")
