"""Deciding how an analysed song is sung, and singing it."""

import math
from typing import cast

from melisma.dsp.blocks import Blocks
from melisma.dsp.dynamics import limited
from melisma.features.pitch import WINDOWS_AT_ONCE
from melisma.inference.analysis import Progress, Song
from melisma.inference.controls import Request
from melisma.inference.cover import Conversion
from melisma.inference.excitation import automatic_excitation, source_filter_for
from melisma.inference.pipeline import run_stages
from melisma.inference.stages import AcousticStage, SourceFilterStage, VocoderStage
from melisma.io.console import log
from melisma.models.vocoders.interface import Vocoder
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.music.ranges import octave_shift, range_warning
from melisma.music.tuning import edited_melody

VOCAL_CEILING = 0.99
SMALL_PARAMETERS = 30e6  # of the model and its content encoders; the default has 10 million


def plan_conversion(song: Song, request: Request, prefers_source: bool, knows_only_speech: bool) -> Conversion:
    """Settle the melody, the shift and the excitation."""
    singer, shift, name = request.singer, request.shift, song.meta.source.name
    melody, key = edited_melody(song.melody, request.curve, request.tuning, song.config.mel.frame_rate, name)
    if shift is None:
        shift = octave_shift(melody, singer) + request.offset
        log.info(f"Automatic shift for {name} as {singer.name}: {shift:+g} semitones")
    if warning := range_warning(sung := melody.shifted(shift), singer, knows_only_speech):
        log.warning(f"{name} {warning}.")
    if (excitation := request.controls.excitation) == "auto":
        moved = round(12 * math.log2((sung.pitch / song.melody.pitch).median()), 2) if request.curve else shift
        excitation = automatic_excitation(song, moved) if prefers_source else "pulses"
    return Conversion(singer, shift, song.melody, excitation, melody, key, song.problems)


def sung_blocks(song: Song, plan: Conversion, acoustic: AcousticStage, vocoder: Vocoder, progress: Progress) -> Blocks:
    controls, source = acoustic.request.controls, song.meta.source
    synthesis: VocoderStage | SourceFilterStage = VocoderStage(vocoder)
    if plan.excitation == "source":
        synthesis = source_filter_for(song, cast(WeightlessVocoder, vocoder), plan.singer.bandwidth_hz)
    gate = controls.gate
    if controls.auto_gate and song.profile:
        gate = song.profile.gate_db + 20 * math.log10(song.meta.active_rms + 1e-12)
        log.info(f"Automatic gate for {source.name}: {gate:.0f} dBFS")
    # A GPU or a large network keeps all cores busy with one window, and more would only take memory.
    workers = WINDOWS_AT_ONCE if _is_small(acoustic, vocoder) else 1
    blocks = run_stages(song, plan.sung, acoustic, synthesis, controls.seed, gate, progress, workers)
    return limited(blocks, source.sample_rate, VOCAL_CEILING) if song.meta.peak <= 1 else blocks


def _is_small(acoustic: AcousticStage, vocoder: Vocoder) -> bool:
    networks = [acoustic.generator, *(encoder.network for encoder in acoustic.extractor.encoders)]
    parameters = sum(each.numel() for network in networks for each in network.parameters())
    return vocoder.device.type == "cpu" and isinstance(vocoder, WeightlessVocoder) and parameters < SMALL_PARAMETERS
