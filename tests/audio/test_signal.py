import librosa
import numpy as np
import pytest
import soxr
import torch
from helpers import RATE, SHARED, needs_shared, noise, phrase, vowel
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.signal import butter, sosfilt

from melisma.config import MelConfig, VocoderConfig
from melisma.dsp.bandwidth import bandwidth_hz
from melisma.dsp.blocks import BlockReader, fade_in, overlapped, regrouped, resampled
from melisma.dsp.filters import high_passed, neighbours, running_max
from melisma.dsp.mel import LOG_FLOOR, MelTransform, band_edges_hz
from melisma.dsp.pulse import phases_of, pulse_train
from melisma.dsp.seeds import SeedUse, noise_at
from melisma.features.extractor import harmonic_template
from melisma.features.pitch import continuous
from melisma.formats.vocoder_choice import build_vocoder

MEL = MelConfig()
TRANSFORM = MelTransform(MEL)


def test_the_mel_is_librosas_with_reflected_padding():
    audio = phrase(seconds=1)
    padded = np.pad(audio, 768, "reflect")
    expected = librosa.feature.melspectrogram(y=padded, sr=RATE, n_fft=2048, hop_length=512, center=False, power=1)
    mel = TRANSFORM(torch.from_numpy(audio)).numpy()
    assert mel.shape == (len(audio) // 512, 128)
    np.testing.assert_allclose(np.exp(mel), np.maximum(expected.T, 1e-5), rtol=1e-3, atol=2e-6)


def test_a_sine_on_a_bin_and_silence_have_their_closed_forms():
    sine = torch.sin(2 * torch.pi * 100 * torch.arange(8192, dtype=torch.float64) / 2048)
    assert TRANSFORM.stft(sine)[8].abs()[99:102].tolist() == pytest.approx([256, 512, 256], abs=0.01)
    assert torch.allclose(TRANSFORM(torch.zeros(600)), torch.full((1, 128), LOG_FLOOR))


@pytest.mark.parametrize("config", [MEL, MelConfig(16_000, 512, 400, 160, 40)])
def test_the_inverse_stft_inverts(config):
    transform, audio = MelTransform(config), torch.from_numpy(noise(1, 0.1)[: 20 * config.hop])
    assert torch.allclose(transform.istft(transform.stft(audio)), audio, atol=1e-5)


def test_pulses_hold_equal_harmonics_and_nothing_between():
    spectrum = np.abs(np.fft.rfft(pulse_train(torch.full((32,), RATE / 128), MEL).numpy()))
    harmonics = spectrum[128:8192:128]
    assert harmonics.std() / harmonics.mean() < 1e-3
    assert np.delete(spectrum, np.arange(128, 8192, 128)).max() < 1e-3 * harmonics.mean()


def test_pulses_started_midway_run_in_step():
    pitch = torch.linspace(100, 700, 200)
    whole, late = pulse_train(pitch, MEL), pulse_train(pitch[120:], MEL, float(phases_of(pitch, MEL)[120]))
    assert np.corrcoef(whole[122 * 512 :], late[2 * 512 :])[0, 1] > 0.9


def test_the_template_peaks_at_the_harmonics_and_is_flat_where_unvoiced():
    template = harmonic_template(continuous(np.repeat([400.0, 0.0], 20)), TRANSFORM)
    centres = band_edges_hz(MEL)[1:-1]
    on, between = ([int((centres - 400 * (k + offset)).abs().argmin()) for k in range(1, 5)] for offset in (0, 0.5))
    assert template[8, on].min() > template[8, between].max() + 3
    assert template[32].std() < 0.5


def test_more_rounds_bring_the_vocoder_closer_to_the_mel():
    mel, melody = TRANSFORM(torch.from_numpy(vowel(220) + noise(1, 0.003))), continuous(np.full(86, 220.0))
    errors = [(TRANSFORM(build_vocoder(VocoderConfig(rounds=n), MEL)(mel, melody)) - mel).abs().mean() for n in (0, 16)]
    assert errors[1] < min(errors[0], 0.1)


def measured_bandwidth(audio, source_rate=RATE):
    return bandwidth_hz(TRANSFORM.stft(torch.from_numpy(audio))[3:-3].abs().square().mean(0).numpy(), RATE, source_rate)


@pytest.mark.parametrize("rate", [8000, 16_000, 24_000, 32_000])
def test_an_upsampled_recording_shows_its_real_bandwidth(rate):
    audio = soxr.resample(soxr.resample(phrase() + noise(3, 0.003), RATE, rate), rate, RATE)
    assert 0.88 * rate / 2 < measured_bandwidth(np.round(audio * 2**15) / 2**15) <= rate / 2


def test_the_valley_above_a_singers_formant_is_no_cut_off():
    strong = soxr.resample(soxr.resample(noise(3, 0.1), RATE, 8000), 8000, RATE)
    assert measured_bandwidth(strong + noise(3, 0.008, seed=1)) == RATE / 2


@needs_shared("singing")
def test_real_recordings_have_their_known_bandwidths():
    for singer, expected in (("pjs", 11_500), ("idil", 22_050)):
        for path in sorted((SHARED / "singing/train" / singer).iterdir())[:6]:
            audio, rate = librosa.load(path, sr=None)
            assert measured_bandwidth(soxr.resample(audio, rate, RATE), rate) == pytest.approx(expected, rel=0.03)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 60), st.integers(0, 12), st.integers(0, 12))
