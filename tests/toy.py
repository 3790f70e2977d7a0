"""A GAN that learns to shift noise to a mean of 3: the smallest trainer with two optimisers and a step of its own."""

import sys
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from melisma.config.loader import load_config
from melisma.modules.losses import Loss
from melisma.training.trainer import BaseTrainer

TARGET = 3.0
SETTINGS = [
    "train.optimizer.learning_rate=0.05",
    "train.optimizer.beta1=0.5",
    "train.optimizer.warmup_steps=20",
    "train.batch_size=15",
]


@dataclass
class Points:
    real: torch.Tensor
    noise: torch.Tensor
    names = ("points",)

    @property
    def weight(self):
        return len(self.real)

    def tensors(self):
        return {"real": self.real, "noise": self.noise}


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(1))

    def forward(self, batch, critic):
        return {"fooling": Loss((critic.score(batch.noise + self.offset).float() - 1).square().sum())}


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, real, fake):
        real, fake = self.score(real).float(), self.score(fake).float()
        return {"real": Loss((real - 1).square().sum()), "fake": Loss(fake.square().sum())}


class ToyTrainer(BaseTrainer):
    def build(self):
        return {
            "generator": (Generator(), self.config.train.optimizer),
            "critic": (Critic(), self.config.train.optimizer),
        }

    def items_per_epoch(self):
        return 100

    def load_batch(self, step, positions):
        pairs = torch.tensor(np.array([np.random.default_rng([step, p]).standard_normal(2) for p in positions])).float()
        return Points(TARGET + pairs[:, :1], pairs[:, 1:])

    def step(self, step):
        live, optimizers = self.weights.live, self.weights.optimizers
        offset = live["generator"].offset.detach()
        judged = optimizers["critic"].update(step, lambda critic, batch: critic(batch.real, batch.noise + offset))
        return judged | optimizers["generator"].update(step, lambda generator, batch: generator(batch, live["critic"]))


def toy_config(run, *settings):
    return load_config(None, [*SETTINGS, f"run.dir={run}", *settings])


if __name__ == "__main__":
    ToyTrainer(toy_config(*sys.argv[1:])).run()
