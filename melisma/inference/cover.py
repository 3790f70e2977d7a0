"""From a song's file to a cover's: the lead, its parts, the mix and the melody."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from melisma.audio.meta import AudioMeta, scan_and_keep, scan_audio
from melisma.audio.reading import Source, open_audio, start_seconds
from melisma.audio.spool import SpooledSource
from melisma.audio.writing import LOSSY_CEILING, check_output, is_lossy, is_same_file, write_audio
from melisma.config.conversion import MAX_DOUBLES, MAX_HARMONIES, Settings
from melisma.dsp.blocks import Blocks
from melisma.dsp.dynamics import limited, loudness_lufs
from melisma.errors import MelismaError
from melisma.features.separation import Separator, require_separator
from melisma.formats.midi import write_line
from melisma.formats.pitch_curve import write_curve
from melisma.inference.analysis import Progress
from melisma.inference.arrangement import part_names
from melisma.inference.groundwork import Groundwork
from melisma.inference.lines import LEAD
from melisma.inference.planning import Conversion, PartPlan, Plan
from melisma.inference.singing import Performance
from melisma.io.console import Notice, log, warn
from melisma.io.ownership import check_replaceable, new_files
from melisma.music.effects import can_transpose
from melisma.music.mixing import Stem, beside, changes_key, key_change, mix_path, placements, write_audio_mix

SEPARATION_SHARE = 0.8  # of the time, for progress
MAX_BALANCE_DB = 6.0


Perform = Callable[[Source, AudioMeta | None, Progress, Groundwork], Performance]


@dataclass(frozen=True)
class Cover:
    """The files of one conversion."""

    source: Path
    output: Path
    backing: Path | None
    pitch_out: Path | None
    settings: Settings
    named: Sequence[Path]  # the files that the settings name
    overwrite: bool = False

    @property
    def has_mix(self) -> bool:
        settings = self.settings
        return bool(self.backing or settings.separate or settings.reverb or settings.vocal_db or len(self.stems) > 1)

    @property
    def stems(self) -> dict[str, Path]:
        return {LEAD: self.output} | {name: beside(self.output, name) for name in part_names(self.settings)}

    @property
    def outputs(self) -> list[Path]:
        return [*self.stems.values(), *[mix_path(self.output)] * self.has_mix, *filter(None, [self.pitch_out])]

    @property
    def inputs(self) -> list[Path]:
        return [self.source, *filter(None, [self.backing]), *self.named]

    @property
    def leftovers(self) -> list[Path]:
        """Where an earlier conversion to this name may have left a part or a mix that this one does not have."""
        most = Settings(harmony=("",) * MAX_HARMONIES, double=MAX_DOUBLES)
        paths = [*(beside(self.output, name) for name in part_names(most)), mix_path(self.output)]
        kept = [*self.outputs, *self.inputs]
        return [path for path in paths if not any(is_same_file(path, each) for each in kept)]

    def check(self) -> None:
        """Refuse, before any work, what would fail or lose a file."""
        for output in [*self.stems.values(), *[mix_path(self.output)] * self.has_mix]:
            check_output(output, *self.inputs)
        if self.backing and self.settings.separate:
            raise MelismaError("--separate takes the backing from the song itself. Leave out that or --backing.")
        if self.settings.separate:
            require_separator()
        if self.pitch_out and (
            self.pitch_out.suffix.lower() not in {".csv", ".mid", ".midi"} or self.pitch_out.is_dir()
        ):
            raise MelismaError(f"The pitch curve {self.pitch_out} must be a file name that ends in .csv or .mid.")
        if self.pitch_out and any(is_same_file(self.pitch_out, each) for each in self.inputs):
            raise MelismaError(f"The pitch curve {self.pitch_out} is also an input, and would be lost. Choose another.")
        check_replaceable(self.outputs, self.overwrite)

    def _warn_of_key(self) -> list[Notice]:
        shift = self.settings.offset
        if not (self.backing or self.settings.separate) or not changes_key(shift) or self._moves_backing:
            return []
        remedy = "" if self.settings.keep_backing else " To have it moved: pip install python-stretch"
        return [warn("key", f"A shift of {shift:+g} puts the vocal in a different key from the backing track.{remedy}")]

    @property
    def _moves_backing(self) -> bool:
        return not self.settings.keep_backing and can_transpose()

    def write(
        self, perform: Perform, separator: Callable[[], Separator], progress: Progress, groundwork: Groundwork
    ) -> Conversion:
        warnings, song, settings = self._warn_of_key(), open_audio(self.source), self.settings
        start, rate, done = start_seconds(song), settings.rate or song.sample_rate, SEPARATION_SHARE * settings.separate
        split = partial(self._split, song, separator, lambda share: progress(done * share), groundwork.scratch)
        audio, backing = groundwork("tracks", split)
        performance = perform(audio, backing, lambda share: progress(done + (1 - done) * share), groundwork)
        plan, mix_rate = performance.plan, settings.rate or (backing.source if backing else audio).sample_rate
        with new_files(self.outputs, self.overwrite, self.leftovers) as staged:
            stems = []
            places = placements(len(settings.harmony), settings.double)
            for (name, path), (gain_db, pan) in zip(self.stems.items(), places, strict=True):
                blocks = performance.part(name)
                if self.has_mix:
                    kept = SpooledSource(blocks, str(path), performance.mel.sample_rate, groundwork.scratch)
                    vocal = SpooledSource(
                        performance.at_rate(_mono(kept), mix_rate), str(path), mix_rate, groundwork.scratch
                    )
                    balance_db = _balance_db(performance, name, groundwork)
                    stems.append(Stem(vocal, settings.vocal_db + balance_db + gain_db, pan))
                    blocks = _mono(kept)
                blocks = performance.at_rate(blocks, rate)
                blocks = limited(blocks, rate, LOSSY_CEILING) if is_lossy(path) else blocks
                warnings += write_audio(path, blocks, rate, _comment([plan.parts[name]]), start, staged[path])
            if stems:
                warnings += self._write_mix(plan, stems, backing, start, staged[mix_path(self.output)])
            if self.pitch_out:
                _write_melody(staged[self.pitch_out], plan)
        self._report()
        return replace(plan.conversion, warnings=(*plan.conversion.warnings, *warnings))

    def _split(
        self, song: Source, separator: Callable[[], Separator], progress: Progress, scratch: Path | None
    ) -> tuple[Source, AudioMeta | None]:
        """The vocal and the backing."""
        if self.settings.separate:
            vocal, rest = separator().split(song, scratch, progress)
            return vocal, scan_audio(rest)
        return song, scan_and_keep(open_audio(self.backing), scratch) if self.backing else None

    def _report(self) -> None:
        for path in list(self.stems.values())[1:]:
            log.info(f"Wrote {path}")
        if self.pitch_out:
            log.info(f"Wrote the {'pitch curve' if _is_curve(self.pitch_out) else 'notes'} to {self.pitch_out}")
        if self.has_mix:
            log.info(f"Wrote the mix to {mix_path(self.output)}")

    def _write_mix(
        self, plan: Plan, stems: Sequence[Stem], backing: AudioMeta | None, start: Fraction | None, staged: Path
    ) -> list[Notice]:
        if semitones := key_change(plan.conversion.shift) if backing and self._moves_backing else 0:
            log.info(f"Moving the backing track by {semitones:+g} semitones, into the vocal's key.")
        path, comment = mix_path(self.output), _comment(plan.parts.values())
        return write_audio_mix(path, stems, backing, comment, self.settings.reverb, semitones, start, staged)


def _balance_db(performance: Performance, name: str, groundwork: Groundwork) -> float:
    """A part has the source's power, but another timbre and octave are heard as louder or softer.

    It goes by the first take, so that a retake changes nothing else in the mix.
    """
    source, rate = performance.song.meta, performance.mel.sample_rate
    wanted = groundwork("loudness", lambda: loudness_lufs(source.mono(), source.source.sample_rate))
    own = groundwork((name, "loudness"), lambda: loudness_lufs(performance.first_take(name), rate))
    return min(max(wanted - own, -MAX_BALANCE_DB), MAX_BALANCE_DB)


def _is_curve(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _write_melody(path: Path, plan: Plan) -> None:
    if _is_curve(path):
        edited = plan.conversion.edited or plan.conversion.melody
        write_curve(path, (edited.pitch * edited.voiced).numpy(), plan.frame_rate)
    else:
        write_line(path, plan.lines.notes.midi_notes())


def _comment(parts: Iterable[PartPlan]) -> str:
    singers = " and ".join(dict.fromkeys(singer.name for part in parts for singer in part.singers))
    return f"A converted voice, made with Melisma: sung as {singers}. Not a real performance."


def _mono(source: Source) -> Blocks:
    return (block[:, 0] for block in source.blocks())
