"""A clip of one singer, as the input that would have another sing it."""

from dataclasses import replace

from torch import Tensor

from melisma.audio.mel import MelTransform, live_bands
from melisma.data.singers import Singer
from melisma.features.extractor import harmonic_template
from melisma.inference.controls import octave_shift
from melisma.training.svc.batches import Batch


def sung_as(batch: Batch, singer: Singer, shares: Tensor, transform: MelTransform) -> Batch:
    """A batch of one clip, moved by octaves into the singer's range. `shares` [S] select that singer."""
    melody, device = batch.features.melody[0], batch.mask.device
    melody = melody.shifted(octave_shift(melody, singer))
    features = replace(batch.features, pitch=melody.pitch[None], template=harmonic_template(melody, transform)[None])
    bands = live_bands(transform.config, singer.bandwidth_hz)
    return replace(batch, features=features, singer=shares[None].to(device), bands=bands[None, None].to(device))
