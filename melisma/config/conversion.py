"""The settings of a conversion. The command line, presets, the API and the studio all fill this record."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import Any, Literal

from melisma.config.fields import within
from melisma.config.validation import build
from melisma.errors import MelismaError

AUTOMATIC = re.compile(r"(?:auto|shared)([+-]\d+(?:\.\d+)?)?")
MAX_SHIFT = 48.0  # semitones
LIVE_BLOCK_MS, LIVE_LOOKAHEAD_MS = 23.0, 23.0
MAX_HARMONIES = MAX_DOUBLES = 8
OFF = "off"  # and what it means for each setting that can be turned off
OFF_VALUES = {
    **dict.fromkeys(["tune", "pitch", "key", "harmony", "sections", "rate", "sampler", "gate"], None),
    **dict.fromkeys(["shift", "double", "steps", "temperature", "guidance", "centring", "contrast"], 0),
    **dict.fromkeys(["manner", "vibrato", "diction", "sharpen", "formant", "vocal_db", "reverb"], 0),
}
MIDI_SUFFIXES = (".mid", ".midi", ".kar")
MIDI_NAME = rf".*?(?:{'|'.join(map(re.escape, MIDI_SUFFIXES))})"


@dataclass(frozen=True)
class Settings:
    """None leaves a setting to the voice."""

    singer: Any = None  # a name, a blend such as "a:0.7,b:0.3", a mapping of names to weights, or a `SingerRecord`
    reference: Any = None  # for a base model, in place of a singer: a file, samples with their rate, or a list

    shift: Any = "auto"  # semitones; or whole octaves into the singer's range, to which "auto-2" adds semitones
    tune: str | None = None  # a key, "chromatic" or "auto", with an optional strength: "A-minor:0.8"
    pitch: Any = None  # a CSV or MIDI file with the melody to sing; "song.mid#Lead" chooses a track
    key: str | None = None  # the song's, before any shift, for harmonies and for tuning to "auto"; or "auto"
    manner: float = within(0.0, 0, 1)  # from the song's own way with the notes, to one that is drawn for the singer
    vibrato: float = within(1.0, 0, 3)  # scales its depth

    harmony: tuple[str, ...] = ()  # each an interval such as "third-above" or a MIDI file, and then maybe ":singer"
    double: int = within(0, 0, MAX_DOUBLES)  # more takes of the lead
    sections: Any = None  # a label file that says who sings when, and how
    rate: int | None = within(None, 8000, 192_000)  # of the output, in Hz

    steps: int | None = None  # of diffusion; 0 gives the prior alone. These six override the voice's `SamplingConfig`.
    sampler: str | None = None
    temperature: float | None = None
    guidance: float | None = None
    centring: float | None = None
    contrast: float | None = None
    seed: int = within(0, 0, 2**63 - 1)

    diction: float | None = within(None, 0, 1)  # mends the words, with what that takes of the source's spectrum
    sharpen: float | None = within(None, 0, 2)  # deepens the peaks and valleys of the generated spectrum
    formant: float = within(0.0, -12, 12)  # semitones
    excitation: Literal["auto", "singer", "source", "pulses"] = "auto"  # what is filtered into the voice
    gate: Any = None  # dBFS, or "auto" for just above the background: mutes the output where the source is quieter

    # A stream's latency is their sum. Given either, a file is sung as a stream would sing it.
    block_ms: float | None = within(None, 10, 500)  # longer blocks take less of the processor
    lookahead_ms: float | None = within(None, 20, 500)  # more sounds closer to a file

    separate: bool = False  # take the vocal and the backing from a full song
    vocal_db: float = within(0.0, -40, 20)  # in the mix, against the balance that the source had
    reverb: float = within(0.0, 0, 1)  # on the vocal in the mix
    keep_backing: bool = False  # in its own key, whatever the shift

    def __post_init__(self) -> None:
        if not abs(self.offset if self.is_shift_automatic else _number(self.shift)) <= MAX_SHIFT:
            limits = f"from -{MAX_SHIFT:g} to {MAX_SHIFT:g}"
            if self.is_shift_automatic:
                raise MelismaError(f"The shift must be semitones {limits}, not {self.offset:g}.")
            raise MelismaError(f"The shift must be auto, or semitones {limits}, not {self.shift!r}.")
        if self.gate not in (None, "auto") and not -120 <= _number(self.gate) <= 0:
            raise MelismaError(f"gate must be auto, or at least -120 and at most 0, not {self.gate!r}.")
        if len(self.harmony) > MAX_HARMONIES:
            raise MelismaError(f"A song takes at most {MAX_HARMONIES} harmonies, not {len(self.harmony)}.")
        if self.singer is not None and self.references:
            raise MelismaError("A reference takes the place of a singer. Give one of the two.")

    @classmethod
    def of(cls, given: Mapping[str, Any], without: tuple[str, ...] = ()) -> "Settings":
        """From keywords, which may be None or "off". Those in `without` do not apply to the caller."""
        known = [key for key in KEYS if key not in without]
        if unknown := sorted(set(given) - set(known)):
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
        plain = {key: value.item() if getattr(value, "shape", None) == () else value for key, value in given.items()}
        plain |= {key: value for key, value in OFF_VALUES.items() if _is_off(plain.get(key))}
        if isinstance(parts := plain.get("harmony"), PathLike | list | tuple):
            named = [parts] if isinstance(parts, PathLike) else parts
            plain["harmony"] = [str(part) for part in named if not _is_off(part)]
        return build(cls, {key: value for key, value in plain.items() if value is not None})

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        return Settings.of({**vars(self), **changes})

    def for_stream(self) -> "Settings":
        """With the default lookahead if none is given, which makes them live."""
        return replace(self, lookahead_ms=self.lookahead_ms or LIVE_LOOKAHEAD_MS)

    @property
    def references(self) -> list[Any]:
        """Each is a file, or samples with their rate."""
        clips = self.reference
        is_samples = isinstance(clips, tuple) and len(clips) == 2 and not isinstance(clips[1], str | PathLike | tuple)
        if isinstance(clips, list | tuple) and not is_samples:
            return list(clips)
        return [] if clips is None else [clips]

    @property
    def is_shift_automatic(self) -> bool:
        return bool(AUTOMATIC.fullmatch(str(self.shift)))

    @property
    def is_shift_shared(self) -> bool:
        """Whether several songs are to get one automatic octave."""
        return str(self.shift).startswith("shared")

    @property
    def is_live(self) -> bool:
        return bool(self.block_ms or self.lookahead_ms)

    @property
    def offset(self) -> float:
        """The semitones that are fixed: all of the shift, or what is added to an automatic octave."""
        found = AUTOMATIC.fullmatch(str(self.shift))
        return float(found[1] or 0) if found else float(self.shift)


KEYS = tuple(field.name for field in fields(Settings))
MIX_KEYS = ("harmony", "double", "separate", "vocal_db", "reverb", "keep_backing")  # which write more than one file
SONG_KEYS = ("key", "sections", "rate")  # which a stream lacks too
RETAKE_KEYS = (  # which a label may set for its stretch of a song
    *("seed", "manner", "vibrato", "shift", "formant", "excitation", "gate", "diction", "sharpen"),
    *("steps", "sampler", "temperature", "guidance", "centring", "contrast"),
)


def split_harmony(text: str) -> tuple[str, bool, str]:
    """PART[:SINGER] to the part, whether it is a MIDI file, and the singer. Both may hold colons of their own."""
    if found := re.fullmatch(rf"({MIDI_NAME}(?:#[^:]+)?)(?::(.*))?", text, re.I | re.S):
        return found[1], True, (found[2] or "").strip()
    part, _, singer = text.partition(":")
    return part, False, singer.strip()


def _is_off(value: Any) -> bool:
    """YAML reads a bare off as false."""
    return value is False or (isinstance(value, str) and value.strip().lower() == OFF)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
