"""What `LoudnessStage` does for a file, on a stream. The source is known a little further than the output."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from melisma.config import MelConfig
from melisma.dsp.levels import REST_MARGIN
from melisma.dsp.streaming import delayed, filtered, glided, recent, running_mean
from melisma.features.profile import REST_DB
from melisma.inference.loudness import GATE_FADE, GATE_HOLD, LONGEST_PERIOD, SOFTEST_NOTE
from melisma.models.vocoders.source_filter import ramp

STEPS = 4  # in a hop
MATCHING_SECONDS, MOST_GAIN = 0.5, 4.0  # the mel's frames have the source's loudness already, so little is left to do
NOTE_EDGE_FRAMES = 4
CEILING, LIMITER_STEPS = 0.99, 16  # of the samples; and for how long a peak holds the gain down, which spans a period


class Levels(NamedTuple):
    """Each [T], for the frames that were synthesised."""

    rest: Tensor
    dry: Tensor
    voiced: Tensor
    singing_rms: Tensor
    gate_rms: Tensor


def levelled(sung: Tensor, source: Tensor, known: Levels, mel: MelConfig) -> Tensor:
    """[T * hop] samples that T frames have completed, with the loudness of the `source` that those frames ended on."""
    frames, step, late = len(known.rest), mel.hop // math.gcd(mel.hop, STEPS), mel.overlap
    per_hop, ahead = mel.hop // step, late // step
    known = known._replace(voiced=recent(known.voiced, NOTE_EDGE_FRAMES).amin(1))
    curves = delayed(torch.stack(known, 1), max(late - mel.fft_size // 2, 0) // mel.hop)
    rest, dry, on_note, active, gate_rms = curves.T[..., None].expand(-1, -1, per_hop).flatten(1).unbind()

    made, levels = _step_rms(sung, step), recent(_step_rms(source, step), GATE_HOLD + ahead)
    now, reach = GATE_HOLD - 1, min(LONGEST_PERIOD, ahead)
    # The gaps between pitch pulses are filled, and the edges of a note left where they are.
    outline = levels[:, now + 2 - reach : now + 2].amax(1).minimum(levels[:, now : now + reach].amax(1)) * dry

    powers, _ = running_mean(
        torch.stack([levels[:, now] * dry, made], 1).square().view(frames, per_hop, 2).mean(1),
        1 - rest[::per_hop, None],
        MATCHING_SECONDS * mel.frame_rate,
    )
    matching = glided(((powers[:, 0] + 1e-14) / (powers[:, 1] + 1e-14)).sqrt().clamp(max=MOST_GAIN), per_hop)
    gain = matching.lerp(matching.clamp(max=1), rest)

    # A long window smears a note into the rest beside it, which this ceiling takes out again.
    share = outline / (active + 1e-12)
    quiet = (1 - ramp((share + 1e-12).log() * (20 / math.log(10)), *REST_DB)) * (1 - on_note * (share > SOFTEST_NOTE))
    gain = gain * (REST_MARGIN * outline / (made * gain + 1e-15)).clamp(1e-9, 1) ** quiet
    is_open = (levels.amax(1) >= gate_rms).float()[:, None]
    fade = GATE_FADE // 2
    return _limited(sung * glided(gain * filtered(is_open, torch.full((fade, 1), 1 / fade), 0)[:, 0], step), step)


def _limited(audio: Tensor, step: int) -> Tensor:
    """Within `CEILING`. It sees one step ahead, but not past the block's end, so the first crest there may be cut."""
    peaks = audio.abs().view(-1, step).amax(1)
    excess = (peaks.maximum(torch.cat([peaks[1:], peaks[-1:]])) / CEILING - 1).clamp(min=0)
    held = recent(excess, 2 * LIMITER_STEPS) * torch.linspace(0, 2, 2 * LIMITER_STEPS).clamp(max=1)
    return (audio * glided(held.amax(1), step).add(1).reciprocal()).clamp(-CEILING, CEILING)


def _step_rms(audio: Tensor, step: int) -> Tensor:
    """Without DC."""
    steps = audio.view(-1, step)
    return (steps - steps.mean(1, keepdim=True)).square().mean(1).sqrt()
