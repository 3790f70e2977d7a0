"""Signals, tiny models and launchers that the tests share."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from melisma.config import MelConfig, PitchConfig
from melisma.config.loader import load_config
from melisma.data.synthetic import SINGERS, sing
from melisma.features.pitch import PitchTracker
from melisma.models.svc.model import SVCModel
from melisma.modules.inputs import Features
from melisma.training.svc.batches import Batch

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
RATE = 44_100
COMMIT = "a" * 40
BIN = Path(sys.executable).parent
LETTERS = "aжç歌"
SENTENCES = ["Aжç歌", "歌çжa!", "жa歌çж", "çaж歌aç", "a歌жç", "ç歌aжa", "жç歌aж歌", "歌aç歌жç"]
TINY_MODEL = [
    "model.prior={width: 16, blocks: 1}",
    "model.gated={width: 16, blocks: 2}",
    "model.memory={slots: 32, blocks: 1, key_width: 8, description_width: 4}",
]
AMPHION_MODEL = [
    "model.encoder=tables",
    "model.denoiser=dilated",
    "model.scaling=min_max",
    "model.dilated.width=8",
    "model.dilated.blocks=4",
]
CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "shutil.copyfile"}  # audit events

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def needs_shared(part):
    return pytest.mark.skipif(not (SHARED / part).exists(), reason=f"needs ../shared/{part}")


def phrase(seed=0, seconds=3.0, singer="baritone"):
    return sing(SINGERS[singer], seed, seconds)


def vowel(hz, seconds=1.0, rate=RATE, harmonics=(1, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.05)):
    """A steady tone, or one that follows `hz` sample by sample."""
    hz = np.broadcast_to(hz, round(seconds * rate)) if np.ndim(hz) == 0 else hz
    phase = 2 * np.pi * np.cumsum(hz) / rate
    audio = sum(gain * np.sin(k * phase) * (k * hz < rate / 2) for k, gain in enumerate(harmonics, 1))
    return (0.1 * audio / audio.std()).astype(np.float32)


def spell(text, hz=150):
    """A note for each letter, and a gap after it."""
    notes = [vowel(hz * 1.6 ** LETTERS.index(letter), 0.1) for letter in text.lower() if letter in LETTERS]
    return np.concatenate([part for note in notes for part in (note, silence(0.04))])


def noise(seconds, rms, seed=0):
    return (rms * np.random.default_rng(seed).standard_normal(round(seconds * RATE))).astype(np.float32)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def write(path, audio, rate=RATE, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        soundfile.write(file, audio, rate, **{"format": path.suffix[1:], **settings})
    return path


def db(audio):
    return 10 * np.log10(np.mean(np.square(audio, dtype=float)) + 1e-30)


def levels_db(audio, window):
    return 10 * np.log10(
        np.square(audio[: len(audio) // window * window], dtype=float).reshape(-1, window).mean(1) + 1e-30
    )


def spectrum(audio):
    """The long-term envelope, without its level."""
    return librosa.feature.mfcc(y=audio, sr=RATE, n_mfcc=12, n_mels=40, fmin=250, fmax=10_000)[1:, 40:-40].mean(1)


def praat_pitch(audio):
    """By another tracker than the one that conversion uses."""
    return PitchTracker(PitchConfig("praat", 55, 1800), MelConfig()).track(audio)


def pitch_accuracy(source, output, shift=0):
    before, after = praat_pitch(source), praat_pitch(output)
    cents = 1200 * np.log2(np.maximum(after[before > 0], 1) / before[before > 0]) - 100 * shift
    return np.mean(np.abs(cents) < 50)


def random_batch(lengths, bands=128, content=8, singers=2):
    def clip(index, frames):
        rng = torch.Generator().manual_seed(index)
        mel, states, template = (torch.randn(frames, n, generator=rng) for n in (bands, content, bands))
        pitch, voiced, loudness = torch.rand(3, frames, generator=rng)
        return Features(mel - 4, states, 100 + 300 * pitch, voiced > 0.3, -loudness, template)

    items = range(len(lengths))
    clips, shares = [clip(*pair) for pair in enumerate(lengths)], torch.eye(singers)[[i % singers for i in items]]
    return Batch.of(
        clips, torch.ones(len(lengths), bands, dtype=torch.bool), shares, items, [f"{i}.wav" for i in items]
    )


def make_model(settings=TINY_MODEL, randomised=True):
    config = load_config(None, settings)
    torch.manual_seed(0)
    model = SVCModel(config.model, config.features, [8], 2).eval().requires_grad_(False)
    for parameter in model.parameters() if randomised else ():
        parameter.normal_(0, 0.1)  # the output layers start at zero, which would hide any leak
    return model


def save_whisper(folder, width=16, seed=0):
    from transformers import WhisperConfig, WhisperModel

    torch.manual_seed(seed)
    sizes = {"attention_heads": 2, "ffn_dim": 32, "layers": 2}
    halves = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    config = WhisperConfig(d_model=width, vocab_size=8, begin_suppress_tokens=None, init_std=0.2, **halves, **tokens)
    WhisperModel(config).save_pretrained(folder)
    return folder


def waveform_sizes(width=16):
    convolutions = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    return {
        "hidden_size": width,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        **convolutions,
    }


def save_contentvec(folder, projected=12):
    """As the hub's is stored: a HuBERT with `final_proj`, in a pickle."""
    from transformers import HubertConfig, HubertModel

    torch.manual_seed(0)
    model = HubertModel(HubertConfig(**waveform_sizes(), classifier_proj_size=projected)).eval()
    model.final_proj = torch.nn.Linear(16, projected)
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return model


