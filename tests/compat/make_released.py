"""Writes `released/`: tiny runs, as release 6a14dff made them. They hold the built-in singers.

PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/compat/make_released.py      with CHECKOUT at that commit
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import torch
from helpers import random_batch, save_contentvec, save_whisper
from safetensors.torch import save_file

import melisma
from melisma.cli import main
from melisma.data.synthetic import write_singers

RELEASED = Path(__file__).parent / "released"
SHARED = ["preview.clips=0", "train.max_steps=2", "train.batch_size=2", "train.keep_checkpoints=1"]
MEL = "features.mel={sample_rate: 16000, fft_size: 512, hop: 128, bands: 32}"
RUNS = {
    "run": "features.content.0.model=whisper model.prior.width=4 model.gated.width=4 model.gated.blocks=1 "
    "data.disguise=1 model.prior.emphasis=2 train.optimizer.final_share=0.5 train.loader_threads=0",
    "gan": "--config gan.json vocoder_training.gan.rounds=1 vocoder_training.gan.width=2 vocoder_training.gan.blocks=1 "
    "vocoder_training.critics.width=1",
    "wavernn": "--config wavernn.json vocoder_training.wavernn.width=4 vocoder_training.wavernn.mixtures=2 "
    "vocoder_training.wavernn.target=400 vocoder_training.wavernn.overlap=100",
    "recognizer": "--config whisper_ctc.json recognizer.model=talker recognizer.head.width=4 recognizer.language=en "
    "recognizer.whisper_rate_share=0.5",
}
KEPT = {"voice", "vocoder", "recognizer", "checkpoints", "config.json"}


def write_recordings(folder):
    for index, path in enumerate(sorted(write_singers(folder, phrases=2, seconds=1.5).glob("*/*.flac"))):
        path.with_suffix(".txt").write_text(["la la", "lo la", "al ol", "lo lo"][index])


def save_talker(folder):
    """A whole Whisper of random weights, whose tokens are single letters."""
    from transformers import (
        WhisperConfig,
        WhisperFeatureExtractor,
        WhisperForConditionalGeneration,
        WhisperProcessor,
        WhisperTokenizer,
    )

    special = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    ids = {token: index for index, token in enumerate(["\u0120", *"alo", *special])}
    end, first, english, transcribe, untimed = (ids[token] for token in special)
    sizes = {"attention_heads": 1, "ffn_dim": 4, "layers": 2}
    config = WhisperConfig(
        d_model=4,
        vocab_size=len(ids),
        begin_suppress_tokens=None,
        decoder_start_token_id=first,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], end),
        **{f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()},
    )
    model = WhisperForConditionalGeneration(config)
    vars(model.generation_config).update(
        _from_model_config=False,
        is_multilingual=True,
        lang_to_id={"<|en|>": english},
        task_to_id={"transcribe": transcribe},
        no_timestamps_token_id=untimed,
    )
    model.save_pretrained(folder)
    tokenizer = WhisperTokenizer(vocab=ids, merges=[], additional_special_tokens=special)
    WhisperProcessor(WhisperFeatureExtractor(), tokenizer).save_pretrained(folder)


def outputs(folder):
    """What each model makes of fixed inputs, called as that release's programs call it."""
    from melisma.models.bundle import load_bundle
    from melisma.models.vocoders.choice import build_vocoder

    from melisma.config import VocoderConfig

    made = {}
    for name in ("imported", "run"):
        config, model = (bundle := load_bundle(folder / name)).config, bundle.model
        batch = random_batch([12], config.features.mel.bands, sum(config.content_widths), len(config.singers))
        made[name] = model.generate(batch, config.sampling)[0]
    with torch.no_grad():
        for name in ("gan", "wavernn"):
            made[name] = build_vocoder(VocoderConfig(str(folder / name)))(made["run"], batch.features.melody[0])
    return made


def make():
    from test_amphion import write_experiment

    torch.manual_seed(0)
    write_recordings(Path("recordings"))
    save_whisper(Path("whisper"), width=4)
    save_talker(Path("talker"))
    for name, settings in RUNS.items():
        words = [str(Path(melisma.__path__[0], "configs", w)) if w.endswith(".json") else w for w in settings.split()]
        assert main(["train", "recordings", "--out", name, *words, *SHARED, *[MEL] * (name != "recognizer")]) == 0
        for path in (path for path in Path(name).iterdir() if path.name not in KEPT):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        config = Path(name, "config.json")
        config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
    save_contentvec(Path("contentvec"))
    encoders = ["--whisper", str(save_whisper(Path("wider"))), "--contentvec", "contentvec"]
    assert main(["import-amphion", str(write_experiment(Path("amphion"))), "-o", "imported", *encoders]) == 0
    shutil.rmtree(RELEASED, ignore_errors=True)
    for name in (*RUNS, "imported", "whisper", "talker"):
        shutil.copytree(name, RELEASED / name)
    save_file(outputs(Path()), RELEASED / "outputs.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make()
