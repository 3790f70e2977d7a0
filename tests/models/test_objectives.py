"""Each objective against answers that are known in closed form, and DDPM against diffusers."""

import math

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler

from melisma import MelismaError
from melisma.config import SamplingConfig, ScheduleConfig
from melisma.models.objectives import OBJECTIVES
from melisma.models.objectives.ddpm import DDIM, betas_of, build_scheduler

MEAN, SPREAD = 1.5, 0.4  # of a Gaussian signal


def objective_of(name, **schedule):
    return OBJECTIVES[name](ScheduleConfig(**schedule))


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_noising_follows_the_cosine_schedule():
    def alpha_bar(t):
        return math.cos((t / 1000 + 0.008) / 1.008 * math.pi / 2) ** 2 / math.cos(0.008 / 1.008 * math.pi / 2) ** 2

    steps = [0, 499, 900]
    noisy = objective_of("ddpm").add_noise(torch.full((3, 1, 1), 2.0), torch.full((3, 1, 1), -1.0), torch.tensor(steps))
    expected = [2 * math.sqrt(alpha_bar(t + 1)) - math.sqrt(1 - alpha_bar(t + 1)) for t in steps]
    assert noisy.flatten().tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("steps", [1, 2, 7, 50])
@pytest.mark.parametrize("sampler", ["ddim", "ddpm", "pndm", "dpm"])
def test_with_an_oracle_each_sampler_returns_the_target(sampler, steps):
    ddpm, (target, noise) = objective_of("ddpm"), normal(2, 2, 5, 4)
    target = 3 * target  # beyond ±1, where clipping would show

    def oracle(noisy, timesteps):
        return (noisy - ddpm.alpha_bar[timesteps].sqrt() * target) / (1 - ddpm.alpha_bar[timesteps]).sqrt()

    assert torch.allclose(ddpm.sampler(SamplingConfig(sampler, steps))(oracle, noise, None), target, atol=2e-3)
    assert 890 < build_scheduler(ddpm.schedule, SamplingConfig(sampler, steps)).timesteps[0] < 950


@pytest.mark.parametrize("style", ["residual", "clamped"])
def test_dpm_solver_takes_exactly_its_steps(style):
    for steps in (1, 61, 103, 950):  # for 61 and 103 of 1,000, diffusers adds one at -1
        scheduler = build_scheduler(ScheduleConfig(sampling=style), SamplingConfig("dpm", steps))
        assert len(scheduler.timesteps.unique()) == len(scheduler.timesteps) == steps
        assert scheduler.timesteps.min() >= 0


@pytest.mark.parametrize("betas", ["squaredcos_cap_v2", "linear", "scaled_linear"])
@pytest.mark.parametrize("steps", [1, 4, 19])
def test_the_schedule_and_ddim_equal_those_of_diffusers(betas, steps):
    ddpm, theirs, (noise, noisy) = (
        objective_of("ddpm", beta_schedule=betas),
        DDPMScheduler(beta_schedule=betas),
        normal(2, 3, 5, 4),
    )
    own = betas_of(ddpm.schedule)
    assert torch.equal(own, theirs.betas)
    torch.testing.assert_close(*(each.add_noise(noisy, noise, torch.tensor([0, 500, 999])) for each in (ddpm, theirs)))
    own = own[: 950 // steps * steps]
    theirs = DDIMScheduler(len(own), trained_betas=own.tolist(), timestep_spacing="trailing", clip_sample=False)
    theirs.set_timesteps(steps)
    ddim = DDIM(own, steps)
    assert torch.equal(ddim.timesteps, theirs.timesteps)
    for timestep in ddim.timesteps.tolist():
        torch.testing.assert_close(*(each.step(noise, timestep, noisy).prev_sample for each in (ddim, theirs)))


def gaussian_velocity(noisy, timesteps):
    """E[noise - clean | noisy], for a Gaussian signal."""
    t = (timesteps[:, None, None] + 1) / 1000
    slope = (t - (1 - t) * SPREAD**2) / (t**2 + (1 - t) ** 2 * SPREAD**2)
    return slope * (noisy - (1 - t) * MEAN) - MEAN


def test_the_flow_carries_noise_to_a_gaussian_with_an_error_of_first_order():
    noise = normal(2, 5, 4)
    samples = [
        objective_of("flow").sampler(SamplingConfig(steps=n))(gaussian_velocity, noise, None) for n in (1, 100, 200)
    ]
    assert torch.allclose(samples[0], torch.tensor(MEAN), atol=1e-6)
    coarse, fine = (float((sample - (MEAN + SPREAD * noise)).abs().max()) for sample in samples[1:])
    assert fine < 0.01
    assert coarse / fine == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("timestep", [50, 500, 950])
def test_that_velocity_is_what_the_flow_trains_towards(timestep):
    """Its error has no mean, and nothing in common with the input, so no other line has a lower loss."""
    flow, (clean, noise), timesteps = objective_of("flow"), normal(2, 1, 400, 500), torch.tensor([timestep])
    noisy = flow.add_noise(MEAN + SPREAD * clean, noise, timesteps)
    error = flow.target(MEAN + SPREAD * clean, noise) - gaussian_velocity(noisy, timesteps)
    assert [float(error.mean()), float((error * noisy).mean())] == pytest.approx([0, 0], abs=0.01)


@pytest.mark.parametrize("name", ["ddpm", "flow"])
@pytest.mark.parametrize("timestep", [50, 500, 950])
def test_the_skip_leaves_a_network_an_unrelated_target_of_unit_variance(name, timestep):
    objective, (clean, noise), timesteps = objective_of(name), normal(2, 1, 400, 500), torch.tensor([timestep])
    noisy = objective.add_noise(clean, noise, timesteps)
    skip, with_one = (objective.with_skip(torch.full_like(noisy, value), noisy, timesteps) for value in (0, 1))
    left = (objective.target(clean, noise) - skip) / (with_one - skip)
    assert [float(left.std()), float((left * noisy).mean())] == pytest.approx([1, 0], abs=0.01)


def test_an_unknown_objective_or_a_sampler_that_it_lacks_is_named():
    with pytest.raises(MelismaError, match=r"model\.objective must be one of ddpm, flow, not 'edm'"):
        objective_of("edm")
    with pytest.raises(MelismaError, match="no pndm sampler"):
        objective_of("flow").step_range("pndm")
