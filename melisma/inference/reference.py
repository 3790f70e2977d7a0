"""A singer record from reference clips, by a base model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from melisma.audio.meta import AudioMeta, scan_and_keep
from melisma.audio.reading import ArraySource, Source, open_audio
from melisma.config import MelConfig
from melisma.data.analysis import QUIETEST_RMS
from melisma.data.singers import Singer
from melisma.data.statistics import RANGE_PERCENTILES
from melisma.dsp.bandwidth import bandwidth_hz
from melisma.dsp.blocks import BlockReader
from melisma.dsp.clarity import Clarity, clarity_db
from melisma.dsp.mel import live_bands
from melisma.errors import MelismaError
from melisma.features.check import Problem, check_vocal
from melisma.features.denoising import clear_up_to_hz, noise_floor, without_noise
from melisma.features.extractor import FeatureExtractor
from melisma.features.slicer import find_slices
from melisma.inference.request import Clip
from melisma.io.console import Notice, log
from melisma.io.devices import upload
from melisma.models.svc.model import SVCModel
from melisma.modules.inputs import Features
from melisma.modules.memory import evenly, padded
from melisma.modules.reference import ReferenceFrames
from melisma.modules.singers import SingerRecord
from melisma.music.contour import Contour

SLICE_SECONDS = 10.0
MOST_SECONDS = 60.0  # of a longer clip, slices that add up to about this are taken from all over it
LEAST_SECONDS, ENOUGH_SECONDS = 0.3, 5.0  # of voiced sound
DULL_HZ = 7000.0  # below which a clip lacks some of the formants
KEPT_REFERENCES = 16
REFERENCE_SINGER = "a reference voice"  # it goes into the output's tags, so it says nothing of the clip
ADVICE = "Give about 20 s of one voice, singing alone."
FLAW_ADVICE = "The voice takes on whatever is in its reference, so give about 20 s of one voice, dry and alone"
DULL_ADVICE = "Above that, the song's own sound fills in for the reference's"
NOTE = (
    "Training on a few minutes of this singer gives a closer voice: melisma train FOLDER\n"
    "Use only voices that you have the right to use, and say that what you publish is a converted voice."
)


class ReferenceSinger(NamedTuple):
    singer: Singer
    record: SingerRecord
    warnings: tuple[Notice, ...]


class References:
    """A base model's singers. The last files are remembered, so that several songs or parts have them read once."""

    def __init__(self, extractor: FeatureExtractor, model: SVCModel) -> None:
        self.extractor, self.model, self._kept = extractor, model, dict[object, ReferenceSinger]()
        self._has_advised = False

    def __call__(self, clips: Sequence[Clip]) -> ReferenceSinger:
        sources = [_open_clip(clip) for clip in clips]
        key = tuple(map(_version, clips))
        found = self._kept.get(key) or analyse_reference(sources, self.extractor, self.model)
        if None not in key:
            self._kept = dict([*self._kept.items(), (key, found)][-KEPT_REFERENCES:])
        for warning in found.warnings:
            log.warning(warning.text)
        if not self._has_advised:
            log.info(NOTE)
            self._has_advised = True
        return found


def _open_clip(clip: Clip) -> Source:
    return ArraySource(*clip, name="the samples") if isinstance(clip, tuple) else open_audio(Path(clip))


def _version(clip: Clip) -> object:
    """None for samples, which may be changed in place."""
    if isinstance(clip, tuple):
        return None
    stat = Path(clip).stat()
    return Path(clip).resolve(), stat.st_size, stat.st_mtime_ns


def reference_problems(clip: AudioMeta) -> list[Problem]:
    """What the check finds, with the advice that suits a reference."""
    problems = check_vocal(clip)
    return [replace(each, advice=DULL_ADVICE if each.kind == "band-limited" else FLAW_ADVICE) for each in problems]


def frames_of(clips: Sequence[Features], bandwidths: Sequence[float], mel: MelConfig) -> ReferenceFrames:
    """One singer's clips, each with its bandwidth in Hz, as a batch of one."""
    joined = Features(*(torch.cat(parts)[None] for parts in zip(*(c.tensors().values() for c in clips), strict=True)))
    tops = torch.tensor(bandwidths).repeat_interleave(torch.tensor([len(clip) for clip in clips]))
    return ReferenceFrames.of(joined, upload(live_bands(mel, tops[None, :, None]), joined.mel.device))


@torch.no_grad()
def record_of(model: SVCModel, clips: Sequence[Features], bandwidths: Sequence[float], mel: MelConfig) -> SingerRecord:
    """What a base model makes of them. Its memory has one size, however long they are."""
    record = model.singer_from(frames_of(clips, bandwidths, mel))
    frames, slots = record.memory[0, 0], model.config.memory.slots
    return replace(record, memory=padded(evenly(frames, min(len(frames), slots)), slots)[None, None])


