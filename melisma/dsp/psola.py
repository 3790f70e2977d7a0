"""Moving a pitch by pitch-synchronous overlap-add (PSOLA), which keeps timing, formants and breath.

The source's phase is the integral of its pitch, and a pitch mark lies at each whole cycle. Each whole cycle of the
wanted pitch gets a grain: the windowed source around the nearest mark.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.config import MelConfig
from melisma.dsp.pulse import Oscillator, between_frames, glide, oscillate, rise_over, window_reach
from melisma.dsp.timeline import WHOLE, Timeline

PRE_EMPHASIS = 0.97  # the energy of the highs shows where in a cycle the glottis closes
MARK_DELAY = 0.15  # cycles from that energy's centre to the mark, so that a grain holds more of the ringing after it
LOCK_SECONDS = 0.025  # the width of the Gaussian over which that place is found
FAINT_PULSE = 0.05  # of the energy; what has less of a pulse, such as a sine, is not pulled about by it


def psola(
    audio: Tensor, source: Oscillator, target: Oscillator, share: Tensor, mel: MelConfig, time: Timeline
) -> Tensor:
    """The samples under T frames' windows, at the `target` pitch. Where `share` is 0 they pass untouched."""
    offset = _pulse_offset(audio, source.cycles, mel, time)
    ratio, period = target.speed / source.speed, source.speed.reciprocal()
    # Each sample lies between the centres of two grains, so many cycles of the target after each.
    # Those move with the marks, so the source's jitter stays, and at its own pitch it passes as it is.
    cycles = target.cycles - offset
    since = cycles - cycles.floor() - torch.arange(2, device=audio.device)[:, None]
    centre = source.cycles - offset - since / ratio
    lead = centre.round().sub_(centre).mul_(period)  # samples from each grain's centre to its mark
    places, last = torch.arange(len(audio), device=audio.device), len(audio) - 2
    is_early, is_late = lead < -places.float(), lead > last - places.float()
    lead = (lead + period).where(
        is_early, (lead - period).where(is_late, lead)
    )  # past an end, the next period stands in
    whole = lead.floor()
    rows = whole.long().add_(places).clamp_(0, last)
    before, after = (each.expand(2, -1).gather(1, rows) for each in (audio[:-1], audio[1:]))
    windows = (since / ratio.clamp(max=1)).clamp_(-1, 1).mul_(math.pi).cos_().add_(1)
    return audio.lerp(before.lerp_(after, lead.sub_(whole)).mul_(windows).sum(0) / 2, share)


def _pulse_offset(audio: Tensor, cycles: Tensor, mel: MelConfig, time: Timeline) -> Tensor:
    """At each sample, the cycles by which the marks must move to lie on the glottal pulses."""
    first = (mel.fft_size - mel.hop) // 2
    energy = (audio[first:-first] - PRE_EMPHASIS * audio[first - 1 : -first - 1]).square()
    angle = math.tau * (cycles[first:-first] - MARK_DELAY)
    parts = torch.stack([angle.cos() + FAINT_PULSE, angle.sin()]) * energy
    pulse = time.at("pulse").smoothed(parts.view(2, -1, mel.hop).sum(2).T, LOCK_SECONDS * mel.frame_rate)
    offsets = time.at("offset").extended(torch.atan2(pulse[:, 1], pulse[:, 0] + 1e-20) / math.tau, window_reach(mel))
    change, rise = offsets[1:] - offsets[:-1], rise_over(mel.hop, audio.device)
    return between_frames([offsets[:-1], change - change.round()], [torch.ones_like(rise), rise], mel)


def shift_pitch(
    audio: np.ndarray, hz: np.ndarray, voiced: np.ndarray, ratio: np.ndarray | float, mel: MelConfig
) -> np.ndarray:
    """A clip of [T * hop] samples, whose pitch is `hz` [T], with that times `ratio` where it is `voiced`."""
    curves, first = torch.tensor(np.stack([hz, hz * ratio]), dtype=torch.float32), (mel.fft_size - mel.hop) // 2
    source, target = (oscillate(each, torch.zeros(1), mel) for each in curves)
    share = glide(WHOLE.extended(torch.tensor(voiced).float(), window_reach(mel)), mel)
    padded = F.pad(torch.tensor(audio, dtype=torch.float32), (first, first))
    return psola(padded, source, target, share, mel, WHOLE)[first:-first].numpy()
