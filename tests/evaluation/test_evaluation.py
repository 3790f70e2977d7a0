import csv
import itertools
import json
import math
import re
import shutil
from collections import defaultdict

import librosa
import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from helpers import RATE, SHARED, board, needs_shared, noise, phrase, vowel, waveform_sizes, write
from hypothesis import given
from hypothesis import strategies as st

from melisma.asr import ctc
from melisma.asr.error_rates import error_rates
from melisma.asr.lyrics import lyrics_beside
from melisma.asr.recognizers import Transcript
from melisma.evaluation import signals
from melisma.evaluation.comparison import paired_difference
from melisma.evaluation.pretrained import NotMeasured, SpeakerEncoder, if_available, load_speaker_model
from melisma.features.pitch import continuous
from melisma.formats.recognizer import load_recognizer

CPU = torch.device("cpu")
TUNE = continuous(np.concatenate([np.geomspace(200, 400, 80), np.zeros(20)]))


def test_melody_scores_have_their_known_answers():
    perfect = {"pitch_accuracy": 1, "pitch_rmse_cents": 0, "pitch_correlation": 1, "voicing_error": 0}
    assert signals.melody_scores(TUNE, TUNE) == pytest.approx(perfect)
    assert signals.melody_scores(TUNE, TUNE.shifted(1)) == pytest.approx(
        perfect | {"pitch_accuracy": 0, "pitch_rmse_cents": 100}, abs=1e-3
    )
    assert signals.melody_scores(TUNE, TUNE.shifted(0.45))["pitch_accuracy"] == 1
    half = continuous(TUNE.pitch.numpy() * (np.arange(100) < 40))
    assert signals.melody_scores(TUNE, half) == pytest.approx(perfect | {"pitch_accuracy": 0.5, "voicing_error": 0.4})


def test_an_undefined_score_is_none_and_not_zero():
    mute = continuous(np.zeros(100))
    assert list(signals.melody_scores(mute, mute).values()) == [None, None, None, 0]
    assert list(signals.melody_scores(TUNE, mute).values()) == [0, None, None, 0.8]
    assert signals.loudness_correlation(np.zeros(RATE), np.zeros(RATE), RATE) is None
    assert error_rates([("...", "words")]) == {"wer": None, "cer": None}


def test_loudness_correlation_has_its_known_answers():
    swell = vowel(200, 10) * np.geomspace(0.02, 1, 10 * RATE)
    assert signals.loudness_correlation(swell, 0.5 * swell, RATE) == pytest.approx(1)
    assert signals.loudness_correlation(swell, swell[::-1], RATE) == pytest.approx(-1, abs=0.01)


def test_rebuilding_scores_have_their_known_answers():
    mel, audio = np.random.default_rng(0).normal(size=(30, 128)), noise(1, 0.1)
    ripple = 2 * 0.1 * np.cos(np.pi * 3 * (np.arange(128) + 0.5) / 128)  # the third cepstral coefficient, by 0.1
    assert signals.mel_cepstral_distortion(mel, mel + 2) == pytest.approx(0, abs=1e-9)
    assert signals.mel_cepstral_distortion(mel, mel + ripple) == pytest.approx(10 / math.log(10) * math.sqrt(2) * 0.1)
    assert signals.stft_distance(audio, audio) == 0
    assert signals.stft_distance(audio, 2 * audio) == pytest.approx(1 + math.log(2), abs=0.03)


def test_error_rates_have_their_known_answers():
    assert error_rates([("Don\u2019t  STOP, caf\u00e9!", "dont stop cafe\u0301")]) == {"wer": 0, "cer": 0}
    assert error_rates([("kitten", "sitting")]) == {"wer": 1, "cer": 3 / 6}
    assert error_rates([("a b c", "a c"), ("d", "d")]) == {"wer": 1 / 4, "cer": 2 / 6}
    assert error_rates([("さくら。", "さら")])["cer"] == 1 / 3
    assert error_rates([("a b", "")]) == {"wer": 1, "cer": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_lyrics_read_the_same_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "take.v2.txt").write_bytes("Café\r\n\r\nau lait\r\n".encode(encoding))
    assert lyrics_beside(tmp_path / "take.v2.wav").text == "Café au lait"


