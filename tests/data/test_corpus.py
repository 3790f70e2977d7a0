import json
import os
import re
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch
from helpers import BIN, RATE, finish, needs_linux, noise, peak_megabytes, phrase, save_whisper, silence, start, write

from melisma import MelismaError, Voice
from melisma.config.loader import load_config
from melisma.data.clips import read_features
from melisma.data.statistics import mel_statistics
from melisma.modules.inputs import Features
from melisma.training.factory import make_trainer


@pytest.fixture
def prepare(tmp_path, tiny):
    def run(folder, *settings):
        trainer = make_trainer(
            load_config(None, [*tiny, f"data.recordings={folder}", f"run.dir={tmp_path / 'run'}", *settings])
        )
        trainer.run(prepare_only=True)
        return trainer

    return run


def report(run):
    return json.loads((run / "data_report.json").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_any_name_works_in_any_locale(tmp_path, tiny):
    names = [
        "my singer 1/take 1.v2.wav",
        "歌手/第一首 é.wav",
        "lead_vocal/a.wav",
        "lead_vocal/a.flac",
        "<b>e\u0301/x/verse.wav",
        "<b>e\u0301/y/verse.wav",
        os.fsdecode(b"caf\xe9/\xff.wav"),
    ]
    for seed, name in enumerate(names):
        write(tmp_path / "in" / name, phrase(seed, 1.5))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}  # or Python would take UTF-8 anyway
    assert finish(start([BIN / "python", "-c", "print(open('LICENSE').encoding)"], **ascii_only)).strip() != "utf-8"
    song = ["convert", tmp_path / "run", tmp_path / "in" / names[1], "--singer", "歌手", "-o", tmp_path / "歌.wav"]
    both = "import sys; from melisma.cli import main; sys.exit(main(sys.argv[8:]) or main(sys.argv[1:8]))"
    training = ["train", tmp_path / "in", "--out", tmp_path / "run", *tiny]
    finish(start([BIN / "python", "-c", both, *song, *training], **ascii_only))
    singers = {singer["name"]: singer["files"] for singer in report(tmp_path / "run")["singers"]}
    assert singers == {"my singer 1": 1, "歌手": 1, "lead_vocal": 2, "<b>é": 2, "caf\udce9": 1}
    assert report(tmp_path / "run")["files"] == []
    assert "<b>é" not in (tmp_path / "run/data_report.html").read_text(encoding="utf-8")
    assert "<b>" not in (tmp_path / "run/voice/README.md").read_text(encoding="utf-8")
    assert Voice.load(tmp_path / "run").request("<b>e\u0301").singer.name == "<b>é"
    assert (tmp_path / "歌.wav").exists()


def test_loose_audio_is_one_singer_and_so_is_a_named_tree(tmp_path, prepare):
    write(tmp_path / "Ada/a.wav", phrase(0))
    write(tmp_path / "Ada/Bo/album/b.wav", phrase(1))
    assert list(prepare(tmp_path / "Ada").corpus.train) == ["Ada", "Bo"]
    assert list(prepare(tmp_path / "Ada", "data.singer=Cy").corpus.train) == ["Cy"]


