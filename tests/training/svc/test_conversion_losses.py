"""The losses on converted crops: Whisper on the mel, and the discriminator."""

from dataclasses import replace

import pytest
import soundfile
import soxr
import torch
from helpers import (
    RATE,
    ROOT,
    SHARED,
    TINY_MODEL,
    assert_identical,
    last_state,
    make_model,
    metrics,
    needs_shared,
    noise,
    random_batch,
)

from melisma import Voice
from melisma.config import ConversionLossConfig, MelConfig, SamplingConfig
from melisma.config.loader import load_config
from melisma.dsp.mel import MelTransform
from melisma.errors import MelismaError
from melisma.formats.diction import shipped_diction
from melisma.models.svc.discriminator import EnvelopeDiscriminator
from melisma.modules.reference import ReferenceFrames
from melisma.modules.whisper import LogMel
from melisma.training.factory import make_trainer
from melisma.training.svc.batches import Partners
from melisma.training.svc.conversion import ConversionLosses
from melisma.training.svc.diffusion import DiffusionObjective
from melisma.training.svc.mel_whisper import MelWhisper

CPU, MEL, DICTION = torch.device("cpu"), MelConfig(), "model.diction.width=8"


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr("melisma.training.svc.mel_whisper.has_bfloat16", lambda device: False)


def objective_of(whisper):
    model, heard = make_model([*TINY_MODEL, DICTION]), random_batch([60])
    for row in range(2):
        model.remember(row, ReferenceFrames.of(heard.features, heard.bands))
    objective = DiffusionObjective(model.requires_grad_(True))
    objective.discriminator = EnvelopeDiscriminator(MEL)
    config, sampling = ConversionLossConfig(1, 1, str(whisper)), SamplingConfig(steps=2, temperature=1)
    objective.conversion = ConversionLosses(config, sampling, MelTransform(MEL), objective.discriminator)
    return objective.eval()


def with_partners(batch):
    return replace(
        batch, partners=Partners(batch.singer.flip(1), batch.bands, None, torch.full((len(batch.seeds),), 12))
    )


def test_the_mel_gives_whispers_own_levels(whisper):
    audio = noise(2, 0.1) * (1 + 0.9 * torch.arange(2 * RATE).mul(2 * torch.pi * 3 / RATE).sin().numpy())
    ours = MelWhisper(str(whisper), MEL, CPU).power(MelTransform(MEL)(torch.tensor(audio))[None])[0].log10()
    theirs = LogMel(80).decades(torch.tensor(soxr.resample(audio, RATE, 16_000))).T[: len(ours)]
    assert (ours - theirs)[:, 1:-3].mean(0).abs().max() < 0.25
    errors = {lag: (ours.mean(1).roll(lag) - theirs.mean(1)).std() for lag in (-1, 0, 1)}
    assert min(errors, key=errors.get) == 0


@needs_shared("speech")
def test_one_sentence_by_two_speakers_is_nearer_than_two_sentences_by_one():
    """The second speaker is the first with a shorter throat and another microphone."""

    def mel_of(path):
        audio, rate = soundfile.read(path, dtype="float32")
        audio = soxr.resample(audio * 0.1 / audio.std(), rate, RATE)
        return MelTransform(MEL)(torch.tensor(audio))[None, :150]

    one, other = map(mel_of, sorted((SHARED / "speech/test").rglob("*.flac"))[:2])
    disguised, mask = one.roll(2, 2) + torch.linspace(-1, 1, MEL.bands), torch.ones(1, 150, 1, dtype=torch.bool)
    distance = MelWhisper("openai/whisper-tiny", MEL, CPU).distance
    assert distance(one + 1, one, mask) == pytest.approx(0, abs=1e-4)
    assert distance(disguised, one, mask) < distance(other, one, mask) / 2


def test_padding_and_neighbours_change_none_of_the_losses(whisper):
    objective, batch = objective_of(whisper), with_partners(random_batch([41, 90]))
    together, first = objective(batch), objective(with_partners(random_batch([41])))
    second = objective(batch.halves()[1])
    for name in ("discriminator", "adversarial", "content", "change"):
        assert together[name].total.item() == pytest.approx((first[name].total + second[name].total).item(), rel=2e-3)


@pytest.mark.parametrize(
    ("name", "taught"),
    [
        ("content", {"model.diction"}),
        ("change", {"model.diction"}),
        ("adversarial", {"model.encoder", "model.diffusion"}),
        ("discriminator", {"discriminator"}),
    ],
)
def test_each_loss_teaches_only_its_own_side(whisper, name, taught):
    objective = objective_of(whisper)
    objective(with_partners(random_batch([40, 40])))[name].total.backward()
    moved = {key for key, each in objective.named_parameters() if each.grad is not None and each.grad.any()}
    sides = ("model.encoder", "model.diffusion", "model.dryer", "model.diction", "discriminator")
    assert {side for side in sides if any(key.startswith(side) for key in moved)} == taught


def test_a_crop_is_converted_to_any_singer_in_their_octave(recordings, tiny, tmp_path):
    folders = [f"data.recordings={recordings}", f"run.dir={tmp_path}"]
    trainer = make_trainer(load_config(None, [*tiny, *folders, "train.conversion.adversarial=1"]))
    trainer.run(prepare_only=True)
    batch = trainer.to_device(trainer.load_batch(0, range(32)))
    converted = batch.converted(trainer.extractor.mel)
    octaves = (converted.features.pitch / batch.features.pitch)[:, 0].log2().round().tolist()
    moves = set(zip(batch.singer.argmax(1).tolist(), converted.singer.argmax(1).tolist(), octaves, strict=True))
    assert {(0, 0, 0), (1, 1, 0), (0, 1, -1), (1, 0, 1)} <= moves  # the alto is first


@pytest.mark.slow
def test_a_run_with_them_resumes_exactly_and_goes_on_without_them(cli, recordings, tiny, whisper, tmp_path):
    def train(name, steps, weight=1):
        losses = f"train.conversion={{content: {weight}, adversarial: {weight}, whisper: {whisper}}}"
        cli("train", recordings, "--out", tmp_path / name, *tiny, DICTION, losses, f"train.max_steps={steps}")
        return last_state(tmp_path / name)

    train("cut", 1)
    assert_identical(train("whole", 2), train("cut", 2))
    assert any("loss/content" in row and "loss/adversarial" in row for row in metrics(tmp_path / "whole"))
    has_one = [any("discriminator" in key for key in train("cut", *stage)) for stage in [(3, 0), (4, 1)]]
    assert has_one == [False, True]


def test_the_content_loss_needs_a_diction_to_teach(recordings, tiny, tmp_path):
    settings = [*tiny, f"data.recordings={recordings}", f"run.dir={tmp_path}", "train.conversion.content=1"]
    with pytest.raises(MelismaError, match=r"model\.diction\.width"):
        make_trainer(load_config(None, settings))


def test_the_large_recipe_goes_on_teaching_the_shipped_diction(cli, recordings, tiny, whisper, tmp_path):
    small = [
        f"train.conversion.whisper={whisper}",
        "train.precision=fp32",
        "features.content.0.layer=1",
        "train.max_steps=1",
    ]
    cli("train", recordings, "--config", ROOT / "egs/svc/diffusion_large.json", "--out", tmp_path, *tiny, *small)
    assert any("loss/content" in row for row in metrics(tmp_path))
    learnt, shipped = Voice.load(tmp_path).model.diction.output.weight, shipped_diction(MEL).output.weight
    assert 0 < (learnt - shipped).norm() < shipped.norm() / 10
