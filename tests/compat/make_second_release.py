"""Writes `released/b1d85e0/`: what that release stored and the first one did not. It holds the built-in singers.

PYTHONPATH=CHECKOUT python -P tests/compat/make_second_release.py      with CHECKOUT at that commit
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import torch

from melisma import Voice
from melisma.cli import main
from melisma.data.synthetic import SINGERS, sing, write_singers
from melisma.formats.preset import save_preset
from melisma.formats.recognizer import load_recognizer
from melisma.training.jobs import Job

FIRST = Path(__file__).absolute().parent / "released"
SECOND = FIRST / "b1d85e0"
QUICK = ["preview.clips=0", "train.max_steps=2", "train.batch_size=2", "train.keep_checkpoints=1"]
BASE = [
    "features.mel={sample_rate: 16000, fft_size: 512, hop: 128, bands: 32}",
    *"features.content.0.model=whisper model.prior.width=4 model.gated.width=4 model.gated.blocks=1".split(),
    "model.reference.width=4",
]
PRESET = {"singer": {"alto": 3, "baritone": 1}, "shift": "auto-2", "tune": "A-minor:0.8", "steps": 3, "reverb": 0.2}
KEPT = {"voice", "checkpoints", "config.json", "job.json", ".melisma-run"}


def sung(voice, **options):
    return Voice.load(voice, exact=True).convert(sing(SINGERS["baritone"], 0, 1), 44_100, shift=12, **options)


def heard():
    """By the first release's recogniser: its posteriors, and the text of each decoding."""
    recognizer = load_recognizer(str(FIRST / "recognizer"), torch.device("cpu"))
    (piece,) = recognizer.pieces(sing(SINGERS["baritone"], 0, 1), 44_100)
    with torch.no_grad():
        texts, posteriors = recognizer.decode_all(piece, 4)
    return {"texts": texts, "posteriors": posteriors.astype(float).round(4).tolist()}


def make():
    write_singers(Path("recordings"), phrases=2, seconds=1.5)
    shutil.copytree(FIRST / "whisper", "whisper")
    assert main(["train", "recordings", "--out", "own-base", *BASE, *QUICK]) == 0
    assert main(["train", "recordings", "--out", "run", "--from", "own-base", *QUICK, "card.consent=given"]) == 0
    assert main(["train", "recordings/alto", "--out", "tuned", "--from", "run", *QUICK]) == 0
    assert main(["export-voice", "run", "-o", "voice.zip"]) == 0
    save_preset("preset.json", PRESET)
    Job.create(Path("job"), [], {"data": {"singer": "Ada"}, "train": {"max_minutes": None}})
    Path("heard.json").write_text(json.dumps(heard()))
    shutil.rmtree(SECOND, ignore_errors=True)
    for run in map(Path, ("own-base", "run", "tuned", "job")):
        for path in (path for path in run.iterdir() if path.name not in KEPT):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for config in run.glob("config.json"):
            config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.copytree(Path(), SECOND, ignore=shutil.ignore_patterns("recordings", "whisper"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make()
