"""Sing a dry solo vocal in this voice, with ONNX Runtime and no PyTorch.

pip install -r requirements.txt
python convert.py song.wav converted.wav --singer NAME --shift 12
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import soxr
from swift_f0 import SwiftF0

from melisma.config import MelConfig, PitchConfig
from melisma.dsp.blocks import overlapped
from melisma.dsp.downmix import solo_weights
from melisma.dsp.levels import active_rms, frame_levels
from melisma.dsp.seeds import LOOP_FRAMES, Stream, noise_at
from melisma.features.pitch_track import BLOCK_SECONDS, CONTEXT_SECONDS, held_pitch, swift_track
from melisma.features.profile import Profiler
from melisma.formats.onnx_template.command import convert_file, parser_for
from melisma.inference.chain import (
    MODEL_CONTEXT_SECONDS,
    Block,
    Chain,
    PhaseStage,
    RumbleStage,
    ShiftStage,
    Timing,
    WindowedStage,
)
from melisma.inference.loudness import LoudnessStage

HERE = Path(__file__).parent
VOICE = json.loads((HERE / "voice.json").read_bytes())
MEL, PITCH = MelConfig(**VOICE["mel"]), PitchConfig(**VOICE["pitch"])
GRAPHS = {path.stem: onnxruntime.InferenceSession(path) for path in HERE.glob("*.onnx") if path.stem != "step"}
SPEECH_RATE, SPEECH_HOP, SPEECH_FRAMES = 16_000, 320, 1500  # Whisper's
SYNTHESIS_CONTEXT_SECONDS = 0.7
EXCITATIONS = {name: graph for name, graph in {"singer": "harmonic", "source": "synthesis"}.items() if graph in GRAPHS}
EXCITATION = next(iter(EXCITATIONS))  # the default


def run(graph: str, **inputs: np.ndarray) -> np.ndarray:
    return GRAPHS[graph].run(None, {k: v if v.dtype == bool else v.astype(np.float32) for k, v in inputs.items()})[0]


def framed(audio: np.ndarray, hop: int, least: int = 8) -> np.ndarray:
    return np.pad(audio, (0, max(-len(audio) % hop, least * hop - len(audio)))).reshape(-1, hop)


def content_of(audio: np.ndarray) -> np.ndarray:
    """[T, hop] to [T, C]: Whisper's frames, interpolated onto the mel's."""
    speech = framed(soxr.resample(audio.ravel(), MEL.sample_rate, SPEECH_RATE), SPEECH_HOP, 2)
    size = SPEECH_FRAMES if len(speech) <= SPEECH_FRAMES else SPEECH_FRAMES - 200
    states = np.concatenate([*overlapped(lambda a, b: run("content", speech=speech[a:b]), len(speech), size, 100, 10)])
    place = ((np.arange(len(audio)) + 0.5) * MEL.hop / MEL.sample_rate * SPEECH_RATE / SPEECH_HOP).clip(
        0, len(states) - 1
    )
    before, after = states[np.floor(place).astype(int)], states[np.ceil(place).astype(int)]
    return before + (place % 1)[:, None] * (after - before)


def room_of(window: Block) -> np.ndarray:
    return run("room", audio=window.filtered * window.gain, content=window.content)


def mel_of(window: Block, singer: np.ndarray) -> np.ndarray:
    window = window.dried("filtered")
    breath = noise_at(0, Stream.TEMPLATE, 0, window.audio.size).reshape(window.audio.shape)
    noise = noise_at(0, Stream.SAMPLING, window.start * MEL.bands, len(window) * MEL.bands).reshape(len(window), -1)
    inputs = {"audio": window.filtered * window.gain, "content": window.content, "singer": singer, "noise": noise}
    return run("acoustic", pitch=window.pitch, voiced=window.voiced, rest=window.rest, breath=breath, **inputs)


def audio_of(window: Block, graph: str) -> np.ndarray:
    window = window.dried("shifted")
    loop = noise_at(0, Stream.VOCODER, 0, LOOP_FRAMES * MEL.hop).reshape(LOOP_FRAMES, -1)
    breath = loop[(window.start + np.arange(len(window))) % LOOP_FRAMES]
    inputs = {"mel": window.mel, "shifted": window.shifted * window.gain, "ratio": window.ratio, "breath": breath}
    curves = {"pitch": window.pitch, "voiced": window.voiced, "rest": window.rest}
    if graph == "harmonic":
        inputs |= {"dry": window.dry, "phase": np.array(window.phase[0])}
    return run(graph, bandwidth=np.array(window.bandwidth_hz), **curves, **inputs) / window.gain


class GraphStage(WindowedStage):
    def __init__(self, makes: str, graph: Callable[[Block], np.ndarray], timing: Timing, seconds: float) -> None:
        super().__init__(timing, round(seconds * MEL.frame_rate))
        self.makes, self.graph = makes, graph

    def process(self, window: Block) -> np.ndarray:
        return self.graph(window)


def analysed(audio: np.ndarray, rate: int, shift: float) -> Block:
    """`audio` [T, hop] is at the mel's rate, and was recorded at `rate`."""
    singing_rms, swift, profiler = active_rms(frame_levels(audio.ravel(), MEL)), SwiftF0(), Profiler(MEL, rate)
    level = VOICE["level"] or singing_rms
    levelled = audio * np.float32(level / singing_rms if singing_rms else 1)

    def track(start: int, stop: int) -> np.ndarray:
        return swift_track(swift, levelled[start:stop].ravel(), PITCH, MEL, level)

    size, context = (round(seconds * MEL.frame_rate) for seconds in (BLOCK_SECONDS, CONTEXT_SECONDS))
    pitch, voiced = held_pitch(np.concatenate([*overlapped(track, len(audio), size, context)]))
    profiler.add_all([audio.ravel()])
    profile, ratio = profiler.profile(voiced, singing_rms), np.full_like(pitch, 2 ** (shift / 12))
    return Block(0, len(audio), pitch, voiced, ratio, profile.rest, singing_rms, VOICE["level"], profile.bandwidth_hz)


