import numpy as np
import pytest
import soxr
import torch
import transformers
from helpers import RATE, noise, phrase, save_contentvec, silence, vowel, waveform_sizes

from melisma import MelismaError
from melisma.config import ContentConfig, FeatureConfig, MelConfig, PitchConfig
from melisma.features.content import ContentEncoder
from melisma.features.encoders import load_encoder
from melisma.features.extractor import FeatureExtractor
from melisma.features.pitch import PitchTracker
from melisma.features.pitch_track import refined
from melisma.io.hub import locate_model

CPU = torch.device("cpu")
SPEECH = torch.from_numpy(soxr.resample(phrase(seconds=2), RATE, 16_000))


def test_the_unpadded_whisper_is_transformers_own_on_30_seconds():
    folder, audio = locate_model("openai/whisper-tiny").folder, SPEECH.repeat(15)
    inputs = transformers.WhisperFeatureExtractor.from_pretrained(folder)(
        audio, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.WhisperModel.from_pretrained(folder).encoder(
            inputs.input_features, output_hidden_states=True
        )
    assert torch.allclose(load_encoder(ContentConfig(), folder)(audio), expected.last_hidden_state[0], atol=2e-3)
    second = torch.nn.functional.layer_norm(expected.hidden_states[2][0], [384])
    assert torch.allclose(load_encoder(ContentConfig(layer=2), folder)(audio), second, atol=2e-3)
    assert load_encoder(ContentConfig(), folder)(SPEECH).shape == (100, 384)


@torch.no_grad()
def test_waveform_encoders_are_transformers_own(tmp_path):
    contentvec = save_contentvec(tmp_path / "contentvec")
    expected = contentvec.final_proj(contentvec(SPEECH[None]).last_hidden_state[0])
    assert torch.allclose(
        load_encoder(ContentConfig(projection=True), tmp_path / "contentvec")(SPEECH), expected, atol=1e-5
    )

    ctc = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**waveform_sizes())).eval()
    ctc.save_pretrained(tmp_path / "ctc")
    expected = ctc(SPEECH[None], output_hidden_states=True).hidden_states[1][0]
    assert torch.allclose(load_encoder(ContentConfig(layer=1), tmp_path / "ctc")(SPEECH), expected, atol=1e-5)


def test_a_wrong_layer_or_kind_of_model_is_refused(whisper, tmp_path):
    with pytest.raises(MelismaError, match="from 1 to 2"):
        load_encoder(ContentConfig(layer=3), whisper)
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(MelismaError, match="is a bert model"):
        load_encoder(ContentConfig(), tmp_path)


def test_content_lines_up_with_the_mel_past_30_seconds(whisper):
    encoder = ContentEncoder(ContentConfig(str(whisper)), MelConfig(), CPU)
    quiet = noise(65, 0.001)
    marked = quiet.copy()
    marked[61 * RATE : 61 * RATE + 2000] += noise(1, 0.3)[:2000]
    change = (encoder(marked) - encoder(quiet)).norm(dim=1)
    assert len(change) == len(quiet) // 512
    assert float(change.argmax()) == pytest.approx((61 * RATE + 1000) / 512, abs=4)


def test_several_encoders_lie_side_by_side(whisper, tmp_path):
    save_contentvec(tmp_path)
    content = (ContentConfig(str(whisper)), ContentConfig(str(tmp_path), projection=True))
    features = FeatureExtractor(FeatureConfig(content=content), CPU)(phrase(seconds=1))
    assert features.content.shape == (86, 16 + 12)


@pytest.mark.parametrize("tracker", ["swift", "praat"])
def test_pitch_is_continuous_with_voicing_beside_it(tracker):
    melody = PitchTracker(PitchConfig(tracker), MelConfig())(np.concatenate([vowel(200), silence(1), vowel(300)]))
    seconds = (np.arange(len(melody)) + 0.5) * 512 / RATE
    unvoiced = seconds[~melody.voiced.numpy() & (abs(seconds - 1.5) < 1)]
    assert (unvoiced.min(), unvoiced.max()) == pytest.approx((1, 2), abs=0.05)
    assert melody.pitch[[43, 100, 160, 215]].tolist() == pytest.approx([200, 200, 300, 300], rel=0.04)


def test_a_smoothed_track_gets_its_quick_turns_back():
    hz = 300 * 2 ** (np.sin(2 * np.pi * 6 * np.arange(RATE) / RATE) / 12)  # a semitone either way
    truth = hz[256::512][:86]
    cents = 1200 * np.log2(refined(np.full(86, 300.0), vowel(hz), MelConfig()) / truth)
    assert np.abs(cents[3:-3]).max() < 15


@pytest.mark.parametrize(
    ("tail", "grows"), [(0.5 * vowel(200), True), (0.05 * vowel(200), False), (noise(1, 0.1), False)]
)
def test_a_note_grows_a_little_into_itself_but_not_into_its_echo_or_noise(tail, grows):
    track = refined(np.repeat([200.0, 0.0], 86), np.concatenate([vowel(200), tail]), MelConfig())
    assert track[89:95].tolist() == pytest.approx([200 * grows] * 6, abs=1)
    assert not track[96:].any()
