"""One rule for every output: Melisma replaces only what it made and nobody has changed since. And none is cut short."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import av
import numpy as np
import pytest
import soundfile
from helpers import BIN, RATE, assert_identical, finish, needs_linux, phrase, start, vowel, write
from safetensors.torch import load

from melisma import MelismaError
from melisma.audio.writing import OUTPUT_SUFFIXES, write_audio
from melisma.cli import main
from melisma.formats.card import card_terms
from melisma.formats.voice import load_bundle
from melisma.training.jobs import Job

REFUSAL = "would be lost.\nChoose another name, or add --overwrite"
SONG = phrase(0, 1)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, recordings, tiny):
    run = tmp_path_factory.mktemp("outputs") / "ada"
    settings = [*tiny, "train.save_every=1", "card.consent=for demos", "train.optimizer.warmup_steps=0"]
    assert main(["train", str(recordings / "alto"), "--out", str(run), *settings]) == 0
    return run


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def song(tmp_path):
    return write(tmp_path / "in/song.wav", SONG)


@pytest.fixture
def commands(cli, trained, song, tmp_path):
    """For each kind of output, a command that writes it, by a file that it writes."""
    out, convert = tmp_path / "out", ["convert", trained, song, "-o"]
    cli("export-voice", trained, "-o", tmp_path / "in/voice.zip")
    scores = ["--recognizer", "none", "--speaker-model", "none"]
    return {
        **{f"a{suffix}": [*convert, out / f"a{suffix}"] for suffix in OUTPUT_SUFFIXES},
        "song.mp3": ["convert", trained, song.parent, "-o", out, "--format", "mp3"],
        "a.mix.wav": [*convert, out / "a.wav", "--reverb", 0.1],
        "a.csv": [*convert, out / "a.wav", "--pitch-out", out / "a.csv"],
        "a.json": [*convert, out / "a.wav", "--save-preset", out / "a.json"],
        "b.wav": ["resynthesize", song, "-o", out / "b.wav", "--rounds", 0],
        "a.zip": ["export-voice", trained, "-o", out / "a.zip"],
        **{name: ["evaluate", trained, song.parent, "-o", out, *scores] for name in ("report.html", "files.csv")},
        "README.md": ["import-voice", tmp_path / "in/voice.zip", "-o", out],
        "app.py": ["export-space", trained, "-o", out],
    }


@pytest.mark.parametrize(
    "name",
    [
        *(f"a{suffix}" for suffix in OUTPUT_SUFFIXES),
        *("song.mp3", "a.mix.wav", "a.csv", "a.json", "b.wav", "a.zip", "report.html", "files.csv", "README.md"),
        "app.py",
    ],
)
def test_an_output_is_replaced_until_it_is_changed(cli, commands, tmp_path, name):
    for _ in range(2):
        cli(*commands[name])
    data = bytearray((file := tmp_path / "out" / name).read_bytes())
    data[-1 if name == "a.json" else len(data) // 2] ^= 0x2A  # the size and the tags stay, as after a fade
    file.write_bytes(data)
    before = contents(tmp_path)
    assert REFUSAL in cli(*commands[name], succeeds=False)
    assert contents(tmp_path) == before
    cli(*commands[name], "--overwrite")
    assert file.read_bytes() != data


def test_the_only_copy_of_a_recording_is_kept(cli, trained, song, tmp_path):
    before = write(tmp_path / "only-copy.wav", phrase(1, 1)).read_bytes()
    assert REFUSAL in cli("convert", trained, song, "-o", tmp_path / "only-copy.wav", succeeds=False)
    assert (tmp_path / "only-copy.wav").read_bytes() == before
    assert "also an input" in cli("convert", trained, song, "-o", song, "--overwrite", succeeds=False)


def test_a_folder_is_refused_before_its_first_song(cli, trained, song, tmp_path):
    write(song.with_name("z.wav"), SONG)
    own = write(tmp_path / "out/z.mix.wav", SONG)
    assert "z.mix.wav" in cli("convert", trained, song.parent, "-o", own.parent, "--reverb", 0.1, succeeds=False)
    assert list(own.parent.iterdir()) == [own]


def test_only_a_preset_is_replaced_by_a_preset(cli, run, song, tmp_path):
    before = contents(tmp_path)
    words = ["convert", run, song, "-o", tmp_path / "a.wav", "--save-preset", run / "config.json", "--overwrite"]
    assert "is not a preset" in cli(*words, succeeds=False)
    assert contents(tmp_path) == before


def test_overwriting_a_folder_keeps_what_else_it_holds(cli, run, tmp_path):
    cli("export-voice", run, "-o", archive := tmp_path / "a.zip")
    cli("import-voice", archive, "-o", out := tmp_path / "out")
    assert REFUSAL in cli("export-space", run, "-o", out, succeeds=False)  # it is Melisma's, but no Space
    (out / "notes.txt").write_text("mine")
    cli("import-voice", archive, "-o", out, "--overwrite")
    assert REFUSAL in cli("import-voice", archive, "-o", out, succeeds=False)
    assert (out / "notes.txt").read_text() == "mine"
    assert "as a run" in cli("import-voice", archive, "-o", run, "--overwrite", succeeds=False)
    assert "holds the input" in cli("export-space", out, "-o", out, "--overwrite", succeeds=False)


def test_an_output_is_written_where_no_checksum_can_be_kept(cli, trained, song, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(song))
    assert "will take --overwrite" in cli("convert", trained, song, "-o", tmp_path / "a.wav")
    assert soundfile.info(tmp_path / "a.wav").frames == RATE


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
@pytest.mark.parametrize("missing_bytes", [1, 700, 3000])
def test_a_disk_that_fills_at_the_very_end_leaves_no_file(tmp_path, suffix, missing_bytes):
    write_audio(whole := tmp_path / f"whole{suffix}", [SONG], RATE)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def blocks():
        yield SONG  # it is spooled, and is larger than the output
        resource.setrlimit(resource.RLIMIT_FSIZE, (whole.stat().st_size - missing_bytes, before[1]))

    try:
        with pytest.raises(MelismaError, match=r"Cannot write .*File too large"):
            write_audio(tmp_path / f"cut{suffix}", blocks(), RATE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(tmp_path.iterdir()) == [whole]


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_a_comment_in_any_script_is_read_back(tmp_path, suffix):
    write_audio(path := tmp_path / f"a{suffix}", [SONG], RATE, comment := "sung as Gökhan, Жанна and 歌手 🎤")
    with av.open(path) as container:
        assert comment in [*container.metadata.values(), *container.streams[0].metadata.values()]


@needs_linux
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_partial_file_outlives_a_good_rerun(cli, tmp_path, ending):
    song = write(tmp_path / "song.wav", SONG)
    program = """if True:
        import sys, time
        from melisma.audio import writing
        from melisma.cli import main
        writing.encode = lambda file, *_: (file.write(b"half"), file.flush(), time.sleep(60))
        sys.exit(main(sys.argv[1:]))
    """
    words = ["resynthesize", song, "-o", tmp_path / "a.flac", "--rounds", 0]
    process = start([sys.executable, "-c", program, *words])
    while not list(tmp_path.glob(".*.partial")):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(ending)
    assert "Traceback" not in finish(process, succeeds=False)
    assert bool(list(tmp_path.glob(".*.partial"))) == (ending == signal.SIGKILL)
    cli(*words)
    assert {path.name for path in tmp_path.iterdir()} == {"song.wav", "a.flac"}


@pytest.mark.slow
@pytest.mark.parametrize("words", [["--help"], ["info", "base", "--json"], ["info", "base"]])
@pytest.mark.parametrize("is_closed", [True, False])
def test_an_output_that_nobody_reads_is_no_error(words, is_closed):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", '"$@" >&-' if is_closed else '"$@"', "sh", BIN / "melisma", *words]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_job_whose_log_is_still_empty_has_a_quiet_status(tmp_path, caplog):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/console.log").touch()
    assert (Job(tmp_path).status().state, caplog.text) == ("stopped", "")


def test_every_command_uses_the_checkpoint_that_is_named(cli, trained, tmp_path):
    first = trained / "checkpoints/step-00000001"
    wanted = load_bundle(first).model.state_dict()
    with pytest.raises(AssertionError):
        assert_identical(wanted, load_bundle(trained).model.state_dict())
    cli("export-voice", first, "-o", tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as packed:
        assert_identical(wanted, load(packed.read("model.safetensors")))
        assert json.loads(packed.read("training.json"))["steps"] == 1
    cli("export-space", first, "-o", tmp_path / "space")
    assert_identical(wanted, load_bundle(tmp_path / "space/voice").model.state_dict())
    assert json.loads(cli("info", first, "--json"))["training"]["steps"] == 1


def test_the_later_statement_of_consent_stands(cli, run):
    (card := run / "voice/README.md").write_text(card.read_text().replace("for demos", "withdrawn\n  in May"))
    cli("train", "--out", run, "card.consent=for demos", "train.max_steps=3")
    assert card_terms(run / "voice")["consent"] == "withdrawn in May"
    cli("train", "--out", run, "card.consent=given again")
    assert card_terms(run / "voice")["consent"] == "given again"


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16", "utf-8-sig"])
def test_a_card_keeps_its_bytes_however_it_was_saved(cli, run, recordings, tmp_path, encoding):
    card, words = run / "voice/README.md", "Я согласна"
    text = card.read_text(encoding="utf-8").replace("for demos", words).replace("\n", "\r\n")
    card.write_bytes(data := text.encode(encoding, "replace"))
    cli("train", "--out", run, "card.consent=for demos", "train.max_steps=3")
    assert card.read_bytes() == data
    is_unicode = encoding.startswith("utf")
    tuning = ["train", recordings, "--from", run, "--out", tmp_path / "new", "train.max_steps=1", "preview.clips=0"]
    for command in (tuning, ["train", "--out", run, "card.licence=CC0"]):
        assert ("README.md is not Unicode" in cli(*command, succeeds=is_unicode)) != is_unicode
    assert ("README.md is not Unicode" in (info := cli("info", run))) != (words in info) == is_unicode


def test_no_output_names_a_reference(cli, song, tmp_path):
    clip = write(tmp_path / "private-voicemail.wav", phrase(1, 2, "alto"))
    extras = ["--reverb", 0.1, "--save-preset", tmp_path / "out/a.json"]
    cli("convert", "base", song, "-o", tmp_path / "out/a.wav", "--reference", clip, *extras)
    assert [b"voicemail" in data for data in contents(tmp_path / "out").values()] == [False] * 3


def test_a_report_and_a_voice_hold_no_path(cli, trained, run, song, tmp_path):
    models = ["--recognizer", tmp_path / "no such/whisper", "--speaker-model", song.parent]
    other = shutil.copytree(run, tmp_path / "other/ada")
    cli("evaluate", trained, other, run / "checkpoints/step-00000001", song.parent, "-o", tmp_path / "out", *models)
    report = json.loads((tmp_path / "out/metrics.json").read_text())
    assert list(report["voices"]) == ["ada", "ada (2)", "run/checkpoints/step-00000001"]
    assert "There is no model folder whisper" in report["not_measured"]["words"]
    written = contents(tmp_path / "out") | contents(trained / "voice")
    assert [path for path, data in written.items() if tmp_path.parent.name.encode() in data] == []


def test_evaluate_shifts_as_convert_does(cli, trained, tmp_path):
    low, own = write(tmp_path / "in/low.wav", vowel(125)), write(tmp_path / "in/alto/own.wav", phrase(1, 2, "alto"))
    options = ["--recognizer", "none", "--speaker-model", "none", "--shift", "auto-2"]
    cli("evaluate", trained, tmp_path / "in", "-o", tmp_path / "out", *options)
    rows = np.genfromtxt(tmp_path / "out/files.csv", str, delimiter=",", usecols=(1, 3), encoding="utf-8")
    assert dict(rows[1:]) == {low.name: "10.0", f"alto/{own.name}": "-2.0"}
    with contextlib.chdir(tmp_path):
        assert "+10 semitones" in cli("convert", trained, low, "-o", "a.wav", "--shift", "auto-2")
