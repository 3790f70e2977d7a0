"""A process that dies at any point inside a save leaves the old version or the new one."""

import itertools
import json
import os
import shutil
import sys

import pytest
import torch
from helpers import BIN, ROOT, assert_identical, finish, is_killed, last_state, start
from safetensors.torch import load_file
from toy import ToyTrainer, toy_config

from melisma.formats.hub import locate_shared
from melisma.io.tensors import save_model

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def test_weights_and_their_config_change_together(tmp_path):
    def save(size):
        save_model(tmp_path / "voice", {"weights": torch.zeros(size)}, {"size": size})

    def stored():
        folder = locate_shared(tmp_path, "voice", [], lambda each: (each / "config.json").is_file()).folder
        size = json.loads((folder / "config.json").read_text())["size"]
        assert len(load_file(folder / "model.safetensors")["weights"]) == size
        assert (folder / "notes/mine.txt").read_text() == "mine"
        return size, folder.name

    (tmp_path / "voice/notes").mkdir(parents=True)
    (tmp_path / "voice/notes/mine.txt").write_text("mine")
    found = set()
    for number in itertools.count():
        save(1)
        assert stored() == (1, "voice")
        if not is_killed(lambda: save(2), number):
            break
        found.add(stored())
    assert found == {(1, "voice"), (1, ".voice.previous"), (2, "voice")}


def test_a_run_that_is_killed_inside_a_checkpoint_resumes_exactly(tmp_path):
    settings = ["train.max_steps=6", "train.save_every=2", "train.keep_checkpoints=1", "train.device=cpu"]
    output = finish(
        start(
            [BIN / "python", __file__, tmp_path, *settings],
            OMP_NUM_THREADS=1,
            PYTHONPATH=f"{ROOT}{os.pathsep}{ROOT / 'tests'}",
        )
    )
    ToyTrainer(toy_config(tmp_path / "whole", *settings)).run()
    runs = sorted(tmp_path.glob("killed-*"))
    assert len(runs) > 10, output
    assert any(list(run.glob("checkpoints/.*.partial/state.safetensors")) for run in runs)
    for run in runs:
        ToyTrainer(toy_config(run, *settings)).run()
        assert_identical(last_state(run), last_state(tmp_path / "whole"))
        assert [path.name for path in (run / "checkpoints").iterdir()] == ["step-00000006"]


class KilledWhileSaving(ToyTrainer):
    """Leaves a copy of its run as each kill inside the save of step 4 would."""

    def _save(self):
        run = self.folder.path
        if self.progress.step == 4:
            before = shutil.copytree(run / "checkpoints", run.with_name("before"))
            for number in itertools.takewhile(lambda n: is_killed(super(KilledWhileSaving, self)._save, n), range(999)):
                shutil.copytree(run, run.with_name(f"killed-{number}"))
                shutil.rmtree(run / "checkpoints")
                shutil.copytree(before, run / "checkpoints")
        super()._save()


if __name__ == "__main__":  # in a process of its own, since one that has run OpenMP's threads cannot fork
    KilledWhileSaving(toy_config(f"{sys.argv[1]}/run", *sys.argv[2:])).run()
