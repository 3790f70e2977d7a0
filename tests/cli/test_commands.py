import json
import re
import sys

import librosa
import numpy as np
import pytest
import soundfile
from helpers import BIN, RATE, ROOT, board, finish, metrics, phrase, pitch_accuracy, spectrum, start, write

from melisma import Voice
from melisma.cli import COMMANDS, parse


@pytest.mark.parametrize(("source", "target", "shift"), [("baritone", "alto", 12), ("alto", "baritone", -12)])
def test_melody_is_kept_and_timbre_moves_to_the_singer(run, cli, tmp_path, source, target, shift):
    song = phrase(seed=7, seconds=6, singer=source)
    output = cli("convert", run, write(tmp_path / "song.wav", song), "-o", tmp_path / "out.wav", "--singer", target)
    converted, rate = soundfile.read(tmp_path / "out.wav", dtype="float32")
    assert f"{shift:+d} semitones" in output
    assert (len(converted), rate) == (len(song), RATE)
    assert pitch_accuracy(song, converted, shift) > 0.9
    real = {name: np.mean([spectrum(phrase(s, 5, name)) for s in range(20, 24)], 0) for name in (source, target)}
    distance = {name: np.linalg.norm(spectrum(converted) - real[name]) for name in real}
    assert distance[target] < 0.5 * distance[source]


def test_timbre_follows_the_singer_and_not_only_the_pitch(voice):
    song = phrase(seed=7, seconds=6, singer="alto")
    real = {name: np.mean([spectrum(phrase(s, 5, name)) for s in range(20, 24)], 0) for name in voice.singers}
    sung = {name: spectrum(voice.convert(song, RATE, name, shift=-6)) for name in voice.singers}
    for name in voice.singers:
        assert min(real, key=lambda other: np.linalg.norm(sung[name] - real[other])) == name


def test_the_run_says_what_it_did(launched):
    run, output = launched
    counts = re.search(r"ConditionEncoder ([\d,]+), DiffusionWrapper ([\d,]+), total ([\d,]+)\.", output)
    encoder, wrapper, total = (int(count.replace(",", "")) for count in counts.groups())
    manner = sum(weights.numel() for weights in Voice.load(run).model.manner.parameters())
    assert 0 < total - encoder - wrapper - manner <= 128  # the residual's spread belongs to none of them
    assert "built-in" in output
    assert "melisma train FOLDER" in output
    assert re.search(r"mel_error.*pitch_accuracy.*\n.*voice is in.*\n +melisma convert", output)
    losses = [line["loss/prior"] for line in metrics(run) if "loss/prior" in line]
    assert losses[-1] < 0.7 * losses[0]


def test_the_voice_pins_its_encoder_and_has_a_card(run):
    config = json.loads((run / "voice/config.json").read_text())
    assert config["format_version"] == 2
    assert re.fullmatch("[0-9a-f]{40}", config["features"]["content"][0]["revision"])
    alto, baritone = config["singers"]
    assert 110 < baritone["low_hz"] + 5 < alto["low_hz"] < alto["median_hz"] < alto["high_hz"] < 520
    assert re.search("Licence: .*\n- Consent: ", (run / "voice/README.md").read_text())
    assert {path.suffix for path in (run / "voice").iterdir()} == {".json", ".safetensors", ".md"}


def test_tensorboard_has_curves_sound_pictures_and_a_table(run):
    tags = board(run).Tags()
    assert {"loss/noise", "valid/heldout/mel_error", "preview/heldout/pitch_accuracy"} <= set(tags["scalars"])
    assert {f"heldout-1/{kind}" for kind in ("target", "generated", "converted")} <= set(tags["audio"])
    assert "heldout-1/mels" in tags["images"]
    assert "heldout/examples/text_summary" in tags["tensors"]
    assert len(list(run.glob("samples/step-00000300/*.wav"))) == 6


