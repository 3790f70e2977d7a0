import contextlib
import time

import pytest

from melisma.io.signals import POLL_SECONDS, STOP_FILE, Terminated, termination_raised


def test_a_stop_that_was_swallowed_comes_again_but_none_cuts_the_clearing_up_short(tmp_path, monkeypatch):
    def wait():
        for _ in range(500):
            time.sleep(0.01)

    def work():
        with contextlib.suppress(BaseException):
            wait()
        try:
            wait()
        finally:
            time.sleep(3 * POLL_SECONDS)
            (tmp_path / "cleared").touch()

    monkeypatch.setenv(STOP_FILE, str(tmp_path))
    with pytest.raises(Terminated), termination_raised():
        work()
    assert (tmp_path / "cleared").exists()
