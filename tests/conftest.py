import json
import logging
import os
import shutil

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import (
    BIN,
    RATE,
    SENTENCES,
    TINY_MODEL,
    converted,
    finish,
    in_hub_cache,
    phrase,
    save_whisper,
    spell,
    start,
    write,
)
from hypothesis import settings
from safetensors.torch import save_file

from melisma import Voice
from melisma.cli import main
from melisma.features.separation import MODEL, REVISION, WEIGHTS
from melisma.io.console import log
from melisma.io.hub import locate_model

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The first file trains the shared run. Others that need it come last, so that no worker waits for it."""
    users = list(dict.fromkeys(item.path for item in items if "launched" in item.fixturenames))
    items.sort(key=lambda item: (item.path not in users[:1], item.path in users, item.path.parts[-2] != "training"))


@pytest.fixture(scope="session", autouse=True)
def own_checksums(tmp_path_factory):
    """The tests' outputs stay out of the user's record of what Melisma wrote."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def said():
    """The package's log, as a growing list of messages."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    yield messages
    log.removeHandler(handler)


@pytest.fixture
def two_threads():
    """The tests otherwise run with one, and so never side by side."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return what it printed."""

    def run(*arguments, succeeds=True):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        output = "".join(capsys.readouterr())
        assert (status == 0) == succeeds, output
        return output

    return run


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    """A Whisper with a few random weights."""
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """Two singers with clips of unequal length, some of them shorter than a crop of `tiny`."""
    folder = tmp_path_factory.mktemp("recordings")
    for singer in ("alto", "baritone"):
        for index, seconds in enumerate([1.0, 1.3, 1.7, 2.4]):
            write(folder / singer / f"{index}.wav", phrase(index, seconds, singer))
    return folder


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """A Whisper with a few random weights, and the real one's tokenizer."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    folder, real = tmp_path_factory.mktemp("talker"), locate_model("openai/whisper-tiny").folder
    sizes = {"attention_heads": 2, "ffn_dim": 32, "layers": 2}
    halves = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()}
    torch.manual_seed(0)
    config = WhisperConfig.from_pretrained(real, d_model=16, init_std=0.05, **halves)
    model = WhisperForConditionalGeneration(config)
    model.model.encoder.embed_positions.weight.data.mul_(0.01)  # or it would learn a few sentences by heart
    model.save_pretrained(folder)
    for file in [*real.glob("*.json"), *real.glob("*.txt")]:
        if file.name != "config.json":
            shutil.copyfile(file, folder / file.name)
    return folder


@pytest.fixture(scope="session")
def spelt(tmp_path_factory):
    """Two readers of eight sentences, in a language whose letters are notes."""
    folder = tmp_path_factory.mktemp("spelt")
    for reader, hz in (("low", 150), ("high", 160)):
        for index, text in enumerate(SENTENCES):
            write(folder / reader / f"{index}.wav", spell(text, hz))
            (folder / reader / f"{index}.txt").write_text(text, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def tiny(whisper):
    """Settings under which a run takes a second or two."""
    quick = ["data.crop_frames=160", "train.batch_size=5", "train.max_steps=2", "preview.clips=0", "sampling.steps=2"]
    return [f"features.content.0.model={whisper}", "data.content_versions=1", *TINY_MODEL, *quick]


@pytest.fixture(scope="session")
def launched(tmp_path_factory):
    """The README's launch command with a small config: the built-in singers and the real whisper-tiny.

    Parallel workers share the run, which the first to need it trains.
    """
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    run, output = folder / "launched/run", folder / "launched.txt"
    small = {"prior": {"width": 64, "blocks": 2}, "gated": {"width": 64, "blocks": 2}}
    small |= {"memory": {"slots": 64, "blocks": 1}}
    command = [BIN / "accelerate", "launch", "bin/train.py", "--config", "egs/svc/diffusion.json", f"run.dir={run}"]
    settings = ["features.content.0.model=openai/whisper-tiny", f"model={json.dumps(small)}", "train.max_steps=300"]
    quick = ["train.batch_size=16", "train.optimizer.warmup_steps=20", "preview.clips=2"]
    with FileLock(folder / "launched.lock"):
        if not output.exists():
            output.write_text(finish(start([*command, *settings, *quick]), timeout=480), encoding="utf-8")
    return run, output.read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def run(launched):
    return launched[0]


@pytest.fixture(scope="session")
def voice(run):
    return Voice.load(run)


@pytest.fixture
def sing(voice):
    def sung(audio, rate=RATE, singer="alto", shift=0, **options):
        output = voice.convert(audio, rate, singer, shift, **options)
        return converted(audio, output) if np.shape(audio) == output.shape else output

    return sung


@pytest.fixture
def demucs(tmp_path, monkeypatch):
    """Its own network with a few random weights, as if downloaded."""
    from demucs.htdemucs import HTDemucs

    torch.manual_seed(0)
    sizes = {"sources": ["drums", "bass", "other", "vocals"], "channels": 8, "t_layers": 1, "t_heads": 2, "segment": 2}
    (folder := tmp_path / "demucs").mkdir()
    stored = sizes | {"segment": {"_type": "fraction", "numerator": 4, "denominator": 2}, "since_dropped": 1}
    # Demucs's own loader would import this class, and call it.
    metadata = {"klass": "this.Payload", "args": "[]", "kwargs": json.dumps(stored)}
    save_file(HTDemucs(**sizes).state_dict(), folder / WEIGHTS, metadata)
    return lambda commit=REVISION: in_hub_cache(folder, MODEL, tmp_path / "hub", monkeypatch, commit)