def test_resynthesis_rebuilds_a_folder(cli, tmp_path):
    song = phrase(1)
    write(tmp_path / "in/deep/a.flac", song)
    cli("resynthesize", tmp_path / "in", "-o", tmp_path / "out")
    copy = soundfile.read(tmp_path / "out/a.wav", dtype="float32")[0]
    before, after = (np.abs(librosa.stft(audio)) for audio in (song, copy))
    assert np.linalg.norm(before - after) / np.linalg.norm(before) < 0.12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere"], "There is no folder nowhere"),
        (["train", "train.max_step=3"], "Did you mean train.max_steps?"),
        (["train", "--minutes", "soon"], "must be a number"),
        (["train", "--config", "absent.json"], "no config file"),
        (["train", "."], "would lie among the recordings"),
        (["train", "features.content.0.model=./absent"], "no model folder"),
        (["convert", "runs/typo", "song.wav", "-o", "out.wav"], "no voice folder runs/typo. Check the path.\n"),
        (["convert", "RUN", "absent.wav", "-o", "out.wav"], "no such file"),
        (["convert", "RUN", "song.wav", "-o", "out.aiff"], ".wav, .flac, .mp3, .m4a or .ogg"),
        (["convert", "RUN", "song.wav", "-o", "out.wav", "--singer", "tenor"], "Choose from: alto, baritone"),
        (["convert", "RUN", "song.wav", "-o", "out.wav"], "--singer: alto, baritone"),
        (["convert", "RUN", "song.wav", "-o", "out.wav", "--singer=alto", "--shift=up"], "auto, or semitones"),
        (["convert", "RUN", "song.wav", "-o", "out.wav", "--singer=alto", "--steps=5000"], "0 to 950"),
        (["resynthesize", "song.wav", "-o", "out.wav", "--vocoder", "x"], "weightless"),
    ],
)
def test_a_mistake_ends_in_a_short_message(cli, run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "song.wav", phrase(seconds=1))
    output = cli(*(run if word == "RUN" else word for word in arguments), succeeds=False)
    assert message in output
    assert len(output.splitlines()) <= 2


def test_a_model_that_cannot_be_downloaded_ends_in_a_remedy(tmp_path):
    command = [BIN / "melisma", "train", "--out", tmp_path / "run"]
    output = finish(start(command, HF_HUB_OFFLINE=1, HF_HUB_CACHE=tmp_path / "empty"), succeeds=False)
    assert re.fullmatch(r"Error: openai/whisper-base .*could not be downloaded.*\n.*give its folder.\n", output)


def test_help_imports_nothing_heavy():
    code = "import sys, melisma.cli; melisma.cli.parse(['train']); print({'torch', 'numpy'} & set(sys.modules))"
    assert finish(start([BIN / "python", "-c", code])) == "set()\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_has_help_with_its_default(command, capsys):
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    options = re.split(r"\n  (?=-)", capsys.readouterr().out.partition("\noptions:")[2])[2:]
    assert options
    assert [text for text in options if not re.search(r"\((default:\s|required\))", text)] == []


def test_imports_run_one_way():
    assert "4 kept, 0 broken" in finish(start([BIN / "lint-imports", "--no-cache"]))


@pytest.mark.slow
def test_the_recipe_script_runs_and_reruns_a_stage(tmp_path, recordings, tiny):
    song = write(tmp_path / "my song.flac", phrase())
    command = [ROOT / "egs/svc/run.sh", recordings, song, "--out", tmp_path / "my run", *tiny]
    finish(start([*command, "--stage", 1], cwd=tmp_path))
    assert len(list(tmp_path.glob("my run/converted/*/my song.wav"))) == 2
    assert "Training" not in finish(start([*command, "--stage", 3, "--singer", "alto"], cwd=tmp_path))


def test_a_conversion_leaves_the_slow_libraries_unimported(run, tmp_path):
    slow = {"transformers", "diffusers", "numba", "torch._dynamo", "accelerate", "matplotlib"}
    program = f"import sys; from melisma.cli import main; assert main() == 0; assert not {slow} & set(sys.modules)"
    song = write(tmp_path / "a.wav", phrase(seconds=1))
    finish(start([sys.executable, "-c", program, "convert", run, song, "-o", tmp_path / "b.wav", "--singer=alto"]))
