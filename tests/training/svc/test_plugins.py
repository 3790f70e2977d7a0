"""A researcher's own objective and denoiser, from a package of their own."""

import json

import pytest
import torch
from helpers import BIN, finish, phrase, start, write

from melisma.formats.voice import BASE_FOLDER, load_bundle

PLUGIN = """
from melisma.models.objectives import OBJECTIVES
from melisma.models.objectives.flow import RectifiedFlow
from melisma.models.svc.denoisers import DENOISERS, GatedDenoiser

@OBJECTIVES.register("my-flow")
class MyFlow(RectifiedFlow):
    predicts = "drift"

@DENOISERS.register("mine")
class Mine(GatedDenoiser):
    pass
"""


def install(folder, code):
    (record := folder / "my_ideas-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: my-ideas\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[melisma.plugins]\nideas = my_ideas\n")
    (folder / "my_ideas.py").write_text(code)
    return folder


@pytest.mark.slow
def test_a_plugin_trains_converts_and_is_evaluated_and_its_voice_names_it(cli, recordings, tiny, tmp_path):
    song, run = write(tmp_path / "songs/a.wav", phrase(1, 1)), tmp_path / "run"
    commands = [
        ["train", recordings / "alto", "--out", run, *tiny, "model.objective=my-flow", "model.denoiser=mine"],
        ["convert", run, song, "-o", tmp_path / "out.wav"],
        ["evaluate", run, song.parent, "-o", tmp_path / "report", "--recognizer=none", "--speaker-model=none"],
    ]
    words = json.dumps([list(map(str, each)) for each in commands])
    program = f"import sys; sys.path.append({str(install(tmp_path / 'site', PLUGIN))!r}); from melisma.cli import main"
    assert " drift " in finish(start([BIN / "python", "-c", f"{program}; sys.exit(any(map(main, {words})))"]))
    assert (tmp_path / "report/report.html").is_file()
    assert "needs the plug-in my-ideas" in cli(*commands[1], succeeds=False)


def test_a_broken_plugin_is_named_and_only_if_it_is_needed(cli, recordings, tiny, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path / "site", "raise ImportError('no such library')"))
    cli("prepare", recordings / "alto", "--out", tmp_path / "plain", *tiny, "model.objective=flow")
    said = cli("train", recordings, "--out", tmp_path / "run", *tiny, "model.objective=my-flow", succeeds=False)
    assert "The plug-in ideas cannot be loaded (no such library)" in said


@pytest.mark.parametrize("change", ["model.objective=flow", "model.gated.blocks=1"])
def test_another_objective_or_denoiser_keeps_the_bases_encoder(cli, change, tmp_path):
    write(tmp_path / "ada/take.wav", phrase(1, 2))
    quick = ["train.max_steps=1", "train.batch_size=1", "preview.clips=0", "data.content_versions=1"]
    cli("train", tmp_path / "ada", "--out", tmp_path / "run", *quick, "train.base_lr_ratio=0", change)
    own, base = (load_bundle(folder).model for folder in (tmp_path / "run", BASE_FOLDER))
    assert torch.equal(own.encoder.recall.output.weight, base.encoder.recall.output.weight)
    assert not own.diffusion.denoiser.output.weight.any()


def test_a_run_of_40_steps_has_curves(cli, recordings, tiny, tmp_path):
    cli(
        "train", recordings, "--out", tmp_path, *tiny, "train.max_steps=40", "train.batch_size=1", "data.crop_frames=16"
    )
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "loss/envelope" in line] == list(range(5, 41, 5))