def analyse_reference(sources: Sequence[Source], extractor: FeatureExtractor, model: SVCModel) -> ReferenceSinger:
    """The `sources` are recordings of one voice."""
    mel, recordings = extractor.config.mel, [scan_and_keep(source) for source in sources]
    if silent := [found.source.name for found in recordings if found.active_rms < QUIETEST_RMS]:
        raise MelismaError(f"The reference {silent[0]} is silent. {ADVICE}")
    slices = [find_slices(found, mel, SLICE_SECONDS) for found in recordings]
    frames = sum(stop - start for own in slices for start, stop in own)
    stride = max(round(frames / mel.frame_rate / MOST_SECONDS), 1)
    clips, tops, warnings = list[Features](), list[float](), list[str]()
    noise = list[Tensor]()
    for found, own in zip(recordings, slices, strict=True):
        name, (sung, top, shares) = found.source.name, _sung_slices(found, own[::stride], extractor)
        if _seconds_of_notes(sung, mel) < LEAST_SECONDS:
            raise MelismaError(f"The reference {name} holds too few sung or spoken notes to tell a voice by. {ADVICE}")
        sung, top = _denoised(sung, top, mel)
        problems = reference_problems(found)
        if top < min(DULL_HZ, 0.45 * mel.sample_rate):
            problems = [each for each in problems if each.kind != "band-limited"]
            warnings.append(
                f"The reference {name} stops at {top / 1000:.1f} kHz, so the likeness will be poor. {ADVICE}"
            )
        warnings += [f"{name}: {problem}." for problem in problems]
        clips += sung
        noise += shares
        tops += [top] * len(sung)
    if (seconds := _seconds_of_notes(clips, mel)) < ENOUGH_SECONDS:
        names = " with ".join(source.name for source in sources)
        warnings.append(
            f"The reference {names} has only {seconds:.1f} s of notes, so the likeness will be poor. {ADVICE}"
        )
    pitch = np.concatenate([clip.pitch[clip.voiced].cpu().numpy() for clip in clips])
    low, median, high = np.percentile(pitch, RANGE_PERCENTILES).tolist()
    hz = np.concatenate([np.append((clip.pitch * clip.voiced).cpu(), 0) for clip in clips])
    manner = Contour.of(hz, mel.frame_rate).manner()
    singer = Singer(REFERENCE_SINGER, low, median, high, max(tops), seconds / 60, manner, clarity_db(noise))
    notices = tuple(Notice("reference", text) for text in warnings)
    return ReferenceSinger(singer, record_of(model, clips, tops, mel), notices)


def _sung_slices(
    found: AudioMeta, slices: Sequence[tuple[int, int]], extractor: FeatureExtractor
) -> tuple[list[Features], float, list[Tensor]]:
    """The features of those that have a note, their bandwidth in Hz, and the noise's shares in their notes."""
    mel = extractor.config.mel
    clarity = Clarity(mel, extractor.mel.window).to(extractor.device)
    reader = BlockReader(found.levelled(mel.sample_rate, extractor.config.level))
    clips, noise, power = [], [], np.zeros(mel.fft_size // 2 + 1)
    for start, stop in slices:
        audio = reader.read(start * mel.hop, stop * mel.hop)
        if (melody := extractor.pitch(audio)).voiced.any():
            clips.append(clip := extractor(audio, melody))
            spectrum = extractor.mel.stft(torch.tensor(audio, device=extractor.device)).abs().square()
            power += spectrum[3:-3].sum(0).cpu().numpy()  # a cut's click would fill every band
            noise.append(clarity.noise_shares(spectrum, clip.pitch)[clip.voiced])
    return clips, bandwidth_hz(power, mel.sample_rate, found.source.sample_rate), noise


def _denoised(clips: Sequence[Features], top: float, config: MelConfig) -> tuple[list[Features], float]:
    """One recording's slices without its steady noise, and their bandwidth without what that covers."""
    mel, voiced = torch.cat([clip.mel for clip in clips]), torch.cat([clip.voiced for clip in clips])
    floor = noise_floor(mel, voiced)
    cleaned = [replace(clip, mel=without_noise(clip.mel, floor)) for clip in clips]
    return cleaned, min(top, clear_up_to_hz(mel, voiced, floor, config))


def _seconds_of_notes(clips: Sequence[Features], mel: MelConfig) -> float:
    return sum(int(clip.voiced.sum()) for clip in clips) / mel.frame_rate
