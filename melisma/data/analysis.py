"""One recording to levelled slices, with the measurements that statistics and the report are made from."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from melisma.audio.meta import AudioMeta, scan_audio
from melisma.audio.reading import note_on, open_audio
from melisma.config import FeatureConfig
from melisma.dsp.bandwidth import bandwidth_hz
from melisma.dsp.blocks import BlockReader
from melisma.dsp.clarity import Clarity, clarity_db
from melisma.dsp.mel import MelTransform
from melisma.errors import AudioError
from melisma.features.check import QUIETEST_RMS as QUIETEST_RMS
from melisma.features.check import check_vocal
from melisma.features.extractor import loudness
from melisma.features.pitch import PitchTracker
from melisma.features.separation import Separator
from melisma.features.slicer import MIN_SECONDS, find_slices
from melisma.io.text import read_json, write_json

# The files of one analysed recording, as flat little-endian float32 with the slices end to end.
AUDIO = "audio.f32"
PITCH = "pitch.f32"  # Hz for each frame, 0 where unvoiced
BANDS = "bands.f32"  # for each slice [3, M]: the sum of the mel less its loudness, the lowest mel and the highest
SUMMARY = "summary.json"

MIN_VOICED_SECONDS = 0.05


@dataclass(frozen=True)
class Summary:
    problem: str | None = None  # why the recording cannot be used
    seconds: float = 0.0
    digest: str = ""  # of the decoded samples
    slices: tuple[int, ...] = ()  # the length of each, in mel frames
    bandwidth_hz: float = 0.0
    clarity_db: tuple[float, ...] = ()
    clipped_share: float = 0.0
    is_duet: bool = False
    note: str = ""  # on how it was read
    problems: tuple[tuple[str, str], ...] = ()  # the kind of each that the check found, and its words

    @classmethod
    def read(cls, folder: Path) -> "Summary":
        stored = read_json(folder / SUMMARY)
        lists = {name: tuple(stored[name]) for name in ("slices", "clarity_db")}
        return cls(**stored | lists | {"problems": tuple(map(tuple, stored["problems"]))})


class Analyser:
    """May be called from several threads at once."""

    def __init__(
        self,
        config: FeatureConfig,
        slice_seconds: float,
        threads: int,
        separator: Callable[[], Separator] | None = None,
    ) -> None:
        self.separator = separator
        self.config, self.slice_seconds = config, slice_seconds
        self.transform = MelTransform(config.mel)
        self.clarity = Clarity(config.mel, self.transform.window)
        self.tracker = PitchTracker(config.pitch, config.mel, threads)

    def __call__(self, path: Path, folder: Path, progress: Callable[[float], None]) -> None:
        try:
            audio = self.separator().vocal(open_audio(path), folder) if self.separator else open_audio(path)
            summary = self._slice(scan_audio(audio), folder, progress)
        except AudioError as error:
            summary = Summary(problem=error.reason)
        write_json(folder / SUMMARY, dataclasses.asdict(summary))

    def _slice(self, found: AudioMeta, folder: Path, progress: Callable[[float], None]) -> Summary:
        mel = self.config.mel
        if found.seconds < MIN_SECONDS:
            return Summary(f"it is shorter than {MIN_SECONDS} s", found.seconds)
        if found.active_rms < QUIETEST_RMS:
            return Summary("it is silent", found.seconds)
        reader = BlockReader(found.levelled(mel.sample_rate, self.config.level))
        lengths, noise, spectrum = [], [], np.zeros(mel.fft_size // 2 + 1)
        with (
            (folder / AUDIO).open("wb") as sound,
            (folder / PITCH).open("wb") as notes,
            (folder / BANDS).open("wb") as bands,
        ):
            for start, stop in find_slices(found, mel, self.slice_seconds):
                progress(start / mel.frame_rate / found.seconds)
                audio = reader.read(start * mel.hop, stop * mel.hop)
                pitch = self.tracker.track(audio, self.config.level or found.active_rms)
                if (pitch > 0).sum() < MIN_VOICED_SECONDS * mel.frame_rate:
                    continue
                samples = torch.tensor(audio)
                power, frames = self.transform.stft(samples).abs().square(), self.transform(samples)
                statistics = [(frames - loudness(frames)[:, None]).sum(0), frames.amin(0), frames.amax(0)]
                for file, values in ((sound, audio), (notes, pitch), (bands, torch.stack(statistics).numpy())):
                    file.write(values.astype("<f4").tobytes())
                lengths.append(stop - start)
                # The first and last frames hold the click of a cut, which fills every band.
                spectrum += power[3:-3].sum(0).numpy()
                hz = torch.tensor(pitch, dtype=torch.float32)
                noise.append(self.clarity.noise_shares(power[hz > 0], hz[hz > 0]))
        if not lengths:
            return Summary("no sung or spoken notes were found in it", found.seconds)
        return Summary(
            seconds=found.seconds,
            digest=found.digest,
            slices=tuple(lengths),
            bandwidth_hz=bandwidth_hz(spectrum, mel.sample_rate, found.source.sample_rate),
            clarity_db=clarity_db(noise),
            clipped_share=found.clipped_share,
            is_duet=found.is_duet,
            note=note_on(found.source),
            problems=tuple((problem.kind, str(problem)) for problem in check_vocal(found)),
        )
