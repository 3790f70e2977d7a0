"""What can be evaluated: a voice, a base model with references, or a folder of another system's outputs."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from melisma.audio.folders import flat_names
from melisma.audio.melody import Melody
from melisma.audio.reading import ArraySource, Source, open_audio
from melisma.config.conversion import Settings
from melisma.data.discovery import Recording, find_recordings
from melisma.errors import AudioError, MelismaError
from melisma.formats.info import voice_info
from melisma.inference.voice import Voice
from melisma.io.text import composed
from melisma.music.ranges import octave_shift


@dataclass(frozen=True)
class SourceSong:
    """A recording that is to be sung."""

    recording: Recording
    samples: np.ndarray  # mono
    sample_rate: int
    melody: Melody


@dataclass(frozen=True)
class Rendition:
    audio: Source
    singer: str
    shift: float | None  # semitones; None if it has to be measured
    bandwidth_hz: float | None = None  # the singer's, if the song was rebuilt without its own waveform


class System(Protocol):
    singers: list[str]
    warnings: Sequence[str]  # that its training gave

    def sing(self, song: SourceSong, singer: str) -> Rendition: ...


class VoiceSystem:
    """A base model's singers are those of `references`. Each is sung from one recording, never the one being scored."""

    def __init__(
        self,
        voice: Voice,
        settings: Mapping[str, Any],
        recordings: Sequence[Recording],
        references: Sequence[Recording],
    ) -> None:
        self.voice, self.options, self.settings = voice, dict(settings), Settings.of(settings)
        self.recordings, self.references = recordings, references or recordings
        self.singers = (
            sorted({each.singer for each in self.references}) if voice.config.model.is_base else voice.singers
        )
        self.warnings: Sequence[str] = voice_info(voice.checkpoint or voice.folder)["warnings"]
        self._shared_octaves: dict[str, float] = {}
        self._record_of = functools.cache(lambda path: voice.singer_record(reference=path))
        voice.request(**self.options | self._who(self.settings.singer or self.singers[0]))

    def sing(self, song: SourceSong, singer: str) -> Rendition:
        who = self._who(singer, song.recording)
        target = self.voice.request(**who).singer
        name = singer if self.voice.config.model.is_base else target.name
        is_own, shift = name == song.recording.singer, self.settings.offset
        if self.settings.is_shift_shared and not is_own:
            if singer not in self._shared_octaves:
                others = [each.path for each in self.recordings if each.singer != name]
                self._shared_octaves[singer] = self.voice.shared_shift(others, **who)
            shift += self._shared_octaves[singer]
        elif self.settings.is_shift_automatic and not is_own:
            shift += octave_shift(song.melody, target)
        unaided = {"excitation": "pulses", "diction": 0}  # a singer's own waveform or envelope would flatter any model
        options: Any = self.options | who | {"shift": shift} | (unaided if is_own else {})
        source = ArraySource(song.samples, song.sample_rate, song.recording.name)
        sung = ArraySource(self.voice.sing(source, Settings.of(options)), song.sample_rate, f"{source.name} as {name}")
        return Rendition(sung, name, shift, target.bandwidth_hz if is_own else None)

    def _who(self, singer: str, song: Recording | None = None) -> dict[str, Any]:
        if not self.voice.config.model.is_base:
            return {"singer": singer}
        if singer not in self.singers:
            raise MelismaError(f"There is no reference of {singer!r}. Choose from: {', '.join(self.singers)}.")
        own = (each.path for each in self.references if each.singer == singer)
        if not (path := next((path for path in own if not (song and path.samefile(song.path))), None)):
            raise AudioError(song.name if song else singer, f"it is the only reference of {singer}; add --references")
        return {"singer": self._record_of(path)}


class OutputFolder:
    """`<singer>/<song>.wav`, with the songs named as `melisma convert` names those of a folder."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], recordings: Sequence[Recording], home: Path) -> None:
        """Files directly in `folder` are sung by the settings' singer. `home` is the recordings' folder."""
        self.folder, self.settings = folder, Settings.of(settings)
        self.warnings: Sequence[str] = ()
        self.names = dict(zip(recordings, map(composed, flat_names([r.path for r in recordings], home)), strict=True))
        self.outputs = {
            (
                each.singer if "/" in each.name else self.settings.singer or each.singer,
                composed(each.path.stem),
            ): each.path
            for each in find_recordings(folder)
        }
        self.singers = sorted({singer for singer, name in self.outputs if name in self.names.values()})
        if not self.singers:
            example = f"{folder / 'SINGER' / self.names[recordings[0]]}.wav"
            raise MelismaError(f"{folder} is neither a voice nor a folder of outputs, which would hold {example}.")

    def sing(self, song: SourceSong, singer: str) -> Rendition:
        if not (path := self.outputs.get((singer, self.names[song.recording]))):
            raise AudioError(song.recording.name, f"{self.folder.name} has no output of it as {singer}")
        return Rendition(open_audio(path), singer, None if self.settings.is_shift_automatic else self.settings.offset)
