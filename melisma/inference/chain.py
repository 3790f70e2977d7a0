"""The chain of stages that files and the ONNX export share. It needs no torch.

The song arrives in blocks. A block ends with some lookahead, which arrives again at the start of the next one:

    ... a stage's own past ... | frames | lookahead |
                                ^ this block's output
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from melisma.config import MelConfig
from melisma.dsp.blocks import BlockReader, Blocks, at_samples, crossfade, fade_in, spans_over
from melisma.dsp.filters import HighPass
from melisma.dsp.levels import RUMBLE_HZ
from melisma.dsp.psola import PitchShifter

if TYPE_CHECKING:
    from melisma.inference.request import Request

WINDOW_SECONDS = 12.0  # with its context, about as long as the slices that a voice is trained on
FILE_WINDOWS, FILE_LOOKAHEAD_SECONDS = 4, 2.0  # in a file's block; the lookahead covers every stage's context in turn
MODEL_CONTEXT_SECONDS = 0.4
FADE_FRAMES, PIECES = 8, 16
SHIFTER_FRAMES = 128  # at a time; more fall out of the processor's cache
AUDIO_FIELDS = ("audio", "filtered", "shifted", "sung", "output")  # of a `Block`
UNMADE = partial(np.zeros, 0, np.float32)


@dataclass(frozen=True)
class Timing:
    """Of the blocks, in mel frames."""

    mel: MelConfig
    frames: int
    lookahead: int

    @classmethod
    def of_ms(cls, mel: MelConfig, block_ms: float, lookahead_ms: float) -> "Timing":
        frames, lookahead = (round(ms / 1000 * mel.frame_rate) for ms in (block_ms, lookahead_ms))
        return cls(mel, max(frames, 1), lookahead)

    @classmethod
    def of_file(cls, mel: MelConfig) -> "Timing":
        lookahead = round(FILE_LOOKAHEAD_SECONDS * mel.frame_rate)
        return cls(mel, FILE_WINDOWS * round(WINDOW_SECONDS * mel.frame_rate) - lookahead, lookahead)

    @property
    def model_context(self) -> int:
        return round(MODEL_CONTEXT_SECONDS * self.mel.frame_rate)

    @property
    def spare(self) -> int:
        """The frames of a stream's lookahead that are left once its newest window is complete."""
        return max(self.lookahead - math.ceil(self.mel.overlap / self.mel.hop), 0)

    @property
    def late(self) -> int:
        """The samples by which a step's output lies behind its input."""
        return self.mel.overlap + self.spare * self.mel.hop


@dataclass(frozen=True)
class Block:
    """T mel frames: what the analysis found in them, and what the stages have made of them so far."""

    start: int  # the first one's place in the song
    frames: int  # that are final; the others are lookahead
    source_pitch: np.ndarray  # [T] Hz, held through unvoiced frames
    voiced: np.ndarray  # [T] bool
    ratio: np.ndarray  # [T] the pitch to sing, over the source's
    rest: np.ndarray  # [T] from 0, where the singer makes a sound, to 1
    singing_rms: float  # the source's active level
    level: float | None  # the active level that the voice was trained at
    bandwidth_hz: float  # the source's
    excitation: str = "pulses"  # or singer or source
    gate_db: float | None = None  # dBFS
    request: "Request | None" = None  # who sings, and how
    audio: np.ndarray = field(default_factory=UNMADE)  # [T, hop] the source: mono, at the mel's rate and its own level
    # Each of these is made by one stage.
    filtered: np.ndarray = field(default_factory=UNMADE)  # [T, hop] the source without its rumble
    phase: np.ndarray = field(default_factory=UNMADE)  # [T] of the pitch to sing, in cycles
    shifted: np.ndarray = field(default_factory=UNMADE)  # [T, hop] the source at that pitch
    content: np.ndarray = field(default_factory=UNMADE)  # [T, C]
    room: np.ndarray = field(default_factory=UNMADE)  # [T, 2] the singer's share of the amplitude, and of the voicing
    mel: np.ndarray = field(default_factory=UNMADE)  # [T, M] the log-mel that is wanted
    sung: np.ndarray = field(default_factory=UNMADE)  # [T, hop] audio with that mel
    output: np.ndarray = field(default_factory=UNMADE)  # [T, hop] the same at the source's loudness

    def __len__(self) -> int:
        return len(self.voiced)

    @property
    def pitch(self) -> np.ndarray:
        """[T] Hz, to sing."""
        return (self.source_pitch * self.ratio).astype(np.float32)

    @property
    def gain(self) -> np.float32:
        """Brings the source to the voice's level."""
        return np.float32(self.level / self.singing_rms if self.level and self.singing_rms else 1)

    @property
    def levelled(self) -> np.ndarray:
        """[T * hop] the source as the voice's networks hear it."""
        return self.filtered.ravel() * self.gain

    @property
    def dry(self) -> np.ndarray:
        """[T] the singer's share of the source's amplitude."""
        return self.room[:, 0] if len(self.room) else np.ones(len(self), np.float32)

    def dried(self, name: str) -> "Block":
        """With that field of audio as loud as the singer alone, and no note where only the room rings on."""
        if not len(self.room):
            return self
        (dry, voicing), audio = self.room.T, getattr(self, name)
        return self.adding({name: audio * at_samples(dry, audio.shape[1]), "voiced": self.voiced & (voicing > 0.5)})

    def cut(self, start: int, stop: int, copy: bool = False) -> "Block":
        rows = {name: np.array(each[start:stop], copy=copy) for name, each in self._rows().items()}
        return self.adding(rows | {"start": self.start + start})

    def after(self, past: "Block") -> "Block":
        rows = {name: np.concatenate([getattr(past, name), each]) for name, each in self._rows().items()}
        return self.adding(rows | {"start": past.start})

    def adding(self, made: dict[str, Any]) -> "Block":
        return replace(self, **made)

    def _rows(self) -> dict[str, np.ndarray]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray) and len(each)}


