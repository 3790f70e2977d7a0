"""Writes `released/c82451b/`: what that release stored and the earlier ones did not. It holds the built-in singers.

PYTHONPATH=CHECKOUT:tests:tests/compat python -P tests/compat/make_third_release.py      with CHECKOUT at that commit
"""

import contextlib
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import torch
from helpers import random_batch
from make_second_release import BASE, FIRST, QUICK, SECOND, sung
from safetensors.torch import save_file

from melisma.app import Limits, options
from melisma.app.batch import Batch
from melisma.app.library import Library
from melisma.app.media import Media
from melisma.app.songs import Shelf
from melisma.app.studio import Studio
from melisma.cli import main
from melisma.data.synthetic import SINGERS, sing, write_singers
from melisma.formats.voice import load_bundle
from melisma.io.paths import remove

THIRD = FIRST / "c82451b"
MEMORY = [
    "model.memory={slots: 32, key_width: 4, description_width: 2, blocks: 1}",
    "model.dryer={width: 4, blocks: 1}",
]
DROPPED = ("recordings", "whisper", "cache", "samples", "*.log", "events.*", "data_report.*", "metrics.jsonl", "*.png")


def write_short(name, seed):
    soundfile.write(name, sing(SINGERS["baritone"], seed, 0.6)[::5], 8820)
    return Path(name)


def make_studio():
    """A voice that was trained on from `runs/ada`, and a song that it has sung over a backing."""
    library, settings = Library({}, Path.cwd()), {"train": {"max_steps": 1, "batch_size": 2}, "preview": {"clips": 0}}
    key = library.train_on("./runs/ada", [write_short("take.flac", 5)], settings | {"data": {"singer": "baritone"}})
    while library.entry(key).status().state != "finished":
        assert library.entry(key).status().state != "failed"
        time.sleep(1)
    library.rename(key, "Duo")
    studio, shelf = Studio(library, Limits(), Path("scratch"), Media(), True), Shelf(Path("runs/.songs"))
    song = shelf.add(write_short("song.flac", 0), 1)
    values = options.DEFAULTS | dict.fromkeys(options.FILES) | {"voice": key, "singer": "alto", "suffix": ".flac"}
    values |= {"backing": write_short("band.flac", 1), "harmony": ["unison:alto"]}
    assert "Done" in Batch(values, [shelf.songs()[song]], Path("cancelled")).sung(studio, print)["status"]
    for name in ("take.flac", "band.flac", "runs/voice-1/checkpoints"):
        remove(Path(name))


@torch.no_grad()
def save_prior():
    """What the first release's voice sang without its denoiser."""
    config, model = (bundle := load_bundle(FIRST / "run")).config, bundle.model
    batch = random_batch([12], config.features.mel.bands, sum(config.content_widths), len(config.singers))
    save_file({"run": batch.generate(model, replace(config.sampling, steps=0))[0].contiguous()}, "prior.safetensors")


def make():
    os.environ["XDG_STATE_HOME"] = str(Path("state").absolute())
    write_singers(Path("recordings"), phrases=2, seconds=1.5)
    shutil.copytree(FIRST / "whisper", "whisper")
    assert main(["train", "recordings", "--out", "own-base", "--from", "scratch", *BASE, *MEMORY, *QUICK]) == 0
    assert main(["train", "recordings", "--out", "runs/ada", "--from", "own-base", *QUICK]) == 0
    np.save("sung.npy", sung("runs/ada", singer="alto", guidance=0, sharpen=0)[::8].astype(np.float16))
    np.save("second.npy", sung(SECOND / "run", singer="alto").astype(np.float16))
    save_prior()
    make_studio()
    assert main(["convert", "runs/ada", "song.flac", "-o", "output.flac", "--singer", "alto"]) == 0
    for file in Path().rglob("*.json"):
        file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.rmtree(THIRD, ignore_errors=True)
    shutil.copytree(Path(), THIRD, ignore=shutil.ignore_patterns(*DROPPED, "process.json", ".lock"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make()
