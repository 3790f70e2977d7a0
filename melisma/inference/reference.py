"""A singer record from a reference clip, by a base model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from melisma.audio.meta import scan_audio
from melisma.audio.reading import Source
from melisma.config import MelConfig
from melisma.data.analysis import QUIETEST_RMS
from melisma.data.singers import Singer
from melisma.data.statistics import RANGE_PERCENTILES
from melisma.dsp.bandwidth import bandwidth_hz
from melisma.dsp.blocks import BlockReader
from melisma.dsp.mel import live_bands
from melisma.errors import MelismaError
from melisma.features.extractor import FeatureExtractor
from melisma.features.slicer import find_slices
from melisma.io.console import log
from melisma.io.devices import upload
from melisma.models.svc.model import SVCModel
from melisma.modules.inputs import Features
from melisma.modules.memory import evenly, padded
from melisma.modules.reference import ReferenceFrames
from melisma.modules.singers import SingerRecord

SLICE_SECONDS = 10.0
MOST_SECONDS = 60.0  # of a longer clip, slices that add up to about this are taken from all over it
LEAST_SECONDS, ENOUGH_SECONDS = 0.3, 5.0  # of voiced sound
DULL_HZ = 7000.0
REFERENCE_SINGER = "a reference voice"  # it goes into the output's tags, so it says nothing of the clip
ADVICE = "Give about 20 s of one voice, singing alone."


def frames_of(clips: Sequence[Features], bandwidths: Sequence[float], mel: MelConfig) -> ReferenceFrames:
    """One singer's clips, each with its bandwidth in Hz, as a batch of one."""
    joined = Features(*(torch.cat(parts)[None] for parts in zip(*(c.tensors().values() for c in clips), strict=True)))
    tops = torch.tensor(bandwidths).repeat_interleave(torch.tensor([len(clip) for clip in clips]))
    return ReferenceFrames.of(joined, upload(live_bands(mel, tops[None, :, None]), joined.mel.device))


@torch.no_grad()
def record_of(model: SVCModel, clips: Sequence[Features], bandwidths: Sequence[float], mel: MelConfig) -> SingerRecord:
    """What a base model makes of them. Its memory has one size, however long they are."""
    record = model.singer_from(frames_of(clips, bandwidths, mel))
    if not (slots := model.config.memory.slots):
        return record
    frames = record.memory[0, 0]
    return replace(record, memory=padded(evenly(frames, min(len(frames), slots)), slots)[None, None])


def analyse_reference(source: Source, extractor: FeatureExtractor, model: SVCModel) -> tuple[Singer, SingerRecord]:
    found, mel, name = scan_audio(source), extractor.config.mel, source.name
    if found.active_rms < QUIETEST_RMS:
        raise MelismaError(f"The reference {name} is silent. {ADVICE}")
    reader = BlockReader(found.levelled(mel.sample_rate, extractor.config.level))
    slices = find_slices(found, mel, SLICE_SECONDS)
    stride = max(round(sum(stop - start for start, stop in slices) / mel.frame_rate / MOST_SECONDS), 1)
    clips, power = [], np.zeros(mel.fft_size // 2 + 1)
    for start, stop in slices[::stride]:
        audio = reader.read(start * mel.hop, stop * mel.hop)
        if (melody := extractor.pitch(audio)).voiced.any():
            clips.append(extractor(audio, melody))
            spectrum = extractor.mel.stft(torch.tensor(audio, device=extractor.device))
            power += spectrum[3:-3].abs().square().sum(0).cpu().numpy()  # a cut's click would fill every band
    pitch = np.concatenate([[], *(clip.pitch[clip.voiced].cpu().numpy() for clip in clips)])
    if (seconds := len(pitch) / mel.frame_rate) < LEAST_SECONDS:
        raise MelismaError(f"The reference {name} holds too few sung or spoken notes to tell a voice by. {ADVICE}")
    if seconds < ENOUGH_SECONDS:
        log.warning(f"The reference {name} has only {seconds:.1f} s of notes, so the likeness will be poor. {ADVICE}")
    if (top := bandwidth_hz(power, mel.sample_rate, source.sample_rate)) < min(DULL_HZ, 0.45 * mel.sample_rate):
        log.warning(f"The reference {name} stops at {top / 1000:.1f} kHz, and so will the voice. Use a clearer one.")
    low, median, high = np.percentile(pitch, RANGE_PERCENTILES).tolist()
    singer = Singer(REFERENCE_SINGER, low, median, high, top, seconds / 60)
    return singer, record_of(model, clips, [top] * len(clips), mel)
