"""The exported folder, run by ONNX Runtime."""

import importlib.util
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr
from helpers import BIN, RATE, ROOT, db, finish, noise, phrase, pitch_accuracy, spectrum, start, write
from throats import band_levels_db

from melisma.cli import main

NO_TORCH = "import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'melisma', 'scipy', 'librosa']))"


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx") / "voice"
    assert main(["export-onnx", str(run), "-o", str(folder), "--contrast", "0.3", "--steps", "2"]) == 0
    return folder


@pytest.fixture(scope="module")
def example(exported):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(exported)
        spec = importlib.util.spec_from_file_location("example", exported / "convert.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_the_example_converts_a_file_where_there_is_no_torch(exported, sing, tmp_path):
    song = phrase(4, 3)
    program = f"{NO_TORCH}; sys.path[0] = '.'; runpy.run_path('convert.py', run_name='__main__')"
    arguments = [write(tmp_path / "song.flac", song), tmp_path / "out.wav", "--singer", "alto", "--shift", "12"]
    finish(start([sys.executable, "-c", program, *arguments], exported, PYTHONPATH="", PYTHONDONTWRITEBYTECODE=1))
    sung, rate = soundfile.read(tmp_path / "out.wav", dtype="float32")
    assert (len(sung), rate) == (len(song), RATE)
    assert pitch_accuracy(song, sung, 12) > 0.9
    assert db(sung) == pytest.approx(db(song), abs=1.5)
    own, other = (np.linalg.norm(spectrum(sung) - spectrum(sing(song, RATE, n, 12))) for n in ("alto", "baritone"))
    assert own < other / 2


@pytest.mark.parametrize("rate", [RATE, 48_000])
def test_the_streaming_example_sings_as_a_stream_where_there_is_no_torch(rate, exported, voice, tmp_path):
    song = phrase(4, 2) + noise(2, 0.0003)
    program = f"{NO_TORCH}; sys.path[0] = '.'; runpy.run_path('stream.py', run_name='__main__')"
    stereo = write(tmp_path / "song.wav", np.outer(soxr.resample(song, RATE, rate), [1, -1]), rate, subtype="FLOAT")
    arguments = [stereo, tmp_path / "out.wav", "--singer", "baritone", "--shift", "5"]
    finish(start([sys.executable, "-c", program, *arguments], exported, PYTHONPATH="", PYTHONDONTWRITEBYTECODE=1))
    made = soxr.resample(soundfile.read(tmp_path / "out.wav", dtype="float32")[0], rate, RATE)
    stream = voice.stream(RATE, "baritone", 5, contrast=0.3, steps=2)
    wanted = stream.process(np.pad(song, (0, stream.latency)))[stream.latency :]
    assert db(made - wanted) < db(wanted) - (30 if rate == RATE else 15) < db(song - wanted) - 12
    assert f"the latency is {stream.latency} samples" in (exported / "STREAMING.md").read_text()


@pytest.mark.parametrize("script", ["convert.py", "stream.py"])
@pytest.mark.parametrize(
    ("words", "cause"), [(["out.mp3"], "must end in .wav"), (["out.wav", "--shift", "nan"], "not nan")]
)
def test_the_examples_refuse_another_format_and_a_shift_that_is_no_number(script, words, cause, exported, tmp_path):
    command = [
        sys.executable,
        "-B",
        exported / script,
        write(tmp_path / "in.wav", phrase(1, 1)),
        *words,
        "--singer",
        "alto",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr, list(tmp_path.glob("out.*"))) == (2, True, [])


def test_the_page_on_streaming_names_every_input_and_output(exported):
    step, page = onnxruntime.InferenceSession(exported / "step.onnx"), (exported / "STREAMING.md").read_text()
    names = {re.sub(r"\..*", ".*", port.name) for port in step.get_inputs() + step.get_outputs()}
    assert names == set(re.findall(r"^\| `(.+?)` \|", page, re.MULTILINE))


def test_the_example_keeps_a_voice_in_opposite_phase(example):
    song = phrase(4, 1)
    assert example.mono(np.outer(song, [1, -1])) == pytest.approx(song, abs=1e-6)


@pytest.mark.slow
def test_the_example_gives_the_waveform_of_the_renderer_on_long_blocks(example, voice):
    song, timing = phrase(4, 4) + noise(4, 0.0003), {"block_ms": 500, "lookahead_ms": 500}
    for excitation in ("singer", "source"):
        wanted = voice.convert(song, RATE, "alto", 0, contrast=0.3, steps=2, excitation=excitation, **timing)
        assert db(example.convert(song, RATE, "alto", 0, excitation) - wanted) < db(wanted) - 35


def test_the_example_fills_the_bands_that_a_song_lacks(example, sing):
    dull = soxr.resample(soxr.resample(phrase(4, 2), RATE, 8000), 8000, RATE)
    sung = (dull, example.convert(dull, RATE, "alto", 0), sing(dull))
    source, made, wanted = (band_levels_db(each, (4500, 7000))[0] for each in sung)
    assert made > source + 20
    assert made == pytest.approx(wanted, abs=4)


@pytest.mark.parametrize("samples", [0, 441, RATE])
def test_the_example_keeps_the_length_of_silence(samples, example):
    sung = example.convert(np.zeros(samples, np.float32), RATE, "alto", 0)
    assert len(sung) == samples
    assert np.abs(sung).max(initial=0) < 1e-4


def test_it_carries_the_card_and_no_path_of_this_machine(exported, voice):
    assert (exported / "README.md").read_bytes() == (voice.folder / "README.md").read_bytes()
    for graph in exported.rglob("*.onnx"):
        assert not any(bytes(place) in graph.read_bytes() for place in (ROOT, BIN.parent))


def test_what_cannot_be_exported_is_refused(cli, run, exported, tmp_path):
    def refusal(*arguments):
        return cli("export-onnx", *arguments, succeeds=False)

    assert "would be lost" in refusal(run, "-o", exported.parent)
    assert "Amphion" in refusal(ROOT / "tests/compat/released/imported", "-o", tmp_path / "new")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_example_runs_on_its_requirements_alone(exported, tmp_path):
    finish(start([BIN / "python", "-m", "venv", tmp_path / "venv"]))
    python, wanted = tmp_path / "venv/bin/python", ["-r", exported / "requirements.txt", "-c", ROOT / "constraints.txt"]
    finish(start([python, "-m", "pip", "install", *wanted], tmp_path, PYTHONPATH=""))
    assert "torch" not in finish(start([python, "-m", "pip", "list"], tmp_path, PYTHONPATH=""))
    song = write(tmp_path / "song.wav", phrase(4, 2), 48_000)
    finish(start([python, exported / "convert.py", song, "out.wav", "--singer", "alto"], tmp_path, PYTHONPATH=""))
    finish(start([python, exported / "stream.py", song, "live.wav", "--singer", "alto"], tmp_path, PYTHONPATH=""))
    assert [soundfile.info(tmp_path / name).frames for name in ("out.wav", "live.wav")] == [2 * RATE] * 2


@pytest.mark.slow
def test_a_voice_from_the_base_is_dried_as_well_as_in_a_file_conversion(cli, recordings, tmp_path):
    cli("train", recordings / "alto", "--out", tmp_path / "run", "train.max_steps=1", "preview.clips=0")
    cli("export-onnx", tmp_path / "run", "-o", tmp_path / "exported")
    song = write(tmp_path / "song.wav", np.pad(phrase(4, 2), (0, RATE)) + noise(3, 0.02), subtype="FLOAT")
    finish(start([sys.executable, "convert.py", song, tmp_path / "made.wav"], tmp_path / "exported"))
    cli("convert", tmp_path / "run", song, "-o", tmp_path / "wanted.wav", "--shift", 0)
    made, wanted = (soundfile.read(tmp_path / f"{name}.wav")[0] for name in ("made", "wanted"))
    heard, is_rest = soundfile.read(song)[0], slice(5 * RATE // 2, None)
    assert db(made) == pytest.approx(db(wanted), abs=1)
    assert db(made[is_rest]) < min(db(wanted[is_rest]) + 6, db(heard[is_rest]) - 6)
