"""Running the stages over a stream, a few frames at a time.

Each step gives the stages a short window that ends at the present. What is costly or has a long memory is not made
again for each window: the pitch, Whisper's keys and values, the pitch shifter's marks and the running statistics.

    ... past ... | frames | lookahead | now
                   ^ this step's output
"""

import math
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.audio.meta import RUMBLE_HZ
from melisma.dsp.blocks import HighPass, History
from melisma.dsp.psola import PitchShifter
from melisma.features.content_stream import ContentStream
from melisma.features.extractor import FeatureExtractor
from melisma.features.pitch import RESTING_HZ, continuous
from melisma.inference.controls import Request
from melisma.inference.excitation import MAX_SOURCE_SHIFT, source_filter_for_band
from melisma.inference.live.analysis import RunningAnalysis
from melisma.inference.live.centring import RunningCentring
from melisma.inference.live.octave import RunningOctave
from melisma.inference.live.tuning import RunningTuning
from melisma.inference.loudness import LoudnessStage
from melisma.inference.stages import AcousticStage, VocoderStage, Window
from melisma.models.svc.model import SVCModel
from melisma.models.vocoders.interface import Position
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.modules.singers import SingerRecord

# Each stage's window reaches this far before the frames that it makes.
MODEL_PAST_SECONDS, SYNTHESIS_PAST_SECONDS, LOUDNESS_PAST_SECONDS = 0.12, 0.1, 0.25
PITCH_LOOKAHEAD_SECONDS = 0.023
FADE_SECONDS = 0.006  # from one step's audio to the next one's
GLIDE_SECONDS = 0.05  # the time constant with which a new singer or formant takes over


