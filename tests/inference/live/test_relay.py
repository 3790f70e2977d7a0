"""Late blocks and drifting clocks, on a simulated clock."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from melisma.inference.live.relay import Relay
from melisma.inference.live.session import advice_on

RATE, BLOCK, STEP = 8000, 40, 10  # the model converts ten device blocks at a time
SECONDS = BLOCK / RATE


def simulate(cost, seconds=6.0, output_speed=1.0, buffer=STEP * SECONDS, rests=False):
    """Each input sample holds its own time, so what is played tells its delay. `cost` gives each step's load.

    With `rests`, every fourth half second is a thousand times softer.
    """
    clock, heard, delays = SimpleNamespace(now=0.0, ticks=0, samples=0), np.zeros(BLOCK, np.float32), []

    def wait(until):
        """The devices call back in the meantime."""
        while (now := clock.ticks * SECONDS) < until + 1e-9:
            clock.ticks += 1
            scale = 1e-6 if rests and now % 2 > 1.5 else 1e-3
            relay.capture((100 + now + np.arange(BLOCK) / RATE).astype(np.float32) * scale)
            while len(delays) < clock.ticks * output_speed:
                relay.play(heard)
                delays.append(100 + now - heard[0] * (1e3 if heard[0] > 0.01 else 1e6) if heard.all() else np.nan)
        clock.now = until

    def process(block):
        step, clock.samples = clock.samples // (STEP * BLOCK), clock.samples + len(block)
        if clock.samples // (STEP * BLOCK) > step:
            wait(clock.now + cost(step) * STEP * SECONDS)
        return block

    model = SimpleNamespace(sample_rate=RATE, process=process, block_size=STEP * BLOCK)
    relay = Relay(model, RATE, buffer, lambda: clock.now)
    while clock.now < seconds:
        if not relay.work():
            wait(clock.ticks * SECONDS)
    return np.array(delays), relay.status(), model


def gaps(delays):
    return int((np.diff(np.isnan(delays).astype(int)) == 1).sum())


def test_blocks_in_time_play_at_one_delay():
    delays, status, model = simulate(lambda step: 0.7)
    assert (gaps(delays), status.dropouts, advice_on(status, model)) == (0, 0, None)
    assert delays[20:] == pytest.approx(STEP * SECONDS, abs=1e-3)
    assert status.load == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("load", [2, 20])
def test_one_late_block_makes_one_gap_and_the_delay_returns(load):
    delays, status, _ = simulate(lambda step: load if step == 30 else 0.3)
    assert gaps(delays) == status.dropouts == 1
    assert np.isnan(delays[20:]).sum() < 1.5 * load * STEP
    assert delays[-300:] == pytest.approx(STEP * SECONDS, abs=1e-3)


def test_an_overloaded_model_keeps_its_delay_and_gets_advice():
    delays, status, model = simulate(lambda step: 1.2, seconds=20)
    assert np.nanmax(delays) < STEP * SECONDS + 0.01
    assert np.isfinite(delays[-800:]).any()
    assert status.dropouts > 5
    assert "1.2 times its length" in advice_on(status, model)
    assert "--block-ms" in advice_on(status, model)


@pytest.mark.parametrize("speed", [0.998, 1.002])
def test_clocks_that_differ_keep_the_delay_bounded(speed):
    delays, status, _ = simulate(lambda step: 0.3, seconds=60, output_speed=speed)
    assert np.nanmax(delays) < STEP * SECONDS + 0.045
    assert 0 < status.dropouts < 6
    assert np.isnan(delays[20:]).mean() < 0.02


def test_the_output_may_have_another_rate():
    relay = Relay(SimpleNamespace(sample_rate=16_000, process=lambda block: block, block_size=80), 48_000, 0.01)
    played = []
    for block in np.sin(2 * np.pi * 500 * np.arange(16_000) / 16_000).astype(np.float32).reshape(-1, 80):
        relay.capture(block / 2)
        relay.work()
        played.append(np.zeros(240, np.float32))
        relay.play(played[-1])
    wanted = np.sin(2 * np.pi * 500 * (np.arange(48_000) / 48_000 - relay.buffer_seconds)) / 2
    assert np.concatenate(played)[2000:] == pytest.approx(wanted[2000:], abs=0.01)


def test_the_buffer_starts_low_grows_after_a_dropout_and_shrinks_again():
    delays, status, _ = simulate(lambda step: 1.2 if step in {100, 130} else 0.2, seconds=90, buffer=None, rests=True)
    before, after, last = (np.nanmean(delays[round(at / SECONDS) :][:100]) for at in (4, 6, 89))
    assert before < 0.7 * STEP * SECONDS < after
    assert last < before
    assert status.buffer_seconds == pytest.approx(last, abs=0.003)
    assert gaps(delays) == status.dropouts <= 2


def test_a_stall_that_keeps_coming_back_is_remembered():
    delays, status, _ = simulate(lambda step: 1.2 if step % 600 == 99 else 0.2, seconds=300, buffer=None, rests=True)
    assert 0 < gaps(delays) == status.dropouts <= 4  # of ten stalls
    assert not np.isnan(delays[len(delays) // 2 :]).any()


def test_the_buffer_moves_only_in_rests_and_grows_before_a_block_is_late():
    delays, status, _ = simulate(lambda step: min(0.3 + step / 1000, 0.9), seconds=40, buffer=None, rests=True)
    moves = (np.flatnonzero(np.abs(np.diff(delays)) > 1e-3) + 1) * SECONDS
    assert status.dropouts == 0
    assert delays[-1] > 0.9 * STEP * SECONDS > 1.2 * delays[100]
    assert len(moves) > 2
    assert ((moves - 0.1) % 2 > 1.4).all()


@pytest.mark.parametrize("speed", [0.9995, 1.0005])
def test_clocks_that_differ_are_made_up_for_in_the_rests(speed):
    delays, status, _ = simulate(lambda step: 0.3, seconds=120, output_speed=speed, rests=True)
    assert status.dropouts == 0
    assert delays[20:] == pytest.approx(STEP * SECONDS, abs=0.008)


def test_an_overloaded_model_bounds_the_buffer_that_adapts():
    delays, status, _ = simulate(lambda step: 1.2, seconds=20, buffer=None)
    assert np.nanmax(delays) < 0.11
    assert np.isfinite(delays[-800:]).any()
    assert status.dropouts > 5


def test_the_callbacks_make_no_array():
    size = 8000  # large, so that a copy would stand out from the interpreter's own few bytes
    relay = Relay(SimpleNamespace(sample_rate=RATE, process=lambda block: block, block_size=size), RATE, 0)
    stereo, output = np.full((size, 2), 0.5, np.float32), np.zeros(size, np.float32)
    for _ in range(10):
        for callback, block in ((relay.capture, stereo[:, 0]), (relay.play, output)):
            tracemalloc.start()
            callback(block)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert peak < 1000
            relay.work()
    assert (output == 0.5).all()
