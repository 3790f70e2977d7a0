"""What is already on the disk: Melisma replaces only what it made, and never a better result with a worse one."""

import json
import shutil

import pytest
from helpers import assert_identical, last_progress, phrase, write
from safetensors.torch import load_file
from toy import ToyTrainer, toy_config

from melisma import MelismaError, Voice
from melisma.audio.folders import audio_files
from melisma.cli import main
from melisma.io.runs import RUN_MARK, is_run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "logs" not in path.parts[-2:]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, recordings, tiny):
    run = tmp_path_factory.mktemp("trained")
    assert main(["train", str(recordings), "--out", str(run), *tiny]) == 0
    return run


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.mark.parametrize("command", ["convert", "resynthesize"])
def test_a_folder_of_originals_is_never_written_over(cli, trained, tmp_path, command):
    write(tmp_path / "songs/a.wav", phrase(0, 1))
    original = write(tmp_path / "songs/album/a.wav", phrase(1, 1))
    words = [command, *([trained, "--singer", "alto"] if command == "convert" else []), tmp_path / "songs"]
    before = contents(tmp_path)
    assert f"{original} was not made by Melisma" in cli(*words, "-o", original.parent, succeeds=False)
    assert contents(tmp_path) == before
    original.rename(original.with_name("b.wav"))
    for _ in range(2):  # its own result may be made again
        cli(*words, "-o", original.parent)
    assert original.with_name("b.wav").read_bytes() == before[original]


