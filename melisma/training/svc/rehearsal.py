"""Holding a voice's singers steady while it is fine-tuned without their recordings.

Some of each batch is also sung as those singers, and the model is kept to what it made of that at the start.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from melisma.data.singers import Singer
from melisma.dsp.mel import MelTransform, live_bands
from melisma.io.devices import map_tensors, upload
from melisma.models.svc.model import SVCModel
from melisma.modules.inputs import ModelInputs
from melisma.modules.losses import Loss
from melisma.training.svc.batches import Batch, transpose

WEIGHT = 3.0  # of a rehearsed frame's loss, against that of a recorded one
LOTS = 1024  # an item's seed decides in these parts whether it is rehearsed, and the rest of the seed as whom


class Rehearsal:
    def __init__(
        self, start: SVCModel, singers: Sequence[Singer], recorded: Collection[str], share: float, mel: MelTransform
    ) -> None:
        """`start` is the model as the run began. `share` is of each batch's items."""
        self.start, self.share, self.transform = start, share, mel
        self.absent = [row for row, singer in enumerate(singers) if singer.name not in recorded]
        device = next(start.parameters()).device
        self.median_hz = torch.tensor([singer.median_hz for singer in singers], device=device)
        self.bands = torch.stack([live_bands(mel.config, singer.bandwidth_hz) for singer in singers]).to(device)

    def __call__(self, model: SVCModel, batch: Batch, noisy: Tensor, timesteps: Tensor, lots: Tensor | None) -> Loss:
        """The distance between the two models' priors and predictions, under the same noise and dropout."""
        items = [item for item, seed in enumerate(batch.seeds) if seed % LOTS < self.share * LOTS]
        if not items:
            return Loss(noisy.new_zeros(()), WEIGHT)
        rows = [self.absent[batch.seeds[item] // LOTS % len(self.absent)] for item in items]
        chosen, singers = (upload(torch.tensor(each), noisy.device) for each in (items, rows))
        sung = self._sung_as(map_tensors(batch, lambda value: value[chosen]), singers)

        def outputs(network: SVCModel) -> Tensor:
            inputs: ModelInputs = replace(sung.inputs(network), lots=None if lots is None else lots[chosen])
            condition = network.encoder(inputs)
            predicted = network.diffusion(noisy[chosen], timesteps[chosen], condition)
            return predicted[None] if condition.prior is None else torch.stack([predicted, condition.prior])

        with torch.no_grad():
            before = outputs(self.start)
        return Loss(sung.frame_sum((outputs(model) - before).abs().sum(0)), WEIGHT)

    def _sung_as(self, batch: Batch, singers: Tensor) -> Batch:
        """Each item in the range of its row of `singers`, and with their mean content, as a conversion would be."""
        own = batch.singer.argmax(1)
        features = transpose(batch.features, self.median_hz[singers] / self.median_hz[own], self.transform)
        if centring := self.start.centring:
            offsets = centring.mean[singers] - centring.mean[own]
            features = replace(features, content=features.content + offsets[:, None])
        return replace(
            batch,
            features=features,
            singer=torch.zeros_like(batch.singer).scatter_(1, singers[:, None], 1.0),
            bands=self.bands[singers, None],
        )