def test_bad_files_are_listed_and_the_rest_is_used(tmp_path, prepare, said):
    folder = tmp_path / "in"
    good = {"good.wav": phrase(0), "short.wav": phrase(1)[RATE:][: RATE * 3 // 10], "brief.wav": phrase(2, 1.5)}
    flawed = {
        "hot.wav": np.clip(12 * phrase(3), -1, 1),
        "hissy.wav": phrase(4) + noise(3, 0.03),
        "twin.flac": good["good.wav"],
    }
    bad = {"zeros.wav": silence(2), "tick.wav": phrase(5)[RATE:][:441], "hiss.wav": noise(2, 0.1), "cut.wav": phrase(6)}
    for name, audio in (good | flawed | bad).items():
        write(folder / name, np.round(audio * 2**14) / 2**14)
    write(folder / "nan.wav", phrase(7) * np.nan, subtype="FLOAT")
    os.truncate(folder / "cut.wav", 50_000)
    (folder / "empty.wav").touch()
    (folder / "text.wav").write_text("lyrics")
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}

    used = {take.recording.name for take in prepare(folder).corpus.takes if take.clips}
    assert used == {*good, "hot.wav", "hissy.wav"}
    notes = {note["file"]: f"{note['kind']} {note['detail']}" for note in report(tmp_path / "run")["files"]}
    expected = {
        "zeros.wav": "skipped.*silent",
        "tick.wav": "skipped.*shorter",
        "hiss.wav": "skipped.*notes",
        "cut.wav": "skipped.*cut off",
        "nan.wav": "skipped.*NaN",
        "empty.wav": "skipped.*empty",
        "text.wav": "skipped.*not audio",
        "hot.wav": "clipped",
        "hissy.wav": "noise it has loud background noise",
        "twin.flac": "duplicate.*good.wav",
    }
    assert notes.keys() == expected.keys()
    for name, pattern in expected.items():
        assert re.match(pattern, notes[name])
        assert any(name in message for message in said)
    (singer,) = report(tmp_path / "run")["singers"]
    assert (singer["kept"], singer["dropped"]) == pytest.approx((10.8, 7.0), abs=0.2)
    assert re.match(r"Only 11 s of singing.*notes above [A-G]", " ".join(singer["advice"]))
    assert "data:image/png" in (tmp_path / "run/data_report.html").read_text()
    assert before == {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}


def test_a_folder_with_nothing_usable_says_what_it_holds(tmp_path, cli, tiny):
    (folder := tmp_path / "in").mkdir()
    command = ("prepare", folder, "--out", tmp_path / "run", *tiny)
    assert "is empty" in cli(*command, succeeds=False)
    (folder / "notes.txt").touch()
    assert "1 .txt" in cli(*command, succeeds=False)
    write(folder / "a.wav", silence(1))
    assert "a.wav: it is silent" in cli(*command, succeeds=False)


def test_one_short_clip_trains_without_validation(tmp_path, cli, tiny):
    write(tmp_path / "in/a.wav", phrase())
    assert "nothing left to validate on" in cli(
        "train", tmp_path / "in", "--out", tmp_path / "run", *tiny, "train.batch_size=16"
    )
    assert Voice.load(tmp_path / "run").singers == ["in"]


def test_whole_recordings_are_held_out_where_they_come_near_the_share(tmp_path, prepare):
    for seed, name in enumerate(["many/a.wav", "many/b.wav", "many/c.wav", "one/a.wav"]):
        write(tmp_path / "in" / name, np.concatenate([phrase(seed, 2), silence(2), phrase(seed + 10, 2)]))
    corpus = prepare(tmp_path / "in", "data.valid_share=0.45").corpus
    held = {singer: [clip for clip in corpus.valid["heldout"] if clip.singer == singer] for singer in corpus.train}
    assert [clip.index for clip in held["many"]] == [0, 1]
    assert not {clip.name for clip in held["many"]} & {clip.name for clip in corpus.train["many"]}
    assert ([clip.index for clip in corpus.train["one"]], [clip.index for clip in held["one"]]) == ([0], [1])


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [[15, 15], [60, 60], [30], [40, 40, 0.8]])
def test_about_a_twentieth_is_held_out_of_a_few_long_takes(tmp_path, prepare, seconds):
    for seed, length in enumerate(seconds):
        write(tmp_path / f"in/{seed}.wav", phrase(seed, length, "alto"))
    trainer = prepare(tmp_path / "in", "data.online=true")
    train, held = trainer.corpus.train["in"], trainer.corpus.valid["heldout"]
    frames = [
        [(c.name, frame) for c in clips for frame in range(c.start, c.start + c.frames)] for clips in (train, held)
    ]
    assert len(frames[1]) / sum(map(len, frames)) == pytest.approx(0.05, abs=0.012)
    assert (
        len({*frames[0], *frames[1]})
        == sum(map(len, frames))
        == sum(sum(t.summary.slices) for t in trainer.corpus.takes)
    )
    part = next(clip for clip in held if clip.offset or len(seconds) > 1)
    mel = trainer.clip_batch(part, 0).features.mel[0]
    assert torch.equal(mel, trainer.loader.whole(part.whole).mel[part.offset :])


@pytest.mark.slow
def test_just_the_stale_features_are_made_again(tmp_path, recordings, prepare, said):
    folder = shutil.copytree(recordings, tmp_path / "in")

    def made(*settings):
        said.clear()
        prepare(folder, *settings)
        return tuple(map(int, re.search(r"features of (\d+) of (\d+)", " ".join(said)).groups()))

    assert made() == (8, 8)
    assert made("train.batch_size=3") == (0, 8)
    edited, stat = folder / "alto/0.wav", (folder / "alto/0.wav").stat()
    os.utime(write(edited, phrase(50, 1.0)), ns=(stat.st_atime_ns, stat.st_mtime_ns))  # the same size and time
    write(folder / "alto/new.wav", phrase(51))
    (folder / "alto/1.wav").rename(folder / "alto/renamed.wav")
    (folder / "baritone/0.wav").unlink()
    assert made() == (2, 8)
    assert len(list(tmp_path.glob("run/cache/features/*"))) == 8
    next(tmp_path.glob("run/cache/features/*")).rename(tmp_path / "run/cache/features/.killed.partial")
    assert made() == (1, 8)
    slices = set(tmp_path.glob("run/cache/slices/*"))
    assert made(f"features.content.0.model={save_whisper(tmp_path / 'other', seed=1)}") == (8, 8)
    assert set(tmp_path.glob("run/cache/slices/*")) == slices
    assert made("features.mel.bands=80") == (8, 8)
    shutil.rmtree(tmp_path / "run/cache")
    assert made("features.mel.bands=80") == (8, 8)


