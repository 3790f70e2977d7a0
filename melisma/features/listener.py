"""A stream's analysis: what a file's first pass and its speech encoder find, from the past alone.

Each hop of audio ends the window of one mel frame, and that frame is the one described.
"""

import functools
import math
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from melisma.config import FeatureConfig, MelConfig
from melisma.dsp.mel import MelTransform, power_of
from melisma.dsp.timeline import Timeline
from melisma.features import pitch_track, profile
from melisma.features.encoders import SpeechEncoder, WhisperSpeechEncoder
from melisma.io.tensors import load_tensors, with_weights
from melisma.models.causal_content import CausalContent, SpeechSpectrum
from melisma.models.causal_pitch import CausalPitch, PitchSpectrum, candidates_hz
from melisma.modules.whisper import HOP, SAMPLE_RATE, encode

Network = TypeVar("Network", bound=nn.Module)

FOLDER = Path(__file__).parent / "listener_model"
TEACHER = ("openai/whisper-base", "e37978b90ca9030d5170a5c07aadb050351a65bb", 2, False)  # of `CausalContent`
WHISPER_SECONDS = 0.5  # of the past, that a voice's own Whisper hears in each step
LEVEL_SECONDS = 15.0  # of notes, over which the singing's level is taken
USUAL_DBFS, HEADROOM_DB = -26.0, 12.0  # of singing at a microphone; and the most that a frame lies above the singing
FLOOR_RISE_DB = 1.0  # a second, by which the background follows a room that has grown louder
ROOM_SECONDS = 0.8  # of pauses in a row, which are longer than a consonant or a breath, and so the room's at once
LIFT_RISE_DB, NEVER_DB = 15.0, 1e3  # in a second of quiet notes
FAINTEST_NOTE_DB = -45.0  # against the singing


class Heard(NamedTuple):
    """T frames."""

    hz: Tensor  # [T] held through unvoiced frames
    voiced: Tensor  # [T] bool
    rest: Tensor  # [T] from 0, where the singer makes a sound, to 1
    singing_rms: Tensor  # [T]
    background_db: Tensor  # [T] against the singing


class Listener:
    def __init__(self, config: FeatureConfig) -> None:
        mel, self.pitch = config.mel, config.pitch
        self.rate, self.transform = mel.frame_rate, MelTransform(mel)
        self.spectrum, self.tracker = PitchSpectrum(mel.sample_rate, mel.hop), _trained(CausalPitch, "pitch")
        is_upper = torch.fft.rfftfreq(mel.fft_size, 1 / mel.sample_rate) > profile.VOICE_HZ
        kept = torch.stack([torch.ones(len(is_upper)), is_upper], 1)
        self.to_powers = kept * 2 / (mel.fft_size * self.transform.window.square().sum())

    def __call__(self, audio: Tensor, spectrum: Tensor, time: Timeline) -> Heard:
        """From [T * hop] new samples, and the spectrum [T, bins] of the window that ends with each hop."""
        powers = power_of(spectrum) @ self.to_powers + 1e-14
        (dbfs, upper_dbfs), known = (powers.log() * (10 / math.log(10))).unbind(1), time.at("singing").recall(powers, 2)
        singing_dbfs, has_sung = known[0] + USUAL_DBFS, known[1] > 0
        hz, is_note = self._track(audio, time.at("pitch"))
        is_audible = dbfs > torch.where(has_sung, singing_dbfs + FAINTEST_NOTE_DB, profile.SILENT_DB)
        voiced = is_note & is_audible & ~self._is_hum(hz, is_note, dbfs, singing_dbfs, has_sung, time.at("hum"))

        power, sung = time.at("level").running_mean(powers[:, :1], voiced[:, None].float(), LEVEL_SECONDS * self.rate)
        has_sung, mean_dbfs = sung[:, 0] > 0, (power[:, 0] + 1e-14).log() * (10 / math.log(10))
        singing_dbfs = torch.where(has_sung, mean_dbfs, USUAL_DBFS).maximum(dbfs - HEADROOM_DB)
        time.at("singing").keep(torch.cat([singing_dbfs[-1:] - USUAL_DBFS, sung[-1]]))

        singing_dbfs = singing_dbfs - self._lift_db(dbfs - singing_dbfs, voiced, time.at("lift"))
        floor_dbfs = self._floor_dbfs(upper_dbfs, voiced, time.at("floor"))
        background_db = (floor_dbfs - singing_dbfs).clamp(max=profile.LOUDEST_BACKGROUND_DB)
        edges = (background_db[:, None] + torch.tensor(profile.ABOVE_BACKGROUND_DB).float()).maximum(
            torch.tensor(profile.REST_DB).float()
        )
        sounding = ((upper_dbfs - singing_dbfs - edges[:, 0]) / (edges[:, 1] - edges[:, 0])).clamp(0, 1)
        sounding = sounding * (has_sung | (floor_dbfs < 0))  # until there has been a note or a pause, all is room
        hz = time.at("note").held(hz - pitch_track.RESTING_HZ, voiced) + pitch_track.RESTING_HZ
        return Heard(hz, voiced, (1 - sounding) * ~voiced, (singing_dbfs * (math.log(10) / 20)).exp(), background_db)

    def _lift_db(self, level_db: Tensor, voiced: Tensor, time: Timeline) -> Tensor:
        """[T]: a `Profile`'s. It grows while the notes stay quiet, and a loud frame ends it at once."""
        grown = voiced.float().cumsum(0) * (LIFT_RISE_DB / self.rate)
        ceilings = (-level_db).clamp(0, profile.MOST_LIFT_DB) - grown
        later = torch.ones(len(grown), len(grown)).triu(1) * NEVER_DB
        time.keep_last(lift := grown + (ceilings + later).amin(1).minimum(time.recall(grown, 1)), 1)
        return lift

    def _track(self, audio: Tensor, time: Timeline) -> tuple[Tensor, Tensor]:
        power, hz, margin = self.spectrum.power(audio, time.at("audio")), candidates_hz(), pitch_track.RANGE_MARGIN
        logits, voicing = self.tracker(self.spectrum(power), time)
        is_outside = (hz < self.pitch.low_hz / margin) | (hz > self.pitch.high_hz * margin)
        return self.spectrum.refined(hz[(logits - 1e4 * is_outside).argmax(-1)], power), voicing > 0

    def _is_hum(
        self, hz: Tensor, is_note: Tensor, dbfs: Tensor, singing_dbfs: Tensor, has_sung: Tensor, time: Timeline
    ) -> Tensor:
        """A stream cannot wait to see whether a soft tone at the mains' pitch holds, as `is_hum` does.

        It is taken for hum before the first note, and afterwards if it is no louder than a hum that has held.
        """
        mains = torch.tensor(pitch_track.MAINS_HZ).outer(torch.tensor(pitch_track.MULTIPLES)).flatten()
        distance, is_quiet = (hz[:, None] / mains - 1).abs().amin(1), dbfs < singing_dbfs + pitch_track.QUIET_DB
        exact = (dbfs - profile.SILENT_DB) * (is_note & is_quiet & (distance < pitch_track.EXACT))
        levels = time.at("levels").recent(exact, round(pitch_track.HUM_HELD_SECONDS * self.rate))
        lowest = levels.amin(1)
        hum_db = time.held(lowest, (lowest > 0) & (levels.amax(1) < lowest + pitch_track.STEADY_DB))
        is_no_louder = dbfs < hum_db + (profile.SILENT_DB + pitch_track.STEADY_DB)
        return (distance < pitch_track.NEAR) & is_quiet & (is_no_louder | ~has_sung)

    def _floor_dbfs(self, dbfs: Tensor, voiced: Tensor, time: Timeline) -> Tensor:
        """[1]: the level of the quietest pause, which is slowly forgotten. It is 0 until there has been one.

        A noise suppressor's silence is a pause like any other. So is a muted microphone's, until the room is back.
        """
        below_silence = profile.SILENT_DB - 1  # so that only what has not been heard yet is 0
        heard = dbfs.clamp(min=profile.SILENT_DB) - below_silence
        levels = time.at("levels").recent(heard, round(profile.PAUSE_SECONDS * self.rate))
        pauses = levels.amax(1) * (levels.amin(1) > 0)
        room = time.at("pauses").recent(pauses * ~voiced, round(ROOM_SECONDS * self.rate)).amin(1)[-1:] + below_silence
        risen = (time.recall(dbfs, 1) + FLOOR_RISE_DB * len(dbfs) / self.rate).maximum(room)
        time.keep(lower := risen.minimum(((pauses + below_silence) * (pauses > 0)).amin(0, True)))
        return lower


