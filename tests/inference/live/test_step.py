"""The compiled step, against the code that it was compiled from and against what a file's analysis finds."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import RATE, db, noise, phrase, silence, vowel
from throats import at_level, glottis, mains, rasp, throat, vibrato, whisper

from melisma import MelismaError, Voice
from melisma.config import FeatureConfig, MelConfig
from melisma.dsp.mel import MelTransform
from melisma.dsp.scales import to_hz
from melisma.dsp.timeline import WHOLE, StreamTimeline
from melisma.features.listener import Listener, TaughtContent, WhisperContent
from melisma.formats.operators import OPERATORS, arithmetic
from melisma.formats.tracing import Trace
from melisma.inference.live.runner import Runner, open_graph
from melisma.inference.live.step import MOST_SLOTS, controls_of
from melisma.modules.blocks import DilatedBlock

HOP, SHIFT = 512, 3.0


@pytest.fixture(scope="module")
def base():
    return Voice.load("base", exact=True)


def stepped(function, signal, size):
    """`function` on `signal`, so many rows at a time."""
    before, parts = {}, []
    for part in signal.split(size):
        with torch.no_grad():
            parts.append(function(part, state := StreamTimeline(before)))
        before = state.after
    return torch.cat(parts)


def tracked(audio, mel=FeatureConfig.mel):
    """Hz, with 0 where unvoiced, for each hop's window."""
    listener = Listener(FeatureConfig(mel))

    def track(part, time):
        spectrum = listener.transform.spectrum(time.at("audio").with_past(part, mel.fft_size - mel.hop))
        heard = listener(part, spectrum, time)
        return heard.hz * heard.voiced

    return stepped(track, torch.from_numpy(audio[: len(audio) // mel.hop // 8 * 8 * mel.hop]), 8 * mel.hop).numpy()


@pytest.mark.parametrize(
    "options",
    [{}, {"excitation": "source", "block_ms": 35, "lookahead_ms": 70, "centring": 0.5, "formant": 2, "steps": 2}],
)
def test_the_compiled_step_gives_what_torch_does(options, base):
    """The song ends in a breathy note and a hiss, so that each of the graph's branches is both taken and skipped."""
    song = np.concatenate([phrase(2, 0.7), vowel(220, 0.4) + noise(0.4, 0.03), noise(0.1, 0.02)])
    request = base.request(reference=(phrase(1, 4, "alto"), RATE), **{"steps": 0} | options)
    compiled, step = (make(request, request.excitation(0)) for make in (base.compiler.compile, base.compiler.step))
    runner, before, made, wanted = Runner(compiled.graph), {}, [], []
    runner.sing_as(compiled.singer(request))
    runner.shift[:], runner.bandwidth[:] = SHIFT, 9000
    for block in song[: len(song) // len(runner.audio) * len(runner.audio)].reshape(-1, len(runner.audio)):
        runner.audio[:] = block
        runner()
        made.append(runner.output.copy())
        inputs = {name: torch.tensor(getattr(runner, name)) for name in ("audio", "shift", "bandwidth")}
        with torch.no_grad():
            wanted.append(step(inputs | controls_of(request), state := StreamTimeline(before))["output"])
        before = state.after
    assert db(np.ravel(made) - np.ravel(wanted)) < db(song) - 50 < db(np.ravel(made)) - 47


def test_the_base_sings_within_50_ms_and_with_no_whisper(base):
    assert base.stream(RATE, reference=(phrase(1, 4, "alto"), RATE)).latency == 2048
    assert TaughtContent.serves(base.config.features)
    assert not TaughtContent.serves(replace(base.config.features, level=None))


def test_one_graph_takes_memories_of_any_size_and_reads_no_empty_slot(base):
    short, long = (base.request(reference=(phrase(1, seconds, "alto"), RATE), steps=0) for seconds in (2, 9))
    assert short.record.memory.shape[2] < 200 < MOST_SLOTS < long.record.memory.shape[2] < 800
    assert controls_of(long)["memory"].shape[2] == MOST_SLOTS
    whole = replace(short, record=base.singer_record(reference=(phrase(1, 2, "alto"), RATE)))
    whole = replace(whole, record=replace(whole.record, memory=whole.record.memory[:, :, :MOST_SLOTS]))
    compiled, made = base.compiler.compile(long, "singer"), []
    for request in (short, whole, long):
        (runner := Runner(compiled.graph)).sing_as(compiled.singer(request))
        runner.bandwidth[:] = 9000
        for block in phrase(2, 1)[: 20 * len(runner.audio)].reshape(20, -1):
            runner.audio[:] = block
            runner()
        made.append(runner.output.copy())
    assert db(made[0] - made[1]) + 60 < db(made[0]) < db(made[0] - made[2]) + 40


@pytest.mark.parametrize("size", [1024, 2048, 1200, 1102])
def test_a_compiled_fft_is_torchs(size):
    trace, signal = Trace(), torch.randn(3, size - 50, generator=torch.Generator().manual_seed(0))

    def transforms(audio):
        spectrum = torch.fft.rfft(audio, size)
        return {"real": spectrum.real, "imag": spectrum.imag, "back": torch.fft.irfft(spectrum, size)}

    given = trace.input("audio", signal)
    _, graph = trace.graphs(trace.record(lambda: transforms(given)), [], "")
    for made, wanted in zip(
        open_graph(graph).run(None, {"audio": signal.numpy()}), transforms(signal).values(), strict=True
    ):
        assert made == pytest.approx(wanted.numpy(), abs=2e-4)


def compiled_function(function, values):
    trace = Trace()
    given = trace.input("values", values)
    _, graph = trace.graphs(trace.record(lambda: {"made": function(given)}), [], "")
    return open_graph(graph).run(None, {"values": values.numpy()})[0]


KERNELS = torch.randn(4, 4, 3, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(
    "function",
    [
        lambda each: F.pad(each, (1, 2), value=7.0),
        lambda each: F.pad(each, (1, -2, 0, 3)),
        lambda each: F.pad(each, (2, 1), "replicate"),
        lambda each: F.pad(each, (2, 1), "reflect"),
        *(partial(torch.linalg.vector_norm, ord=order, dim=-1) for order in (1, 2, 3, math.inf)),
        lambda each: F.normalize(each, p=1, dim=1),
        lambda each: F.conv1d(each, KERNELS),
        lambda each: F.conv1d(each, KERNELS[:, :2], KERNELS[0, :, 0], 2, 1, groups=2),
        lambda each: F.conv1d(each, KERNELS, padding="same", dilation=2),
        lambda each: F.avg_pool1d(each, 2),
        lambda each: F.linear(each, each[0]),
        lambda each: F.scaled_dot_product_attention(each, each, each),
        lambda each: each.flip(1, 2) % 0.3,
        lambda each: torch.atan2(each, each.flip(2)),
        lambda each: each.clamp(min=each[:, :1]),
        lambda each: (each + 1).mul_(2)[:, 1:].exp(),
    ],
)
def test_a_compiled_operation_is_torchs(function):
    values = torch.randn(1, 4, 9, generator=torch.Generator().manual_seed(0))
    assert compiled_function(function, values) == pytest.approx(function(values).numpy(), rel=1e-4, abs=1e-5)


def test_each_compiled_draw_of_noise_is_its_own():
    draws = compiled_function(lambda each: torch.stack([each * torch.randn(500) for _ in range(8)]), torch.ones(500))
    assert np.abs(np.corrcoef(draws) - np.eye(8)).max() < 0.2


def view_of_what_then_changes(values):
    view = (whole := values + 1)[:2]
    whole.mul_(2)
    return view + 1


def whole_of_a_part_that_changes(values):
    (whole := torch.zeros(6))[:4].add_(values)
    return whole


@pytest.mark.parametrize(
    "function",
    [
        lambda each: each.sort()[0],
        lambda each: each * float(each[0]),
        lambda each: each[:2].mul_(2),
        view_of_what_then_changes,
        whole_of_a_part_that_changes,
        lambda each: torch.add(each, each, alpha=2),
        lambda each: torch.fft.rfft(each[None], norm="ortho").real,
        lambda each: each + torch.randn_like(each),
        lambda each: each + torch.rand(4),
    ],
)
def test_what_cannot_be_compiled_is_refused_and_never_frozen(function):
    with pytest.raises(MelismaError, match="cannot be compiled"):
        compiled_function(function, torch.ones(4))


@pytest.mark.parametrize("wrong", ["Sub", "NoSuchOperation"])
def test_a_graph_that_differs_from_torch_is_refused(wrong, monkeypatch):
    monkeypatch.setitem(OPERATORS, "maximum", partial(arithmetic, wrong))
    with pytest.raises(MelismaError, match="cannot be compiled for a stream"):
        Voice.load("base").stream(RATE, reference=(phrase(1, 2, "alto"), RATE))


def test_ddpm_streams_by_its_seed(base):
    options = {"reference": (phrase(1, 2, "alto"), RATE), "steps": 3, "sampler": "ddpm"}
    first, again = (
        each.stream(RATE, **options).process(phrase(2, 0.5)) for each in (base, Voice.load("base", exact=True))
    )
    assert np.array_equal(first, again)


def test_a_dilated_block_remembers_its_past_in_a_stream():
    torch.manual_seed(0)
    block, signal, ahead = DilatedBlock(4, 4, 3, 2), torch.randn(1, 22, 4), 2

    def mixed(hidden, time=WHOLE):
        return block((hidden, 0), torch.zeros(1, 4), hidden, 1, time)[0]

    before, parts = {}, []
    for start in range(0, 20, 2):
        state = StreamTimeline(before)
        parts.append(mixed(signal[:, start : start + 2 + ahead], state.looking_ahead(ahead))[:, :2])
        before = state.after
    torch.testing.assert_close(torch.cat(parts, 1), mixed(signal)[:, :20])


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize(
    "function",
    [
        lambda each, time: time.recent(each[:, 0], 3),
        lambda each, time: time.filtered(each, torch.tensor([0.2, 0.3, 0.5])),
        lambda each, time: time.running_mean(each, (each[:, :1] > 0).float(), 7)[0],
        lambda each, time: time.held(each[:, 0], each[:, 1] > 0),
        lambda each, time: time.convolved(each[None], KERNELS[0, :2], KERNELS[1, 0, :2], 0)[0],
    ],
)
def test_what_looks_only_back_is_the_same_in_steps_as_at_once(function, size):
    signal = torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(stepped(function, signal, size), function(signal, WHOLE))


@pytest.mark.parametrize("mel", [MelConfig(), MelConfig(24_000, 1024, hop=300, bands=80)])
def test_a_streams_overlap_add_gives_the_audio_back(mel):
    transform, audio = MelTransform(mel), torch.from_numpy(noise(1, 0.1)[: 40 * mel.hop])

    def through(part, time):
        spectrum = transform.spectrum(time.at("audio").with_past(part, mel.fft_size - mel.hop))
        return time.overlap_added(spectrum, transform)

    late = mel.overlap
    torch.testing.assert_close(stepped(through, audio, 2 * mel.hop)[late:], audio[:-late])


@pytest.mark.parametrize("gain", [1, 0.01])
@pytest.mark.parametrize(
    ("sound", "lowest"),
    [(vowel, 36), (lambda hz, seconds: throat(glottis(hz, seconds)), 36), (partial(vowel, harmonics=[1]), 66)],
)
def test_the_causal_tracker_finds_every_note_up_to_g6(sound, lowest, gain):
    """Its teacher takes a lower pure tone for no note."""
    notes, frames = to_hz(np.arange(lowest, 92, 5.0)), 24
    hz = tracked(gain * np.concatenate([at_level(sound(note, frames * HOP / RATE)) for note in notes]))
    assert np.abs(1200 * np.log2(hz.reshape(-1, frames)[:, 8:].clip(min=1) / notes[:, None])).max() < 25


def test_the_causal_tracker_works_at_another_rate():
    assert tracked(vowel(300, 0.6, 24_000), MelConfig(24_000, 1024, hop=256, bands=80))[8:] == pytest.approx(
        300, rel=0.01
    )


def test_the_causal_tracker_follows_a_vibrato_and_keeps_the_octave_of_a_rasp():
    curve = vibrato(220, 1.5, semitones=1)
    hz = tracked(throat(glottis(curve, 1.5)))[8:]
    assert np.abs(1200 * np.log2(hz / curve[(np.arange(len(hz)) + 7) * HOP])).max() < 15
    assert np.median(tracked(rasp(200))) == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize("sound", [whisper(), noise(1, 0.1), silence(1), mains(50, 1), mains(120, 1, harmonics=6)])
def test_the_causal_tracker_hears_no_note_where_there_is_none(sound):
    assert (tracked(sound) > 0).mean() < 0.03


@pytest.mark.parametrize("kind", ["taught", "whisper"])
def test_a_streams_content_is_nearest_to_the_files_of_the_same_moment(kind, base):
    audio, (encoder,) = at_level(phrase(5, 4)[: 320 * HOP]), base.extractor.encoders
    content = TaughtContent(encoder.mel) if kind == "taught" else WhisperContent(encoder.mel, encoder.network)
    streamed = stepped(lambda part, time: content(part, torch.ones(8), time)[0], torch.from_numpy(audio), 8 * HOP)
    whole = encoder(np.roll(audio, base.extractor.mel.padding))
    early, same, late = ((streamed - whole.roll(lag, 0))[10:-10].square().mean() for lag in (-3, 0, 3))
    assert same < min(early, late)
