"""The loop's invariants hold for the vocoder and recogniser recipes as they do for a voice."""

import json

import pytest
import soundfile
import torch
from helpers import (
    ROOT,
    assert_identical,
    finish,
    last_progress,
    last_state,
    metrics,
    phrase,
    relative_distance,
    start,
    torchrun,
    write,
)
from safetensors.torch import load_file

from melisma.cli import main
from melisma.config.loader import load_config
from melisma.training.factory import make_trainer
from melisma.training.loader import StepLoader

slow = pytest.mark.slow
GAN = ROOT / "egs/vocoder/gan.json"
SMALL_GAN = ["vocoder_training.gan={rounds: 1, width: 4, blocks: 1}", "vocoder_training.discriminators.width=2"]
STEPS = [
    "train.max_steps=4",
    "train.batch_size=3",
    "train.optimizer.warmup_steps=4",
    "train.device=cpu",
    "preview.clips=0",
]


@pytest.fixture(scope="module", params=["gan", pytest.param("wavernn", marks=slow), "recognizer"])
def recipe(request, recordings, spelt, talker):
    mel = "features.mel={sample_rate: 16000, fft_size: 256, hop: 64, bands: 32}"
    own = {
        "gan": [GAN, recordings, mel, *SMALL_GAN],
        "wavernn": [ROOT / "egs/vocoder/wavernn.json", recordings, mel, "vocoder_training.wavernn.width=8"],
        "recognizer": [
            ROOT / "egs/recognizer/whisper_ctc.json",
            spelt,
            f"recognizer={{model: {json.dumps(str(talker))}, language: en, head: {{width: 8, dropout: 0}}}}",
        ],
    }
    return ["--config", *map(str, own[request.param]), *STEPS]


@pytest.fixture(scope="module")
def alone(recipe, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    assert main(["train", "--out", str(run), *recipe]) == 0
    return run


def assert_matches(run, alone):
    assert relative_distance(last_state(alone), last_state(run)) < 1e-4
    for found, expected in zip(metrics(run), metrics(alone), strict=True):
        keys = [key for key in expected if key.startswith(("loss/", "gradient_norm/", "valid/"))]
        assert [found[key] for key in keys] == pytest.approx([expected[key] for key in keys], rel=2e-3)


def test_resuming_is_exact(cli, recipe, alone, tmp_path):
    cli("train", "--out", tmp_path, *recipe, "train.max_steps=2")
    assert "Resuming from step 2" in cli("train", "--out", tmp_path, *recipe)
    assert_identical(last_state(alone), last_state(tmp_path))


def test_how_a_step_is_cut_does_not_change_it(cli, recipe, alone, tmp_path):
    cli("train", "--out", tmp_path, *recipe, "train.accumulate=3", "train.gradient_checkpointing=true")
    assert_matches(tmp_path, alone)


@slow
def test_two_processes_agree_with_one(recipe, alone, tmp_path):
    finish(start([*torchrun(2), ROOT / "bin/train.py", "--out", tmp_path, *recipe]))
    assert_matches(tmp_path, alone)


@slow
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_gives_nearly_the_same_losses(cli, recipe, tmp_path, precision):
    steps = 20 if precision == "fp16" else 2  # fp16 skips its first steps while it finds its loss scale
    still = [f"train.max_steps={steps}", "train.optimizer.learning_rate=1e-9", "train.log_every=1"]
    losses = []
    for each in ("fp32", precision):
        cli("train", "--out", tmp_path / each, *recipe, *still, f"train.precision={each}")
        losses.append(next(value for key, value in metrics(tmp_path / each)[steps - 1].items() if "loss/" in key))
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_a_nan_batch_is_skipped_whole_and_kept(cli, recipe, tmp_path, monkeypatch):
    def spoilt(loader, step, load=StepLoader.__call__):
        batches = load(loader, step)
        batches[0].mel.fill_(torch.nan if step == 3 else 0)
        return batches

    monkeypatch.setattr(StepLoader, "__call__", spoilt)
    cli("train", "--out", tmp_path, *recipe, "train.save_every=3")
    assert_identical(load_file(tmp_path / "checkpoints/step-00000003/state.safetensors"), last_state(tmp_path))
    assert load_file(tmp_path / "skipped/step-00000004-process-0.safetensors")["0.mel"].isnan().all()


def test_a_voice_is_not_trained_over_another_trainers_run(cli, alone, recordings, tiny):
    assert "and is now diffusion" in cli(
        "train", recordings, "--out", alone, *tiny, "trainer=diffusion", succeeds=False
    )


@pytest.mark.slow
def test_the_gan_learns_and_writes_samples_at_intervals_and_at_the_end(cli, recordings, tmp_path):
    previews = ["preview.clips=2", "preview.every=20", "preview.time_share=1", "train.valid_every=10"]
    quick = [*SMALL_GAN, *STEPS, "train.max_steps=30", "data.crop_frames=8", "train.optimizer.learning_rate=0.01"]
    cli("train", recordings, "--out", tmp_path, "--config", GAN, *quick, *previews)
    names = [f"heldout-{number}-{kind}.wav" for number in (1, 2) for kind in ("generated", "target")]
    for step in (20, last_progress(tmp_path)["best_step"]):
        assert sorted(path.name for path in (tmp_path / f"samples/step-{step:08d}").iterdir()) == names
    assert len({soundfile.info(tmp_path / "samples/step-00000020" / name).frames for name in names[:2]}) == 1
    scores = [line["valid/heldout/mel"] for line in metrics(tmp_path) if "valid/heldout/mel" in line]
    assert scores[-1] < 0.98 * scores[0]
    losses = {key for line in metrics(tmp_path) for key in line if key.startswith("loss/")}
    assert losses == {"loss/mel", "loss/features", "loss/adversarial", "loss/critics"}


def test_a_vocoder_is_fine_tuned_on_a_voices_mels(cli, recordings, run, tmp_path):
    cli("train", recordings, "--out", tmp_path / "base", "--config", GAN, *SMALL_GAN, *STEPS)
    settings = [
        f"data.recordings={recordings}",
        f"run.dir={tmp_path / 'tuned'}",
        f"train.init_from={tmp_path / 'base'}",
    ]
    settings += [f"vocoder_training.voice={run}", *STEPS, "train.max_steps=1", "train.optimizer.learning_rate=1e-9"]
    (trainer := make_trainer(load_config(GAN, settings))).run()
    old, new = (load_file(tmp_path / each / "vocoder/model.safetensors") for each in ("base", "tuned"))
    assert all(torch.allclose(new[name], value, atol=1e-6) for name, value in old.items())

    crops = [trainer.sampler(0, position) for position in range(20)]
    true, mixed, generated = (trainer.loader(crops, 32, share) for share in (0, 0.5, 1))
    assert torch.equal(true.audio, generated.audio)
    assert 0.01 < (true.mel - generated.mel)[:, 6:-6].abs().mean() < 1
    assert 3 < sum(map(torch.equal, mixed.mel, true.mel)) < 17

    write(tmp_path / "other/tenor/a.wav", phrase())
    stranger = ["--out", tmp_path / "no", "--config", GAN, f"vocoder_training.voice={run}"]
    assert "does not know tenor" in cli("train", tmp_path / "other", *stranger, succeeds=False)
