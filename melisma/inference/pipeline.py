"""Running the stages over a whole song, window by window, in bounded memory.

levelled source ─┬─ mel stage ─────┬─ synthesis stage ─ resampling ─ loudness stage ─ audio
                 └─ pitch shifter ─┘
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta
from melisma.dsp.blocks import BlockReader, Blocks, crossfade, overlapped, prefetched, regrouped, resampled, spans_over
from melisma.dsp.psola import PitchShifter
from melisma.dsp.pulse import start_phases
from melisma.inference.analysis import FIRST_PASS_SHARE, Progress, Song, no_progress
from melisma.inference.loudness import LoudnessStage
from melisma.inference.stages import FADE_FRAMES, MelStage, SourceFilterStage, VocoderStage, Window
from melisma.io.workers import side_by_side
from melisma.models.vocoders.interface import Position

BLOCK_SECONDS = 12.0  # with its context, about as long as the slices that a voice is trained on
SHIFTER_FRAMES = 128  # at a time; more fall out of the processor's cache
LOUDNESS_STEPS = 4000  # at a time


def run_stages(
    song: Song,
    melody: Melody,
    mel_stage: MelStage,
    synthesis: VocoderStage | SourceFilterStage,
    seed: int = 0,
    gate_db: float | None = None,
    progress: Progress = no_progress,
    workers: int = 1,
) -> Blocks:
    """The song sung to `melody`: mono audio with its own sample rate, length and loudness.

    Mels are cross-faded before synthesis, whose excitation goes by its place in the song. Where two of its windows
    overlap they are therefore the same waveform, and the join cannot cancel or click. Each stage works on up
    to `workers` windows at once, which changes nothing but the last bits.
    """
    mel, frames, phases = song.config.mel, len(melody), start_phases(melody.pitch, song.config.mel)
    window = round(BLOCK_SECONDS * mel.frame_rate)

    def windowed(stage: Any, inputs: list[tuple[Blocks, int]], rows: int, gain: float, report: Progress) -> Blocks:
        """Each input comes with its rows for a frame, and the output has `rows`, which are divided by `gain`."""
        readers = [(BlockReader(blocks), scale) for blocks, scale in inputs]

        def job(first: int, last: int) -> Callable[[], np.ndarray]:
            cut = slice(first, last)
            window = Window(Position(first, phases[first], seed), melody[cut], song.melody.pitch[cut], song.rest[cut])
            return partial(stage, window, *(reader.read(first * scale, last * scale) for reader, scale in readers))

        spans = spans_over(frames, window, stage.context)
        made = side_by_side((job(span.first, span.last) for span in spans), min(len(spans), workers))
        for span, block in zip(spans, crossfade(spans, made, FADE_FRAMES, rows), strict=True):
            report(FIRST_PASS_SHARE + (1 - FIRST_PASS_SHARE) * span.stop / frames)
            yield block / gain

    inputs = [(windowed(mel_stage, [(song.levelled(), mel.hop)], 1, 1.0, progress), 1)]
    if isinstance(synthesis, SourceFilterStage):
        shifted = regrouped(shifted_audio(song.levelled(), song, melody), window * mel.hop)
        inputs.append((prefetched(shifted, workers), mel.hop))
    audio = windowed(synthesis, inputs, mel.hop, song.gain, no_progress)
    audio = resampled(audio, mel.sample_rate, song.meta.source.sample_rate)
    return follow_loudness(audio, song.meta, melody.voiced.numpy(), mel.frame_rate, gate_db, song.rest)


def shifted_audio(blocks: Blocks, song: Song, melody: Melody) -> Blocks:
    """The song's levelled `blocks`, moved to the pitch of `melody`, and in time with it."""
    mel = song.config.mel
    if melody.pitch.equal(song.melody.pitch):
        yield from blocks
        return
    pitch, voiced, ratio = (
        each.numpy() for each in (song.melody.pitch, song.melody.voiced, melody.pitch / song.melody.pitch)
    )
    reader, shifter = BlockReader(blocks), PitchShifter(mel, song.config.pitch.low_hz)
    for start in range(0, len(pitch) + shifter.latency // mel.hop + 1, SHIFTER_FRAMES):
        frames = np.arange(start, start + SHIFTER_FRAMES).clip(max=len(pitch) - 1)
        audio = reader.read(start * mel.hop, (start + SHIFTER_FRAMES) * mel.hop)
        shifted = shifter(audio, pitch[frames], voiced[frames], ratio[frames])
        yield shifted[max(shifter.latency - start * mel.hop, 0) :]


def follow_loudness(
    output: Blocks,
    source: AudioMeta,
    voiced: np.ndarray,
    frame_rate: float,
    gate_db: float | None,
    rest: np.ndarray | None = None,
) -> Blocks:
    """`output`, at the source's sample rate, with the source's exact length and its loudness.

    `voiced` and `rest` come at `frame_rate`.
    """
    rate, readers = source.source.sample_rate, (BlockReader(output), BlockReader(source.mono()))
    stage, resting = LoudnessStage(rate, source.active_rms, gate_db), np.zeros(len(voiced)) if rest is None else rest
    step, left = stage.step, source.samples

    def run(start: int, stop: int) -> np.ndarray:
        audio, original = (reader.read(start * step, stop * step) for reader in readers)
        audio[source.samples - start * step :] = 0
        frames = (np.arange(start, stop) * step / rate * frame_rate).astype(int).clip(max=len(voiced) - 1)
        return stage(audio, original, voiced[frames], resting[frames])

    for part in overlapped(run, -(-source.samples // step), LOUDNESS_STEPS, stage.context, scale=step):
        yield part[:left]
        left -= len(part)
