"""One step of a stream: a few hops of audio in, and as many out. It takes only tensors, and is compiled as a whole."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from melisma.config import FeatureConfig, MelConfig
from melisma.dsp.mel import MelTransform
from melisma.dsp.pulse import rise_over
from melisma.dsp.seeds import LOOP_FRAMES
from melisma.dsp.timeline import StreamTimeline, Timeline
from melisma.features.encoders import SpeechEncoder
from melisma.features.listener import Listener, TaughtContent, WhisperContent
from melisma.features.profile import GATE_MARGIN_DB, GATE_RANGE_DB
from melisma.inference.frames import Frames, NoiseLoop, rumble_filter
from melisma.inference.postprocessing import Shaping
from melisma.inference.renderer import Renderer, Target
from melisma.inference.request import Request
from melisma.models.vocoders.interface import Position
from melisma.modules.memory import evenly
from melisma.modules.singers import SingerRecord

RECORD = tuple(field.name for field in fields(SingerRecord) if field.name not in {"range_hz", "manner"})
MOST_SLOTS = 512  # of a reference's memory, which has every frame. Reading them all would add a tenth to the load.
CEILING = 0.99  # of the output's samples
LIMITER_STEPS, HELD_STEPS = 4, 16  # in a hop; and for which a peak holds the gain down, which spans a period


@dataclass(frozen=True)
class Timing:
    """Of a stream's blocks, in mel frames."""

    mel: MelConfig
    frames: int
    lookahead: int

    @classmethod
    def of_ms(cls, mel: MelConfig, block_ms: float, lookahead_ms: float) -> "Timing":
        frames, lookahead = (round(ms / 1000 * mel.frame_rate) for ms in (block_ms, lookahead_ms))
        return cls(mel, max(frames, 1), lookahead)

    @property
    def block(self) -> int:
        """Samples."""
        return self.frames * self.mel.hop

    @property
    def spare(self) -> int:
        """The frames of the lookahead that are left once the newest window is complete."""
        return max(self.lookahead - math.ceil(self.mel.overlap / self.mel.hop), 0)

    @property
    def late(self) -> int:
        """The samples by which a step's output lies behind its input."""
        return self.mel.overlap + self.spare * self.mel.hop


def controls_of(request: Request) -> dict[str, Tensor]:
    """What changes seldom. All that follows from it alone is worked out once, and not in every step."""
    shaping, gate = request.target.shaping, request.settings.gate
    numbers = {"singer_bandwidth": shaping.bandwidth_hz, "sharpen": shaping.sharpen, "formant": shaping.formant}
    numbers |= {"gate": 0 if gate in {None, "auto"} else 10 ** (float(gate) / 20), "auto_gate": gate == "auto"}
    record = {name: getattr(request.target.singer, name).detach().cpu().float() for name in RECORD}
    if request.shares is None and (slots := record["memory"].shape[2]) > MOST_SLOTS:
        record["memory"] = record["memory"][:, :, evenly(torch.arange(slots), MOST_SLOTS)]
    return record | {name: torch.tensor([float(value)]) for name, value in numbers.items()}


