"""Giving the output its source's loudness: slowly where it sings, and never more of it in a rest."""

import math
from functools import partial

import torch
from torch import Tensor

from melisma.dsp.levels import REST_MARGIN
from melisma.dsp.mel import MelTransform
from melisma.dsp.pulse import rise_over
from melisma.dsp.timeline import Timeline
from melisma.features.profile import REST_DB
from melisma.inference.frames import Frames
from melisma.models.synthesisers.interface import ramp

STEP_SECONDS = 0.0027  # about; a hop has a whole number of steps
# How many steps each filter reaches on either side.
PERIOD_REACH, CLICK_REACH, FADE_REACH, HOLD_REACH = 5, 4, 8, 22
NOTE_EDGE_FRAMES = 4  # by which the tracker's voicing may run past a note
MATCHING_SECONDS = 0.12  # the width of a Gaussian; a gain that moves faster roughens the voice
QUICK_SECONDS = 0.004  # the width of a Gaussian that takes the pitch's pulses out of the level
STEADY_NATS, MOST_QUICK_NATS = 0.1, 2.0  # of a quick change: what is left alone for that reason, and the most made good
MOST_BOOST = 100.0
SOFTEST_NOTE = 0.015  # of the singing's RMS


def match_loudness(audio: Tensor, frames: Frames, dry: Tensor, transform: MelTransform, time: Timeline) -> Tensor:
    """[T * hop] samples with the loudness of the singer, who has the share `dry` [T] of the source's amplitude."""
    mel, count = transform.config, len(dry)
    sizes = (size for size in range(1, mel.hop + 1) if mel.hop % size == 0)
    size = min(sizes, key=lambda size: abs(size - STEP_SECONDS * mel.sample_rate))
    per_hop, source = mel.hop // size, frames.audio[time.first_sample(transform) :]
    steps, known = count * per_hop, len(source) // size  # the source is known a little further than the output
    by_step, ahead = time.finer(per_hop), time.finer(per_hop, known - steps)

    on_note = time.at("note").around(frames.voiced.float(), NOTE_EDGE_FRAMES).amin(1)
    curves = torch.stack([frames.rest, dry, on_note, frames.singing_rms, frames.gate_rms])
    rows = (torch.arange(known, device=audio.device) // per_hop).clamp(max=count - 1)
    rest, share, on_note, singing_rms, gate_rms = curves[:, rows].unbind()
    wanted, made = _levels(source[: known * size], size) * share, _levels(audio, size)
    outline = _outline(wanted, ahead.at("source"))
    relative = outline / singing_rms
    quiet = (1 - ramp((relative + 1e-12).log() * (20 / math.log(10)), *REST_DB)) * (
        1 - on_note * (relative > SOFTEST_NOTE)
    )
    is_click = _is_click((quiet < 1).float(), ahead.at("click"))[:steps]
    gating = time.if_needed(gate_rms > 0, partial(_gating, wanted, gate_rms, ahead.at("gate")), torch.ones_like(wanted))
    wanted, outline, quiet = wanted[:steps], outline[:steps], quiet[:steps]

    resting = quiet.maximum(rest[:steps])
    dried = source[: len(audio)].view(steps, size) * share[:steps, None]
    hops = torch.stack([dried.flatten(), audio]).view(2, count, -1)
    powers = (hops - hops.mean(2, keepdim=True)).square().view(2, steps, -1).mean(2)
    error = _slow_error(powers * (1 - resting), count, mel.frame_rate, time.at("matching"))[rows[:steps]]
    held_back = resting.maximum(by_step.at("resting").around(resting, PERIOD_REACH).mean(1))
    gain = error.minimum(error.clamp(0, math.log(MOST_BOOST)) * (1 - held_back)).exp()  # no rest is turned up
    gain = gain * _quick_gain(
        powers[0], powers[1] * gain.square(), resting, size / mel.sample_rate, by_step.at("quick")
    )
    gain = gain * gating[:steps]

    # A long window smears a note into the rest beside it, which this ceiling takes out again.
    peaks = by_step.at("peaks").around(made * gain, PERIOD_REACH // 2).amax(1)
    ceiling = (REST_MARGIN * outline / (peaks + 1e-15)).clamp(1e-9, 1) ** quiet
    capped = _at_samples(gain * by_step.at("ceiling").around(ceiling, 1).amin(1), size, by_step.at("gain"))
    # A click between two rests would be lost under their ceilings.
    capped = capped.lerp(gain.minimum(wanted / (made + 1e-15))[:, None], is_click[:, None])
    return audio * capped.flatten()


def _levels(audio: Tensor, size: int) -> Tensor:
    """The RMS of each step, without DC."""
    steps = audio.view(-1, size)
    return (steps - steps.mean(1, keepdim=True)).square().mean(1).sqrt()


def _outline(levels: Tensor, time: Timeline) -> Tensor:
    """With the gaps between pitch pulses filled, and the edges of a note left where they are."""
    return time.at("closed").around(time.at("widened").around(levels, PERIOD_REACH).amax(1), PERIOD_REACH).amin(1)


def _is_click(sounding: Tensor, time: Timeline) -> Tensor:
    """1 in the sounds that are too short for anything else, and otherwise 0."""
    return sounding - time.at("opened").around(
        time.at("narrowed").around(sounding, CLICK_REACH).amin(1), CLICK_REACH
    ).amax(1)


def _gating(levels: Tensor, gate_rms: Tensor, time: Timeline) -> Tensor:
    is_loud = time.at("level").around(levels.square(), FADE_REACH).mean(1) >= gate_rms.square()
    is_open = time.at("hold").around(is_loud.float(), HOLD_REACH).amax(1)
    return time.at("fade").around(is_open, FADE_REACH).mean(1)


def _slow_error(powers: Tensor, count: int, frame_rate: float, time: Timeline) -> Tensor:
    """[T] nats by which the first of two signals is louder than the second, from their powers [2, steps]."""
    powers = (time.smoothed(powers.view(2, count, -1).mean(2).T, MATCHING_SECONDS * frame_rate) + 1e-20).log()
    return (powers[:, 0] - powers[:, 1]) / 2


def _quick_gain(wanted: Tensor, made: Tensor, resting: Tensor, step_seconds: float, time: Timeline) -> Tensor:
    """[steps], from two powers: what the mel's long window has smoothed out, such as a rolled r or a stop's silence."""
    powers = time.smoothed(torch.stack([wanted, made], 1), QUICK_SECONDS / step_seconds) + 1e-20
    error = (powers[:, 0] / powers[:, 1]).log().clamp(-2 * MOST_QUICK_NATS, MOST_QUICK_NATS) / 2
    return ((error - error.clamp(-STEADY_NATS, STEADY_NATS)) * (1 - resting)).exp()


def _at_samples(gain: Tensor, size: int, time: Timeline) -> Tensor:
    """[steps] to [steps, size]. Where two steps meet it is the lower one's, and it goes evenly in between."""
    three, rise = time.around(gain, 1), rise_over(size, gain.device)
    return three[:, :2].minimum(three[:, 1:]) @ torch.stack([1 - rise, rise])
