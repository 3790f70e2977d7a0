"""`Voice`: a trained model, ready to sing."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, Unpack, cast

import numpy as np
from torch import Tensor

from melisma.audio.blocks import Blocks, forked
from melisma.audio.mel import live_bands
from melisma.audio.meta import survey
from melisma.audio.reading import ArraySource, Source, open_audio, start_seconds
from melisma.audio.writing import check_output, write_audio
from melisma.config import SamplingConfig, VocoderConfig
from melisma.config.loader import build
from melisma.errors import MelismaError
from melisma.features.extractor import FeatureExtractor
from melisma.formats.vocoder_choice import build_vocoder
from melisma.formats.voice import Bundle, load_bundle
from melisma.inference import mixing
from melisma.inference.controls import (
    SHARPEN,
    Controls,
    ExcitationChoice,
    SingerChoice,
    blended,
    octave_shift,
    read_shift,
    singer_shares,
)
from melisma.inference.excitation import SourceVocoder, automatic_excitation, check_excitation, shifted_audio
from melisma.inference.formant import shift_formants
from melisma.inference.loudness import level_frames
from melisma.inference.pipeline import Progress, listen, no_progress, render
from melisma.inference.sharpening import sharpened
from melisma.io.console import log
from melisma.io.devices import pick_device
from melisma.io.ownership import check_replaceable
from melisma.models.svc.sampling import check_steps
from melisma.models.vocoders.weightless import WeightlessVocoder
from melisma.modules.inputs import Batch, Melody, Singer


class Options(TypedDict, total=False):
    """Each may be None, which leaves it to the voice."""

    steps: int | None  # of diffusion; 0 gives the prior alone
    sampler: str | None  # ddim, ddpm, pndm or dpm
    temperature: float | None  # scales the starting noise
    guidance: float | None  # towards the singer, away from the voice's others
    centring: float | None  # from 0 to 1: moves the song's mean content to the singer's
    formant: float | None  # semitones
    seed: int | None
    gate: float | None  # dBFS: mute the output where the source is quieter
    excitation: ExcitationChoice | None  # what is filtered into the voice: auto, source or pulses
    sharpen: float | None  # from 0 to 2: deepens the peaks and valleys of the generated spectrum


@dataclass(frozen=True)
class Request:
    """A conversion's settings, checked."""

    shares: Tensor  # [S]
    singer: Singer
    shift: float | None  # semitones; None is automatic
    sampling: SamplingConfig
    controls: Controls


@dataclass(frozen=True)
class Conversion:
    """What a conversion did."""

    singer: Singer
    shift: float  # semitones
    melody: Melody = field(repr=False)  # the source's, on the voice's mel frames
    excitation: ExcitationChoice = "pulses"  # never auto