def test_blocks_rebuild_the_signal_however_it_is_cut(total, piece, size, context, fade):
    signal = np.arange(2 * total, dtype=np.float32)
    reader = BlockReader(regrouped([signal[:7], signal[7:]], piece))
    blocks = overlapped(reader.read, 2 * total, size, context, min(fade, context))
    np.testing.assert_allclose(np.concatenate(list(blocks)), signal, rtol=1e-6)
    assert not reader.read(2 * total + 3, 2 * total + 9).any()


def test_resampling_in_blocks_equals_resampling_at_once():
    audio = phrase(seconds=1)
    streamed = np.concatenate(list(resampled(regrouped([audio], 1000), RATE, 16_000)))
    np.testing.assert_allclose(streamed, soxr.resample(audio, RATE, 16_000), atol=1e-6)


@given(st.integers(0, 50_000), st.integers(0, 20_000))
def test_noise_depends_on_its_place_alone(start, count):
    assert np.array_equal(
        noise_at(3, SeedUse.VOCODER, start, count), noise_at(3, SeedUse.VOCODER, 0, start + count)[start:]
    )


@pytest.mark.parametrize("mel", [MelConfig(), MelConfig(24_000, 1024, None, 256, 100, 40, 11_000)])
def test_the_mel_filters_equal_librosas(mel):
    theirs = librosa.filters.mel(
        sr=mel.sample_rate, n_fft=mel.fft_size, n_mels=mel.bands, fmin=mel.low_hz, fmax=mel.high_hz
    )
    assert np.array_equal(MelTransform(mel).filters.T, theirs)


@pytest.mark.parametrize(("rate", "hz"), [(RATE, 45), (8000, 300), (96_000, 45)])
def test_the_high_pass_is_scipys_butterworth_however_it_is_cut(rate, hz):
    audio = np.random.default_rng(0).normal(0.5, 1, 50_000).astype(np.float32)
    filtered = np.concatenate(list(high_passed(np.split(audio, [0, 1, 700, 40_000]), rate, hz)))
    np.testing.assert_allclose(filtered, sosfilt(butter(4, hz, "high", fs=rate, output="sos"), audio), atol=1e-5)


@given(st.integers(1, 30), st.integers(0, 8))
def test_running_filters_are_scipys(length, reach):
    values, size = np.random.default_rng(length).normal(size=(2, length)), 2 * reach + 1
    assert np.array_equal(running_max(values, size), ndimage.maximum_filter1d(values, size))
    np.testing.assert_allclose(neighbours(values, size).mean(-2), ndimage.uniform_filter1d(values, size), atol=1e-12)


@pytest.mark.parametrize(("hops", "wanted"), [(False, [[2, 2], [6, 6], [8, 8]]), (True, [[1, 3], [5, 7], [8, 8]])])
def test_a_fade_is_alike_in_every_band_of_a_frame_and_smooth_within_a_hop(hops, wanted):
    fade_in(signal := np.full((3, 2), 8.0), np.zeros((2, 2)), hops)
    assert signal.tolist() == wanted