@given(st.integers(0, 10_000), st.integers(1, 6), st.integers(0, 2))
def test_a_wide_beam_finds_what_exhaustive_search_finds(seed, frames, blank):
    probabilities, totals = np.random.default_rng(seed).dirichlet(np.ones(3), frames), defaultdict(float)
    for path in itertools.product(range(3), repeat=frames):
        totals[tuple(s for s, _ in itertools.groupby(path) if s != blank)] += probabilities[range(frames), path].prod()
    assert tuple(ctc.beam_search(np.log(probabilities), blank, 200)) == max(totals, key=totals.get)


def test_the_beam_sums_paths_where_greedy_takes_one():
    log_probs = np.log([[0.6, 0.4], [0.6, 0.4]])
    assert (ctc.greedy_search(log_probs, 0), ctc.beam_search(log_probs, 0, 2)) == ([], [1])
    assert ctc.greedy_search(np.eye(3)[[1, 1, 0, 1, 2, 2]], 0) == [1, 1, 2]


@needs_shared("speech")
@pytest.mark.parametrize(
    ("name", "beams"),
    [("openai/whisper-tiny", 1), pytest.param("facebook/wav2vec2-base-960h", 4, marks=pytest.mark.slow)],
)
def test_a_recogniser_hears_real_speech_past_30_seconds(name, beams):
    files = sorted((SHARED / "speech/test/bdl").glob("*.flac"))
    audio = np.concatenate([np.pad(soundfile.read(file, dtype="float32")[0], 8000) for file in files])
    assert len(audio) > 30 * 16_000
    heard = load_recognizer(name, CPU, beams)(audio, 16_000).text
    assert error_rates([(" ".join(lyrics_beside(file).text for file in files), heard)])["cer"] < 0.1


@pytest.fixture(scope="module")
def xvector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xvector")
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        **waveform_sizes(), tdnn_dim=[8] * 5, xvector_output_dim=8, initializer_range=0.5
    )
    transformers.Wav2Vec2ForXVector(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def test_a_model_of_the_wrong_kind_is_not_measured_with(tmp_path):
    transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**waveform_sizes())).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    result = if_available(lambda name: SpeakerEncoder(name, CPU), str(tmp_path), "timbre")
    assert isinstance(result, NotMeasured)
    assert "another kind of model" in result.reason


def read_report(folder):
    with (folder / "files.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return json.loads((folder / "metrics.json").read_text()), rows, (folder / "report.html").read_text(encoding="utf-8")


def test_a_report_sets_each_score_beside_the_source_and_the_real_singer(cli, run, xvector, tmp_path):
    write(tmp_path / "in/alto/own.wav", phrase(40, 2, "alto"))
    write(tmp_path / "in/=1+<i>x.wav", phrase(41, 2))
    (tmp_path / "in/=1+<i>x.txt").write_text("=cmd <script>la la</script>")
    (tmp_path / "in/bad.wav").write_text("text")
    cli(
        "evaluate",
        run,
        tmp_path / "in",
        "-o",
        tmp_path / "out",
        "--recognizer=openai/whisper-tiny",
        "--speaker-model",
        xvector,
    )
    summary, rows, page = read_report(tmp_path / "out")

    assert {(row["file"], row["singer"], row["words_from"], bool(row["stft_distance"])) for row in rows} == {
        ("alto/own.wav", "alto", "model-labelled", True),
        ("'=1+<i>x.wav", "alto", "text file", False),
        ("'=1+<i>x.wav", "baritone", "text file", False),
    }
    voice = summary["voices"][run.name]
    assert voice["converted"]["pitch_accuracy"] > 0.9
    assert voice["converted"]["loudness_correlation"] > 0.95
    assert voice["converted"]["mel_cepstral_distortion"] > voice["real"]["mel_cepstral_distortion"] == 0
    assert voice["converted"]["source_similarity"] < voice["source"]["source_similarity"] == pytest.approx(1)
    assert None not in (voice["converted"]["cer"], voice["real"]["target_similarity"])
    assert (summary["not_measured"], list(summary["skipped"]), summary["model_labelled"]) == (
        {},
        ["bad.wav"],
        ["alto/own.wav"],
    )
    assert (page.count("data:audio/"), page.count("data:image/")) == (6, 3)
    assert not any(text in page for text in ("<script", "<i>", "://"))


def test_a_paired_interval_has_its_known_answer():
    found = paired_difference([1.0, 2.0, 3.0])
    assert (found.mean, found.low, found.high) == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-3)
    assert str(paired_difference([0.5])) == "+0.500 (one song)"


