"""`Voice`: a trained model, ready to sing."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import astuple, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta, scan_and_keep
from melisma.audio.reading import ArraySource, Source, open_audio
from melisma.config import WEIGHTLESS, VocoderConfig
from melisma.config.conversion import MIX_KEYS, SONG_KEYS, Settings
from melisma.config.validation import build
from melisma.data.singers import Manner, Singer
from melisma.errors import AudioError, MelismaError
from melisma.features.encoders import WhisperSpeechEncoder
from melisma.features.extractor import FeatureExtractor
from melisma.features.separation import Separator
from melisma.formats.diction import shipped_diction
from melisma.formats.manner import shipped_manner
from melisma.formats.named_files import NamedFiles, singer_file
from melisma.formats.pitch_curve import read_pitch_file
from melisma.formats.provenance import read_provenance
from melisma.formats.vocoder_choice import build_vocoder
from melisma.formats.voice import Bundle, load_bundle
from melisma.inference.analysis import Progress, analyse_song, melody_of, no_progress
from melisma.inference.arrangement import Arrangement
from melisma.inference.cover import Cover
from melisma.inference.groundwork import Groundwork
from melisma.inference.lines import LEAD, Lines
from melisma.inference.planning import Conversion as Conversion
from melisma.inference.planning import Plan
from melisma.inference.reference import References, ReferenceSinger
from melisma.inference.request import Reference, Request, SingerChoice, blended, singer_shares
from melisma.inference.singing import Performance
from melisma.io.console import Notice
from melisma.io.devices import pick_device
from melisma.io.ownership import writing
from melisma.io.paths import nearest_folder
from melisma.models.synthesisers import weightless_synthesisers
from melisma.models.synthesisers.interface import Synthesiser, VocoderSynthesiser
from melisma.modules.memory import without_empty
from melisma.modules.singers import SingerRecord
from melisma.music.ranges import octave_shift
from melisma.music.tuning import Tuning

if TYPE_CHECKING:
    from melisma.inference.live.compiling import Compiler
    from melisma.inference.live.stream import Stream

WINDOWS_AT_ONCE = 2
SMALL_PARAMETERS = 30e6  # of the model and its content encoders; the default has well under half of this
RANGE_EDGES = ("low_hz", "median_hz", "high_hz", "bandwidth_hz")  # of a `Singer`, in a record's order


class Voice:
    def __init__(
        self, bundle: Bundle, device: str = "auto", vocoder: VocoderConfig | None = None, exact: bool = False
    ) -> None:
        self.folder, self.config, self.device = bundle.folder, bundle.config, pick_device(device)
        self.model, self.exact, self.checkpoint = bundle.model.to(self.device), exact, bundle.checkpoint
        vocoder, mel = vocoder or bundle.vocoder(), self.config.features.mel
        self.vocoder = build_vocoder(vocoder, mel).to(self.device)
        if vocoder.name == WEIGHTLESS:
            self._synthesisers = weightless_synthesisers(mel, vocoder.rounds)
        else:
            self._synthesisers = {"pulses": VocoderSynthesiser(self.vocoder)}
        diction = self.model.diction or shipped_diction(mel)
        self._diction = diction and diction.to(self.device)
        self._manner = self.model.manner or shipped_manner(mel.frame_rate).to(self.device)
        self.extractor = FeatureExtractor(self.config.features, self.device, bundle.encoder_folders())
        if self.extractor.content_widths != self.config.content_widths:
            raise MelismaError(f"The content encoders of {self.folder} do not have the widths that it was trained on.")
        self._references, self._provenance = References(self.extractor, self.model), read_provenance(self.folder)

    @classmethod
    def load(
        cls,
        voice: str | Path,
        device: str = "auto",
        vocoder: str | Path | None = None,
        rounds: int | None = None,
        exact: bool = False,
    ) -> "Voice":
        """From a voice's folder, a run's folder, a hub id, or "base" for the base model.

        `vocoder` replaces the voice's own: "weightless", a folder or a hub id. `rounds` are the weightless one's.
        If it is to be `exact`, the content encoder stays in float32 and does not take the quicker 8-bit integers.
        """
        bundle = load_bundle(voice)
        chosen = vars(bundle.vocoder()) if vocoder is None else {"name": str(vocoder)}
        chosen = chosen if rounds is None else chosen | {"rounds": rounds}
        return cls(bundle, device, build(VocoderConfig, chosen, "vocoder."), exact)

    @property
    def singers(self) -> list[str]:
        return [singer.name for singer in self.config.singers]

    def convert(
        self,
        samples: np.ndarray,
        sample_rate: int,
        singer: SingerChoice | SingerRecord = None,
        shift: float | str = "auto",
        *,
        progress: Progress = no_progress,
        **options: Any,
    ) -> np.ndarray:
        """Sing `samples` in this voice. The result is mono float32 of the same sample rate, length and loudness.

        The `options` are the fields of `Settings`, but for the parts and the mix. `progress` is given the share done.
        """
        settings = Settings.of({"singer": singer, "shift": shift, **options}, without=MIX_KEYS)
        return self.sing(ArraySource(samples, sample_rate), settings, progress)

    def sing(self, source: Source, settings: Settings, progress: Progress = no_progress) -> np.ndarray:
        """`convert` for a source that has a name of its own, by which the warnings call it."""
        arrangement = self.arrangement(settings)
        arrangement.check_fit(source)
        performance = self._perform(arrangement, source, None, progress, Groundwork())
        rate = settings.rate or source.sample_rate
        return np.concatenate(list(performance.at_rate(performance.part(LEAD), rate)))

    def convert_file(
        self,
        source: str | Path,
        output: str | Path,
        singer: SingerChoice | SingerRecord = None,
        shift: float | str = "auto",
        *,
        backing: str | Path | None = None,
        pitch_out: str | Path | None = None,
        overwrite: bool = False,
        progress: Progress = no_progress,
        **options: Any,
    ) -> Conversion:
        """As `convert`, from any audio file to a wav, flac, mp3, m4a or ogg, in bounded memory.

        Each `harmony` and `double` is written beside the output, as `<name>.harmony-1.<extension>` and so on. So is
        `<name>.mix.<extension>`, if there are any, or a `backing` track, or one that `separate` takes from the song.
        `pitch_out` names a CSV or MIDI file for the melody. Only Melisma's own unchanged outputs are replaced, unless
        it is to `overwrite`.
        """
        settings = Settings.of({"singer": singer, "shift": shift, **options})
        named = NamedFiles.of(settings, self.singers)
        track, curve = (Path(each) if each else None for each in (backing, pitch_out))
        cover = Cover(Path(source), Path(output), track, curve, settings, named.paths, overwrite)
        cover.check()
        return self.write_cover(cover, self.arrangement(settings, named), progress)

    def write_cover(
        self, cover: Cover, arrangement: Arrangement, progress: Progress = no_progress, kept: Groundwork | None = None
    ) -> Conversion:
        """`convert_file` for a cover that has been checked, with an arrangement that may serve many songs.

        What was `kept` of the same conversion with other retakes is not made again.
        """
        arrangement.check_fit(open_audio(cover.source))
        with writing(cover.output):
            groundwork = kept or Groundwork(nearest_folder(cover.output))
            return cover.write(partial(self._perform, arrangement), lambda: self._separator, progress, groundwork)

    def shared_shift(
        self,
        files: Iterable[str | Path],
        singer: SingerChoice | SingerRecord = None,
        reference: Reference | None = None,
        separate: bool = False,
    ) -> float:
        """One automatic shift for all the takes of a song. Files that cannot be read are left out."""
        return self.shared_octave(files, self.request(singer, reference=reference).singer, separate)

    def shared_octave(self, files: Iterable[str | Path], target: Singer, separate: bool) -> float:
        """`shared_shift` for a singer who has been looked up."""
        notes = [torch.zeros(0)]
        for file in files:
            with contextlib.suppress(AudioError):
                audio = self._separator.vocal(open_audio(Path(file))) if separate else open_audio(Path(file))
                melody = melody_of(scan_and_keep(audio), self.config.features, self.extractor.pitch)
                notes.append(melody.pitch[melody.voiced])
        return octave_shift(Melody(pitch := torch.cat(notes), pitch > 0), target) if any(map(len, notes)) else 0.0

    @cached_property
    def _quantised(self) -> FeatureExtractor:
        return self.extractor.quantised()

    @cached_property
    def _separator(self) -> Separator:
        return Separator(self.device)

    def stream(
        self,
        sample_rate: int,
        singer: SingerChoice | SingerRecord = None,
        shift: float | str = 0,
        **options: Any,
    ) -> "Stream":
        """For singing live: `stream.process(block)` returns as many samples, `stream.latency` samples late.

        The settings are those of `convert`, but it always uses the weightless vocoder. Unless asked to, it takes no
        diffusion steps.
        """
        from melisma.inference.live.stream import Stream

        rate = ArraySource(np.zeros(1), sample_rate, "the stream").sample_rate
        settings = Settings.of({"singer": singer, "shift": shift, **options}, without=(*MIX_KEYS, *SONG_KEYS))
        resolve = partial(self._resolve, synthesisers=self.compiler.synthesisers)
        return Stream(self.compiler, resolve, resolve(settings.for_stream()), rate)

    @cached_property
    def compiler(self) -> "Compiler":
        """Of the step that a stream runs."""
        from melisma.inference.live.compiling import Compiler

        if reason := self.unusual_features():
            raise MelismaError(f"This voice cannot sing live, since {reason}. Train one with the default features.")
        return Compiler(self.extractor, self.exact)

    def request(
        self, singer: SingerChoice | SingerRecord = None, shift: float | str = "auto", **options: Any
    ) -> Request:
        """Check a conversion's settings without converting anything."""
        return self._resolve(Settings.of({"singer": singer, "shift": shift, **options}, without=MIX_KEYS))

    def arrangement(self, settings: Settings, named: NamedFiles | None = None) -> Arrangement:
        """Look up all that the settings name, without converting anything. `named` is theirs, if that is at hand."""
        labels = (named or NamedFiles.of(settings, self.singers)).labels
        has_one = len(self.singers) == 1 and not self.config.model.is_base
        has_lead = has_one or settings.singer is not None or bool(settings.references)
        return Arrangement.of(settings, labels, self._request_for, has_lead)

    def _request_for(self, settings: Settings, name: str | None = None) -> Request:
        """`name` is a singer or a blend, another voice's folder with maybe `#singer`, or for a base model a clip."""
        file = singer_file(name, self.singers) if name else None
        if file and file.path.is_dir():
            return self._guest(file.path)._request_for(replace(settings, singer=file.singer))
        if name and not file and self.config.model.is_base:
            raise MelismaError(f"The base model has no singer {name!r}. Name a clip, or a trained voice's folder.")
        who: dict[str, Any] = {"reference" if self.config.model.is_base else "singer": name} if name else {}
        return self._resolve(replace(settings, **who))

    def _guest(self, folder: Path) -> "Voice":
        """Another voice, which sings a part from this one's analysis of the song."""
        guest = Voice.load(folder, self.device.type, exact=self.exact)
        ours, theirs = ([each.fingerprint for each in voice.extractor.encoders] for voice in (self, guest))
        if replace(guest.config.features, pitch=self.config.features.pitch) != self.config.features or ours != theirs:
            raise MelismaError(f"{folder} was trained on other features than this voice. Convert its part by itself.")
        return guest

    def _resolve(
        self, settings: Settings, earlier: Request | None = None, synthesisers: Mapping[str, Synthesiser] | None = None
    ) -> Request:
        """The singer of an `earlier` request stays as they were, whatever has become of their reference since."""
        tuning = Tuning.parse(settings.tune) if settings.tune else None
        curve = read_pitch_file(settings.pitch) if settings.pitch else None
        if earlier:
            return replace(earlier, settings=settings, tuning=tuning, curve=curve)
        shares, warnings = None, tuple[Notice, ...]()
        if settings.references:
            singer, record, warnings = self._from_reference(settings)
        elif isinstance(settings.singer, SingerRecord):
            singer, record = self._singer_of(settings.singer), settings.singer
        else:
            self.config.check_has_singers()
            shares = singer_shares(settings.singer, self.config.singers)
            singer, record = blended(shares, self.config.singers), self.singer_record(settings.singer)
        return Request(
            settings=settings,
            singer=singer,
            record=replace(record, memory=without_empty(record.memory)),
            shares=shares,
            warnings=warnings,
            knows_only_speech=self._knows_only_speech(shares),
            own_sampling=self.config.sampling,
            tuning=tuning,
            curve=curve,
            model=self.model,
            diction=self._diction,
            manner=self._manner,
            synthesisers=synthesisers or self._synthesisers,
        )

    @torch.no_grad()
    def singer_record(self, singer: SingerChoice = None, reference: Reference | None = None) -> SingerRecord:
        """All that the voice knows of a singer, a blend or a reference. It can be given as `singer`, edited or not."""
        if not (settings := Settings(reference=reference)).references:
            shares = singer_shares(singer, self.config.singers)
            described, record = blended(shares, self.config.singers), self.model.singer(shares[None].to(self.device))
        else:
            described, record, _ = self._from_reference(settings)
        edges = [getattr(described, edge) for edge in RANGE_EDGES]
        measures = {"range_hz": edges, "manner": astuple(described.manner), "clarity_db": described.clarity_db}
        rows = {name: torch.tensor([each], dtype=torch.float64) for name, each in measures.items()}
        return replace(record.pruned(), **rows)

    def unusual_features(self) -> str | None:
        """What keeps it from being streamed or exported, if anything."""
        encoder, *others = self.extractor.encoders
        reasons = {
            "it has Amphion's model": self.config.model.encoder != "prior",
            "it has several content encoders": bool(others),
            "its content encoder is not a Whisper": not isinstance(encoder.network, WhisperSpeechEncoder),
            "its Whisper takes 30 s at a time": encoder.config.pad_to_30s,
            "its content has Amphion's alignment": encoder.config.alignment != "linear",
            "its pitch tracker runs early": self.config.features.pitch.tracker == "praat_uncentred",
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _from_reference(self, settings: Settings) -> ReferenceSinger:
        if not self.config.model.is_base:
            raise MelismaError("This voice sings only as its own singers. For a reference, use: melisma convert base")
        return self._references(settings.references)

    def _singer_of(self, record: SingerRecord) -> Singer:
        for name, own in vars(self.singer_record(self.singers[0])).items():
            given, wanted = list(getattr(getattr(record, name), "shape", ())), list(own.shape)
            if name in {"memory", "shares"} and wanted[1]:  # a blend has one for each of its singers
                wanted[1] = max(record.shares.numel(), 1)
            if given != wanted and (name not in {"manner", "clarity_db"} or getattr(record, name) is not None):
                raise MelismaError(f"The singer record does not fit this voice: its {name} must be {wanted}.")
        range_hz = dict(zip(RANGE_EDGES, cast(Tensor, record.range_hz)[0].tolist(), strict=True))
        measures = [] if record.manner is None else record.manner[0].tolist()
        manner = {field.name: value for field, value in zip(fields(Manner), measures, strict=False)}
        clarity = {} if record.clarity_db is None else {"clarity_db": record.clarity_db[0].tolist()}
        return build(Singer, {"name": "a singer record", **range_hz, "manner": manner, **clarity})

    def _knows_only_speech(self, shares: Tensor | None) -> bool:
        if shares is None or not self._provenance:
            return False
        known, members = self._provenance.singers, itertools.compress(self.singers, shares.tolist())
        return all(name in known and known[name].is_speech for name in members)

    def _perform(
        self,
        arrangement: Arrangement,
        source: Source,
        band: AudioMeta | None,
        progress: Progress,
        groundwork: Groundwork,
    ) -> Performance:
        streamer = self.compiler.stream_take if arrangement.settings.is_live else None
        analyse = partial(
            analyse_song, source, self.config.features, self.extractor.pitch, progress, groundwork.scratch
        )
        song = groundwork("song", analyse)
        plan = Plan(song, arrangement, groundwork("lines", partial(Lines, song, arrangement, band)), groundwork)
        extractor = self.extractor if self.exact or arrangement.lead.keeps_own_sound else self._quantised
        workers = WINDOWS_AT_ONCE if self._is_small else 1
        return Performance(plan, extractor, workers, progress, groundwork, streamer)

    @property
    def _is_small(self) -> bool:
        """A GPU or a large network keeps all cores busy with one window, and more at once would only take memory."""
        networks = [self.model, *(encoder.network for encoder in self.extractor.encoders)]
        size = sum(each.numel() for network in networks for each in network.parameters())
        return self.device.type == "cpu" and size < SMALL_PARAMETERS and not list(self.vocoder.parameters())
