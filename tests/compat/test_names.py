"""Programs written against release 6a14dff keep working."""

import functools
import importlib
import inspect
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import AMPHION_MODEL, BIN, TINY_MODEL, finish, make_model, random_batch, start
from make_released import RELEASED

from melisma.config import DataConfig, SamplingConfig
from melisma.config.loader import load_config


def resolved(name):
    module, _, members = name.partition(":")
    return functools.reduce(getattr, filter(None, members.split(".")), importlib.import_module(module))


def test_every_released_name_is_there_and_takes_its_parameters_in_their_order():
    broken = []
    for name, *parameters in map(str.split, (RELEASED / "api.txt").read_text().splitlines()):
        try:
            found = resolved(name)
        except (ImportError, AttributeError):
            broken.append(name)
            continue
        if parameters and [key for key in inspect.signature(found).parameters if key in parameters] != parameters:
            broken.append(f"{name}{inspect.signature(found)}")
    assert broken == []


def test_the_table_is_loaded_only_when_an_old_name_is_used(recordings, tiny, tmp_path):
    program = """if True:
        import sys
        from melisma.cli import main
        run, song, *settings = sys.argv[1:]
        assert main(["train", "--out", run, *settings]) == 0
        assert main(["convert", run, song, "-o", run + ".wav", "--singer", "alto"]) == 0
        assert "melisma.compat" not in sys.modules
        from melisma.config import DataConfig
        assert DataConfig(disguise=1).content_shift == 1 and "melisma.compat" in sys.modules
    """
    finish(start([BIN / "python", "-c", program, tmp_path / "run", recordings / "alto/0.wav", recordings, *tiny]))


def test_an_old_key_is_the_new_one():
    assert load_config(None, ["data.disguise=3"]) == load_config(None, ["data.content_shift=3"]) != load_config()
    assert replace(DataConfig(), disguise=3).disguise == replace(DataConfig(), disguise=3).content_shift == 3


@pytest.mark.parametrize("settings", [TINY_MODEL, AMPHION_MODEL])
def test_a_network_still_takes_a_batch(settings):
    from melisma.records import Batch

    model, batch, sampling = make_model(settings), random_batch([9, 7]), SamplingConfig(steps=2)
    old, new, steps = model.encoder(batch), model.encoder(batch.inputs(model)), torch.tensor([5, 900])
    assert isinstance(old.batch, Batch)
    assert torch.equal(old.hidden, new.hidden)
    assert torch.equal(*(model.diffusion(batch.features.mel, steps, each) for each in (old, new)))
    assert torch.equal(*(model.scaling.decode(batch.features.mel, each) for each in (old, new)))
    assert torch.equal(model.generate(batch, sampling), batch.generate(model, sampling))


def test_a_subclass_may_override_a_method_by_its_old_name():
    from melisma.evaluation.recognizers import Recognizer, Transcript

    class Own(Recognizer):
        def hear(self, piece, language):
            return Transcript("own words")

    assert Own()(np.ones(16_000, np.float32), 16_000).text == "own words"


def test_patching_an_old_module_patches_the_new_one():
    from melisma.audio import slicer

    real = slicer.find_slices
    with mock.patch("melisma.audio.slicing.find_slices", len):
        assert slicer.find_slices is len
    assert slicer.find_slices is real
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("melisma.audio.slicing.find_slices", len)
        assert slicer.find_slices is len
    assert slicer.find_slices is real


def test_a_name_that_never_was_is_an_ordinary_error():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("melisma.training.nothing")
    with pytest.raises(AttributeError, match="nothing"):
        resolved("melisma.records:nothing")
