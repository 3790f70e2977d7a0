"""From a song's file to a cover's: the vocal, the mix and the pitch curve."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from melisma.audio.meta import AudioMeta, scan_and_keep, scan_audio
from melisma.audio.reading import Source, open_audio, start_seconds
from melisma.audio.spool import SpooledSource
from melisma.audio.writing import check_output, is_lossy, is_same_file, write_audio
from melisma.config.conversion import Settings
from melisma.dsp.blocks import Blocks
from melisma.dsp.dynamics import limited, loudness_lufs
from melisma.errors import MelismaError
from melisma.features.separation import Separator, require_separator
from melisma.formats.pitch_curve import write_curve
from melisma.inference.analysis import Progress, Song
from melisma.inference.singing import Conversion
from melisma.io.console import log
from melisma.io.ownership import check_replaceable, mark_written
from melisma.io.paths import nearest_folder
from melisma.music.effects import can_transpose
from melisma.music.mixing import changes_key, key_change, mix_path, write_audio_mix

SEPARATION_SHARE = 0.8  # of the time, for progress
LOSSY_CEILING = 0.8  # leaves room for a codec's overshoot
MAX_BALANCE_DB = 6.0


Sing = Callable[[Source, Progress, Path], tuple[Conversion, Song, Blocks]]


@dataclass(frozen=True)
class Cover:
    """The files of one conversion."""

    source: Path
    output: Path
    backing: Path | None
    pitch_out: Path | None
    settings: Settings
    overwrite: bool = False

    @property
    def has_mix(self) -> bool:
        return bool(self.backing or self.settings.separate or self.settings.reverb or self.settings.vocal_db)

    @property
    def outputs(self) -> list[Path]:
        return [self.output, *[mix_path(self.output)] * self.has_mix, *filter(None, [self.pitch_out])]

    def check(self) -> None:
        """Refuse, before any work, what would fail or lose a file."""
        named = (self.source, self.backing, self.settings.reference, self.settings.pitch)
        inputs = [Path(each) for each in named if isinstance(each, str | Path)]
        check_output(self.output, *inputs)
        if self.backing and self.settings.separate:
            raise MelismaError("--separate takes the backing from the song itself. Leave out that or --backing.")
        if self.settings.separate:
            require_separator()
        if self.has_mix:
            check_output(mix_path(self.output), *inputs)
        if self.pitch_out and (self.pitch_out.suffix.lower() != ".csv" or self.pitch_out.is_dir()):
            raise MelismaError(f"The pitch curve {self.pitch_out} must be a file name that ends in .csv.")
        if self.pitch_out and any(is_same_file(self.pitch_out, each) for each in inputs):
            raise MelismaError(f"The pitch curve {self.pitch_out} is also an input, and would be lost. Choose another.")
        check_replaceable(self.outputs, self.overwrite)

    def warn_of_key(self) -> None:
        shift = self.settings.offset
        if (self.backing or self.settings.separate) and changes_key(shift) and not self._moves_backing:
            remedy = "" if self.settings.keep_backing else " To have it moved: pip install python-stretch"
            log.warning(f"A shift of {shift:+g} puts the vocal in a different key from the backing track.{remedy}")

    @property
    def _moves_backing(self) -> bool:
        return not self.settings.keep_backing and can_transpose()

    def write(self, sing: Sing, separator: Callable[[], Separator], progress: Progress) -> Conversion:
        audio, scratch = open_audio(self.source), nearest_folder(self.output)
        start, rate, done = start_seconds(audio), audio.sample_rate, SEPARATION_SHARE * self.settings.separate
        backing = scan_and_keep(open_audio(self.backing), scratch) if self.backing else None
        if self.settings.separate:
            audio, rest = separator().split(audio, scratch, lambda share: progress(done * share))
            backing = scan_audio(rest)
        conversion, song, blocks = sing(audio, lambda share: progress(done + (1 - done) * share), scratch)
        comment = f"A converted voice, made with Melisma: sung as {conversion.singer.name}. Not a real performance."
        vocal = SpooledSource(blocks, str(self.output), rate, scratch) if self.has_mix else None
        blocks = (block[:, 0] for block in vocal.blocks()) if vocal else blocks
        blocks = limited(blocks, rate, LOSSY_CEILING) if is_lossy(self.output) else blocks
        write_audio(self.output, blocks, rate, comment, start)
        mark_written(self.output)
        if self.pitch_out:
            edited = conversion.edited or conversion.melody
            write_curve(self.pitch_out, (edited.pitch * edited.voiced).numpy(), song.config.mel.frame_rate)
            mark_written(self.pitch_out)
            log.info(f"Wrote the pitch curve to {self.pitch_out}")
        if vocal:
            sung = scan_audio(vocal)
            gain_db = self.settings.vocal_db + _balance_db(sung, song.meta)
            if semitones := key_change(conversion.shift) if backing and self._moves_backing else 0:
                log.info(f"Moving the backing track by {semitones:+g} semitones, into the vocal's key.")
            write_audio_mix(
                mix_path(self.output), sung, backing, comment, gain_db, self.settings.reverb, semitones, start
            )
            mark_written(mix_path(self.output))
            log.info(f"Wrote the mix to {mix_path(self.output)}")
        return conversion


def _balance_db(vocal: AudioMeta, source: AudioMeta) -> float:
    """The two have the same power, but another timbre and octave are heard as louder or softer."""
    made, wanted = (loudness_lufs(each.mono(), each.source.sample_rate) for each in (vocal, source))
    return max(-MAX_BALANCE_DB, min(wanted - made, MAX_BALANCE_DB))