@pytest.mark.slow
def test_a_voice_a_base_and_a_folder_of_outputs_are_compared(cli, run, recordings, tmp_path):
    songs = {name: phrase(seed, 2) for seed, name in enumerate(["one", "two", "three"], 41)}
    for name, song in songs.items():
        write(tmp_path / f"in/{name}.flac", song)
    for name in ("one", "two"):  # a system that only adds noise, at another rate and length, and lost a song
        write(
            tmp_path / f"noisy/alto/{name}.wav", soxr.resample(songs[name] + noise(2, 0.01), RATE, 24_000)[:-99], 24_000
        )
    options = ["--singer=alto", "--recognizer=none", "--references", recordings, "-o", tmp_path / "out"]
    said = cli("evaluate", run, "base", tmp_path / "noisy", tmp_path / "in", *options)
    summary, rows, page = read_report(tmp_path / "out")
    assert {(row["voice"], float(row["shift"])) for row in rows} == {(run.name, 12), ("base", 12), ("noisy", 0)}
    assert list(summary["skipped"]) == ["three.flac as alto in noisy"]
    voice, base, noisy = (each["converted"] for each in summary["voices"].values())
    assert min(each["pitch_accuracy"] for each in (voice, base, noisy)) > 0.9
    assert min(voice["target_similarity"], base["target_similarity"]) > noisy["target_similarity"]
    assert noisy["naturalness"] < summary["voices"]["noisy"]["source"]["naturalness"]
    scores = {(row["voice"], row["file"]): float(row["target_similarity"]) for row in rows}
    wanted = paired_difference([scores["noisy", name] - scores[run.name, name] for name in ("one.flac", "two.flac")])
    assert summary["differences"]["noisy"]["target_similarity"] == pytest.approx(vars(wanted), abs=1e-4)
    assert str(wanted) in page
    assert str(wanted) in said
    assert "neither a voice nor" in cli("evaluate", recordings, tmp_path / "in", *options, succeeds=False)


@pytest.mark.slow
def test_a_difference_of_error_rates_is_the_difference_of_the_rates_shown(
    cli, run, recordings, tiny, monkeypatch, tmp_path
):
    """A short line that a recogniser loops on has an error rate far above 1, and must weigh as little as it is long."""
    for name, lyrics in {"short": "la", "long": "la " * 30}.items():
        write(tmp_path / f"in/{name}.wav", phrase(41, 2) + noise(2, 0.05))
        (tmp_path / f"in/{name}.txt").write_text(lyrics)
    texts = itertools.cycle(["lo " * 9, "la", "la la", "li " * 20, "la " * 5])
    monkeypatch.setattr(
        "melisma.asr.recognizers.WhisperRecognizer.transcribe", lambda *given: Transcript(next(texts), "en")
    )
    cli("train", recordings, "--out", tmp_path / "brief", *tiny)
    options = ["--singer=alto", "--speaker-model=none", "--recognizer=openai/whisper-tiny", "-o", tmp_path / "out"]
    said = cli("evaluate", run, tmp_path / "brief", tmp_path / "in", *options)
    summary, _, _ = read_report(tmp_path / "out")
    first, second = (each["converted"] for each in summary["voices"].values())
    for rate in ("cer", "wer"):
        assert summary["differences"]["brief"][rate]["mean"] == pytest.approx(second[rate] - first[rate], abs=1e-3)
        assert abs(second[rate] - first[rate]) > 0.1
    assert "It had 2 steps of training" in next(line for line in said.splitlines() if line.startswith("brief: "))
    assert "the audio" not in said
    assert re.search(r"Warning: .*short\.wav", said)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "values"), [("--excitation", ("source", "pulses")), ("--diction", ("1", "off"))], ids=["wave", "mel"]
)
def test_a_singers_own_recording_never_helps_to_rebuild_it(cli, run, tmp_path, option, values):
    write(tmp_path / "in/alto/own.wav", phrase(40, 2, "alto"))
    write(tmp_path / "in/other.wav", phrase(41, 2))
    quick = ["--singer=alto", "--recognizer=./absent", "--speaker-model=none"]

    def rows(value):
        cli("evaluate", run, tmp_path / "in", "-o", tmp_path / value, option, value, *quick)
        return {row["file"]: row for row in read_report(tmp_path / value)[1]}

    helped, unaided = map(rows, values)
    assert helped["alto/own.wav"] == unaided["alto/own.wav"]
    assert helped["other.wav"] != unaided["other.wav"]