class LivePipeline:
    """Takes `frames` hops of audio at the mel's rate, and returns as many, `lookahead` hops late."""

    def __init__(
        self,
        extractor: FeatureExtractor,
        model: SVCModel,
        pulses: WeightlessVocoder,
        request: Request,
        source_rate: int,
        frames: int,
        lookahead: int,
    ) -> None:
        config, mel = extractor.config, extractor.config.mel
        self.extractor, self.pulses, self.mel = extractor, pulses, mel
        self.source_filter = lru_cache(1)(partial(source_filter_for_band, pulses, source_rate))
        self.request = request  # may be replaced between steps, or during one from another thread
        self.frames, self.lookahead, self.fade = frames, lookahead, round(FADE_SECONDS * mel.sample_rate)
        self.provisional, self.model_past, self.synthesis_past, self.loudness_past = (
            math.ceil(seconds * mel.frame_rate)
            for seconds in (PITCH_LOOKAHEAD_SECONDS, MODEL_PAST_SECONDS, SYNTHESIS_PAST_SECONDS, LOUDNESS_PAST_SECONDS)
        )
        kept = self.loudness_past + frames + lookahead
        self.rumble = HighPass(mel.sample_rate, RUMBLE_HZ)
        self.analysis = RunningAnalysis(config, extractor.pitch, source_rate, self.provisional)
        self.octave, self.centring = RunningOctave(mel.frame_rate), RunningCentring(mel, extractor.device)
        self.tuning = RunningTuning(mel.frame_rate)
        self.content = ContentStream(extractor.encoders[0], kept)
        self.shifter = PitchShifter(mel, config.pitch.low_hz)
        self.acoustic = AcousticStage(
            extractor, model, replace(request, sampling=replace(request.sampling, centring=0))
        )
        self.audio, self.shifted, self.made = (History(kept * mel.hop) for _ in range(3))
        self.pitch, self.ratio, self.phase = (History(kept, fill, float) for fill in (RESTING_HZ, 1, 0))
        self.semitones, self.tail = request.shift or 0.0, np.zeros(self.fade, np.float32)

    @torch.inference_mode()
    def __call__(self, audio: np.ndarray) -> np.ndarray:
        request, size = self.request, self.frames * self.mel.hop
        audio = self.rumble(audio)
        self.audio.add(audio)
        self.analysis.add(self.audio.values, self.frames)
        self.content.add(audio, self.analysis.gain)
        self._follow_melody(request)
        self._glide_to(request)
        rest = self.analysis.rest(len(self.pitch.values))
        made = self._with_loudness(self._synthesised(self._mel(request, rest), request, rest), request, rest)
        made[: self.fade] += (self.tail - made[: self.fade]) * np.linspace(1, 0, self.fade, dtype=np.float32)
        self.tail = made[size:]
        return made[:size]

    def _follow_melody(self, request: Request) -> None:
        """Settle the newest frames' pitch and shift, and move the audio of those that are final."""
        frames, hop, changed = self.frames, self.mel.hop, self.frames + self.provisional
        hz = self.analysis.hz[-changed:]
        self.octave.add(hz[:frames])
        self.semitones = (
            self.octave.shift_for(request.singer) + request.offset if request.shift is None else request.shift
        )
        last = self.pitch[-self.provisional - 1]
        pitch = continuous(np.append(last, hz)).pitch.numpy()[1:]
        corrections = self.tuning(hz[:frames], request.tuning).take(range(changed), mode="clip")
        ratio = 2 ** ((self.semitones + corrections) / 12)
        cycles = np.append(last * self.ratio[-self.provisional - 1], pitch * ratio)[:-1] / self.mel.frame_rate
        self.phase.add((self.phase[-self.provisional - 1] + np.cumsum(cycles)) % 1, self.provisional)
        self.pitch.add(pitch, self.provisional)
        self.ratio.add(ratio, self.provisional)
        audio = self.audio[-changed * hop :]
        final = self.shifter(audio[: frames * hop], pitch[:frames], hz[:frames] > 0, ratio[:frames])
        guessed = self.shifter.preview(audio[frames * hop :], pitch[frames:], hz[frames:] > 0, ratio[frames:])
        self.shifted.add(np.concatenate([final, guessed]), len(guessed))

    def _glide_to(self, request: Request) -> None:
        now, share = self.acoustic.request, 1 - math.exp(-self.frames / self.mel.frame_rate / GLIDE_SECONDS)
        assert now.record is not None
        fields = (
            old.lerp(getattr(request.record, name), share)
            for name, old in vars(now.record).items()
            if name != "range_hz"
        )
        formant = request.controls.formant
        formant += round((now.controls.formant - formant) * (1 - share), 3) * (
            abs(now.controls.formant - formant) > 0.01
        )
        controls = replace(request.controls, formant=formant)
        self.acoustic.request = replace(now, singer=request.singer, controls=controls, record=SingerRecord(*fields))

    def _window(self, past: int, request: Request, rest: np.ndarray) -> Window:
        """From `past` frames before the output until now."""
        length = past + self.frames + self.lookahead
        source, ratio = (torch.from_numpy(each[-length:]).float() for each in (self.pitch, self.ratio))
        melody = Melody(source * ratio, torch.from_numpy(self.analysis.hz[-length:] > 0))
        position = Position(self.pitch.count, float(self.phase[-length]), request.controls.seed)
        return Window(position, melody, source, rest[-length:])

    def _mel(self, request: Request, rest: np.ndarray) -> np.ndarray:
        window = self._window(self.model_past, request, rest)
        length, now, record = len(window.rest), self.pitch.count, self.acoustic.request.record
        assert record is not None
        audio = self.audio[-length * self.mel.hop :] * np.float32(self.analysis.gain)
        clip = self.extractor.with_content(audio, window.melody, self.content.on_frames(now - length, now))
        self.centring.add(clip.crop(self.model_past, self.model_past + self.frames))
        offset = self.centring.offset(record.mean_content, request.sampling.centring)
        return self.acoustic.mel_of(window, replace(clip, content=clip.content + offset))

    def _synthesised(self, mel: np.ndarray, request: Request, rest: np.ndarray) -> np.ndarray:
        """From the start of the output until now."""
        window, hop, gain = self._window(self.synthesis_past, request, rest), self.mel.hop, self.analysis.gain
        mel, choice = mel[-len(window.rest) :], request.controls.excitation
        if choice == "pulses" or (choice == "auto" and abs(self.semitones) > MAX_SOURCE_SHIFT):
            audio = VocoderStage(self.pulses)(window, mel)
        else:
            tops = self.analysis.bandwidth_hz, request.singer.bandwidth_hz
            shifted = self.shifted[-len(mel) * hop :] * np.float32(gain)
            audio = self.source_filter(*tops)(window, mel, shifted)
        return audio[self.synthesis_past * hop :] / np.float32(gain)

    def _with_loudness(self, audio: np.ndarray, request: Request, rest: np.ndarray) -> np.ndarray:
        """The output and the fade after it."""
        hop = self.mel.hop
        self.made.add(audio, self.lookahead * hop)
        gate = self.analysis.gate_db() if request.controls.auto_gate else request.controls.gate
        stage = LoudnessStage(self.mel.sample_rate, self.analysis.singing_rms, gate)
        # Its steps keep their place in the stream, and it leaves out the newest hop, which is the least certain.
        first = -self.made.count + len(self.made.values)
        starts = np.arange(first % stage.step, len(self.made.values) - hop - stage.step, stage.step)
        span, frames = slice(starts[0], starts[-1] + stage.step), starts // hop
        voiced = self.analysis.hz[-len(rest) :] > 0
        levelled = stage(self.made[span], self.audio[span], voiced[frames], rest[frames])
        return levelled[self.loudness_past * hop - span.start :][: self.frames * hop + self.fade].astype(np.float32)