class Voice:
    def __init__(self, bundle: Bundle, device: str = "auto", vocoder: VocoderConfig | None = None) -> None:
        self.folder, self.config, self.device = bundle.folder, bundle.config, pick_device(device)
        self.model = bundle.model.to(self.device)
        self.vocoder = build_vocoder(vocoder or bundle.vocoder(), self.config.features.mel).to(self.device)
        self.extractor = FeatureExtractor(self.config.features, self.device, bundle.encoder_folders())
        if self.extractor.content_widths != self.config.content_widths:
            raise MelismaError(f"The content encoders of {self.folder} do not have the widths that it was trained on.")

    @classmethod
    def load(
        cls, voice: str | Path, device: str = "auto", vocoder: str | Path | None = None, rounds: int | None = None
    ) -> "Voice":
        """From a voice's folder, a run's folder or a hub id.

        `vocoder` replaces the voice's own: "weightless", a folder or a hub id. `rounds` are the weightless one's.
        """
        bundle = load_bundle(voice)
        chosen = vars(bundle.vocoder()) if vocoder is None else {"name": str(vocoder)}
        return cls(
            bundle, device, build(VocoderConfig, chosen | ({} if rounds is None else {"rounds": rounds}), "vocoder.")
        )

    @property
    def singers(self) -> list[str]:
        return [singer.name for singer in self.config.singers]

    def convert(
        self,
        samples: np.ndarray,
        sample_rate: int,
        singer: SingerChoice = None,
        shift: float | str = "auto",
        *,
        progress: Progress = no_progress,
        **options: Unpack[Options],
    ) -> np.ndarray:
        """Sing `samples` in this voice. The result is mono float32 of the same sample rate, length and loudness.

        `singer` is a name or a blend, such as "idil:0.7,safiye:0.3". `shift` is in semitones, and "auto" moves the
        song by whole octaves into the singer's range. `progress` is called with the share done.
        """
        request = self.request(singer, shift, **options)
        return np.concatenate(list(self._sing(ArraySource(samples, sample_rate), request, progress)[1]))

    def convert_file(
        self,
        source: str | Path,
        output: str | Path,
        singer: SingerChoice = None,
        shift: float | str = "auto",
        *,
        backing: str | Path | None = None,
        progress: Progress = no_progress,
        **options: Unpack[Options],
    ) -> Conversion:
        """As `convert`, from any audio file to a wav or flac, in memory that does not grow with its length.

        With `backing`, the mix of the two is written beside the output as `<name>.mix.<extension>`.
        """
        source, output, request = Path(source), Path(output), self.request(singer, shift, **options)
        check_output(output, source, *([Path(backing)] if backing else []))
        audio, band = open_audio(source), None
        if backing:
            check_output(mixing.mix_path(output), source, Path(backing))
            check_replaceable([mixing.mix_path(output)], "Choose another name for the output.")
            band = survey(open_audio(Path(backing)))
            if mixing.changes_key(request.shift or 0):
                log.warning(f"A shift of {request.shift:+g} puts the vocal in a different key from the backing track.")
        conversion, blocks = self._sing(audio, request, progress)
        comment = f"A converted voice, made with Melisma: sung as {conversion.singer.name}. Not a real performance."
        write_audio(output, blocks, audio.sample_rate, comment, start_seconds(audio))
        if band:
            log.info(f"Wrote the mix to {mixing.write_mix(output, band, comment)}")
        return conversion

    def request(self, singer: SingerChoice = None, shift: float | str = "auto", **options: Unpack[Options]) -> Request:
        """Check a conversion's settings without converting anything."""
        if unknown := sorted(set(options) - set(Options.__annotations__)):
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}")
        given = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items() if v is not None}
        own = dataclasses.asdict(self.config.sampling)
        sampling = build(SamplingConfig, own | {key: value for key, value in given.items() if key in own})
        controls = build(Controls, {key: value for key, value in given.items() if key not in own})
        check_steps(self.config.model, sampling)
        check_excitation(controls.excitation, self.vocoder)
        shares = singer_shares(singer, self.config.singers)
        return Request(shares, blended(shares, self.config.singers), read_shift(shift), sampling, controls)

    def _sing(self, source: Source, request: Request, progress: Progress) -> tuple[Conversion, Blocks]:
        features, controls, shift = self.config.features, request.controls, request.shift
        song = listen(source, features, self.extractor.pitch, progress)
        if shift is None:
            shift = octave_shift(song.melody, request.singer)
            log.info(f"Automatic shift for {source.name} as {request.singer.name}: {shift:+g} semitones")
        bands = live_bands(features.mel, request.singer.bandwidth_hz)[None]
        # Amphion's voices and neural vocoders keep their own sound, unless asked.
        is_native = self.config.model.encoder == "prior" and isinstance(self.vocoder, WeightlessVocoder)
        sharpen = SHARPEN * is_native if controls.sharpen is None else controls.sharpen

        def make_mel(audio: np.ndarray, melody: Melody, first_frame: int) -> Tensor:
            clip = self.extractor(audio, melody)
            batch = Batch.of([clip], bands, request.shares[None], [controls.seed], [source.name])
            mel = self.model.generate(batch, request.sampling, first_frame)[0]
            mel = sharpened(mel, sharpen, features.mel) if sharpen else mel
            mel = shift_formants(mel, clip.pitch, controls.formant, features.mel) if controls.formant else mel
            return level_frames(mel, clip.mel, song.rest[first_frame : first_frame + len(mel)], features.mel)

        melody = song.melody.shifted(shift)
        excitation, vocoder, levelled = controls.excitation, self.vocoder, song.levelled()
        if excitation == "auto":
            excitation = automatic_excitation(song, shift) if is_native else "pulses"
        if excitation == "source":
            levelled, to_shift = forked(levelled)
            shifted = shifted_audio(to_shift, song, melody)
            vocoder = SourceVocoder(song, shifted, cast(WeightlessVocoder, vocoder), request.singer.bandwidth_hz)
        blocks = render(song, melody, make_mel, vocoder, controls.seed, controls.gate, progress, levelled)
        return Conversion(request.singer, shift, song.melody, excitation), blocks