def test_dull_recordings_teach_nothing_about_the_top_octave(tmp_path, prepare):
    for seed in range(2):
        write(tmp_path / f"in/bright{seed}.wav", phrase(seed, singer="alto"))
    only_bright = prepare(tmp_path / "in", "data.valid_share=0")
    expected = mel_statistics(list(only_bright.corpus.train.values()), only_bright.config.features.mel).mean[0, -10:]
    write(tmp_path / "in/low.wav", dull := soxr.resample(phrase(5, singer="alto"), RATE, 16_000), 16_000)
    write(tmp_path / "in/upsampled.wav", soxr.resample(dull[::-1], 16_000, RATE))
    mixed = prepare(tmp_path / "in", "data.valid_share=0")
    assert torch.allclose(
        mel_statistics(list(mixed.corpus.train.values()), mixed.config.features.mel).mean[0, -10:], expected
    )
    batch = mixed.load_batch(0, range(32))
    assert len(set(batch.names)) == 4
    assert batch.bands[:, 0, -10].tolist() == [name.startswith("bright") for name in batch.names]
    assert mixed.singers[0].bandwidth_hz == RATE / 2


def test_online_features_agree_with_the_cached_ones(tmp_path, recordings, prepare):
    trainer = prepare(recordings, "data.online=true")
    online = trainer.to_device(trainer.load_batch(3, range(6)))
    assert not list(tmp_path.glob("run/cache/features/*"))
    cached = prepare(recordings, "data.online=false").load_batch(3, range(6))
    for name, value in cached.tensors().items():
        assert torch.allclose(online.tensors()[name].float(), value.float(), rtol=1e-3, atol=5e-3), name


def test_a_disguise_adds_one_offset_to_a_crops_content_and_changes_nothing_else(recordings, prepare):
    plain, disguised = (
        prepare(recordings, f"data.content_shift={n}", "data.crop_frames=32").load_batch(0, range(8)) for n in (0, 1)
    )
    offset = disguised.features.content - plain.features.content
    assert offset.abs().max() > 0.01
    assert torch.allclose(offset, offset[:, :1], atol=1e-5)
    assert torch.equal(disguised.features.mel, plain.features.mel)


@pytest.mark.slow
@needs_linux
def test_an_hour_in_one_file_is_sliced_in_the_memory_of_a_few_minutes(tmp_path, prepare, tiny):
    def peak(minutes):
        (tmp_path / f"{minutes}").mkdir()
        with soundfile.SoundFile(tmp_path / f"{minutes}/a.wav", "w", RATE, 1) as file:
            part = np.concatenate([phrase(seconds=9), silence(1)])
            for _ in range(6 * minutes):
                file.write(part)
        return peak_megabytes("prepare", tmp_path / f"{minutes}", "--out", tmp_path / "run", *tiny, "data.online=true")

    few = peak(2)
    assert peak(60) - few < 100  # one copy of the hour would take 635
    corpus = prepare(tmp_path / "60", "data.online=true").corpus
    assert [clip.index for clip in corpus.train["60"] + corpus.valid["heldout"]] == list(range(360))
    assert 100 < sum(clip.seconds for clip in corpus.valid["heldout"]) <= 120


def test_cached_crops_are_the_extracted_ones_and_a_cut_off_cache_is_named(recordings, prepare):
    trainer = prepare(recordings)
    first, second = trainer.corpus.train["alto"][:2]
    read = read_features([(first, 5, 15), (second, 2, 32)])
    whole = [clip.extract(trainer.extractor) for clip in (first, second)]
    for name, expected in Features.stack([whole[0].crop(5, 15), whole[1].crop(2, 32)]).tensors().items():
        assert torch.allclose(getattr(read, name), expected, rtol=2e-3, atol=1e-3), name
    os.truncate(first.take.features / "frames.bin", 100)
    with pytest.raises(MelismaError, match="cut off"):
        read_features([(first, 5, 15)])
