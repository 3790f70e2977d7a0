"""What a launcher, a scheduler and a busy machine ask of a run."""

import os
import re
import signal
from functools import partial

import pytest
import torch
from helpers import BIN, ROOT, finish, last_progress, last_state, start
from toy import ToyTrainer, toy_config

from melisma import MelismaError
from melisma.config.loader import load_config
from melisma.io.devices import core_count
from melisma.training import launcher
from melisma.training.progress import Progress, RunLimits

THREAD_SETTINGS = ("OMP_", "MKL_", "GOMP_", "KMP_", "SLURM_")
# Stands in for a machine of eight cores, and prints what a worker would take of it.
WORKER = """
import os, psutil, torch
os.sched_getaffinity, psutil.cpu_count = lambda _: range(8), lambda logical: 8
from melisma.training.launcher import thread_count
os.write(1, f"<{thread_count()} threads>".encode())
"""


@pytest.fixture
def unset(monkeypatch):
    for name in [name for name in os.environ if name.startswith(THREAD_SETTINGS)]:
        monkeypatch.delenv(name)
    return monkeypatch


@pytest.mark.parametrize(
    ("command", "environment", "threads"),
    [
        ("accelerate launch", {}, [8]),
        ("accelerate launch", {"OMP_NUM_THREADS": 1}, [1]),
        ("torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2", {"SLURM_CPUS_PER_TASK": 6}, [3, 3]),
        pytest.param("accelerate launch --num_cpu_threads_per_process 1", {}, [1], marks=pytest.mark.slow),
        pytest.param("accelerate launch", {"SLURM_CPUS_PER_TASK": 3}, [3], marks=pytest.mark.slow),
    ],
)
def test_launched_processes_share_the_cores_unless_the_user_chose(unset, tmp_path, command, environment, threads):
    (tmp_path / "worker.py").write_text(WORKER)
    program, *options = command.split()
    output = finish(start([BIN / program, *options, tmp_path / "worker.py"], **environment))
    assert [int(count) for count in re.findall(r"<(\d+) threads>", output)] == threads


def test_the_slurm_script_hands_its_cores_on_to_srun(tmp_path):
    for name, body in {"srun": 'echo "$@"', "scontrol": "echo first"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_CPUS_PER_TASK": 32, "SLURM_JOB_NODELIST": "first", "SLURM_NNODES": 1, "SLURM_JOB_ID": 7}
    command = ["bash", "egs/svc/train.slurm", "recordings", "run"]
    assert finish(start(command, PATH=f"{tmp_path}:{os.environ['PATH']}", **slurm)).startswith("--cpus-per-task 32 ")


def test_a_run_takes_the_threads_that_slurm_gave_it(unset, tmp_path, said, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    unset.setenv("SLURM_CPUS_ON_NODE", "1")
    ToyTrainer(toy_config(tmp_path, "train.max_steps=1")).run()
    assert core_count() == torch.get_num_threads() == 1
    assert any("one process of one CPU thread" in message for message in said)


@pytest.mark.parametrize(
    ("own", "spins"), [({}, "1000"), ({"GOMP_SPINCOUNT": 5}, "5"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "0")]
)
def test_openmp_spins_briefly_unless_the_user_chose(unset, own, spins):
    output = finish(start([BIN / "python", "-c", "import melisma, torch"], OMP_DISPLAY_ENV="VERBOSE", **own))
    if "GOMP_SPINCOUNT" not in output:
        pytest.skip("this torch does not use GNU OpenMP")
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", output)) == {spins}


@pytest.mark.parametrize(("option", "name"), launcher.UNSUPPORTED.items())
def test_a_sharding_launcher_is_refused_before_any_work(monkeypatch, tmp_path, option, name):
    monkeypatch.setenv(f"ACCELERATE_USE_{option}", "true")
    with pytest.raises(MelismaError, match=f"set up for {name}"):
        ToyTrainer(toy_config(tmp_path / "run")).run()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("setting", "asked", "chosen"),
    [
        ("auto", "no", "fp32"),
        ("auto", "bf16", "bf16"),
        (None, "no", "bf16"),
        (None, "fp16", "fp16"),
        ("bf16", "fp16", "bf16"),
    ],
)
def test_the_launchers_precision_is_taken_or_overridden_aloud(monkeypatch, said, setting, asked, chosen):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", asked)
    setting = setting or load_config(str(ROOT / "egs/svc/diffusion_large.json")).train.precision
    assert launcher.choose_precision(setting, torch.device("cpu")) == chosen
    assert bool(said) == (setting == "bf16")


@pytest.mark.parametrize("work", ["validate", "preview"])
def test_a_checkpoint_is_on_the_disk_before_any_slow_work(tmp_path, work):
    """A launcher's SIGKILL follows its SIGTERM within seconds."""
    saved = []

    class Slow(ToyTrainer):
        def validation_sizes(self):
            return {"own": 1} if work == "validate" else {}

        def validate(self, name, index):
            self.preview(0)
            return {"loss": 1.0}, 1

        def preview(self, step):
            saved.append((self.progress.step, last_progress(tmp_path)["step"]))
            os.kill(os.getpid(), signal.SIGTERM)
            return {}

    every = "train.valid_every=3" if work == "validate" else "preview.every=3"
    Slow(toy_config(tmp_path, "train.max_steps=9", every, "preview.time_share=1")).run()
    assert saved == [(3, 3)]


def test_a_validation_that_a_signal_put_off_is_made_on_resuming(tmp_path):
    class Stopped(ToyTrainer):
        def step(self, step):
            if self.progress.step == 2:
                os.kill(os.getpid(), signal.SIGTERM)
            return super().step(step)

        def validation_sizes(self):
            return {"own": 1}

        def validate(self, name, index):
            return {"loss": float(self.progress.step)}, 1

    for step, best in [(3, None), (6, 3)]:
        Stopped(toy_config(tmp_path, "train.max_steps=6", "train.valid_every=3")).run()
        assert (last_progress(tmp_path)["step"], last_progress(tmp_path)["best_step"]) == (step, best)


def test_too_few_steps_are_reported_with_the_limit_that_would_do(cli, recordings, tiny, tmp_path):
    limit = ["train.max_steps=null", "--minutes", "0.001"]
    output = cli("train", recordings, "--out", tmp_path, *tiny, *limit)
    assert re.search(r"Warning: (1 step is|\d+ steps are) too few to sing well.* --minutes \d+", output)
    two_minutes = RunLimits(None, 120, 1)
    assert two_minutes.shortfall(Progress(65, 120), 500).endswith("--minutes 19")
    assert two_minutes.shortfall(Progress(500, 120), 500) is None


def test_the_documented_trainer_runs_as_printed(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scaling.md").read_text(encoding="utf-8"), re.S)
    (tmp_path / "example.py").write_text(example)
    finish(start([BIN / "python", "example.py"], cwd=tmp_path))
    line = last_state(tmp_path / "runs/line")
    assert [float(line[f"live/line.{name}"]) for name in ("weight", "bias")] == pytest.approx([2, 1], abs=0.05)
