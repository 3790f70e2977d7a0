"""What every voice conversion trainer shares: its batches, validation on generated mels, and the voice."""

import dataclasses
import shlex
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from melisma.config import Config
from melisma.data.batches import BatchLoader, Crop, Unextracted
from melisma.data.clips import Clip
from melisma.data.statistics import mel_statistics
from melisma.features.extractor import FeatureExtractor
from melisma.models.bundle import VoiceConfig, load_bundle, save_bundle
from melisma.models.svc.model import SVCModel
from melisma.models.svc.sampling import check_steps
from melisma.models.vocoders import ChosenVocoder
from melisma.records import Batch, Losses
from melisma.seeds import Stream, derive
from melisma.storage import remove_partials
from melisma.training.checkpoints import Identity
from melisma.training.corpus import CorpusTrainer
from melisma.training.finetuning import adopt_settings, inherit_weights, joined_singers
from melisma.training.validation import ClipScores

if TYPE_CHECKING:
    from melisma.training.previews import Previewer


class SVCTrainer(CorpusTrainer[Batch | Unextracted, Batch]):
    score_name = "mel_error"

    def __init__(self, config: Config) -> None:
        self.base = load_bundle(config.train.init_from) if config.train.init_from else None
        super().__init__(adopt_settings(config, self.base) if self.base else config)
        check_steps(self.config.model, self.config.sampling)
        self.vocoder = ChosenVocoder.load(self.config.vocoder, self.config.features.mel)
        self._prepared: Identity = {}
        self.seconds_per_weight = 1 / self.config.features.mel.frame_rate
        self.voice_folder = self.folder.path / "voice"

    @property
    @abstractmethod
    def averaged_model(self) -> SVCModel:
        """The model within `weights.average`."""

    @abstractmethod
    def validation_losses(self, batch: Batch) -> Losses:
        """The training losses under the averaged weights."""

    def identity(self) -> Identity:
        features = dataclasses.asdict(self.config.features)
        for content in features["content"]:
            del content["model"], content["revision"]  # an encoder is known by its weights, wherever they lie
        return {"features": features, "model": dataclasses.asdict(self.config.model), **self._prepared}

    def prepare(self) -> None:
        config = self.config
        self.extractor = FeatureExtractor(
            config.features, self.group.device, self.base.encoder_folders() if self.base else ()
        )
        self.prepare_corpus(self.extractor)
        self.singers = joined_singers(self.base.config.singers if self.base else [], self.corpus.singers)
        self.loader = BatchLoader(config.data, self.extractor, self.singers)
        self.validation_digest += f" {config.sampling}"
        self.config = replace(config, features=self.extractor.config, vocoder=self.vocoder.config)
        self._prepared = {
            "singers": [singer.name for singer in self.singers],
            "content encoder weights": [encoder.fingerprint for encoder in self.extractor.encoders],
        }

    def voice_config(self) -> VoiceConfig:
        config, widths = self.config, self.extractor.content_widths
        return VoiceConfig(tuple(self.singers), config.features, widths, config.model, config.sampling, config.vocoder)

    def build_model(self) -> SVCModel:
        """With the data's statistics, and the weights of the voice being fine-tuned if there is one."""
        model = self.voice_config().build_model()
        clips = [self.corpus.train.get(singer.name, []) for singer in self.singers]
        model.set_statistics(mel_statistics(clips, self.config.features.mel))
        if model.centring:
            for name, donors in zip(self.corpus.train, self.sampler.donors, strict=True):
                model.centring.mean[self.loader.rows[name]] = self.loader.mean_content(donors).mean(0)
        if self.base:
            inherit_weights(model, self.base.model)
        return model

    def load_batch(self, step: int, positions: range) -> Batch | Unextracted:
        return self.loader.load([self.sampler(step, position) for position in positions])

    def to_device(self, loaded: Batch | Unextracted) -> Batch:
        return self.loader.finish(loaded)

    def validate(self, name: str, index: int) -> ClipScores:
        batch = self.clip_batch(self.corpus.valid[name][index], index)
        sums = {key: float(loss.total) for key, loss in self.validation_losses(batch).items()}
        generated = self.averaged_model.generate(batch, self.config.sampling.plain())
        return sums | {"mel_error": float(batch.frame_sum((generated - batch.features.mel).abs()))}, batch.weight

    def clip_batch(self, clip: Clip, index: int) -> Batch:
        """A whole validation clip, with the noise that it gets every time."""
        crop = Crop(clip, 0, clip.frames, derive(self.config.seed, Stream.VALIDATION, index))
        return self.loader.finish(self.loader.load([crop]))

    def preview(self, step: int) -> dict[str, float]:
        return self.previewer(self.averaged_model, self.corpus.valid, step) if self.config.preview.clips else {}

    def preview_batch(self, step: int, batch: Batch) -> None:
        self.previewer.show_batch(batch, step)

    @cached_property
    def previewer(self) -> "Previewer":
        from melisma.training.previews import Previewer  # with the plotting and scoring libraries, which are slow

        config = self.config
        if self.is_built_in:  # they sing no words
            config = replace(config, preview=replace(config.preview, recognizer=None))
        return Previewer(config, self.extractor, self.vocoder.vocoder, self.singers, self.clip_batch, self.gallery)

    def export(self) -> None:
        remove_partials(self.voice_folder)
        features, vocoder = self.extractor.store_in(self.voice_folder), self.vocoder.store_in(self.voice_folder)
        voice = replace(self.voice_config(), features=features, vocoder=vocoder)
        save_bundle(self.voice_folder, voice, self.averaged_model, self.config.card)

    def closing_lines(self) -> list[str]:
        command = ["melisma", "convert", str(self.voice_folder), str(self.example_song), "-o", "converted.wav"]
        if len(self.singers) > 1:
            command.append(f"--singer={self.corpus.singers[0].name}")
        return [f"The voice is in {self.voice_folder}. To convert a song:", f"  {shlex.join(command)}"]
