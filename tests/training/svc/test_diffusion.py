"""The diffusion trainer's invariants, with real processes where they matter: gloo on a CPU, NCCL on GPUs."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from faulty import FaultyTrainer
from helpers import (
    BIN,
    RATE,
    ROOT,
    assert_identical,
    finish,
    free_port,
    last_progress,
    last_state,
    metrics,
    phrase,
    relative_distance,
    save_whisper,
    start,
    torchrun,
    write,
)
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from melisma import MelismaError, Voice
from melisma.cli import main
from melisma.config.loader import load_config
from melisma.models.svc.denoisers import GatedDenoiser
from melisma.training.svc.diffusion import DiffusionTrainer

FAULTY = ROOT / "tests/faulty.py"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def settings(recordings, tiny):
    """Ten steps of five clips, at a rate that moves the weights well clear of their start."""
    exact = ["train.max_steps=10", "train.optimizer.warmup_steps=2", "train.optimizer.learning_rate=0.01"]
    return [
        f"data.recordings={recordings}",
        *tiny,
        *exact,
        f"data.valid_sets.all={recordings}",
    ]


@pytest.fixture(scope="module")
def alone(tmp_path_factory, settings):
    run = tmp_path_factory.mktemp("alone")
    assert main(["train", "--out", str(run), *settings]) == 0
    return run


@pytest.fixture
def faulty(cli, settings, monkeypatch, tmp_path):
    """Train in this process, with faults."""

    def run(faults, *more, out=tmp_path, succeeds=True):
        monkeypatch.setattr("melisma.training.svc.diffusion.DiffusionTrainer", FaultyTrainer)
        monkeypatch.setenv("FAULTS", json.dumps(faults))
        return cli("train", "--out", out, *settings, *more, succeeds=succeeds)

    return run


def devices_for(processes):
    return [] if torch.cuda.device_count() >= processes else ["train.device=cpu"]


def launch(processes, run, settings, faults=None, succeeds=True):
    command = [*torchrun(processes), FAULTY, "--out", run, *devices_for(processes), *settings]
    return finish(start(command, FAULTS=json.dumps(faults or {})), succeeds)


def assert_ranks_agree(run, processes):
    for rank in range(1, processes):
        assert_identical(load_file(run / "rank-0.safetensors"), load_file(run / f"rank-{rank}.safetensors"))


def assert_matches(run, alone):
    assert relative_distance(last_state(alone), last_state(run)) < 1e-4
    expected, found = (next(line for line in metrics(each)[::-1] if "valid/all/clips" in line) for each in (alone, run))
    assert found == pytest.approx(expected, rel=1e-3)
    assert found["valid/all/clips"] == 8


def test_the_comparison_can_fail(cli, settings, alone, tmp_path):
    cli("train", "--out", tmp_path, *settings, "train.batch_size=4")
    assert relative_distance(last_state(alone), last_state(tmp_path)) > 1e-3


@pytest.mark.parametrize(
    "change",
    ["train.accumulate=4", "train.gradient_checkpointing=true", pytest.param("train.compile=true", marks=slow)],
)
def test_how_a_step_is_computed_does_not_change_it(cli, settings, alone, tmp_path, change):
    cli("train", "--out", tmp_path, *settings, change)
    assert_matches(tmp_path, alone)


@pytest.mark.parametrize(
    "change", ["data.online=true", "train.precision=bf16", pytest.param("train.precision=fp16", marks=slow)]
)
def test_online_features_and_half_precision_give_nearly_the_same_losses(cli, settings, alone, tmp_path, change):
    cli("train", "--out", tmp_path, *settings, change)
    assert metrics(tmp_path)[0]["loss/prior"] == pytest.approx(metrics(alone)[0]["loss/prior"], rel=0.02)
    assert metrics(tmp_path)[0]["loss/prior"] != metrics(alone)[0]["loss/prior"]


def test_accelerates_two_processes_agree_with_one(settings, alone, tmp_path):
    tmp_path /= "run"  # with no neighbour whose features it could take
    launcher = [BIN / "accelerate", "launch", "--multi_gpu", "--num_processes", 2, "--main_process_port", free_port()]
    command = [*launcher, FAULTY, "--out", tmp_path, *devices_for(2), *settings, "train.accumulate=2"]
    output = finish(start(command, FAULTS=json.dumps({"count collectives": [[0, 0]]})))
    assert output.count("with 2 processes") == 1
    assert_matches(tmp_path, alone)
    assert_ranks_agree(tmp_path, 2)
    logs = [(tmp_path / f"logs/process-{rank}.log").read_text() for rank in range(2)]
    assert sum(int(re.search(r"features of (\d) of 8", log)[1]) for log in logs) == 8  # shared out, none twice
    assert logs[0].count("synchronising gradients") == 10  # once a step, not once a micro-batch
    between_two_steps = logs[0].split("synchronising gradients")[2].splitlines()[1:-1]
    beside_ddps = [line.partition("collective: ")[2] for line in between_two_steps]
    assert beside_ddps == ["on the device", "between CPUs", "between CPUs"]


@slow
def test_three_processes_count_each_of_eight_clips_once(settings, alone, tmp_path):
    launch(3, tmp_path, settings)
    assert_matches(tmp_path, alone)
    assert_ranks_agree(tmp_path, 3)


@slow
def test_two_launchers_join_as_two_machines(settings, alone, tmp_path):
    command = [*torchrun(1), "--nnodes", 2]
    rest = [FAULTY, "--out", tmp_path, "train.device=cpu", *settings]
    for machine in [start([*command, "--node-rank", rank, *rest]) for rank in range(2)]:
        finish(machine)
    assert_matches(tmp_path, alone)
    assert_ranks_agree(tmp_path, 2)


@slow
def test_a_slow_preparation_does_not_time_the_others_out(settings, tmp_path):
    launch(2, tmp_path, [*settings, "train.timeout_minutes=0.2"], {"slow preparation": [[0, 0], [0, 1]]})
    assert last_progress(tmp_path)["step"] == 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_a_voice_and_resuming_is_exact(faulty, tmp_path, name):
    exact = ["train.max_steps=20", "model.prior.content_dropout=0.2", "train.device=cpu"]
    faulty({}, *exact, out=tmp_path / "whole")
    assert "Stopped at step 10" in faulty({name: [[9, 0]]}, *exact, out=tmp_path / "parts")
    assert len(Voice.load(tmp_path / "parts").convert(phrase(seconds=1), RATE, "alto")) == RATE
    assert "Resuming from step 10" in faulty({}, *exact, out=tmp_path / "parts")
    assert_identical(last_state(tmp_path / "whole"), last_state(tmp_path / "parts"))
    assert_identical(*(load_file(tmp_path / run / "voice/model.safetensors") for run in ("whole", "parts")))


@slow
def test_resuming_three_processes_is_exact_after_one_is_killed(settings, tmp_path):
    settings = [*settings, "train.save_every=4", "model.prior.content_dropout=0.2", "train.device=cpu"]
    launch(3, tmp_path / "whole", settings)
    launch(3, tmp_path / "parts", settings, {"SIGKILL": [[6, 1]]}, succeeds=False)
    assert "Resuming from step 4" in launch(3, tmp_path / "parts", settings)
    assert_identical(last_state(tmp_path / "whole"), last_state(tmp_path / "parts"))


@pytest.mark.slow
def test_a_run_moves_between_one_process_and_two(faulty, settings, alone, tmp_path):
    faulty({"SIGTERM": [[2, 0]]})
    assert "Stopped at step 7" in launch(2, tmp_path, settings, {"SIGTERM": [[6, 1]]})
    assert "Resuming from step 7" in faulty({})
    assert_matches(tmp_path, alone)


@pytest.mark.slow
def test_a_fault_on_one_rank_skips_the_step_on_all(faulty, settings, tmp_path):
    steps = {"nan loss": 1, "memory in forward": 2, "nan gradient": 4, "memory while loading": 6}
    launch(2, tmp_path / "two", [*settings, "train.accumulate=2"], {kind: [[step, 1]] for kind, step in steps.items()})
    faulty({"memory in backward": [[step, 0] for step in steps.values()]}, out=tmp_path / "one")
    assert last_progress(tmp_path / "two")["skipped"] == 4
    assert_ranks_agree(tmp_path / "two", 2)
    assert_matches(tmp_path / "two", tmp_path / "one")
    with safe_open(tmp_path / "two/skipped/step-00000002-process-1.safetensors", "pt") as saved:
        assert saved.get_tensor("0.mel").isnan().any()
        assert re.fullmatch(r"(alto|baritone)/\d\.wav", json.loads(saved.metadata()["files"])[0])


@slow
def test_a_failure_inside_the_synchronised_backward_ends_every_process_resumably(settings, alone, tmp_path):
    output = launch(2, tmp_path, [*settings, "train.save_every=4"], {"memory in backward": [[5, 1]]}, succeeds=False)
    assert "Start the same command again" in output
    launch(2, tmp_path, settings)
    assert_matches(tmp_path, alone)


@pytest.mark.parametrize(("kind", "advice"), [("nan loss", "learning_rate"), ("memory in forward", "train.accumulate")])
def test_many_skips_in_a_row_stop_the_run_with_advice(faulty, tmp_path, kind, advice):
    output = faulty({kind: [[step, 0] for step in (0, 1, 3, 4, 5)]}, "train.max_skips=3", succeeds=False)
    assert re.search(f"3 skipped steps in a row.*\n.*{advice}", output)
    assert last_progress(tmp_path)["step"] == 6


def test_nan_weights_are_never_saved(faulty, tmp_path):
    assert "nothing was saved" in faulty({"nan weights": [[4, 0]]}, "train.save_every=3", succeeds=False)
    assert last_progress(tmp_path)["step"] == 3
    assert Voice.load(tmp_path).model.scaling.log_spread.isfinite().all()


def test_a_run_goes_on_with_another_dropout_than_it_began_with(cli, settings, alone, tmp_path):
    run = shutil.copytree(alone, tmp_path / "run")
    steps = last_progress(run)["step"] + 1
    cli("train", "--out", run, *settings, "model.prior.content_dropout=0.3", f"train.max_steps={steps}")
    assert last_progress(run)["step"] == steps


def test_a_resume_with_another_model_or_other_singers_is_refused(cli, settings, alone, tmp_path, recordings):
    run = shutil.copytree(alone, tmp_path / "run")

    def stored():
        return {p: p.read_bytes() for p in run.rglob("*") if p.is_file() and not {"logs", "cache"} & set(p.parts)}

    before, cached = stored(), set(run.glob("cache/features/*"))
    shutil.copytree(recordings, tmp_path / "more")
    write(tmp_path / "more/tenor/a.wav", phrase(9))
    for change, message in [
        ("model.gated.width=8", "model.gated.width was 16 and is now 8"),
        ("features.mel.bands=80", "features.mel.bands was 128 and is now 80"),
        (f"data.recordings={tmp_path / 'more'}", "is now ['alto', 'baritone', 'tenor']"),
        (f"features.content.0.model={save_whisper(tmp_path / 'other', seed=1)}", "content encoder weights was"),
    ]:
        assert message in cli("train", "--out", run, *settings, change, succeeds=False)
    assert stored() == before
    assert cached <= set(run.glob("cache/features/*"))


def test_fine_tuning_adds_singers_and_the_old_keep_their_rows(cli, alone, tmp_path):
    for seed, name in enumerate(["aa/0.wav", "aa/1.wav", "baritone/0.wav"]):
        write(tmp_path / "in" / name, phrase(30 + seed))
    command = [
        "train",
        tmp_path / "in",
        "--out",
        tmp_path / "run",
        "--from",
        alone,
        "preview.clips=0",
        "train.batch_size=6",
        "train.rehearsal=0",  # which would move the rows of those without recordings, to hold their sound
    ]
    cli(*command, "train.max_steps=2")
    cli(*command, "train.max_steps=4")
    old, new = (load_file(run / "voice/model.safetensors") for run in (alone, tmp_path / "run"))
    assert Voice.load(tmp_path / "run").singers == ["alto", "baritone", "aa"]
    tables = [name for name in old if name.endswith("rows")]
    assert len(tables) == 4
    for name in tables:
        assert torch.equal(new[name][0], old[name][0])
        assert not torch.equal(new[name][1], old[name][1])
    assert torch.equal(new["encoder.head.mean"][:2], old["encoder.head.mean"])
    assert torch.equal(new["memories.slots"][0], old.pop("memories.slots")[0])  # the other has new recordings
    for name, value in old.items():
        assert torch.allclose(new[name][: len(value)] if value.ndim else new[name], value, atol=1e-3)


def test_fine_tuning_keeps_the_terms_and_watches_the_old_singers(cli, alone, tmp_path):
    old = shutil.copytree(alone / "voice", tmp_path / "old")
    card = (old / "README.md").read_text().replace("Licence: not stated", "Licence: CC BY-NC 4.0")
    (old / "README.md").write_text(card.replace("Consent: not stated", "Consent: given in writing"))
    write(tmp_path / "in/tenor/0.wav", phrase(30))

    def tune(name, base, rate):
        rates = [f"train.optimizer.learning_rate={rate}", "train.optimizer.warmup_steps=0", "train.batch_size=2"]
        out = ["--out", tmp_path / name, "--from", base]
        return cli("train", tmp_path / "in", *out, *rates, "preview.clips=0", "train.max_steps=4", "train.rehearsal=0")

    assert "Fine-tuning has changed" not in tune("gentle", old, 1e-6)
    assert metrics(tmp_path / "gentle")[-1]["monitor/alto/drift"] < 0.01
    assert "Fine-tuning has changed how alto, baritone sound" in tune("rough", tmp_path / "gentle", 0.1)
    for name in ("gentle", "rough"):
        card = (tmp_path / name / "voice/README.md").read_text()
        assert "- Licence: CC BY-NC 4.0\n" in card
        assert "- Consent: given in writing (for alto, baritone; not stated for tenor)\n" in card
        assert "- Built on: a voice of alto, baritone. Licence: CC BY-NC 4.0. Consent: given in writing." in card


def test_a_flow_is_trained_stored_and_converted_with(cli, recordings, tiny, tmp_path):
    assert " velocity " in cli("train", recordings, "--out", tmp_path, *tiny, "model.objective=flow")
    voice, song = Voice.load(tmp_path), phrase(seconds=1)
    assert voice.config.model.objective == "flow"
    assert not np.allclose(*(voice.convert(song, RATE, "alto", steps=steps) for steps in (0, 2)))
    with pytest.raises(MelismaError, match="A flow has no pndm sampler"):
        voice.convert(song, RATE, "alto", sampler="pndm")


@pytest.mark.parametrize(("key", "choices"), [("objective", "ddpm, flow"), ("denoiser", "dilated, gated")])
def test_an_unknown_part_is_refused_before_any_work(settings, tmp_path, key, choices):
    with pytest.raises(MelismaError, match=f"model.{key} must be one of {choices}, not 'mine'"):
        DiffusionTrainer(load_config(None, [*settings, f"run.dir={tmp_path}", f"model.{key}=mine"]))


def test_a_denoiser_that_a_voice_could_not_load_is_refused_before_training(settings, tmp_path):
    class Mine(GatedDenoiser):
        pass

    class MyTrainer(DiffusionTrainer):
        def build_model(self):
            model = super().build_model()
            model.diffusion.denoiser.__class__ = Mine
            return model

    with pytest.raises(MelismaError, match=r"diffusion\.denoiser could not be loaded"):
        MyTrainer(load_config(None, [*settings, f"run.dir={tmp_path}"])).run()
    assert not list(tmp_path.glob("checkpoints/*"))


def test_runs_side_by_side_share_their_features_and_show_their_settings(cli, recordings, tiny, tmp_path):
    quick = [recordings, *tiny, "train.max_steps=1"]
    assert "features of 0 of" not in cli("train", *quick, "--out", tmp_path / "a")
    assert "features of 0 of" in cli("train", *quick, "--out", tmp_path / "b", "train.optimizer.learning_rate=0.5")
    files = [path for path in (tmp_path / "b/cache/features").rglob("*") if path.is_file()]
    assert {path.stat().st_nlink for path in files} == {2}
    shutil.rmtree(tmp_path / "a")
    assert "features of 0 of" in cli("train", "--out", tmp_path / "b", "train.max_steps=2")
    (content,) = EventAccumulator(str(tmp_path / "b/logs")).Reload().PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(content).hparams["train.optimizer.learning_rate"].number_value == 0.5
