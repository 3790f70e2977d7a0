"""The post-filter on generated mels."""

import numpy as np
import pytest
import torch
from helpers import phrase

from melisma import MelismaError
from melisma.config import MelConfig
from melisma.dsp.mel import LOG_FLOOR, band_edges_hz
from melisma.dsp.timeline import WHOLE
from melisma.inference.postprocessing import articulate, deepen_contrast, sharpen
from melisma.modules.inputs import Features

MEL = MelConfig()
FORMANTS = torch.cos(2 * torch.pi * torch.arange(MEL.bands) / 16)[None] - 3


def test_peaks_rise_over_valleys_and_the_power_stays():
    before, after = (mel[0, 16:64] for mel in (FORMANTS, sharpen(FORMANTS, 1, MEL)))
    assert after.std() > 1.4 * before.std()
    assert after.exp().norm().item() == pytest.approx(before.exp().norm().item(), rel=0.1)


def test_the_upper_bands_keep_their_own_contrast():
    upper = band_edges_hz(MEL)[1:-1] > 6000
    torch.testing.assert_close(sharpen(FORMANTS, 1, MEL)[:, upper], FORMANTS[:, upper], atol=1e-3, rtol=0)


def test_a_flat_spectrum_stays_flat_up_to_the_edge_of_its_empty_bands():
    mel = torch.where(torch.arange(MEL.bands) < 100, -3.0, LOG_FLOOR)[None]
    torch.testing.assert_close(sharpen(mel, 2, MEL), mel)


def test_a_conversion_is_sharpened_unless_told_otherwise(sing):
    song = phrase(1, 1)
    default, stated, none = (sing(song, sharpen=amount) for amount in (None, 0.8, 0))
    assert np.array_equal(default, stated)
    assert not np.allclose(default, none, atol=1e-3)
    with pytest.raises(MelismaError, match="sharpen"):
        sing(song, sharpen=3)


def test_contrast_deepens_a_change_of_vowel_and_leaves_a_held_one_and_empty_bands():
    flat, silent = torch.zeros(200), torch.zeros(200, 128)
    features, mel = Features(silent, silent, flat, flat > 0, flat, silent), torch.full((200, 128), -4.0)
    mel[100:, :50], mel[:, 120:] = -2, LOG_FLOOR
    change = deepen_contrast(mel, features, 0.5, MelConfig()) - mel
    assert change[97, 0] < -0.2 < 0.2 < change[102, 0]
    assert max(change[:70].abs().max(), change[130:].abs().max(), change[:, 50:].abs().max()) < 1e-5


def test_a_short_burst_is_taken_from_a_dry_source_and_its_lasting_colour_is_not():
    mel, upper = torch.full((200, 128), -4.0), band_edges_hz(MEL)[1:-1] > 3000
    source = mel + torch.linspace(-1, 1, 128)
    source[100:102] += 1.5
    change = articulate(mel, source, torch.zeros(200), MEL, WHOLE) - mel
    assert change[100:102, upper].min() > 1
    assert max(change[:80].abs().max(), change[120:].abs().max(), change[:, :20].abs().max()) < 1e-4
    assert torch.equal(articulate(mel, source, torch.ones(200), MEL, WHOLE), mel)
