"""Stream a recording through step.onnx, block by block, as a plug-in would. STREAMING.md describes the graph.

pip install -r requirements.txt
python stream.py song.wav converted.wav --singer NAME --shift 12
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soxr

from melisma.dsp.bandwidth import RESAMPLER_PASSBAND
from melisma.dsp.downmix import RunningDownmix
from melisma.formats.onnx_template.command import convert_file, load_step, parser_for

HERE = Path(__file__).parent
VOICE = json.loads((HERE / "voice.json").read_bytes())
RATE, BLOCK, LATE = VOICE["mel"]["sample_rate"], VOICE["stream"]["block"], VOICE["stream"]["late"]
NAMES = [singer["name"] for singer in VOICE["singers"]]


def stream(blocks: Iterable[np.ndarray], singer: str, shift: float, bandwidth_hz: float) -> Iterator[np.ndarray]:
    """Each block of [BLOCK, channels] at RATE gives BLOCK mono samples, which lie LATE samples behind it."""
    step, downmix = load_step(HERE, NAMES.index(singer)), RunningDownmix()
    step.shift[:], step.bandwidth[:] = shift, bandwidth_hz
    for block in blocks:
        step.audio[:] = downmix(block)
        step()
        yield step.output.copy()


def convert(samples: np.ndarray, rate: int, singer: str, shift: float) -> np.ndarray:
    """[samples, channels] to as many mono samples, in time with them."""
    audio = soxr.resample(samples, rate, RATE)
    audio = np.pad(audio, [(0, LATE + -(len(audio) + LATE) % BLOCK + BLOCK), (0, 0)])
    bandwidth_hz = RATE / 2 if rate >= RATE else RESAMPLER_PASSBAND * rate / 2
    sung = np.concatenate([*stream(np.split(audio, len(audio) // BLOCK), singer, shift, bandwidth_hz)])
    return soxr.resample(sung[LATE:], RATE, rate)[: len(samples)].clip(-1, 1)


if __name__ == "__main__":
    args = parser_for("Stream a dry solo vocal through this voice.", NAMES).parse_args()
    convert_file(args, lambda samples, rate: convert(samples, rate, args.singer, args.shift))
