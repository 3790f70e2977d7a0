"""Watching whether fine-tuning changes the singers of whom it has no recordings."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import torch

from melisma.data.clips import Clip
from melisma.dsp.mel import MelTransform
from melisma.formats.voice import VoiceConfig
from melisma.io.console import log
from melisma.models.svc.model import SVCModel
from melisma.training.svc.batches import Batch, sung_as

CLIPS = 3  # for each singer
MAX_SINGERS = 16  # the shared weights move for all alike, so a sample of a large voice tells as much
HARMFUL_NATS = 0.3  # singers who drifted by 0.16 kept their likeness, and by 0.37 were often not recognised


class DriftMonitor:
    """Sings some of the new recordings as each absent singer, with the old weights and with the new.

    A singer's drift is the mean absolute difference between the two log-mels.
    """

    def __init__(
        self,
        start: SVCModel,
        config: VoiceConfig,
        recorded: Mapping[str, Sequence[Clip]],
        batch_of: Callable[[Clip, int], Batch],
        transform: MelTransform,
    ) -> None:
        self.start, self.config = start, config
        self.batch_of, self.transform, self._has_warned = batch_of, transform, False
        absent = [row for row, singer in enumerate(config.singers) if singer.name not in recorded]
        self.rows = absent[:: len(absent) // (MAX_SINGERS + 1) + 1]
        clips = [clip for each in recorded.values() for clip in each]
        self.clips = clips[:: -(-len(clips) // CLIPS)]

    @torch.no_grad()
    def __call__(self, model: SVCModel) -> dict[str, float]:
        batches = [self.batch_of(clip, index) for index, clip in enumerate(self.clips)]
        drifts = {
            self.config.singers[row].name: fmean(self._drift(model, batch, row) for batch in batches)
            for row in self.rows
        }
        if (harmed := [name for name, drift in drifts.items() if drift > HARMFUL_NATS]) and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"Fine-tuning has changed how {', '.join(harmed)} sound, with no recordings of theirs to hold them. "
                "Add some, raise train.rehearsal, or go on using the earlier voice for them."
            )
        return {f"monitor/{name.replace('/', '_')}/drift": drift for name, drift in drifts.items()}

    def _drift(self, model: SVCModel, batch: Batch, row: int) -> float:
        singers, sampling = self.config.singers, self.config.sampling.plain()
        sung = sung_as(batch, singers[row], torch.eye(len(singers))[row], self.transform)
        change = sung.generate(model, sampling) - sung.generate(self.start, sampling)
        return float(sung.frame_sum(change.abs())) / sung.weight