class TaughtContent:
    """The default content, from the small network that learnt it."""

    def __init__(self, mel: MelConfig) -> None:
        self.spectrum, self.network = SpeechSpectrum(mel.sample_rate, mel.hop), _trained(CausalContent, "content")

    @staticmethod
    def serves(config: FeatureConfig) -> bool:
        (content,), usual = config.content, FeatureConfig()
        is_teacher = (content.model, content.revision, content.layer, content.posteriors) == TEACHER
        return is_teacher and (config.mel, config.level) == (usual.mel, usual.level)

    def __call__(self, audio: Tensor, gain: Tensor, time: Timeline) -> tuple[Tensor, Tensor | None]:
        """[T * hop] samples, which `gain` [T] levels, to the content [T, C] and a `RoomEstimate`'s wetness [T]."""
        power = self.spectrum.power(audio, time.at("audio")) * gain[:, None].square()
        content, wetness = self.network(self.spectrum(power)[None], time)
        return content[0], wetness[0]


class WhisperContent:
    """Any other Whisper's, which hears the last half second anew in each step."""

    def __init__(self, mel: MelConfig, network: SpeechEncoder) -> None:
        assert isinstance(network, WhisperSpeechEncoder)
        self.mel, self.network = mel, network
        self.spectrum = SpeechSpectrum(mel.sample_rate, mel.hop, len(network.log_mel.filters))

    def __call__(self, audio: Tensor, gain: Tensor, time: Timeline) -> tuple[Tensor, Tensor | None]:
        mel, size, period = self.mel, len(self.spectrum.window), HOP / SAMPLE_RATE * self.mel.sample_rate
        count = math.ceil((WHISPER_SECONDS * mel.sample_rate + len(audio)) / period)
        starts = (torch.arange(2 * count) * period / 2).round().long()
        heard = time.with_past(audio, int(starts[-1]) + size - len(audio))
        frames = torch.stack([heard[start : start + size] for start in starts.tolist()])
        spectrum = self.spectrum(self.spectrum.power_of_frames(frames) * gain[-1].square())
        states = self.network.finished(encode(self.network.encoder, spectrum[None]))[0]
        centres = len(heard) - torch.arange(len(gain)).flip(0) * mel.hop - mel.fft_size / 2
        places = ((centres - size / 2) / period).clamp(0, count - 1)
        return (1 - (places[:, None] - torch.arange(count)).abs()).clamp(min=0) @ states, None


@functools.cache
def _trained(make: type[Network], name: str) -> Network:
    return with_weights(make, load_tensors(file := FOLDER / f"{name}.safetensors"), file).requires_grad_(False)
