"""The second device: a real accelerator if there is one, and otherwise the stand-in."""

import contextlib
import io

import pytest
import standin
import torch

from melisma.cli import main
from melisma.io.devices import pick_device

IS_REAL = pick_device().type != "cpu"
# A GPU trains in TF32, and its dropout has a generator of its own.
TOLERANCE = 3e-2 if IS_REAL else 1e-3
needs_stand_in = pytest.mark.skipif(IS_REAL, reason="only the stand-in counts the waits")


def set_up():
    if not IS_REAL:
        standin.install()
        torch.cpu._is_avx512_bf16_supported = lambda: False  # as the stand-in has none, so that both round alike


def run_command(*words):
    """What it printed. It must succeed, and where it should have used the stand-in, it must have."""
    with (
        contextlib.redirect_stdout(output := io.StringIO()),
        contextlib.redirect_stderr(output),
        standin.watched() as seen,
    ):
        status = main([str(word) for word in words])
    assert status == 0, output.getvalue()
    assert IS_REAL or (seen.operations > 100) == ("cpu" not in words)
    return output.getvalue()
