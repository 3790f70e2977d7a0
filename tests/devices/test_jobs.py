"""Each job, with its default settings, on the second device: it runs, and it agrees with the CPU."""

import json
import math
import shutil

import numpy as np
import pytest
import soundfile
from helpers import AMPHION_MODEL, RATE, ROOT, db, last_progress, last_state, metrics, phrase, write
from second import IS_REAL, TOLERANCE, run_command

from melisma import Voice
from melisma.training.svc import trainer as svc_trainer

SONG = phrase(9, 2)
AGREEMENT_DB = 25 if IS_REAL else 50


@pytest.fixture(scope="module")
def on_both(there, tmp_path_factory):
    """Runs a command on the CPU and on the device, each with its own path for OUT. Gives the two paths."""

    def run(*words, name="out"):
        paths = [tmp_path_factory.mktemp(device) / name for device in ("cpu", "device")]
        for path, options in zip(paths, (["--device", "cpu"], []), strict=True):
            output = there(run_command, *[path if word == "OUT" else word for word in words], *options)
            assert "preview failed" not in output
            assert "Not measuring the words" not in output
        return paths

    return run


@pytest.fixture(scope="module")
def runs(on_both, recordings):
    return on_both("train", recordings, "--out", "OUT", "train.max_steps=3")


@pytest.fixture(scope="module")
def song(tmp_path_factory):
    return write(tmp_path_factory.mktemp("song") / "song.wav", SONG)


def figures(run, *prefixes):
    lines = metrics(run)
    return {(line["step"], key): value for line in lines for key, value in line.items() if key.startswith(prefixes)}


def assert_trained_alike(runs, tolerance=TOLERANCE):
    on_cpu, on_device = (figures(run, "loss/", "valid/", "gradient_norm/") for run in runs)
    assert {key.partition("/")[0] for _, key in on_cpu} == {"loss", "valid", "gradient_norm"}
    assert on_device == pytest.approx(on_cpu, rel=tolerance, abs=tolerance / 10)
    assert last_progress(runs[1])["skipped"] == 0
    assert " on cpu " not in (runs[1] / "logs/process-0.log").read_text()


def assert_sound_alike(first, second):
    assert db(first) > -40
    assert db(first - second) < db(first) - AGREEMENT_DB


def test_a_voice_is_trained_from_the_base_validated_and_previewed(runs):
    assert json.loads((runs[1] / "config.json").read_text())["train"]["init_from"] == "base"
    assert_trained_alike(runs)
    previews = [figures(run, "preview/heldout/mel_error", "preview/heldout/pitch_accuracy") for run in runs]
    assert len(previews[0]) == 2
    assert previews[1] == pytest.approx(previews[0], rel=TOLERANCE)
    for kind in ("generated", "converted"):
        assert_sound_alike(*(soundfile.read(next(run.glob(f"samples/*/heldout-1-{kind}.wav")))[0] for run in runs))


@pytest.mark.slow
def test_a_run_resumes_on_either_device(there, runs, tmp_path):
    copies = [shutil.copytree(run, tmp_path / str(number)) for number, run in enumerate(reversed(runs))]
    for copy, device in zip(copies, ("cpu", "auto"), strict=True):
        words = ["train", "--out", copy, "train.max_steps=5", "preview.clips=0", "--device", device]
        assert "Resuming from step 3" in there(run_command, *words)
    on_cpu, on_device = (figures(copy, "loss/", "valid/") for copy in copies)
    assert on_device == pytest.approx(on_cpu, rel=TOLERANCE, abs=TOLERANCE / 10)
    assert {float(value) for key, value in last_state(copies[1]).items() if key.endswith("/step")} == {5}


@pytest.mark.slow
def test_a_voice_is_fine_tuned(on_both, runs, recordings):
    words = [recordings / "alto", "--from", runs[0], "train.max_steps=2", "preview.clips=0"]
    tuned = on_both("train", *words, "--out", "OUT")
    assert_trained_alike(tuned)
    on_cpu, on_device = (figures(run, "monitor/")[2, "monitor/baritone/drift"] for run in tuned)
    assert on_device == pytest.approx(on_cpu, rel=10 * TOLERANCE)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--excitation", "pulses", "--sampler", "ddpm", "--guidance", "0.5", "--formant", "2", "--tune", "auto"],
        ["--excitation", "pulses", "--sampler", "dpm", "--steps", "3", "--gate", "auto", "--rounds", "1"],
    ],
)
def test_the_exported_voice_converts(on_both, runs, song, options):
    words = [runs[1] / "voice", song, "--singer", "alto", "--exact", *options]  # only a CPU rounds to 8 bits
    assert_sound_alike(*(soundfile.read(path)[0] for path in on_both("convert", *words, "-o", "OUT", name="a.wav")))


def test_a_reference_converts(on_both, recordings, song):
    words = ["convert", "base", song, "--reference", recordings / "alto/3.wav", "--exact", "-o", "OUT"]
    assert_sound_alike(*(soundfile.read(path)[0] for path in on_both(*words, name="a.wav")))