Map = Callable[[Callable[[Block], np.ndarray], Sequence[Block]], Iterable[np.ndarray]]  # like `map`


class Stage(ABC):
    makes: str  # the field of a `Block`

    @abstractmethod
    def __call__(self, block: Block) -> np.ndarray:
        """A row for each of the block's frames. The stage's state moves on by the final ones alone."""


class Chain:
    def __init__(self, timing: Timing, *steps: Sequence[Stage]) -> None:
        """The stages of one step do not read what one another make, so on a long block they run at once."""
        self.timing, self.steps = timing, steps

    def __call__(self, block: Block) -> np.ndarray:
        """The last stage's rows for the block's final frames. Audio comes as [frames * hop] samples."""
        for first, *others in self.steps:
            with ThreadPoolExecutor() as pool:
                coming = pool.map(lambda stage, block=block: (stage.makes, stage(block)), others)
                block = block.adding({first.makes: first(block), **dict(coming)})
        made: np.ndarray = getattr(block, first.makes)[: block.frames]
        return made.ravel() if first.makes in AUDIO_FIELDS else made

    def over(self, song: Block, audio: Iterable[np.ndarray]) -> Blocks:
        """The same for a `song` that has been analysed, or a stretch of one. Its `audio` is read as it is needed."""
        reader, hop, size = BlockReader(audio), self.timing.mel.hop, self.timing.frames
        for start in range(0, len(song), size):
            block = song.cut(start, start + size + self.timing.lookahead)
            samples = reader.read(start * hop, (start + len(block)) * hop).reshape(-1, hop)
            block = replace(block, frames=min(size, len(block)), audio=samples)
            # As short copies, so that no reader keeps a whole block in memory while the next is made.
            yield from map(np.copy, np.array_split(self(block), PIECES))


class WindowedStage(Stage):
    """A function of a window of frames. It keeps the past that the next block needs, and fades over every join."""

    def __init__(self, timing: Timing, context: int, run: Map = map) -> None:
        """`context` is how many frames a window's edge reaches into it. A long block's windows go through `run`."""
        self.mel, self.context, self.run = timing.mel, context, run
        self._past: Block | None = None
        self._foreseen = UNMADE()  # what the last block made of the first frames of this one

    @abstractmethod
    def process(self, window: Block) -> np.ndarray:
        """A row for each of the window's frames. It may be called from several threads at once."""

    def __call__(self, block: Block) -> np.ndarray:
        count = -(-len(block) // round(WINDOW_SECONDS * self.mel.frame_rate))
        count += count % 2 * (count > 1)  # so that two workers finish together
        spans = spans_over(len(block), -(-len(block) // count), self.context)
        windows = [block.cut(span.first, span.last) for span in spans]
        final = block.cut(max(block.frames - self.context, 0), block.frames)
        if self._past:
            spans[0] = spans[0]._replace(first=-len(self._past))
            windows[0] = windows[0].after(self._past)
            final = final.after(self._past) if len(final) < self.context else final
        hops = self.makes in AUDIO_FIELDS
        made = np.concatenate(list(crossfade(spans, self.run(self.process, windows), FADE_FRAMES, hops)))
        fade_in(made, self._foreseen, hops)
        self._past = final.cut(max(len(final) - self.context, 0), len(final), copy=True)
        self._foreseen = made[block.frames :][:FADE_FRAMES].copy()
        return made


class RumbleStage(Stage):
    """A voice that levels its audio also takes the rumble out of it."""

    makes = "filtered"

    def __init__(self, mel: MelConfig) -> None:
        self._filter = HighPass(mel.sample_rate, RUMBLE_HZ)

    def __call__(self, block: Block) -> np.ndarray:
        if not block.level:
            return block.audio
        return self._filter(block.audio.ravel(), block.audio[: block.frames].size).reshape(block.audio.shape)


class PhaseStage(Stage):
    """Pulses go by their place in the song, so two windows agree where they overlap, and a join cannot cancel."""

    makes = "phase"

    def __init__(self, mel: MelConfig, cycles: float = 0.0) -> None:
        self.mel, self._cycles = mel, cycles

    def __call__(self, block: Block) -> np.ndarray:
        cycles = np.cumsum(np.append(self._cycles, block.pitch.astype(float) / self.mel.frame_rate)) % 1
        self._cycles = cycles[block.frames]
        return cycles[:-1]


class ShiftStage(Stage):
    makes = "shifted"

    def __init__(self, mel: MelConfig, lowest_hz: float) -> None:
        self._shifter = PitchShifter(mel, lowest_hz)

    def __call__(self, block: Block) -> np.ndarray:
        def inputs(start: int, stop: int) -> tuple[np.ndarray, ...]:
            curves = (each[start:stop] for each in (block.source_pitch, block.voiced, block.ratio))
            return block.filtered[start:stop].ravel(), *curves

        settled = min(block.frames, len(block) - 1)  # at a song's end, the preview goes on from the last frame
        parts = [self._shifter(*inputs(n, min(n + SHIFTER_FRAMES, settled))) for n in range(0, settled, SHIFTER_FRAMES)]
        parts.append(self._shifter.preview(*inputs(settled, len(block))))
        return np.concatenate(parts)[self._shifter.latency :].reshape(len(block), -1)
