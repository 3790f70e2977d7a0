"""Published data sets, as their folders lie, and the singers that Amphion's preprocessors find in them."""

import json

import pytest

from melisma import MelismaError
from melisma.data.discovery import find_recordings
from melisma.data.layouts import LAYOUTS
from melisma.formats.amphion.settings import AmphionSettings, translate_experiment

# None marks a file that is left out.
PUBLISHED = {
    "coco": {"song/0001.wav": "coco"},
    "csd": {"english/wav/en001a.wav": "Female1_en", "korean/wav/kr001a.wav": "Female1_kr"},
    "kising": {"clean/421/421_all_01.wav": "female1"},
    "librilight": {"small/100/a_book/chapter_01.flac": "100"},
    "libritts": {"train-clean-100/19/198/19_198_000000_000000.wav": "19", "dev-other/116/288045/116_0.wav": "116"},
    "lijian": {"utterances/song/0001.wav": "lijian", "vocal_v2/song.wav": None},
    "ljspeech": {"wavs/LJ001-0001.wav": "female1"},
    "m4singer": {"Alto-1#newboy/0000.wav": "Alto-1", "Alto-1#云烟成雨/0000.wav": "Alto-1", "Bass-2#a/0.wav": "Bass-2"},
    "nus48e": {"ADIZ/sing/01.wav": "ADIZ_sing", "ADIZ/read/01.wav": "ADIZ_read"},
    "opencpop": {"segments/wavs/2001000001.wav": "female1", "wavs/2001.wav": None},
    "opensinger": {"ManRaw/0_光年之外/0_光年之外_0.wav": "Man_0", "WomanRaw/10_a_b/10_a_b_3.wav": "Woman_10"},
    "opera": {"monophonic/chinese/fem_01/neg_1.wav": "fem_01", "polyphonic/chinese/fem_01/neg_1.wav": None},
    "pjs": {"pjs001/pjs001_song.wav": "male1", "pjs001/pjs001_speech.wav": None, "background_noise/a.wav": None},
    "popbutfy": {"data/Female1#singing#Hello_Amateur/Female1#singing#Hello_Amateur_0.mp3": "Female1"},
    "popcs": {"popcs-Bad/0000_wf0.wav": "female1"},
    "svcc": {"Data/IDF1/10001.wav": "IDF1", "Data/CDM1/10001.wav": "CDM1"},
    "svcceval": {"Data/SF1/30001.wav": "SF1"},
    "vctk": {"wav48_silence_trimmed/p225/p225_001_mic1.flac": "female_p225"},
    "vocalist": {"source/Adele/song/0000.wav": "Adele"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_file_gets_its_singer(layout, tmp_path):
    for name in PUBLISHED[layout]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "speaker-info.txt").write_text("ID  AGE  GENDER  ACCENTS\np225  23  F    English\n")
    found = {each.name: each.singer for each in find_recordings(tmp_path, None, "set", layout)}
    assert found == {f"set_{name}": f"set_{singer}" for name, singer in PUBLISHED[layout].items() if singer}


def test_a_folder_in_another_layout_is_refused(recordings):
    with pytest.raises(MelismaError, match="not laid out as opencpop"):
        find_recordings(recordings, layout="opencpop")


def test_amphions_config_chooses_a_layout_by_name_unless_the_set_is_custom(tmp_path):
    def layouts(*names):
        config = {"model_type": "DiffWaveNetSVC", "dataset": names, "use_custom_dataset": ["svcc"]}
        config["model"] = {"condition_encoder": {"use_whisper": True, "whisper_dim": 384}}
        (tmp_path / "exp.json").write_text(json.dumps(config | {"dataset_path": dict.fromkeys(names, "x")}))
        return translate_experiment(AmphionSettings(tmp_path / "exp.json"))["data"]["layouts"]

    assert layouts("m4singer", "svcc", "mine") == {"m4singer": "m4singer"}
    with pytest.raises(MelismaError, match="does not know the layout of hifitts"):
        layouts("hifitts")