def convert(
    samples: np.ndarray, rate: int, singer: np.ndarray, shift: float, excitation: str = EXCITATION
) -> np.ndarray:
    """Mono samples to as many. `singer` has a share for each of the voice's singers."""
    audio = framed(soxr.resample(samples.astype(np.float32), rate, MEL.sample_rate), MEL.hop)
    timing = Timing.of_file(MEL)
    content = GraphStage(
        "content", lambda window: content_of(window.filtered * window.gain), timing, MODEL_CONTEXT_SECONDS
    )
    chain = Chain(
        timing,
        [RumbleStage(MEL), PhaseStage(MEL)],
        [content, ShiftStage(MEL, PITCH.low_hz)],
        *([[GraphStage("room", room_of, timing, MODEL_CONTEXT_SECONDS)]] if "room" in GRAPHS else []),
        [GraphStage("mel", lambda window: mel_of(window, singer), timing, MODEL_CONTEXT_SECONDS)],
        [
            GraphStage(
                "sung", lambda window: audio_of(window, EXCITATIONS[excitation]), timing, SYNTHESIS_CONTEXT_SECONDS
            )
        ],
        [LoudnessStage(timing)],
    )
    sung = np.concatenate([*chain.over(analysed(audio, rate, shift), [audio.ravel()])])
    return np.pad(soxr.resample(sung, MEL.sample_rate, rate), (0, 1))[: len(samples)]


def mono(samples: np.ndarray) -> np.ndarray:
    """From [samples, channels]."""
    if len(samples) < 2:
        return samples[:, 0]
    power = np.stack([block.var(0) for block in np.array_split(samples, len(samples) // MEL.fft_size + 1)])
    return samples @ solo_weights(np.atleast_2d(np.cov(samples.T)), power)


def main() -> None:
    names = [singer["name"] for singer in VOICE["singers"]]
    parser = parser_for("Sing a dry solo vocal in this voice.", names)
    parser.add_argument("--excitation", choices=list(EXCITATIONS), default=EXCITATION, help="whose pulses are heard")
    args = parser.parse_args()
    shares = np.eye(len(names))[names.index(args.singer)]
    convert_file(args, lambda samples, rate: convert(mono(samples), rate, shares, args.shift, args.excitation))


if __name__ == "__main__":
    main()