class StreamAnalyser:
    """Makes `Frames` from the past alone. Each hop of audio ends the window of one."""

    def __init__(self, config: FeatureConfig, whisper: SpeechEncoder, timing: Timing, seed: int) -> None:
        self.level, self.timing, self.seed, self.transform = config.level, timing, seed, MelTransform(config.mel)
        self.listener, self.noise = Listener(config), NoiseLoop(self.transform, seed)
        self.content = (
            TaughtContent(config.mel) if TaughtContent.serves(config) else WhisperContent(config.mel, whisper)
        )
        self.without_rumble = rumble_filter(config)

    def __call__(self, inputs: Mapping[str, Tensor], time: Timeline) -> tuple[Frames, Tensor]:
        """The newest frames, after those that were lookahead in the last step. And their pitch, or 0 if unvoiced."""
        mel, new, spare = self.timing.mel, inputs["audio"], self.timing.spare

        def with_spare(name: str, values: Tensor) -> Tensor:
            return time.at("spare").at(name).with_past(values, spare)

        audio = time.at("audio").with_past(new, mel.fft_size - mel.hop + spare * mel.hop)
        spectrum = self.transform.spectrum(audio[spare * mel.hop :]) * self.without_rumble
        heard = self.listener(new, spectrum, time.at("listener"))
        content, wetness = self.content(new, (self.level or heard.singing_rms) / heard.singing_rms, time.at("content"))
        above = ((heard.background_db + GATE_MARGIN_DB).clamp(*GATE_RANGE_DB) * (math.log(10) / 20)).exp()
        source_pitch = with_spare("source_pitch", heard.hz).clamp(min=1)  # which is 0 before the stream's start
        pitch = with_spare("pitch", heard.hz * (inputs["shift"] / 12).exp2()).clamp(min=1)

        # How far the two pitches and the noise have come, by the first of the frames.
        phases, place = time.at("phases").recall(new, 2), time.at("place").recall(new, 1)
        cycles = torch.stack([source_pitch, pitch])[:, : self.timing.frames].sum(1) / mel.frame_rate
        time.at("phases").keep((phases + cycles) % 1)
        time.at("place").keep((place + self.timing.frames) % LOOP_FRAMES)
        hiss, draws = self.noise(place.long() + torch.arange(len(pitch)))
        frames = Frames(
            audio=audio,
            spectrum=with_spare("spectrum", spectrum),
            bandwidth_hz=inputs["bandwidth"],
            content=with_spare("content", content),
            wetness=None if wetness is None else with_spare("wetness", wetness),
            source_pitch=source_pitch,
            pitch=pitch,
            phases=phases,
            voiced=with_spare("voiced", heard.voiced.float()) > 0,
            rest=with_spare("rest", heard.rest),
            singing_rms=with_spare("singing_rms", heard.singing_rms).clamp(min=1e-9),
            gate_rms=with_spare("gate_rms", inputs["gate"] + inputs["auto_gate"] * above * heard.singing_rms),
            hiss=hiss,
            draws=draws,
            noise=draws[:, torch.arange(mel.bands) % mel.hop],
            position=Position(seed=self.seed),
        )
        return frames, heard.hz * heard.voiced


@dataclass(frozen=True)
class StreamStep:
    analyser: StreamAnalyser
    renderer: Renderer
    shaping: Shaping  # whose diction and contrast are built in, and whether formants move

    @property
    def timing(self) -> Timing:
        return self.analyser.timing

    def __call__(self, inputs: Mapping[str, Tensor], time: StreamTimeline) -> dict[str, Tensor]:
        """formats/onnx_template/STREAMING.md describes the inputs and outputs. `controls_of` gives the others."""
        frames, source_hz = self.analyser(inputs, time.at("analyser"))
        formant = inputs["formant"] if self.shaping.formant else 0
        shaping = self.shaping._replace(
            sharpen=inputs["sharpen"], formant=formant, bandwidth_hz=inputs["singer_bandwidth"]
        )
        target = Target(SingerRecord(**{name: inputs[name] for name in RECORD}), shaping)
        sung = self.renderer(frames, target, time.at("renderer").looking_ahead(self.timing.spare))
        size = self.timing.mel.hop // math.gcd(self.timing.mel.hop, LIMITER_STEPS)
        return {"output": _limit(sung[: self.timing.block], size, time.at("limiter")), "pitch": source_hz}


def _limit(audio: Tensor, size: int, time: Timeline) -> Tensor:
    """Within `CEILING`. It sees one step ahead, but not past the block's end, so the first crest there may be cut."""
    peaks = time.at("peaks").around(audio.abs().view(-1, size).amax(1), 1).amax(1)
    excess = time.at("excess").recent((peaks / CEILING - 1).clamp(min=0), 2 * HELD_STEPS)
    held = (excess * torch.linspace(0, 2, 2 * HELD_STEPS).clamp(max=1)).amax(1)
    rise = rise_over(size, audio.device)
    glided = (time.at("gain").recent(held, 2) @ torch.stack([1 - rise, rise])).flatten()
    return (audio / (glided + 1)).clamp(-CEILING, CEILING)
