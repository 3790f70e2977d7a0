"""Loading ahead in worker processes changes nothing but the time."""

import multiprocessing
import os
import signal

import pytest
from helpers import assert_identical, last_progress, last_state, needs_linux
from toy import ToyTrainer, toy_config

from melisma import MelismaError

pytestmark = needs_linux
WORKERS = ("train.max_steps=6", "train.loader_workers=2")


def loader_workers():
    return [child for child in multiprocessing.active_children() if child.daemon]


def test_workers_give_the_same_weights_across_a_restart(tmp_path):
    ToyTrainer(toy_config(tmp_path / "alone", "train.max_steps=6")).run()
    for steps in (3, 6):
        ToyTrainer(toy_config(tmp_path / "ahead", *WORKERS, f"train.max_steps={steps}")).run()
    assert_identical(last_state(tmp_path / "alone"), last_state(tmp_path / "ahead"))
    assert loader_workers() == []


def test_a_mistake_in_a_worker_keeps_its_message_and_frees_the_run(tmp_path):
    class Broken(ToyTrainer):
        def load_batch(self, step, positions):
            raise MelismaError("The cache is gone.")

    with pytest.raises(MelismaError, match=r"^The cache is gone\.$"):
        Broken(toy_config(tmp_path, *WORKERS)).run()
    ToyTrainer(toy_config(tmp_path, *WORKERS)).run()
    assert last_progress(tmp_path)["step"] == 6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_reaches_the_workers_too_still_leaves_a_checkpoint(tmp_path, number):
    class Signalled(ToyTrainer):
        def step(self, step):
            if self.progress.step == 2:
                workers = loader_workers()
                assert len(workers) == 2
                for pid in (*(worker.pid for worker in workers), os.getpid()):
                    os.kill(pid, number)
            return super().step(step)

    Signalled(toy_config(tmp_path, *WORKERS)).run()
    assert last_progress(tmp_path)["step"] == 3
