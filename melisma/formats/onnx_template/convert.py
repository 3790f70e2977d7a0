"""Sing a dry solo vocal in this voice, with ONNX Runtime and no PyTorch.

pip install -r requirements.txt
python convert.py song.wav converted.wav --singer NAME --shift 12
"""

import json
from pathlib import Path

import numpy as np
import soxr

from melisma.dsp.bandwidth import bandwidth_hz, harmonic_limit_hz
from melisma.dsp.downmix import solo_weights
from melisma.dsp.spectra import power_spectra
from melisma.formats.onnx_template.command import convert_file, load_step, parser_for

HERE = Path(__file__).parent
VOICE = json.loads((HERE / "voice.json").read_bytes())
RATE, FFT_SIZE = VOICE["mel"]["sample_rate"], VOICE["mel"]["fft_size"]
BLOCK, LATE, EXCITATIONS = VOICE["song"]["block"], VOICE["song"]["late"], VOICE["song"]["excitations"]
NAMES = [singer["name"] for singer in VOICE["singers"]]


def convert(samples: np.ndarray, rate: int, singer: str, shift: float, excitation: str = EXCITATIONS[0]) -> np.ndarray:
    """Mono samples to as many."""
    audio = soxr.resample(samples.astype(np.float32), rate, RATE)
    audio = np.pad(audio, (0, LATE + -(len(audio) + LATE) % BLOCK + BLOCK))
    power = power_spectra(audio, FFT_SIZE).sum(0)
    step, sung = load_step(HERE / "song" / excitation, NAMES.index(singer)), []
    step.shift[:], step.bandwidth[:] = shift, min(bandwidth_hz(power, RATE, rate), harmonic_limit_hz(power, RATE))
    for block in audio.reshape(-1, BLOCK):
        step.audio[:] = block
        step()
        sung.append(step.output.copy())
    return soxr.resample(np.concatenate(sung)[LATE:], RATE, rate)[: len(samples)].clip(-1, 1)


def mono(samples: np.ndarray) -> np.ndarray:
    """From [samples, channels]."""
    if len(samples) < 2:
        return samples[:, 0]
    power = np.stack([block.var(0) for block in np.array_split(samples, len(samples) // FFT_SIZE + 1)])
    return samples @ solo_weights(np.atleast_2d(np.cov(samples.T)), power)


if __name__ == "__main__":
    parser = parser_for("Sing a dry solo vocal in this voice.", NAMES)
    parser.add_argument("--excitation", choices=EXCITATIONS, default=EXCITATIONS[0], help="whose pulses are heard")
    args = parser.parse_args()
    convert_file(args, lambda samples, rate: convert(mono(samples), rate, args.singer, args.shift, args.excitation))