def test_a_mix_does_not_replace_someones_own(trained, tmp_path):
    song, own = write(tmp_path / "a.wav", phrase(0, 1)), write(tmp_path / "out.mix.wav", phrase(1, 1))
    with pytest.raises(MelismaError, match=f"{own.name} was not made by Melisma"):
        Voice.load(trained).convert_file(song, tmp_path / "out.wav", "alto", backing=song)
    assert not (tmp_path / "out.wav").exists()


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "files.csv"])
def test_a_report_does_not_replace_someones_own(cli, trained, recordings, tmp_path, name):
    (tmp_path / name).write_text("mine")
    output = cli("evaluate", trained, recordings, "-o", tmp_path, succeeds=False)
    assert f"{name} was not made by Melisma" in output
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_space_is_not_exported_over_the_current_folder(cli, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is the current folder" in cli("export-space", trained, "-o", ".", succeeds=False)


@pytest.mark.parametrize("name", ["logs/monday.txt", "samples/kick.wav", "cache/a", "checkpoints/a", "metrics.jsonl"])
def test_someones_own_folder_is_not_taken_for_a_run(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(MelismaError, match=f"is not a run, and its {name.split('/')[0]} would be lost"):
        ToyTrainer(toy_config(tmp_path, "train.max_steps=1")).run()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]


@pytest.mark.parametrize("gone", [[], ["checkpoints"], ["logs", ".lock"], ["checkpoints", ".lock"]])
def test_a_run_from_before_the_mark_is_still_a_run(copy, gone):
    for path in (copy / name for name in [RUN_MARK, *gone]):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert is_run(copy)


def test_two_folders_of_one_name_do_not_share_a_run(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["ada/vocals/0.wav", "ada/vocals/1.wav", "bo/vocals/0.wav", "bo/vocals/1.wav"]):
        write(tmp_path / name, phrase(seed, 1))
    cli("train", "ada/vocals", *tiny)
    before = contents(tmp_path)
    assert f"is the run of {tmp_path / 'ada/vocals'}" in cli("train", "bo/vocals", *tiny, succeeds=False)
    (tmp_path / "ada").rename("moved")
    assert "is the run of" in cli("train", "bo/vocals", *tiny, succeeds=False)
    (tmp_path / "moved").rename("ada")
    assert contents(tmp_path) == before
    (tmp_path / "ada").rename("moved")
    assert "Resuming from step 2" in cli("train", "moved/vocals", *tiny, "train.max_steps=3")


def test_a_voice_outlives_its_checkpoints(cli, copy, tiny, tmp_path):
    shutil.rmtree(copy / "checkpoints")
    before = contents(copy)
    assert f"with --from {copy}" in cli("train", "--out", copy, *tiny, succeeds=False)
    assert contents(copy) == before


def test_from_is_never_ignored(cli, trained, copy, recordings, tiny):
    before = contents(copy)
    for start, message in [
        (trained, "has already begun, from scratch"),
        (copy, "from itself"),
        (copy / "voice", "itself"),
    ]:
        assert message in cli("train", recordings, "--out", copy, "--from", start, *tiny, succeeds=False)
    assert contents(copy) == before


def test_the_same_recordings_are_not_counted_twice(cli, trained, recordings, tiny, tmp_path):
    cli("train", recordings, "--out", tmp_path, "--from", trained, *tiny)
    assert Voice.load(tmp_path).config.singers == Voice.load(trained).config.singers


@pytest.fixture
def past_its_best(cli, copy, tiny):
    """A run whose best is step 2, and whose later weights are ruined."""
    settings = ["--out", copy, *tiny, "train.max_steps=8", "train.valid_every=2", "train.keep_checkpoints=1"]
    cli("train", *settings, "train.optimizer.learning_rate=1", "train.optimizer.warmup_steps=0", "train.ema_decay=0")
    assert last_progress(copy)["best_step"] == 2
    return ["train", *settings]


@pytest.mark.parametrize("change", ["sampling.guidance=0", "sampling.steps=1", "seed=1"])
def test_other_conditions_do_not_cost_the_best_voice(cli, copy, past_its_best, change):
    best, score = (copy / "voice/model.safetensors").read_bytes(), last_progress(copy)["best_score"]
    output = cli(*past_its_best, change, "train.max_steps=10")
    assert (copy / "voice/model.safetensors").read_bytes() == best
    assert (copy / "checkpoints/step-00000002").is_dir()
    is_measured = "guidance" not in change  # validation samples without it
    assert ("step 2 is scored again" in output) == is_measured
    assert (last_progress(copy)["best_score"] != score) == ("steps" in change)  # it draws no noise either


def test_a_best_voice_that_cannot_be_scored_again_is_set_aside(cli, copy, past_its_best):
    best = {name: value.clone() for name, value in load_file(copy / "voice/model.safetensors").items()}
    shutil.rmtree(copy / "checkpoints/step-00000002")
    assert "A copy stays in" in cli(*past_its_best, "sampling.steps=1")
    assert_identical(Voice.load(copy / "voice-step-00000002").model.state_dict(), best)


def test_each_file_is_found_once_whatever_the_links(tmp_path):
    files = [write(tmp_path / "in" / name, phrase(0, 0.3)) for name in ("a/0.wav", "b/0.wav")]
    write(tmp_path / "elsewhere/0.wav", phrase(0, 0.3))
    links = {"a/up": "..", "a/top": "../..", "again": "b", "loop": "loop", "x": "y", "y": "x", "c": "../elsewhere"}
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    assert audio_files(tmp_path / "in") == [*files, tmp_path / "in/c/0.wav"]


def test_a_link_that_loops_under_an_audio_name_is_a_bad_file(cli, tmp_path):
    write(tmp_path / "in/a.wav", phrase(0, 0.5))
    (tmp_path / "in/b.wav").symlink_to("b.wav")
    assert "1 of 2 files" in cli("resynthesize", tmp_path / "in", "-o", tmp_path / "out", succeeds=False)


def test_a_mel_is_limited_by_its_cost(copy):
    config = json.loads((copy / "voice/config.json").read_text())
    config["features"]["mel"].update(fft_size=16_384, hop=32, sample_rate=96_000)
    (copy / "voice/config.json").write_text(json.dumps(config))
    with pytest.raises(MelismaError, match=r"too much memory.*at least 375"):
        Voice.load(copy)
