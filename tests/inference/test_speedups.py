"""What makes a conversion quick leaves its result as it was, or within a stated rounding."""

import threading

import pytest
import torch
from helpers import RATE, db, phrase, write
from torch import nn

from melisma import Voice
from melisma.config import ContentConfig, MelConfig
from melisma.dsp.mel import BandedMatrix, MelTransform
from melisma.features.content import ContentEncoder
from melisma.inference.frames import NoiseLoop
from melisma.inference.renderer import Renderer
from melisma.modules.patches import PatchConv1d
from melisma.modules.quantised import QuantisedLinear

on_x86 = pytest.mark.skipif(torch.backends.quantized.engine not in {"x86", "fbgemm"}, reason="needs an x86 processor")


@pytest.mark.parametrize("excitation", ["source", "pulses"])
def test_windows_side_by_side_give_the_audio_of_one_after_another(voice, monkeypatch, two_threads, excitation):
    monkeypatch.setattr("melisma.inference.windows.WINDOW_SECONDS", 1.0)
    monkeypatch.setattr("melisma.features.pitch.BLOCK_SECONDS", 1.5)
    threads, call = set(), Renderer.forward
    monkeypatch.setattr(Renderer, "forward", lambda *given: threads.add(threading.get_ident()) or call(*given))
    song, voice = phrase(seconds=5), Voice.load(voice.folder, "cpu")
    together = voice.convert(song, RATE, "alto", 3, excitation=excitation)
    assert len(threads) > 1
    torch.set_num_threads(1)
    alone = voice.convert(song, RATE, "alto", 3, excitation=excitation)
    assert db(together - alone) < db(alone) - 60


@pytest.mark.parametrize("bands", [3, 80, 128])
def test_a_banded_product_is_the_whole_one(bands):
    filters = MelTransform(MelConfig(bands=max(bands, 8), high_hz=8000.0)).filters[:, :bands]
    for matrix in (filters, filters.T):
        values = torch.rand(2, 5, len(matrix), generator=torch.Generator().manual_seed(0))
        torch.testing.assert_close(BandedMatrix(matrix)(values), values @ matrix)


def test_looped_noise_goes_by_its_seed_and_place_and_is_a_real_signal_across_its_seam():
    transform = MelTransform(MelConfig())
    whole = NoiseLoop(transform, 0)(torch.arange(600))[0]
    assert NoiseLoop(transform, 0)(torch.arange(250, 270))[0].equal(whole[250:270])
    assert not NoiseLoop(transform, 1)(torch.arange(600))[0].allclose(whole)
    again = transform.stft(transform.istft(whole))
    torch.testing.assert_close(again[4:-4], whole[4:-4], atol=1e-3, rtol=0)


@on_x86
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (2, 3), (-3e4, -1e4), (0, 0)])
def test_a_quantised_layer_rounds_any_range_of_inputs(low, high):
    torch.manual_seed(0)
    layer, values = nn.Linear(64, 32).requires_grad_(False), torch.rand(1, 50, 64) * (high - low) + low
    layer.weight[0] = 0
    rounded, exact = QuantisedLinear(layer.weight, layer.bias)(values), layer(values)
    assert (rounded - exact).norm() < 0.02 * exact.norm()


@on_x86
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_quantised_layer_hides_no_bad_value(bad):
    assert QuantisedLinear(torch.ones(3, 2), None)(torch.tensor([[1, bad]])).isnan().tolist() == [[True] * 3]


@on_x86
def test_whispers_second_layer_survives_rounding_and_no_deeper_one_is_rounded():
    def encoder(layer):
        return ContentEncoder(ContentConfig("openai/whisper-base", layer=layer), MelConfig(), torch.device("cpu"))

    shallow, deep, song = encoder(2), encoder(3), phrase(seconds=2)
    assert 0.98 < torch.cosine_similarity(shallow.quantised()(song), shallow(song)).min() < 0.99999
    assert deep.quantised() is deep


@on_x86
def test_exact_keeps_the_encoder_in_float32(cli, tmp_path, monkeypatch):
    calls, forward = [], QuantisedLinear.forward
    monkeypatch.setattr(QuantisedLinear, "forward", lambda *given: calls.append(1) or forward(*given))
    song, clip = write(tmp_path / "song.wav", phrase(seconds=1)), write(tmp_path / "clip.wav", phrase(3, 12.0))
    command = ["convert", "base", song, "--reference", clip, "--device", "cpu", "-o", tmp_path / "out.wav"]
    cli(*command, "--exact")
    assert not calls
    cli(*command)
    assert calls


@pytest.mark.parametrize(("stride", "frames"), [(1, 1), (1, 8), (2, 7), (2, 8)])
def test_a_product_of_patches_is_the_convolution(stride, frames):
    torch.manual_seed(0)
    layer, hidden = PatchConv1d(5, 4, 3, stride, padding=1), torch.randn(2, 5, frames)
    torch.testing.assert_close(layer(hidden), nn.Conv1d.forward(layer, hidden))
