"""On a CPU with an even number of threads, the two halves of a batch are run side by side."""

import threading

import pytest
import torch
from helpers import TINY_MODEL, make_model, random_batch

from melisma.config import OptimizerConfig, RunConfig, TrainConfig
from melisma.training.distributed import ProcessGroup
from melisma.training.optim import OUT_OF_MEMORY, OptimizerWrapper, Step
from melisma.training.svc.diffusion import DiffusionObjective
from melisma.training.svc.noise import lots, uniform

LENGTHS = [30, 17, 24, 30, 9]


@pytest.fixture
def optimizer(two_threads, monkeypatch):
    monkeypatch.setattr("melisma.training.launcher.thread_count", lambda: 2)
    group = ProcessGroup(TrainConfig(device="cpu"), RunConfig())

    def make(threaded=True):
        objective = DiffusionObjective(make_model([*TINY_MODEL, "model.prior.content_dropout=0.5"]))
        return OptimizerWrapper("model", objective.train().requires_grad_(True), OptimizerConfig(), group, threaded)

    return make


def stepped(optimizer, lengths=LENGTHS, **more):
    batch = random_batch(lengths)
    update = optimizer.update(Step([batch], batch.weight), **more)
    return update, {name: parameter.grad for name, parameter in optimizer.parameters.items()}


@pytest.mark.parametrize("lengths", [LENGTHS, [12]])
def test_halves_give_the_whole_batchs_step_dropout_and_all(optimizer, lengths):
    (halves, theirs), (whole, its) = (stepped(optimizer(threaded), lengths) for threaded in (True, False))
    assert halves.losses == pytest.approx(whole.losses, rel=1e-5)
    torch.testing.assert_close(theirs, its, atol=1e-6, rtol=1e-4)


def test_the_bits_are_the_same_whichever_half_ends_first(optimizer):
    def with_last(size):
        first_is_done = threading.Event()

        def forward(module, half):
            losses = module(half)
            if len(half.seeds) == size:
                assert first_is_done.wait(30)
            return losses

        made = optimizer()
        made.module.model.encoder.parts["curves"].linear.weight.register_post_accumulate_grad_hook(
            lambda weight: first_is_done.set()
        )
        return stepped(made, forward=forward)[1]

    torch.testing.assert_close(with_last(2), with_last(3), atol=0, rtol=0)


@pytest.mark.parametrize("size", [2, 3])
def test_a_half_that_runs_out_of_memory_skips_the_step_and_leaves_nothing_in_the_next(optimizer, size):
    def forward(module, half):
        if len(half.seeds) == size:
            raise MemoryError
        return module(half)

    failed = optimizer()
    assert stepped(failed, forward=forward)[0].skipped == OUT_OF_MEMORY
    torch.testing.assert_close(stepped(failed)[1], stepped(optimizer())[1], atol=0, rtol=0)


def test_lots_are_even_and_independent_of_their_neighbours_and_of_the_noise():
    seeds = torch.tensor([0, 1])
    drawn = lots(seeds, 40_001) / 2**15
    assert lots(seeds[:1], 7).equal(lots(seeds, 40_001)[:1, :7])
    assert drawn.histc(8, -1, 1).div(drawn.numel()).tolist() == pytest.approx([1 / 8] * 8, abs=0.005)
    rows = torch.cat([drawn[0, :-1].view(-1, 4).T, drawn[1:, :-1:4], uniform(seeds, 10_000)])
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 0.04