class Payload:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def in_hub_cache(folder, name, cache, monkeypatch, commit=COMMIT):
    """Lay out `folder` as if it had been downloaded from the hub, and go offline."""
    repository = cache / f"models--{name.replace('/', '--')}"
    for part in ("blobs", "refs", f"snapshots/{commit}"):
        (repository / part).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    for file in folder.iterdir():
        (repository / "snapshots" / commit / file.name).symlink_to(shutil.copy(file, repository / "blobs"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return repository


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(command, cwd=ROOT, **environment):
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests/startup"])),
        "PYTHONDONTWRITEBYTECODE": "",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        **environment,
    }
    environment = {key: str(value) for key, value in environment.items()}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(
        [*map(str, command)], cwd=cwd, env=environment, encoding="utf-8", errors="replace", **streams
    )


def borrowing_venv(folder):
    """It has this environment's packages by a plain path, which leaves out its Melisma and its commands."""
    finish(start([BIN / "python", "-m", "venv", "--without-pip", folder]))
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def finish(process, succeeds=True, timeout=240):
    """A process's output. One that hangs fails the test."""
    try:
        output = process.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        process.terminate()
        pytest.fail(f"it hung:\n{process.communicate(timeout=60)[0]}")
    assert (process.returncode == 0) == succeeds, output
    return output


def is_same_sound(audio, other, window=256):
    """In the magnitudes of their spectrograms, since each release's pulses start at phases of their own."""
    first, second = (np.abs(librosa.stft(np.float32(each), n_fft=window)) for each in (audio, other))
    return db(first - second) < db(second) - 20


def is_killed(work, number):
    """Do `work` in a child, which gets SIGKILL just before its `number`th change to the disk."""
    if (child := os.fork()) == 0:
        changes = itertools.count()

        def watch(event, arguments):
            is_change = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
            if is_change and next(changes) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        status = 1
        try:
            sys.addaudithook(watch)
            work()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in {0, -signal.SIGKILL}
    return status != 0


def peak_megabytes(*arguments):
    """A command's resident memory, torch's included. Large blocks go straight back to the system, so it is steady."""
    status = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    program = f"import sys; from melisma.cli import main; assert main() == 0; {status}"
    output = finish(start([sys.executable, "-c", program, *arguments], MALLOC_MMAP_THRESHOLD_=2**17), timeout=900)
    return int(output.split()[-2]) / 1000


def torchrun(processes, port=None):
    return [
        BIN / "torchrun",
        "--nproc-per-node",
        processes,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port or free_port(),
    ]


def last_state(run):
    return load_file(sorted(run.glob("checkpoints/step-*"))[-1] / "state.safetensors")


def last_progress(run):
    return json.loads((sorted(run.glob("checkpoints/step-*"))[-1] / "state.json").read_text())["progress"]


def assert_identical(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def relative_distance(first, second):
    """Over all the weights being trained."""
    one, other = (
        torch.cat([s[k].flatten() for k in sorted(s) if k.startswith("live/") and not re.search("mean|memories", k)])
        for s in (first, second)
    )
    return float((one - other).norm() / one.norm())


def board(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(run / "logs")).Reload()


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def converted(song, output):
    """`output`, once it is known not to be the song itself, which would pass every test of what a conversion keeps."""
    assert db(output - song) > db(song) - 30 or not np.any(song[1:])  # one sample has only its loudness
    return output