def test_a_song_is_resynthesised(on_both, song):
    outputs = on_both("resynthesize", song, "-o", "OUT", "--rounds", 2, name="a.wav")
    assert_sound_alike(*(soundfile.read(path)[0] for path in outputs))


def streamed(run, device):
    stream = Voice.load(run, device).stream(RATE, "alto", 12)
    return np.concatenate([stream.process(block) for block in np.array_split(SONG, 40)])


def test_a_stream_sings(there, runs):
    on_cpu, on_device = (there(streamed, runs[1], device) for device in ("cpu", "auto"))
    assert db(on_cpu) > -40
    assert db(on_cpu - on_device) < db(on_cpu) - 60


@pytest.mark.slow
def test_a_voice_is_evaluated(on_both, runs, song):
    words = ["evaluate", runs[1], song.parent, "--singer", "alto", "--speaker-model", "none", "-o", "OUT"]
    reports = [json.loads((folder / "metrics.json").read_text()) for folder in on_both(*words)]
    on_cpu, on_device = (next(iter(report["voices"].values()))["converted"] for report in reports)
    assert list(reports[1]["not_measured"]) == ["timbre"]
    for key in ("pitch_accuracy", "loudness_correlation"):
        assert on_device[key] == pytest.approx(on_cpu[key], abs=0.02)
        assert on_device[key] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gan", "wavernn"])
def test_a_vocoder_is_trained_and_used(on_both, recordings, song, kind):
    recipe = ["--config", ROOT / f"egs/vocoder/{kind}.json", "train.max_steps=2"]
    trained = on_both("train", recordings / "alto", *recipe, "--out", "OUT")
    assert_trained_alike(trained)
    on_cpu, on_device = (
        soundfile.read(path)[0]
        for path in on_both("resynthesize", song, "--vocoder", trained[1], "-o", "OUT", name="a.wav")
    )
    if kind == "gan":
        assert_sound_alike(on_cpu, on_device)
    else:  # each sample is drawn from those before it, so the least rounding leads elsewhere
        assert db(on_device) == pytest.approx(db(on_cpu), abs=1)


@pytest.mark.slow
def test_a_recogniser_is_trained(on_both, spelt):
    recipe = ["--config", ROOT / "egs/recognizer/whisper_ctc.json", "train.max_steps=2"]
    trained = on_both("train", spelt, *recipe, "--out", "OUT")
    assert_trained_alike(trained, 0.3 if IS_REAL else TOLERANCE)
    assert figures(trained[1], "preview/").keys() == figures(trained[0], "preview/").keys() != set()


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_trains(there, runs, tmp_path, precision):
    run = shutil.copytree(runs[1], tmp_path / "run")
    there(run_command, "train", "--out", run, "train.max_steps=12", f"train.precision={precision}", "preview.clips=0")
    errors = figures(run, "valid/heldout/mel_error")
    assert errors[12, "valid/heldout/mel_error"] < errors[3, "valid/heldout/mel_error"] < math.inf


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("recipe", ["vocoder/gan", "vocoder/wavernn", "recognizer/whisper_ctc", "base"])
def test_the_other_trainers_run_in_mixed_precision(there, recordings, spelt, tmp_path, recipe, precision):
    data = [spelt if "recognizer" in recipe else recordings]
    data += ["model.reference.width=8"] if recipe == "base" else ["--config", ROOT / f"egs/{recipe}.json"]
    quick = ["train.max_steps=2", "train.batch_size=2", "train.log_every=1", "preview.clips=0"]
    there(run_command, "train", *data, *quick, f"train.precision={precision}", "--out", tmp_path)
    losses = figures(tmp_path, "loss/", "valid/")
    assert losses
    assert all(map(math.isfinite, losses.values()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["data.online=true"],
        ["--from", "scratch", "train.accumulate=2", "train.gradient_checkpointing=true", "preview.training_batch=true"],
        [*AMPHION_MODEL, "model.schedule.sampling=clamped"],
        ["model.reference.width=8", "model.reference.dropout=0"],
    ],
)
def test_other_kinds_of_voice_are_trained(on_both, recordings, settings):
    quick = ["train.max_steps=2", "train.batch_size=4", "preview.recognizer=null"]
    assert_trained_alike(on_both("train", recordings, *settings, *quick, "--out", "OUT"))


def train_leaving_the_clips_behind(recordings, run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(svc_trainer, "to_device", lambda clip, device: clip)
        run_command("train", recordings, "--out", run, "train.max_steps=1")


def test_a_tensor_that_is_left_behind_fails(there, runs, recordings, tmp_path):
    shutil.copytree(runs[1], tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints", "voice"))
    with pytest.raises(RuntimeError, match=r"same device|device type|MPS"):
        there(train_leaving_the_clips_behind, recordings, tmp_path / "run")
