"""Late blocks and drifting clocks, on a simulated clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from melisma.inference.live.relay import Relay
from melisma.inference.live.session import advice_on

RATE, BLOCK, STEP = 8000, 40, 10  # the model converts ten device blocks at a time
SECONDS = BLOCK / RATE


def simulate(cost, seconds=6.0, output_speed=1.0):
    """Each input sample holds its own time, so what is played tells its delay. `cost` gives each step's load."""
    clock = SimpleNamespace(now=0.0, spent=0.0, blocks=0, free=0.0)

    def process(block):
        clock.blocks += 1
        clock.spent += 0 if clock.blocks % STEP else cost(clock.blocks // STEP) * STEP * SECONDS
        return block

    model = SimpleNamespace(sample_rate=RATE, process=process, block_size=STEP * BLOCK)
    relay, delays, played = Relay(model, RATE, STEP * SECONDS, lambda: clock.spent), [], 0
    for tick in range(round(seconds / SECONDS)):
        now = tick * SECONDS
        relay.capture((1 + now + np.arange(BLOCK) / RATE).astype(np.float32) / 1000)
        while clock.free <= now + 1e-9:
            if (clock.blocks + 1) % STEP == 0 and clock.now != clock.blocks + 1:  # it starts on a costly block
                clock.now, clock.free = clock.blocks + 1, now + cost((clock.blocks + 1) // STEP) * STEP * SECONDS
            elif not relay.work():
                break
        while played < (tick + 1) * output_speed:
            heard, played = relay.play(BLOCK), played + 1
            delays.append(1 + now - 1000 * heard[0] if heard.all() else np.nan)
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
    relay = Relay(SimpleNamespace(sample_rate=16_000, process=lambda block: block), 48_000, 0.01)
    played = []
    for block in np.sin(2 * np.pi * 500 * np.arange(16_000) / 16_000).astype(np.float32).reshape(-1, 80):
        relay.capture(block / 2)
        relay.work()
        played.append(relay.play(240))
    wanted = np.sin(2 * np.pi * 500 * (np.arange(48_000) / 48_000 - relay.buffer_seconds)) / 2
    assert np.concatenate(played)[2000:] == pytest.approx(wanted[2000:], abs=0.01)
