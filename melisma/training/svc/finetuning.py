"""Starting from existing weights."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from melisma.config import Config, SamplingConfig, VocoderConfig
from melisma.data.singers import Singer
from melisma.formats.voice import Bundle
from melisma.training.finetuning import warn_of_ignored


def adopt_settings(config: Config, base: Bundle) -> Config:
    """The weights fit only the voice's own features and model, so those replace the config's."""
    voice = base.config
    sampling = voice.sampling if config.sampling == SamplingConfig() else config.sampling
    vocoder = base.vocoder() if config.vocoder == VocoderConfig() else config.vocoder
    return warn_of_ignored(
        config, replace(config, features=voice.features, model=voice.model, sampling=sampling, vocoder=vocoder)
    )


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
