"""The compiled step, against the code that it was compiled from and against what a file's analysis finds."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import RATE, db, noise, phrase, silence, vowel
from throats import at_level, glottis, mains, rasp, throat, vibrato, whisper

from melisma import MelismaError, Voice
from melisma.config import FeatureConfig, MelConfig
from melisma.config.conversion import Settings
from melisma.dsp import streaming
from melisma.dsp.mel import MelTransform
from melisma.dsp.scales import to_hz
from melisma.features.listener import Listener, TaughtContent, WhisperContent
from melisma.formats.tracing import Trace
from melisma.inference.live.runner import Runner, open_graph
from melisma.inference.live.step import MOST_SLOTS, Step, controls_of

HOP, SHIFT = 512, 3.0


@pytest.fixture(scope="module")
def base():
    return Voice.load("base", exact=True)


def stepped(function, signal, size):
    """`function` on `signal`, so many rows at a time."""
    before, parts = {}, []
    for part in signal.split(size):
        with (state := streaming.State(before)).active("test"), torch.no_grad():
            parts.append(function(part))
        before = state.after
    return torch.cat(parts)


def tracked(audio, mel=FeatureConfig.mel):
    """Hz, with 0 where unvoiced, for each hop's window."""
    listener = Listener(FeatureConfig(mel))

    def track(part):
        heard = listener(part, streaming.trailing(part, mel.fft_size, mel.hop))
        return heard.hz * heard.voiced

    return stepped(track, torch.from_numpy(audio[: len(audio) // mel.hop // 8 * 8 * mel.hop]), 8 * mel.hop).numpy()


@pytest.mark.parametrize(
    "options",
    [{}, {"excitation": "source", "block_ms": 35, "lookahead_ms": 70, "centring": 0.5, "formant": 2, "steps": 2}],
)
def test_the_compiled_step_gives_what_torch_does(options, base):
    song = phrase(2, 0.7)
    settings = base.compiler.economical(Settings.of({"reference": (phrase(1, 4, "alto"), RATE), **options}))
    request = base.request(**{key: value for key, value in vars(settings).items() if value or key == "steps"})
    compiled = base.compiler.step(request, request.live_excitation)
    step = Step(base.config.features, None, base.model, request, request.live_excitation, compiled.timing)
    runner, before, made, wanted = Runner(compiled.graph), {}, [], []
    runner.sing_as(compiled.singer(request))
    runner.shift[:], runner.bandwidth[:] = SHIFT, 9000
    for block in song[: len(song) // len(runner.audio) * len(runner.audio)].reshape(-1, len(runner.audio)):
        runner.audio[:] = block
        runner()
        made.append(runner.output.copy())
        inputs = {name: torch.tensor(getattr(runner, name)) for name in ("audio", "shift", "bandwidth")}
        with torch.no_grad():
            wanted.append(step(inputs | controls_of(request), state := streaming.State(before))["output"])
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
    compiled, made = base.compiler.step(long, "singer"), []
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


@pytest.mark.parametrize(
    "function", [lambda each: each.sort()[0], lambda each: each * float(each[0]), lambda each: each[:2].mul_(2)]
)
def test_what_cannot_be_compiled_is_refused_and_never_frozen(function):
    trace = Trace()
    given = trace.input("values", torch.ones(4))
    with pytest.raises(MelismaError, match="cannot be compiled"):
        trace.record(lambda: {"made": function(given)})


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize(
    "function",
    [
        lambda each: streaming.delayed(each, 3),
        lambda each: streaming.filtered(each, torch.tensor([[0.2], [0.3], [0.5]]), 0),
        lambda each: streaming.running_mean(each, (each[:, :1] > 0).float(), 7)[0],
        lambda each: streaming.held(each[:, 0], each[:, 1] > 0),
        lambda each: streaming.glided(each[:, 0], 4),
    ],
)
def test_what_looks_only_back_is_the_same_in_steps_as_at_once(function, size):
    signal = torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(stepped(function, signal, size), function(signal))


@pytest.mark.parametrize("mel", [MelConfig(), MelConfig(24_000, 1024, hop=300, bands=80)])
def test_a_streams_overlap_add_gives_the_audio_back(mel):
    transform, audio = MelTransform(mel), torch.from_numpy(noise(1, 0.1)[: 40 * mel.hop])

    def through(part):
        return transform.continued(transform.spectrum(streaming.trailing(part, mel.fft_size, mel.hop)))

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
    streamed = stepped(lambda part: content(part, torch.ones(8))[0], torch.from_numpy(audio), 8 * HOP)
    whole = encoder(np.roll(audio, base.extractor.mel.padding))
    early, same, late = ((streamed - whole.roll(lag, 0))[10:-10].square().mean() for lag in (-3, 0, 3))
    assert same < min(early, late)
