"""Content in another voice and another room, with the clip's own dry mel as the target."""

import numpy as np
import pytest
import torch
from helpers import RATE, db, noise, phrase, praat_pitch, silence, spectrum, write

from melisma import MelismaError
from melisma.config import ContentConfig, DataConfig, FeatureConfig
from melisma.data.augmentation import Augmentation
from melisma.data.disguise import disguised
from melisma.data.rooms import Rooms, synthetic_response
from melisma.features.extractor import FeatureExtractor, loudness

SONG = np.concatenate([phrase(1, 1.5), silence(0.5), phrase(2, 1.5)])[: 300 * 512]


@pytest.fixture(scope="module")
def extractor(whisper):
    return FeatureExtractor(FeatureConfig(content=(ContentConfig(str(whisper)),)), torch.device("cpu"))


def frame_db(audio):
    return np.array([db(frame) for frame in audio.reshape(-1, 2048)])


def test_a_disguise_keeps_the_timing_and_the_tune_and_changes_the_voice(extractor):
    melody, mel = extractor.pitch(SONG), extractor.config.mel
    others = [disguised(SONG, melody, mel, np.random.default_rng(seed)) for seed in range(4)]
    sung, shifts = frame_db(SONG) > db(SONG) - 10, []
    for other in others:
        assert len(other) == len(SONG)
        assert np.percentile(np.abs(frame_db(other) - frame_db(SONG))[sung], 90) < 2
        assert db(other[round(1.6 * RATE) : round(1.9 * RATE)]) < -70
        before, after = praat_pitch(SONG), praat_pitch(other)
        semitones = 12 * np.log2(after[before * after > 0] / before[before * after > 0])
        shifts.append(np.median(semitones))
        assert np.mean(np.abs(semitones - shifts[-1]) < 0.5) > 0.9
    assert np.ptp(shifts) > 3
    quieter = np.linalg.norm(spectrum(others[0] / 2) - spectrum(others[0]))
    assert min(np.linalg.norm(spectrum(other) - spectrum(others[0])) for other in others[1:]) > 10 + quieter


def test_a_synthetic_room_has_no_direct_sound_and_dies_away():
    for seed in range(8):
        response = synthetic_response(RATE, np.random.default_rng(seed))
        assert not response[: round(0.003 * RATE)].any()
        assert db(response[-len(response) // 10 :]) < db(response[: len(response) // 5]) - 35


def test_recorded_rooms_are_drawn_beside_synthetic_ones(tmp_path):
    write(tmp_path / "responses/echo.wav", np.concatenate([silence(0.01), [0.9], silence(0.1), [0.3], silence(0.1)]))
    write(tmp_path / "noise/hiss.flac", noise(0.1, 0.1))
    rooms = [Rooms.find(tmp_path).draw(RATE, RATE, np.random.default_rng(seed)) for seed in range(12)]
    echoes = [room for room in rooms if np.count_nonzero(np.abs(room.response) > 1e-3) == 1]
    assert 0 < len(echoes) < len(rooms)
    assert {room.response.argmax() for room in echoes} == {round(0.1 * RATE) + 1}
    assert 0 < sum(np.allclose(room.noise[:4410], room.noise[4410:8820]) for room in rooms) < len(rooms)


def test_a_folder_without_rooms_is_refused(tmp_path):
    with pytest.raises(MelismaError, match="responses"):
        Augmentation.of(DataConfig(spoilt_share=0.5, rooms=str(tmp_path)))


def test_only_the_inputs_of_a_later_version_are_spoilt(extractor):
    melody, augmentation = extractor.pitch(SONG), Augmentation(versions=4, spoilt_share=1)
    first, *later = augmentation.versions_of(extractor, SONG, melody, (1, 2), range(4))
    torch.testing.assert_close(first.tensors(), extractor(SONG, melody).tensors())
    for version in later:
        assert torch.equal(version.mel, first.mel)
        assert not torch.allclose(version.content, first.content, atol=1e-3)
        assert (version.loudness - loudness(version.mel))[135:165].min() > 1  # in the rest
