"""Starting from existing weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from melisma.config import Config, PriorEncoderConfig, ReferenceEncoderConfig, SamplingConfig, VocoderConfig
from melisma.data.singers import Singer
from melisma.formats.voice import BASE, BASE_FOLDER, Bundle, load_bundle
from melisma.models.svc.model import SVCModel
from melisma.modules.singers import SingerRecord
from melisma.training.finetuning import warn_of_ignored
from melisma.training.starting import SCRATCH, has_begun

MIN_MINUTES, MAX_MINUTES, MINUTES_PER_MINUTE = 1.0, 10.0, 0.5
CONTENT_WARP, CONTRAST = 2.5, 0.3
# From little audio to plenty. Hard tuning gives a closer voice, and on little audio forgets the sounds that it lacks.
AUDIO_MINUTES, LR_RATIOS, CONTENT_DROPOUTS = (3.0, 15.0), (0.5, 2.4), (PriorEncoderConfig.content_dropout, 0.85)


def tuning_minutes(audio_minutes: float) -> float:
    """How long a base model is tuned for, unless the user sets a limit."""
    return min(max(round(MINUTES_PER_MINUTE * audio_minutes), MIN_MINUTES), MAX_MINUTES)


def with_base_defaults(config: Config) -> Config:
    """The settings that were left open, for a voice that is built on a base model."""
    data, sampling = config.data, config.sampling
    sampling = replace(sampling, guidance=0.0) if sampling.guidance == SamplingConfig.guidance else sampling
    return replace(
        config,
        data=replace(data, content_warp=CONTENT_WARP) if data.content_warp is None else data,
        sampling=replace(sampling, contrast=CONTRAST) if sampling.contrast is None else sampling,
    )


def with_tuning_strength(config: Config, audio_minutes: float) -> Config:
    """How hard a base model is tuned, unless the user has set `train.base_lr_ratio`."""
    if config.train.base_lr_ratio is not None:
        return config
    ratio, dropout = (
        round(float(np.interp(audio_minutes, AUDIO_MINUTES, each)), 2) for each in (LR_RATIOS, CONTENT_DROPOUTS)
    )
    prior = config.model.prior
    prior = replace(prior, content_dropout=dropout) if prior.content_dropout == CONTENT_DROPOUTS[0] else prior
    return replace(config, train=replace(config.train, base_lr_ratio=ratio), model=replace(config.model, prior=prior))


def starting_voice(config: Config) -> Bundle | None:
    """A run that began from the base needs it no more, so a later base changes nothing."""
    named = config.train.init_from or SCRATCH
    if named == BASE:
        goes_on = config.train.resume_from or has_begun(Path(config.run.dir or ""))
        return None if goes_on else load_bundle(BASE_FOLDER)
    return None if named == SCRATCH else load_bundle(named)


def adopt_settings(config: Config, base: Bundle) -> Config:
    """The weights fit only the voice's own features and model, so those replace the config's."""
    voice = base.config
    sampling = voice.sampling if config.sampling == SamplingConfig() and not voice.model.is_base else config.sampling
    vocoder = base.vocoder() if config.vocoder == VocoderConfig() else config.vocoder
    model = replace(voice.model, reference=ReferenceEncoderConfig())  # a voice has a row for each singer instead
    features = voice.features
    if voice.model.is_base:
        features = replace(features, pitch=config.features.pitch)
        model = replace(model, prior=replace(model.prior, content_dropout=config.model.prior.content_dropout))
    return warn_of_ignored(config, replace(config, features=features, model=model, sampling=sampling, vocoder=vocoder))


def joined_singers(old: Sequence[Singer], recorded: Sequence[Singer]) -> list[Singer]:
    """The old singers in their rows, then the new. One with new recordings has the range of both sets of recordings."""
    singers = {singer.name: singer for singer in old}
    for singer in recorded:
        known = singers.get(singer.name)
        singers[singer.name] = singer
        if known and known != singer:  # the very same figures are those of the same recordings
            singers[singer.name] = replace(
                singer,
                low_hz=min(known.low_hz, singer.low_hz),
                high_hz=max(known.high_hz, singer.high_hz),
                bandwidth_hz=max(known.bandwidth_hz, singer.bandwidth_hz),
                minutes=known.minutes + singer.minutes,
            )
    return list(singers.values())


def inherit_weights(model: nn.Module, base: nn.Module) -> None:
    """Copy `base` into `model`. A new singer starts as the old ones' mean, but with statistics of their own."""
    weights, learnt = model.state_dict(), dict(model.named_parameters())
    for name, old in base.state_dict().items():
        weights[name][: len(old)] = old
        if name in learnt:
            weights[name][len(old) :] = old.mean(0)


@torch.no_grad()
def inherit_base(model: SVCModel, base: SVCModel, records: Sequence[SingerRecord]) -> None:
    """Copy a base model into `model`, whose singers start as the `records` that it made of them."""
    assert model.encoder.head is not None
    own = dict(model.named_parameters())
    for name in own.keys() & dict(base.named_parameters()).keys():
        own[name].copy_(base.get_parameter(name))
    for row, record in enumerate(records):
        model.encoder.head.mean[row] = record.mean_spectrum[0]
        for table in model.singer_tables():
            table.rows[row] = table.read(record)[0]
