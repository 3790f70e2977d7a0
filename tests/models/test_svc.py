import math
from dataclasses import replace

import pytest
import torch
from helpers import AMPHION_MODEL, TINY_MODEL, make_model, random_batch

from melisma.config import SamplingConfig
from melisma.modules.parts import ContentPart
from melisma.training.svc.diffusion import DiffusionObjective

WITHOUT_DRYER = [*TINY_MODEL, "model.dryer.width=0"]  # with one, training takes the loudness from the mel


def test_an_untrained_wrapper_is_its_skip():
    model, batch = make_model(randomised=False), random_batch([9])
    noisy = torch.randn(1, 9, 128)
    predicted = model.diffusion(noisy, torch.tensor([600]), model.encoder(batch.inputs(model)))
    assert torch.allclose(predicted, (1 - model.diffusion.objective.alpha_bar[600]).sqrt() * noisy)


@pytest.mark.parametrize("settings", [TINY_MODEL, AMPHION_MODEL])
def test_padding_changes_no_real_frame_and_no_loss(settings):
    model, alone, padded = make_model(settings), random_batch([20]), random_batch([20, 50])
    for tensor in (padded.features.mel, padded.features.content, padded.features.template):
        tensor[0, 20:] = 99
    sampling = SamplingConfig(steps=3)
    assert torch.allclose(alone.generate(model, sampling)[0], padded.generate(model, sampling)[0, :20], atol=2e-3)
    padded.mask[1] = False
    for name, loss in DiffusionObjective(model)(alone).items():
        assert float(DiffusionObjective(model)(padded)[name].total) == pytest.approx(float(loss.total), rel=1e-5)


def test_bands_beyond_the_bandwidth_change_no_loss_and_come_out_empty():
    model, batch = make_model(WITHOUT_DRYER), random_batch([20])
    batch.bands[..., 100:] = False
    before = DiffusionObjective(model)(batch)
    batch.features.mel[..., 100:] = 50
    assert DiffusionObjective(model)(batch) == before
    assert batch.generate(model, SamplingConfig())[..., 100:].max() == pytest.approx(math.log(1e-5))
    batch.features.mel[..., 99] += 1
    assert DiffusionObjective(model)(batch) != before


def test_zero_steps_give_the_prior():
    model, batch = make_model(), random_batch([20])
    assert torch.equal(batch.generate(model, SamplingConfig(steps=0).plain()), model.encoder(batch.inputs(model)).prior)


def test_without_a_memory_guidance_goes_on_from_the_average_singer_through_the_chosen_one():
    model, batch = make_model(), random_batch([20])
    beyond = model.encoder(replace(batch, singer=torch.tensor([[1.5, -0.5]])).inputs(model)).prior
    assert torch.allclose(batch.generate(model, SamplingConfig(steps=0, guidance=1)), beyond, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "sampler"), [("ddpm", "ddpm"), ("flow", "ddim")])
def test_the_denoiser_learns_what_the_prior_cannot(objective, sampler):
    """Each clip is all 1 or all -1, by chance. The prior can only fall between the two, but sampling must choose."""
    settings = ["model.gated.width=64", "model.manner.width=0", f"model.objective={objective}"]
    model = make_model([*WITHOUT_DRYER, *settings], randomised=False)
    model.memories.is_filled.fill_(1)
    objective, optimizer = DiffusionObjective(model.requires_grad_()), torch.optim.Adam(model.parameters())
    batch = random_batch([3] * 32)
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 300)
        batch.features.mel[:] = torch.randn(32, 1, 1).sign()
        losses = objective(replace(batch, seeds=range(32 * step, 32 * step + 32)))
        optimizer.zero_grad()
        (sum(loss.total for loss in losses.values()) / batch.weight).backward()
        optimizer.step()
    prior, sampled = (batch.generate(model, SamplingConfig(sampler, n, 1.0).plain()).mean(2) for n in (0, 20))
    assert (sampled.abs() - 1).abs().mean() < 0.7 * (prior.abs() - 1).abs().mean()
    assert 0.1 < (sampled > 0).float().mean() < 0.9


def test_the_spread_settles_at_the_residuals_deviation():
    model, batch = make_model(), random_batch([400])
    condition = model.encoder(batch.inputs(model))
    mel = condition.prior + 0.25 * torch.randn_like(condition.prior)
    batch = replace(batch, features=replace(batch.features, mel=mel))
    optimizer = torch.optim.Adam([model.scaling.log_spread.requires_grad_()], 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        model.scaling.losses(mel, condition, model.scaling.importance(batch.inputs(model)))["spread"].total.backward()
        optimizer.step()
    assert float(model.scaling.encode(mel, condition).std()) == pytest.approx(1, abs=0.02)


def test_the_loss_weight_goes_to_the_bands_by_the_root_of_their_magnitude():
    model, batch = make_model(), random_batch([3])
    batch.bands[..., 2:] = False
    batch.features.mel[..., :2] = torch.tensor([9.0, 1.0]).log()
    assert model.scaling.importance(batch.inputs(model))[0, 0, :3].tolist() == pytest.approx(
        [1 + 2 * 3 / 4, 1 + 2 * 1 / 4, 1]
    )


def test_content_dropout_drops_its_share_and_keeps_the_mean():
    part, batch = ContentPart(range(8), 8, dropout=0.3), random_batch([5000]).inputs(make_model())
    part.linear = torch.nn.Identity()
    batch.features.content.fill_(1)
    torch.manual_seed(0)
    dropped = part(batch)
    assert [float((dropped == 0).float().mean()), float(dropped.mean())] == pytest.approx([0.3, 1], abs=0.015)
    assert torch.equal(part.eval()(batch), torch.ones(1, 5000, 8))


def test_centring_moves_a_varied_passage_to_its_singer_and_leaves_a_held_vowel():
    model, batch = make_model(), random_batch([200, 200])
    model.centring.mean.fill_(3)
    mel, content, voiced = batch.features.mel, batch.features.content, batch.features.voiced
    mel[0, ::2, :64] -= 4  # two vowels in turn
    mel[1] = mel[1, 0] + batch.features.loudness[1, :, None]  # one, that swells and fades
    moved = model.centring(batch.inputs(model), 1).features.content
    assert moved[0, voiced[0]].mean(0).tolist() == pytest.approx([3] * 8, abs=1e-5)
    assert torch.allclose(moved[0].diff(dim=0), content[0].diff(dim=0), atol=1e-5)
    assert torch.equal(moved[1], content[1])
