"""What the vocoder trainers share: crops of audio, a voice's mels, the samples, and the folder that users take away."""

import dataclasses
import shlex
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from statistics import fmean

from melisma.config import Config
from melisma.config.layers import select
from melisma.data.clips import Clip
from melisma.data.crops import Crop
from melisma.dsp.seeds import SeedUse, derive
from melisma.errors import MelismaError
from melisma.evaluation.signals import melody_scores
from melisma.features.pitch import PitchTracker
from melisma.formats.vocoder import KINDS, VOCODER_PLACE, locate_vocoder, read_vocoder, save_vocoder
from melisma.formats.vocoder_choice import check_mel
from melisma.formats.voice import load_bundle
from melisma.io.console import log
from melisma.models.vocoders.interface import NeuralVocoder
from melisma.training.checkpoints import Identity
from melisma.training.corpus import CorpusTrainer
from melisma.training.optim import B
from melisma.training.samples import in_turn
from melisma.training.vocoder.batches import MARGIN_FRAMES, VocoderBatch, VocoderCollator
from melisma.training.vocoder.generated import GeneratedMels


class VocoderTrainer(CorpusTrainer[VocoderBatch, B]):
    result = VOCODER_PLACE

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        voice, start = self.config.vocoder_training.voice, self.config.train.init_from
        self.voice = load_bundle(voice) if voice else None
        # A run that has begun has its weights in its checkpoint.
        self.base = read_vocoder(locate_vocoder(start).folder) if start and not self.resolution.earlier else None
        self._adopt_sizes()
        self.settings = self.config.vocoder_training
        self.seconds_per_weight = self.config.data.crop_frames / self.config.features.mel.frame_rate
        self.vocoder_folder = self.folder.path / VOCODER_PLACE

    def _adopt_sizes(self) -> None:
        """The mel is the voice's if there is one, and the sizes are those of the vocoder being fine-tuned."""
        resolution, kind, name = self.resolution, self.config.vocoder_training.kind, str(self.config.train.init_from)
        if self.voice:
            self.voice.config.check_has_singers()
            resolution.adopt("From the voice", {"features": dataclasses.asdict(self.voice.config.features)})
            if (folder := Path(str(self.config.vocoder_training.voice)).expanduser()).exists():
                resolution.settle({"vocoder_training": {"voice": str(folder.absolute())}})
        if self.base:
            if self.base.kind != kind:
                raise MelismaError(f"{name} is a {self.base.kind} vocoder, and this config trains a {kind}.")
            check_mel(name, self.base.mel, self.config.features.mel if self.voice else self.base.mel)
            mel, sizes = dataclasses.asdict(self.base.mel), dataclasses.asdict(self.base.config)
            resolution.adopt(
                "From the vocoder that it starts from", {"features": {"mel": mel}, "vocoder_training": {kind: sizes}}
            )
        elif resolution.earlier and resolution.is_stated("train.init_from") and self.config.train.init_from:
            resolution.hold_to_weights(
                select(resolution.stored, {"features": {"mel": None}, "vocoder_training": {kind: None}})
            )

    @property
    @abstractmethod
    def averaged_vocoder(self) -> NeuralVocoder:
        """The vocoder within `weights.average`."""

    def identity(self) -> Identity:
        sizes = dataclasses.asdict(getattr(self.settings, self.settings.kind))
        sizes = {key: value for key, value in sizes.items() if key not in {"target", "overlap"}}
        return {"vocoder": {"kind": self.settings.kind, **sizes}, "mel": dataclasses.asdict(self.config.features.mel)}

    def prepare(self) -> None:
        self.prepare_corpus(None)
        generated = GeneratedMels(self.voice, self.cache, self.group.device) if self.voice else None
        self.generated_share = self.settings.generated_share if generated else 0.0
        if generated:
            generated.prepare(
                [c for part in (self.corpus.train, self.corpus.valid) for cs in part.values() for c in cs]
            )
            self.validation_digest += f" {generated.fingerprint} {self.generated_share}"
        self.loader = VocoderCollator(self.config.features.mel, generated)

    def build_vocoder(self) -> NeuralVocoder:
        """With the weights of the one being fine-tuned, if there is one."""
        kind = self.settings.kind
        vocoder = KINDS[kind][0](self.config.features.mel, getattr(self.settings, kind))
        if self.base:
            vocoder.load_state_dict(self.base.state_dict())
        log.info(f"Parameters: {sum(parameter.numel() for parameter in vocoder.parameters()):,}.")
        return vocoder

    def load_batch(self, step: int, positions: range) -> VocoderBatch:
        crops = [self.sampler(step, position) for position in positions]
        return self.loader(crops, self.config.data.crop_frames, self.generated_share)

    def clip_batch(self, clip: Clip, index: int, most_frames: int | None = None) -> VocoderBatch:
        """A validation clip or its middle, the same every time."""
        frames = min(clip.frames, most_frames or clip.frames)
        start = (clip.frames - frames) // 2
        crop = Crop(clip, start, start + frames, derive(self.config.seed, SeedUse.VALIDATION, index))
        return self.loader([crop], frames, self.generated_share)

    def preview(self, step: int) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, clips in self.corpus.valid.items():
            chosen = enumerate(in_turn((clip.singer for clip in clips), self.config.preview.clips), 1)
            examples = [self._example(f"{name}-{n}", self.clip_batch(clips[i], i), step) for n, i in chosen]
            for key in ("mel_error", "pitch_accuracy"):
                if values := [value for each in examples if (value := each[key]) is not None]:
                    scores[f"preview/{name}/{key}"] = fmean(values)
        return scores

    def _example(self, tag: str, batch: VocoderBatch, step: int) -> dict[str, float | None]:
        inner = slice(MARGIN_FRAMES, -MARGIN_FRAMES)
        melody, target = batch.melody[0][inner], batch.audio[0, batch.scored]
        audio = self.averaged_vocoder(batch.mel[0, inner].to(self.group.device), melody).cpu()
        mels = {name: self.loader.transform(each) for name, each in (("target", target), ("generated", audio))}
        self.samples.add_mels(f"{tag}/mels", mels, melody, step)
        self.samples.add_audio(tag, "target", target.numpy(), step)
        self.samples.add_audio(tag, "generated", audio.numpy(), step)
        sung = self._tracker(audio.numpy())
        return {"mel_error": float((mels["target"] - mels["generated"]).abs().mean()), **melody_scores(melody, sung)}

    @cached_property
    def _tracker(self) -> PitchTracker:
        return PitchTracker(self.config.features.pitch, self.config.features.mel)

    def export(self) -> None:
        save_vocoder(self.vocoder_folder, self.averaged_vocoder)

    def closing_lines(self) -> list[str]:
        command = [
            "melisma",
            "resynthesize",
            str(self.example_song),
            "-o",
            "copy.wav",
            f"--vocoder={self.vocoder_folder}",
        ]
        return [f"The vocoder is in {self.vocoder_folder}. To hear a song through it:", f"  {shlex.join(command)}"]