def test_voices_are_compared_worst_first_and_missing_models_are_marked(cli, run, tmp_path):
    write(tmp_path / "in/a-clean.wav", phrase(41, 2))
    write(tmp_path / "in/b-beyond.wav", vowel(np.geomspace(900, 2000, 2 * RATE)))  # an octave up, it is out of reach
    voices = [run, run / "checkpoints/step-00000300"]
    absent = ["--recognizer=./absent", "--speaker-model=none"]
    cli("evaluate", *voices, tmp_path / "in", "-o", tmp_path / "out", "--singer=alto", "--shift=12", *absent)
    summary, rows, page = read_report(tmp_path / "out")
    first, second = summary["voices"].values()
    assert first == second
    assert (first["converted"]["cer"], first["converted"]["target_similarity"]) == (None, None)
    assert "no model folder ./absent" in summary["not_measured"]["words"]
    assert {row["wer"] for row in rows} == {"not measured"}
    assert page.index("b-beyond.wav as alto") < page.index("a-clean.wav as alto")
    assert "no model folder ./absent" in page


@pytest.mark.slow
@pytest.mark.parametrize("recognizer", ["openai/whisper-tiny", "./absent"])
def test_previews_have_a_table_of_words_for_each_set(cli, recordings, tiny, tmp_path, recognizer):
    extra = shutil.copytree(recordings / "alto", tmp_path / "extra/alto")
    (extra / "0.txt").write_text("la | <b>la</b>")
    previews = ["preview.clips=1", f"preview.recognizer={recognizer}", "preview.training_batch=true"]
    output = cli(
        "train", recordings, "--out", tmp_path / "run", *tiny, *previews, f"data.valid_sets.extra={extra.parent}"
    )
    events = board(tmp_path / "run")
    tables = {
        name: events.Tensors(f"{name}/examples/text_summary")[0].tensor_proto.string_val[0].decode()
        for name in ("heldout", "extra")
    }
    assert "training/batch" in events.Tags()["images"]
    assert ("preview/extra/cer" in events.Tags()["scalars"]) == (recognizer != "./absent")
    if recognizer == "./absent":
        assert "not measured: There is no model folder" in tables["extra"]
        assert output.count("Not measuring the words") == 1
    else:
        assert "(model-labelled)" in tables["heldout"]
        assert "la &#124; &#60;b&#62;la&#60;/b&#62; (text file)" in tables["extra"]


def test_the_users_encoding_reads_the_lyrics(cli, run, talker, tmp_path):
    write(tmp_path / "in/a.wav", phrase(41, 1))
    (tmp_path / "in/a.txt").write_bytes("dağ".encode("cp1254"))
    command = ["evaluate", run, tmp_path / "in", "-o", tmp_path / "out", "--singer=alto", "--speaker-model=none"]
    cli(*command, "--recognizer", talker, "--language=tr", "--encoding=cp1254")
    assert "dağ" in read_report(tmp_path / "out")[2]
    assert "name its encoding: --encoding" in cli(*command, succeeds=False)
    assert "no encoding klingon" in cli(*command, "--encoding=klingon", succeeds=False)


@pytest.fixture(scope="module")
def real_timbres():
    """For each singer: that of three recordings, and that of two others through an equaliser."""
    model = load_speaker_model("built-in", CPU)

    def timbre(files, tilt):
        audio = np.concatenate([librosa.load(file, sr=16_000)[0] for file in files])
        return model(audio[1:] - tilt * audio[:-1], 16_000)

    takes = {singer.name: sorted(singer.iterdir()) for singer in (SHARED / "singing/train").iterdir()}
    return {name: (timbre(files[:3], 0), timbre(files[-2:], 0.6)) for name, files in takes.items()}


@needs_shared("singing")
@pytest.mark.parametrize(
    "singer",
    ["goekhan", "idil", "pjs", pytest.param("safiye", marks=pytest.mark.xfail(reason="taken for idil, of her range"))],
)
def test_the_built_in_speaker_model_knows_a_real_singer_through_an_equaliser(real_timbres, singer):
    assert max(real_timbres, key=lambda name: real_timbres[name][0] @ real_timbres[singer][1]) == singer
